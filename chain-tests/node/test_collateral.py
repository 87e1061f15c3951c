"""One stake backs many claims or attestations, and claims with no lease settle in batches, in order."""

from dataclasses import replace

import pytest

from assay.devnet.cheats import roles
from assay_node.decision_inputs import Conditions
from assay_node.risk_policy import Policy, seat_commitment
from assay_protocol import calls
from assay_protocol.claims import ClaimId
from assay_protocol.contract_records import AuditStage, Form, Outcome, Status
from assay_protocol.errors import RevertError
from assay_protocol.market_rules import offer_of
from assay_verifier import seats, verifier
from helpers.in_process_market import Marketplace, Withholding
from helpers.market_checks import locked, pay_of
from helpers.small_plans import lanes_and_merges, liar

UNLEASED = Policy(skips_leases=True)


def in_round(number):
    return lambda computation: len(computation.stages[0][0].results) == 2 and computation.inputs[2][0][0] == number


def events(market, name):
    return [each for each in market.chain.events(0, market.state.block.number) if each.name == name]


def test_a_convicted_solvers_other_claims_are_forfeited_and_run_again(network, tmp_path):
    plan_builder, model = lanes_and_merges(lanes=3, rounds=1)
    market = Marketplace(network, tmp_path, plan_builder, audit_rate=0)
    seat, finder, doubter = market.verifier(), market.whistleblower(), market.whistleblower()
    cheat = market.solver(liar(0, 0, 3, 22, when=lambda each: each.inputs[2][0].tolist() == [0, 0, 1, 2]))
    market.run(seat, cheat)
    false, *others = market.job.latest.values()
    doubter.send(calls.challenge(others[0], 0, doubter.address))
    market.run(finder, cheat, until=lambda: bool(market.job.convicted))
    market.run(seat, doubter)

    assert [each.status for each in others] == [Status.CONVICTED] * 3
    # No clock has had to run out.
    assert [each.outcome for each in market.state.disputes.values()] == [Outcome.MOOT, Outcome.DEFENDER_WRONG]
    market.finish(seat, cheat, worker := market.solver())
    assert (cheat.net, doubter.net, locked(cheat)) == (-false.amounts.stake, 0, 0)
    assert (worker.net, market.is_clean(model)) == (market.terms.rate * market.plan.work, True)


