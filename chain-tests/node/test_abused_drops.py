"""Cheats that hide a carry, or that hold most of a job's seats and drop claims that were served."""

from fractions import Fraction

import pytest

from assay.devnet.cheats import roles
from assay.training.plans.local_runner import run_plan
from assay.training.plans.plan_builder import Output
from assay_node import solver
from assay_node.replay_requests import Replay
from assay_node.risk_policy import Policy
from assay_node.worker_requests import Solve
from assay_protocol import calls
from assay_protocol.chain import Call
from assay_protocol.claims import Subject
from assay_protocol.contract_records import AuditStage, Standing, Status
from assay_verifier import verifier
from helpers.in_process_market import STAKE, honest, never_serve, posted
from helpers.small_plans import lanes_and_merges, liar, long_task

LAZY = roles.rubber_stamping(verifier.decide)
MERGER = roles.merging(roles.once(solver.decide))
TRAINER = roles.taking(solver.decide, lambda _, task: not task.quorum)


@pytest.mark.parametrize("is_outweighed", [False, True])
def test_a_false_carry_that_is_never_served_is_convicted_and_its_solver_is_paid_nothing(
    network, tmp_path, is_outweighed
):
    plan_builder, model = lanes_and_merges(lanes=1, rounds=3)
    train, _ = plan_builder.recipes[plan_builder.tasks[0].recipe].stages[0]
    machine = liar(0, len(train.body) - 1, 3, 22, when=lambda computation: computation.inputs[2][0][0] == 0)
    false_carry = run_plan(plan_builder, machine, Output(0, 1)).root
    market = posted(network, tmp_path, plan_builder, audit_rate=0)
    seats = [market.verifier(), *([market.verifier(decide=LAZY, stake=2 * STAKE)] if is_outweighed else [])]
    hider, merger = market.solver(machine, TRAINER), market.solver(decide=roles.merging(solver.decide))
    never_serve(hider, false_carry)
    market.run(*seats, hider, merger)
    first, *later = (market.job.latest[task] for task in (0, 2, 4))
    assert first.claim.result.outputs == (run_plan(plan_builder, honest(), Output(0, 0)).root, false_carry)
    assert false_carry != run_plan(plan_builder, honest(), Output(0, 1)).root
    assert [each.solver for each in later] == [hider.address] * 2

    market.finish(*seats, hider, merger, until=lambda: bool(market.state.convicted))
    market.finish(*seats, hider, merger, market.solver())
    assert (first.status, first.lost_deposit) == (Status.CONVICTED, not is_outweighed)
    assert [each.has_fallen for each in later] == [True] * 2
    assert hider.net == -first.amounts.stake - sum(x.amounts.deposit for x in (first, *later) if x.lost_deposit)
    assert network.chain.read(Call("Market", "settledWork", (market.number, hider.address))) == 0
    assert market.job.is_finished
    assert market.is_clean(model)


def test_seats_that_drop_a_served_claim_and_copy_it_are_convicted_by_its_solver(network, tmp_path):
    market = posted(network, tmp_path, long_task(), audit_rate=0)
    # A spot check by the honest seat would convict the copy as well.
    seats = [*(market.verifier(decide=LAZY) for _ in range(2)), market.verifier(policy=Policy(spot_checks=Fraction(0)))]
    market.run(*seats, worker := market.solver())
    served = market.job.latest[0]
    for seat in seats[:2]:
        seat.send(calls.report(served.id, seat.address))
    copying = roles.answering(
        roles.once(solver.decide), {Solve: lambda *_: (served.claim.result, served.claim.catalogue)}
    )
    market.run(copier := market.solver(decide=roles.rubber_stamping(copying)))
    copy = market.job.latest[0]
    assert (copy.claim.audit.stage, copy.claim.audit.verifier) == (AuditStage.ATTESTED, copier.address)

    market.run(worker, until=lambda: bool(market.state.disputes))
    market.finish(*seats, copier, worker)
    (dispute,) = market.state.disputes.values()
    assert (dispute.challenger, dispute.subject.attestation, dispute.has_convicted) == (worker.address, 1, True)
    assert (served.status, copy.status, market.job.is_finished) == (Status.RELEASED, Status.RELEASED, True)
    assert (copier.net, [each.net for each in seats]) == (-copy.amounts.stake - copy.amounts.deposit, [0] * 3)
    assert worker.net == served.amounts.price + copy.amounts.stake // 4 - served.amounts.deposit


def test_a_false_claim_that_is_dropped_and_copied_as_its_own_rerun_is_challenged_in_both(network, tmp_path):
    market = posted(network, tmp_path, long_task(), audit_rate=0)
    seat = market.verifier(policy=Policy(spot_checks=Fraction(0)))
    market.run(seat, market.solver(liar(5, 5), roles.once(solver.decide)))
    false = market.job.latest[0]
    seat.send(calls.report(false.id, seat.address))
    market.run(market.solver(liar(5, 5), roles.rubber_stamping(roles.once(solver.decide))))
    copy = market.job.latest[0]
    assert (false.status, copy.claim.result, copy.id.attempt) == (Status.DROPPED, false.claim.result, 2)

    market.run(seat)
    assert {each.subject for each in market.state.open_disputes()} == {Subject(false.id), Subject(copy.id)}


def test_a_false_rerun_of_a_self_dropped_merge_is_convicted_and_voids_nothing(network, tmp_path):
    plan_builder, model = lanes_and_merges(lanes=1, rounds=2)
    market = posted(network, tmp_path, plan_builder, audit_rate=0)
    friend, cheat, trainer = market.verifier(decide=LAZY), market.solver(decide=MERGER), market.solver(decide=TRAINER)
    market.run(friend, trainer, cheat)
    merge, built = market.job.latest[1], market.job.latest[2]
    friend.send(calls.report(merge.id, friend.address))

    def only_its_own_audit(view, request):
        return view.replies.get(request) if all(seed for _, seed in request.sample) else None

    market.run(twin := market.solver(liar(0, 0, 3, 22), roles.answering(MERGER, {Replay: only_its_own_audit})))
    rerun, seat = market.job.latest[1], market.verifier()
    assert (rerun.solver, rerun.claim.audit.stage) == (twin.address, AuditStage.ATTESTED)

    market.run(seat, twin)
    market.finish(seat, trainer, market.solver())
    assert (merge.status, merge.standing, rerun.status) == (Status.RELEASED, Standing.CURRENT, Status.CONVICTED)
    assert (market.job.latest[2].id, built.status) == (built.id, Status.SETTLED)
    assert (cheat.net, twin.net) == (-merge.amounts.deposit, -2 * rerun.amounts.stake)
    assert market.is_clean(model)


@pytest.mark.parametrize(("stakes", "leased"), [(2, set()), (2.01, set()), (2.5, {0, 1})])
def test_a_solver_keeps_back_the_second_stake_that_it_needs_to_attest_a_rerun(network, tmp_path, stakes, leased):
    market = posted(network, tmp_path, lanes_and_merges(lanes=1, rounds=1)[0], audit_rate=0)
    seat = market.verifier()
    market.run(seat, market.solver(decide=roles.once(solver.decide)))
    first = market.job.latest[0]
    seat.send(calls.report(first.id, seat.address))
    market.run(node := market.solver(stake=int(stakes * first.amounts.stake)))
    mine = {task: each for task, each in market.job.latest.items() if each.solver == node.address}
    assert mine.keys() == leased
    assert not mine or mine[0].claim.audit.stage is AuditStage.ATTESTED
