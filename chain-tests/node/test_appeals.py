"""A conviction voids the work that needed a claim only if nobody will back that claim anew."""

import pytest

from assay.devnet.cheats import roles
from assay_node import solver
from assay_node.replay_requests import Replay
from assay_node.risk_policy import Policy
from assay_protocol import calls
from assay_protocol.chain import Call
from assay_protocol.contract_records import Standing, Status
from assay_protocol.market_rules import offer_of
from helpers.in_process_market import Marketplace
from helpers.market_checks import locked, pay_of, throw
from helpers.small_plans import lanes_and_merges, liar

MERGER = roles.merging(roles.once(solver.decide))


def built_on_anothers_merge(network, folder, machine=None, policy=None, **terms):
    """One solver has run a job of two rounds, but for its first merge."""
    plan_builder, model = lanes_and_merges(rounds=2)
    market = Marketplace(network, folder, plan_builder, audit_rate=0, **terms)
    seat, worker, merger = market.verifier(), market.solver(policy=policy), market.solver(machine, MERGER)
    market.run(seat, worker, until=market.has_claim(1))
    market.run(merger)
    market.run(worker)
    assert [each.solver == worker.address for each in market.job.latest.values()] == [True, True, False, *[True] * 3]
    return market, model, seat, worker, merger


@pytest.mark.parametrize("skips_leases", [False, True])
def test_a_thrown_dispute_over_a_true_merge_is_appealed_and_the_lanes_are_paid_in_full(network, tmp_path, skips_leases):
    market, model, seat, worker, thrower = built_on_anothers_merge(
        network, tmp_path, policy=Policy(skips_leases=skips_leases)
    )
    merge, built = market.job.latest[2], [market.job.latest[task] for task in (3, 4, 5)]
    throw(market, merge)
    market.finish(seat, worker)

    appeal = market.state.last_appeal(merge.id)
    assert (merge.status, merge.appeals) == (Status.CONVICTED, 1)
    assert (appeal.solver, appeal.status) == (worker.address, Status.SETTLED)
    assert seat.workers.replies[Replay.whole(market.state, appeal)].wrong_segment is None
    assert [(each.status, each.standing) for each in built] == [(Status.SETTLED, Standing.CURRENT)] * 3
    assert (worker.net, thrower.net) == (market.terms.rate * market.plan.work, -merge.amounts.stake)
    assert (market.job.is_finished, market.is_clean(model), locked(worker)) == (True, True, 0)


@pytest.mark.parametrize("is_appealed", [False, True])
def test_a_false_merge_is_affirmed_after_a_window_and_voids_its_children(network, tmp_path, is_appealed):
    market, model, seat, worker, cheat = built_on_anothers_merge(network, tmp_path, liar(0, 0, 3, 22))
    merge, built = market.job.latest[2], [market.job.latest[task] for task in (3, 4, 5)]
    market.run(market.whistleblower(), cheat)
    if is_appealed:
        (friend := market.solver()).send(calls.appeal(merge.id, friend.address, merge.claim.catalogue))
        market.finish(seat, worker, until=lambda: len(market.job.convicted) == 2)
        assert (market.state.disputes[2].challenger, friend.net) == (seat.address, -merge.amounts.stake)
    market.run(seat, worker)
    assert [each.standing for each in built] == [Standing.CURRENT] * 3

    market.finish(seat, worker, until=lambda: market.state and built[0].standing is Standing.VOID)
    assert market.state.now > merge.appealable_until
    market.finish(seat, worker)
    assert (merge.appeals, market.state.last_appeal(merge.id).standing) == (is_appealed, Standing.VOID)
    assert [each.standing for each in built] == [Standing.VOID] * 3
    # The cheat's stake covers the void work here.
    assert worker.net == pay_of(market, worker) == market.terms.rate * (market.plan.work + 3)
    assert (market.job.is_finished, market.is_clean(model)) == (True, True)


def test_a_solver_builds_nothing_more_on_a_false_merge_while_that_may_be_appealed(network, tmp_path):
    market = Marketplace(network, tmp_path, lanes_and_merges(lanes=1, rounds=3)[0], audit_rate=0)
    seat, worker, cheat = market.verifier(), market.solver(), market.solver(liar(0, 0, 3, 22), MERGER)
    market.run(seat, worker, until=market.has_claim(0))
    market.run(cheat)
    market.run(worker, until=market.has_claim(3))
    market.run(market.whistleblower(), cheat)
    market.run(worker)
    assert offer_of(market.job, market.plan.tasks[4], worker.address)
    assert [each.id.attempt for each in market.job.latest.values()] == [1, 2, 1, 1]


def test_a_dropped_claim_that_a_closed_job_never_reruns_is_appealed_by_whoever_built_on_it(network, tmp_path):
    market, _, seat, worker, merger = built_on_anothers_merge(network, tmp_path)
    merge, built = market.job.latest[2], [market.job.latest[task] for task in (3, 4, 5)]
    seat.send(calls.report(merge.id, seat.address))
    network.chain.send(market.builder, Call("Market", "close", (market.number,)))
    market.finish(seat, worker, merger)

    assert (merge.status, market.state.last_appeal(merge.id).solver) == (Status.CONVICTED, worker.address)
    assert [(each.status, each.standing) for each in built] == [(Status.SETTLED, Standing.CURRENT)] * 3
    assert (worker.net, merger.net) == (market.terms.rate * (market.plan.work - 1), -merge.amounts.deposit)
    assert (market.state.disputes, locked(worker), locked(merger)) == ({}, 0, 0)


def test_a_solver_whose_dropped_claim_no_rerun_matches_appeals_it_and_works_on(network, tmp_path):
    market = Marketplace(network, tmp_path, lanes_and_merges(lanes=1, rounds=3)[0], audit_rate=0)
    seat, holder, heir = market.verifier(), market.solver(), market.solver(decide=roles.once(solver.decide))
    market.run(seat, holder)
    dropped, carried_on = market.job.latest[2], market.job.latest[4]
    seat.send(calls.report(dropped.id, seat.address))
    restarted = offer_of(market.job, market.plan.tasks[2], heir.address, restart=True)
    network.skip_past(restarted.opens_at)
    heir.send(calls.lease(market.number, market.plan, restarted, heir.address))
    market.finish(seat, heir, holder)

    assert market.job.latest[2].claim.result != dropped.claim.result
    assert (dropped.status, market.state.last_appeal(dropped.id).status) == (Status.CONVICTED, Status.SETTLED)
    assert (market.job.latest[4], carried_on.status) == (carried_on, Status.SETTLED)
    assert [(market.job.latest[task].id.attempt, market.job.latest[task].solver) for task in (3, 5)] == [
        (2, holder.address)
    ] * 2
    assert (market.job.convicted, market.job.is_convicted(holder.address)) == (set(), False)
    assert (market.state.accounts.seized, market.job.is_finished) == ({holder.address: dropped.amounts.deposit}, True)