def test_a_packed_claim_is_unpacked_challenged_and_convicted(network, tmp_path):
    plan_builder, model = lanes_and_merges(lanes=1, rounds=2)
    market = Marketplace(network, tmp_path, plan_builder, audit_rate=0)
    seat, finder = market.verifier(), market.whistleblower()
    cheat = market.solver(liar(0, 0, 3, 22, in_round(1)), policy=UNLEASED)
    market.run(seat, cheat)
    false = market.job.latest[2]
    assert false.form is Form.PACKED
    with pytest.raises(RevertError, match="NotChallengeable"):
        finder.send(calls.challenge(false, 0, finder.address))

    market.run(finder, cheat)
    assert (false.form, false.status) == (Form.UNPACKED, Status.CONVICTED)
    market.finish(seat, finder, market.solver(policy=UNLEASED))
    assert (cheat.net, market.job.is_finished, market.is_clean(model)) == (-false.amounts.stake, True, True)
    # It had had no draw, so the half of the bounty that is kept for a drawn verifier is burned.
    assert (finder.net, market.state.active()) == (false.amounts.stake // 8, [])


def test_a_packed_claim_is_reported_and_dropped_and_its_deposit_comes_out_of_the_collateral(network, tmp_path):
    plan_builder, model = lanes_and_merges(lanes=1, rounds=2)
    market = Marketplace(network, tmp_path, plan_builder, audit_rate=0)

    def is_withheld(cid):
        return market.has_claim(2)() and (market.job.latest[2].id.attempt, market.job.latest[2].claim.catalogue) == (
            1,
            cid,
        )

    seat, holder = market.verifier(blobs=Withholding(market.blobs, is_withheld)), market.solver(policy=UNLEASED)
    market.run(seat, holder)
    hidden = market.job.latest[2]
    assert hidden.form is Form.PACKED
    market.finish(seat, until=lambda: market.state and hidden.has_fallen)
    assert (hidden.form, hidden.status) == (Form.UNPACKED, Status.DROPPED)
    assert market.job.collaterals[holder.address].stake == hidden.amounts.stake - hidden.amounts.deposit

    market.finish(seat, holder, market.solver(policy=UNLEASED))
    assert (hidden.status, market.job.is_finished, market.is_clean(model)) == (Status.RELEASED, True, True)
    assert (holder.net, locked(holder)) == (pay_of(market, holder) - hidden.amounts.pay - hidden.amounts.deposit, 0)


def test_packed_claims_settle_in_batches_in_the_order_that_they_were_made(network, tmp_path):
    plan_builder, model = lanes_and_merges(rounds=4)
    plan_builder.tasks[:] = [each if each.quorum else replace(each, work=8) for each in plan_builder.tasks]
    market = Marketplace(network, tmp_path, plan_builder, audit_rate=0)
    seat, workers = market.verifier(), [market.solver(policy=UNLEASED) for _ in range(2)]
    market.finish(seat, *workers, until=lambda: market.job.is_complete)
    attempts = list(market.state.attempts.values())
    assert [each.form for each in attempts] == [Form.LEASED] * 2 + [Form.PACKED] * 10
    # Beside its one stake, each has only the deposit of its first round locked.
    assert [locked(each) for each in workers] == [attempts[0].amounts.stake + attempts[0].amounts.deposit] * 2
    market.finish(seat, *workers)

    settled = [(market.state.attempts[ClaimId.unpack(x.fields["claim"])], x) for x in events(market, "Settled")]
    # Each first round's claim settles when it can, as that frees a deposit. One call takes all that is left.
    assert len({event.transaction for _, event in settled}) <= 3
    for worker in workers:
        sequences = [attempt.facts.sequence for attempt, _ in settled if attempt.solver == worker.address]
        assert sequences == list(range(1, len(sequences) + 1))
        assert (worker.net, locked(worker)) == (pay_of(market, worker), 0)
    assert (market.job.is_finished, market.is_clean(model), events(market, "Unpacked")) == (True, True, [])


def test_a_solver_clears_a_claim_that_waits_on_anothers_dispute_so_that_its_later_claims_settle(network, tmp_path):
    plan_builder, _ = lanes_and_merges(lanes=1, rounds=1)
    plan_builder.task("apart", plan_builder.recipes[plan_builder.tasks[0].recipe], plan_builder.tasks[0].inputs)
    market = Marketplace(network, tmp_path, plan_builder, audit_rate=0, clock_s=24 * 3600)
    seat, other, worker = market.verifier(), market.solver(), market.solver()
    market.run(seat, other, until=market.has_claim(0))
    merge = offer_of(market.job, market.plan.tasks[1], worker.address)
    worker.send(calls.lease(market.number, market.plan, merge, worker.address))
    market.run(worker)
    disputed, waiting, later = (market.job.latest[task] for task in range(3))
    seat.send(calls.challenge(disputed, 0, seat.address))
    market.finish(worker, until=lambda: market.state.now > later.deadline)

    market.run(worker)
    assert [each.status for each in (disputed, waiting, later)] == [Status.CLAIMED, Status.CLAIMED, Status.SETTLED]
    assert [each.fields["claim"] for each in events(market, "Cleared")] == [waiting.id.packed]


@pytest.mark.parametrize("shortfall", [0, 1])
def test_a_verifiers_one_stake_backs_all_its_attestations(network, tmp_path, shortfall):
    market = Marketplace(network, tmp_path, lanes_and_merges()[0])
    seat, worker = market.verifier(stake=2 * seat_commitment(market.terms, market.plan) - shortfall), market.solver()
    market.run(seat, worker)
    if shortfall:
        assert not market.job.seats
        return

    stake = market.terms.rate * market.plan.peak.exposure
    assert [each.claim.audit.stage for each in market.job.latest.values()] == [AuditStage.ATTESTED] * 9
    assert (locked(seat), seat_commitment(market.terms, market.plan)) == (2 * stake, 2 * stake + stake // 4)
    market.finish(seat, worker)
    assert (seat.net, locked(seat)) == (market.terms.rate * market.plan.work, 0)


def test_one_conviction_costs_a_lazy_verifier_its_one_stake_and_passes_all_its_audits_on(network, tmp_path):
    market = Marketplace(network, tmp_path, lanes_and_merges(rounds=1)[0])
    lazy, worker = market.verifier(decide=roles.rubber_stamping(verifier.decide)), market.solver()
    market.run(lazy, worker)
    finder = market.verifier(policy=Policy(spot_checks=0))
    finder.send(calls.challenge_attestation(market.job.latest[0], 0, finder.address))
    network.skip(market.terms.clock_s - 600)
    market.finish(lazy, worker, finder)

    stake = market.job.latest[0].amounts.stake
    audits = [(each.status, each.claim.audit.verifier) for each in market.job.latest.values()]
    assert audits == [(Status.SETTLED, finder.address)] * 3
    assert (lazy.net, finder.net) == (-stake, stake // 4 + market.terms.rate * market.plan.work)


def test_a_convicted_verifier_neither_attests_again_nor_takes_its_seat_back(network, tmp_path):
    market = Marketplace(network, tmp_path, lanes_and_merges(rounds=1)[0])
    lazy, worker = market.verifier(decide=roles.rubber_stamping(verifier.decide)), market.solver()
    market.run(lazy, worker, until=lambda: market.has_claim(0)() and market.job.latest[0].claim.audit.attestation)
    market.run(worker)
    finder = market.whistleblower()
    market.run(finder, until=lambda: bool(market.state.disputes))
    market.finish(finder, until=lambda: bool(market.job.convicted_attesters))
    drawn = market.job.latest[2].claim.audit
    assert (drawn.stage, drawn.verifier) == (AuditStage.DRAWN, lazy.address)

    restarted = market.verifier(account=lazy.account)
    view, due = restarted.daemon.due_calls(market.state, True, Conditions())
    assert not {"attest", "resume", "enlist"} & {each.function for each in due}
    assert (view.declined, market.job.active_seats) == ({market.number: seats.CONVICTED}, 0)
