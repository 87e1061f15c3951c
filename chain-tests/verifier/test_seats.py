"""A verifier's stake is held by no job that does not need it, and its seat still guards the work from before."""

from dataclasses import replace
from fractions import Fraction

import pytest

from assay.devnet.cheats import roles
from assay.market import job_terms
from assay_node.risk_policy import Policy, seat_commitment
from assay_node.service.backdated_claims import BackdatedClaims
from assay_protocol import calls
from assay_protocol.chain import Call
from assay_protocol.contract_records import MAX_SEATS, Status
from assay_protocol.market_rules import bond_for
from assay_verifier import verifier
from helpers.in_process_market import RATE, STAKE, Marketplace
from helpers.small_plans import lanes_and_merges, liar, long_task


def test_a_verifier_leaves_an_idle_job_only_when_another_needs_its_stake(network, tmp_path):
    idle = Marketplace(network, tmp_path / "idle", long_task())
    need = seat_commitment(idle.terms, idle.plan)
    node = idle.verifier(stake=need * 3 // 2, policy=Policy(greatest_share=1))
    idle.run(node)
    network.skip(2 * idle.terms.window_s)
    idle.run(node)
    assert idle.job.seats[node.address].is_active

    busy = Marketplace(network, tmp_path / "busy", long_task())
    busy.run(node)
    assert not idle.job.seats[node.address].is_active
    assert not busy.job.seats
    busy.finish(node, until=lambda: bool(busy.job.seats))
    assert (list(idle.job.seats), list(busy.job.seats)) == ([], [node.address])
    assert node.net == 0


def test_a_claim_that_is_mined_long_after_its_blocks_time_is_replayed_though_no_draw_picks_it(network, tmp_path):
    market = Marketplace(network, tmp_path, long_task(), audit_settings=job_terms.AuditSettings(0.1, 1), audit_rate=0)
    prompt, lagging = BackdatedClaims(lead_s=120), BackdatedClaims(lead_s=120)

    def decide(view):
        return verifier.decide(replace(view, conditions=replace(view.conditions, backdated=lagging.found)))

    node, before = market.verifier(decide=decide), market.state.now
    market.run(node)
    prompt.note(market.state, before)
    lagging.note(market.state, before + 600)
    market.run(node, market.solver(liar(20, 3)))
    claim = market.job.latest[0]
    assert claim.status is Status.CLAIMED
    assert not market.state.disputes

    # A node that has been off sees every claim late, and that is no sign of anything.
    prompt.note(market.state, before + 601)
    lagging.note(market.state, before + 601)
    assert (prompt.found, lagging.found) == (set(), {claim.id})
    market.finish(node)
    assert claim.status is Status.CONVICTED


def test_a_verifier_whose_place_is_taken_still_convicts_the_earlier_claim_and_then_resigns(network, tmp_path):
    market = Marketplace(network, tmp_path, long_task())
    node = market.verifier(stake=STAKE // 4)
    market.run(node)
    network.skip(network.chain.deployment.seating_time_s + 1)
    market.run(market.solver(liar(20, 3)), until=market.has_claim(0))
    claim = market.job.latest[0]
    for _ in range(MAX_SEATS):
        account = network.account(STAKE, STAKE)
        network.chain.send(account, calls.enlist(market.job, account.address))
    seat = market.job.seats[node.address]
    assert (seat.is_active, seat.judges(claim), market.job.active_seats) == (False, True, MAX_SEATS)

    market.finish(node, until=lambda: node.address not in market.job.seats)
    assert (claim.claim.audit.verifier, claim.status) == (node.address, Status.CONVICTED)
    assert (market.job.closed, market.job.resigned, node.address in market.job.seats) == (False, set(), False)
    assert market.job.roster == network.chain.read(Call("Audits", "rosters", (market.number,)))[1]
    assert node.net > 0


def test_a_verifier_with_no_stake_to_spare_still_challenges_each_cheat(network, tmp_path):
    market = Marketplace(network, tmp_path, lanes_and_merges(lanes=2, rounds=1)[0])
    node = market.verifier(stake=seat_commitment(market.terms, market.plan), policy=Policy(greatest_share=1))
    market.run(node)
    for task in range(2):
        market.run(market.solver(liar(0, 0, bit=22)), until=market.has_claim(task))
    market.finish(node, until=lambda: all(market.job.latest[each].claim.audit.segments for each in range(2)))
    market.run(node)
    assert len(market.state.open_disputes()) == 2


@pytest.mark.parametrize(("spare_bonds", "challenges"), [(0, 1), (3, 3)])
def test_a_flood_of_false_claims_takes_none_of_the_stake_that_other_jobs_need(
    network, tmp_path, spare_bonds, challenges
):
    market = Marketplace(network, tmp_path, lanes_and_merges(lanes=6, rounds=1)[0], bond=100 * RATE)
    peak = market.plan.peak
    bond = bond_for(market.terms, peak.work * RATE, peak.exposure * RATE)
    need = seat_commitment(market.terms, market.plan)
    node = market.verifier(stake=need + spare_bonds * bond, policy=Policy(greatest_share=1))
    cheat = market.solver(liar(0, 0, bit=22))
    market.run(node)
    market.run(cheat, until=market.has_claim(5))
    market.finish(node, until=lambda: all(market.job.latest[each].claim.audit.segments for each in range(6)))
    market.run(node)
    assert (len(market.state.disputes), market.state.seals) == (challenges, set())

    market.finish(node)
    assert {market.job.latest[each].status for each in range(6)} == {Status.CONVICTED}


def test_a_verifier_that_has_resigned_checks_the_audit_of_an_earlier_lease(network, tmp_path):
    market = Marketplace(network, tmp_path, long_task())
    node, cheat = market.verifier(policy=Policy(spot_checks=Fraction(0))), market.solver(liar(20, 3))
    friend = market.verifier(decide=roles.rubber_stamping(verifier.decide))
    market.run(node, friend)
    market.run(cheat, until=lambda: bool(market.job.latest))
    node.send(calls.resign(market.job, node.address))
    claim = market.job.latest[0]
    market.finish(cheat, friend, until=lambda: claim.was_claimed and bool(claim.claim.audit.attestation))
    market.finish(node)
    assert (claim.status, market.job.convicted_attesters) == (Status.CONVICTED, {friend.address})
