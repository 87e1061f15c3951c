"""Solvers that claim each round with no lease, and keep a round's work whatever happens while they do it."""

import json
from dataclasses import replace

import pytest

from assay.devnet.cheats import roles
from assay_node import solver
from assay_node.decision_inputs import Conditions
from assay_node.risk_policy import LEAST_STAKE_PER_WORK, Policy
from assay_node.worker_requests import Solve
from assay_protocol import calls, codec
from assay_protocol.chain import Call
from assay_protocol.contract_records import Form, Standing, Status
from helpers.in_process_market import RATE, Marketplace
from helpers.small_plans import lanes_and_merges, liar, long_task

SKIPPING = Policy(skips_leases=True)
LANE_WORK = 8


def market_of(network, folder, rounds=3, **terms):
    plan_builder, model = lanes_and_merges(rounds=rounds)
    # Only a merge that is cheap beside a lane's task goes with no lease.
    plan_builder.leaves[:] = [each if each.quorum else replace(each, work=LANE_WORK) for each in plan_builder.leaves]
    return Marketplace(network, folder, plan_builder, **terms), model


def take_first_lanes(market, verifier, *solvers):
    market.run(verifier)
    for task, each in enumerate(solvers):
        market.run(each, until=market.has_claim(task))


def begin(market, node, task):
    """Has the node compute a task, and send nothing."""
    market.run(node, until=market.has_claim(task - 1 - task % 3))
    _, due = node.daemon.due_calls(market.state, True, Conditions())
    assert task in [calls.claimed_by(each, market.state).task for each in due if each.function == "solve"]


def runs_of(node):
    return sum(isinstance(each, Solve) for each in node.workers.replies)


@pytest.mark.parametrize("speculates", [False, True])
def test_every_round_but_the_first_is_one_call_and_none_waits_for_a_window(network, tmp_path, speculates):
    market, model = market_of(network, tmp_path, rounds=12, audit_rate=0)
    verifier = market.verifier()
    solvers = [market.solver(policy=replace(SKIPPING, speculates=speculates)) for _ in range(2)]
    take_first_lanes(market, verifier, *solvers)
    market.run(*solvers)
    attempts = market.job.latest.values()
    assert market.job.is_complete
    assert {each.status for each in attempts} == {Status.CLAIMED}
    assert [each.id.task for each in attempts if each.form is Form.LEASED] == [0, 1]
    for each in solvers:
        _, locked, *_ = market.chain.read(Call("Vault", "stakes", (each.address,)))
        deposit = market.job.latest[0].amounts.deposit
        assert locked == market.plan.peak.exposure * RATE + deposit

    market.finish(verifier, *solvers)
    assert market.is_clean(model)
    assert sum(each.net for each in solvers) == market.plan.work * RATE


@pytest.mark.parametrize("closes", [False, True])
def test_a_round_in_hand_is_paid_though_the_builder_raises_the_rate_past_its_escrow(network, tmp_path, closes):
    market, _ = market_of(network, tmp_path, audit_rate=0)
    verifier, solvers = market.verifier(), [market.solver(policy=SKIPPING) for _ in range(2)]
    take_first_lanes(market, verifier, *solvers)
    begin(market, solvers[0], 3)
    market.chain.send(market.builder, Call("Market", "raise", (market.number, 100 * RATE, 0)))
    if closes:
        market.chain.send(market.builder, Call("Market", "close", (market.number,)))
    market.finish(verifier, solvers[0])
    assert (market.job.latest[3].status, market.job.latest[3].amounts.pay) == (Status.SETTLED, LANE_WORK * RATE)


@pytest.mark.parametrize(("waits", "audit_rate"), [(False, 0), (True, 0), (True, 10_000)])
def test_nobody_builds_on_a_claim_whose_stake_a_raise_has_made_small(network, tmp_path, waits, audit_rate):
    # A late draw opens the claim to challenge again, long after its own window.
    market, _ = market_of(network, tmp_path, audit_rate=audit_rate, draw_period_s=65_000 if audit_rate else 0)
    verifier = market.verifier()
    market.run(verifier, market.solver(decide=roles.once(solver.decide)))
    factor = market.plan.tasks[0].exposure // (LEAST_STAKE_PER_WORK * market.plan.peak.work) + waits
    early, funder = market.job.latest[0], network.account(factor * market.escrow)
    market.chain.send(market.builder, Call("Market", "raise", (market.number, factor * RATE, 0)))
    vault = market.chain.deployment.address("Vault")
    market.chain.send(funder, Call("Token", "approve", (vault, factor * market.escrow)))
    market.chain.send(funder, Call("Market", "fund", (market.number, factor * market.escrow)))
    market.finish(verifier, market.solver(), until=market.has_claim(1))
    assert (market.job.latest[1].claim.time > early.deadline) == waits


