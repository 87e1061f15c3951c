"""Seats hold and pass on what claims must serve. Each node has a kubo of its own."""

import signal
from dataclasses import replace

import pytest

from assay.devnet.cheats import roles
from assay.training.plans.absent_inputs import absences_in
from assay.training.plans.local_runner import run_plan
from assay.training.plans.plan_builder import Output
from assay_node import solver
from assay_protocol.chain import Call
from assay_protocol.contract_records import Status
from assay_protocol.store import BUNDLE
from assay_protocol.task import Input, Origin
from helpers.in_process_market import honest, never_serve
from helpers.node_daemons import attempts_in
from helpers.small_plans import lanes_and_merges

pytestmark = pytest.mark.full


def holds(member, root):
    return (member.data_dir.store / root.hex()).exists()


def test_a_seat_passes_a_gone_solvers_carry_on_to_another_seat_and_that_one_to_a_solver(play):
    testbed, (plan_builder, model) = play.testbed, lanes_and_merges(lanes=1, rounds=2)
    first, second = (testbed.join("verify", *play.options) for _ in range(2))
    testbed.start(first, second, leaver := play.solver())
    # The second round waits for its builder to bind an input, so the first solver can be gone by then.
    late, expected = plan_builder.leaves[2], run_plan(plan_builder, honest(), model).root
    plan_builder.leaves[2] = replace(late, inputs=(*late.inputs[:-1], Input(Origin.BOUND)))
    leaver.signal(signal.SIGSTOP)
    market = testbed.post(plan_builder)
    testbed.wait(lambda: len(testbed.state.jobs[market.number].seats) == 2)
    second.end()
    leaver.signal(signal.SIGCONT)
    testbed.wait(lambda: sum(each.was_claimed for each in attempts_in(testbed, market)) == 2)
    carry = attempts_in(testbed, market)[0].claim.result.outputs[1]
    testbed.wait(lambda: sum(each["question"] == "IsServed" for each in first.events("answered")) == 2)
    leaver.end(signal.SIGKILL)
    assert (holds(first, carry), holds(second, carry)) == (True, False)

    second.start()
    testbed.wait(lambda: holds(second, carry) and not second.is_doing("IsServed"), skips=True)
    testbed.wait(lambda: [each.status for each in attempts_in(testbed, market)] == [Status.SETTLED] * 2, skips=True)
    first.end(signal.SIGKILL)
    root = market.store.put(BUNDLE, plan_builder.constants[late.inputs[-1].root])
    binding = Call("Market", "bind", (market.number, 0, root, market.store.publish([root]).encode()))
    testbed.network.chain.send(market.builder, binding)
    testbed.start(heir := play.solver())
    testbed.wait(lambda: testbed.state.jobs[market.number].is_complete, skips=True)

    job = testbed.state.jobs[market.number]
    assert [each.solver for each in attempts_in(testbed, market)] == [leaver.address] * 2 + [heir.address] * 2
    assert not any(each.claim.reporters for each in job.latest.values())
    assert not absences_in(job)
    assert job.latest[model.task].claim.result.outputs == (expected,)


def test_a_carry_that_is_slow_to_come_delays_no_update_that_lanes_wait_for(play):
    testbed, (plan_builder, _) = play.testbed, lanes_and_merges(lanes=2, rounds=2)
    testbed.start(seat := testbed.join("verify", "--backend", "reference", "--fetch-patience", "120"))
    market = testbed.post(plan_builder)
    slow, other = (market.solver(decide=roles.once(solver.decide)) for _ in range(2))
    never_serve(slow, run_plan(plan_builder, honest(), Output(0, 1)).root)

    def claim_by(node, task):
        testbed.drive(node, lambda: sum(each.was_claimed for each in attempts_in(testbed, market)) > task)
        return attempts_in(testbed, market)[task].claim

    claim_by(slow, 0)
    testbed.wait(lambda: seat.is_doing("IsServed"))
    update = claim_by(other, 1).result.outputs[0]
    testbed.wait(lambda: holds(seat, update), timeout_s=90)
    assert seat.is_doing("IsServed")
    assert "IsServed" not in [each["question"] for each in seat.events("answered")]
