"""A verifier's stake is not held by a job that never moves, and a backdated claim is always replayed."""

from dataclasses import replace

from assay.market import job_terms
from assay_node.risk_policy import Policy, seat_commitment
from assay_node.service.backdated_claims import BackdatedClaims
from assay_protocol.contract_records import Status
from assay_verifier import verifier
from helpers.in_process_market import Marketplace
from helpers.small_plans import liar, long_task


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