def test_no_earlier_task_is_taken_either_until_such_a_claim_has_settled(network, tmp_path):
    market, _ = market_of(network, tmp_path, audit_rate=0)
    verifier, holder = market.verifier(), market.solver(policy=SKIPPING)
    market.run(verifier)
    market.run(market.solver(decide=roles.taking(solver.decide, lambda _, task: task.index == 1)))
    early, factor = market.job.latest[1], market.plan.least_exposure
    network.fund(market.builder, 2 * factor * market.escrow)
    market.chain.send(market.builder, Call("Market", "raise", (market.number, factor * RATE, factor * market.escrow)))
    market.finish(verifier, holder, until=market.has_claim(0))
    assert early.status is Status.SETTLED
    assert market.job.latest[0].claim.time >= early.settled_at


@pytest.mark.parametrize(("excess", "works"), [(0, True), (1, False)])
def test_nobody_works_in_a_job_where_such_a_claim_has_fallen(network, tmp_path, excess, works):
    market, _ = market_of(network, tmp_path)
    verifier, cheat = market.verifier(), market.solver(liar(0, 0, bit=22), roles.once(solver.decide))
    market.finish(verifier, cheat, until=lambda: bool(market.job.convicted))
    rate = market.plan.least_exposure * RATE // (LEAST_STAKE_PER_WORK * LANE_WORK) + excess
    network.fund(market.builder, funds := rate * market.escrow // RATE)
    market.chain.send(market.builder, Call("Market", "raise", (market.number, rate, funds)))
    market.finish(verifier, market.solver())
    assert market.job.is_finished == works


@pytest.mark.parametrize("is_sampled", [False, True])
def test_checkpoints_are_served_only_where_an_audit_samples(network, tmp_path, is_sampled):
    plan_builder = long_task()
    market = Marketplace(network, tmp_path, plan_builder, audit_segments=plan_builder.tasks[0].segments - is_sampled)
    market.finish(market.verifier(), market.solver())
    attempt = market.job.latest[0]
    listed = json.loads(codec.unpack(market.blobs.cat(attempt.claim.catalogue, 1 << 20)))
    assert {each.hex() in listed for each in attempt.claim.result.checkpoints} == {is_sampled}
    assert (attempt.status, attempt.claim.audit.attestation) == (Status.SETTLED, 1)


def test_a_round_in_hand_takes_a_raise_that_the_escrow_can_meet(network, tmp_path):
    market, _ = market_of(network, tmp_path, audit_rate=0)
    verifier, solvers = market.verifier(), [market.solver(policy=SKIPPING) for _ in range(2)]
    take_first_lanes(market, verifier, *solvers)
    begin(market, solvers[0], 3)
    market.chain.send(market.builder, Call("Market", "raise", (market.number, 2 * RATE, 0)))
    market.run(solvers[0], until=market.has_claim(3))
    assert market.job.latest[3].amounts.pay == 2 * LANE_WORK * RATE


@pytest.mark.parametrize("has_carry_settled", [False, True])
def test_a_round_in_hand_is_kept_when_another_lane_is_convicted(network, tmp_path, has_carry_settled):
    market, _ = market_of(network, tmp_path)
    verifier, honest = market.verifier(), market.solver(policy=SKIPPING)
    cheat = market.solver(liar(0, 0, element=2, bit=22), policy=SKIPPING)
    take_first_lanes(market, verifier, honest, cheat)
    begin(market, honest, 3)
    first_merge, runs = market.job.latest[2], runs_of(honest)
    if has_carry_settled:
        market.finish(verifier, until=lambda: market.job.latest[0].claim.audit.attestation == 1)
        network.skip(600)

    market.finish(verifier, until=lambda: market.job.is_convicted(cheat.address))
    assert market.job.latest[0].status is Status.SETTLED or not has_carry_settled
    market.run(honest, until=market.has_claim(3))
    kept = market.job.latest[3]
    assert first_merge.standing is Standing.STALE
    assert first_merge.id in [edge.parent for edge in kept.edges]
    assert runs_of(honest) == runs

    market.finish(verifier, honest)
    assert market.job.is_finished
    assert (kept.status, kept.standing) == (Status.SETTLED, Standing.CURRENT)
