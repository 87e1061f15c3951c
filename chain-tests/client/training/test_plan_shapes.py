"""Plans of other shapes than the shipped methods', on the same contracts and nodes."""

import numpy as np
import pytest

from assay.training.plans.plan_builder import PlanBuilder
from assay_engine.compiler.matmul import Precision, matmul
from assay_engine.tensor import DType, Spec
from assay_node.task_runner import TaskInputs
from assay_node.worker_requests import Solve
from assay_protocol import calls
from assay_protocol.chain import Call
from assay_protocol.contract_records import Status
from assay_protocol.market_rules import offer_of
from assay_protocol.store import BUNDLE
from assay_protocol.task import Input, Origin
from helpers.in_process_market import Marketplace
from helpers.small_plans import VECTOR, lanes_and_merges, program, vector

MATRIX = (Spec(DType.F32, (4, 4)),)
RATE = 0.05


def product(a, b):
    return matmul(a, b, Precision.PRECISE)


def pipeline(first, second, targets, batches):
    """Two linear stages that learn by gradient descent. The builder binds each batch later."""

    def forward(weights, batch, _):
        return [[product(batch[0], weights[0])]]

    def last_stage(weights, hidden, target, _):
        error = product(hidden[0], weights[0]) - target[0]
        return [[weights[0] - product(hidden[0].swap(0, 1), error) * RATE], [product(error, weights[0].swap(0, 1))]]

    def backward(weights, batch, error, _):
        return [[weights[0] - product(batch[0].swap(0, 1), error[0]) * RATE]]

    plan_builder = PlanBuilder()
    recipes = [
        plan_builder.recipe([(program(function, [MATRIX] * inputs), 1)])
        for function, inputs in ((forward, 2), (last_stage, 3), (backward, 3))
    ]
    stages, target = [plan_builder.constant([first]), plan_builder.constant([second])], plan_builder.constant([targets])
    for slot in range(batches):
        batch = Input(Origin.BOUND, source=slot)
        (hidden,) = plan_builder.task("forward", recipes[0], [stages[0], batch])
        new_second, error = plan_builder.task("last stage", recipes[1], [stages[1], hidden.required(), target])
        (new_first,) = plan_builder.task("backward", recipes[2], [stages[0], batch, error.required()])
        stages = [new_first.required(), new_second.required()]
    return plan_builder, (new_first, new_second)


def test_a_two_stage_pipeline_trains_on_batches_that_are_bound_late(network, tmp_path):
    first, second, targets, *batches = np.random.default_rng(0).normal(0, 0.5, (5, 4, 4)).astype(np.float32)
    plan_builder, outputs = pipeline(first, second, targets, len(batches))
    market = Marketplace(network, tmp_path, plan_builder)
    nodes = market.verifier(), market.solver(), market.solver()

    for slot, batch in enumerate(batches):
        market.run(*nodes)
        assert len(market.job.latest) == 3 * slot
        root = market.store.put(BUNDLE, [batch])
        network.chain.send(
            market.builder, Call("Market", "bind", (market.number, slot, root, market.store.publish([root]).encode()))
        )
        error = batch @ first @ second - targets
        first, second = first - RATE * batch.T @ error @ second.T, second - RATE * (batch @ first).T @ error
    market.finish(*nodes)

    assert [attempt.status for attempt in market.state.attempts.values()] == [Status.SETTLED] * 6
    np.testing.assert_allclose([market.output(each)[0] for each in outputs], [first, second], atol=1e-4)
    work = [network.chain.read(Call("Market", "settledWork", (market.number, node.address))) for node in nodes[1:]]
    assert sum(work) == sum(task.work for task in market.plan.tasks)
    assert [node.net for node in nodes[1:]] == [each * market.terms.rate for each in work]


def asynchronous(lengths):
    """Lanes of unequal length. Merge k starts on the k-th arrival, and folds in whichever update is new to it."""
    plan_builder, flags = PlanBuilder(), (Spec(DType.I8, (len(lengths),)),)
    zeros = plan_builder.constant(vector(0, 0, 0, 0))
    begin = program(lambda data, _: [data], [VECTOR])
    step = program(lambda state, data, _: [[state[0] + data[0]]], [VECTOR], [VECTOR])

    def merge(weights, seen, *rest):
        *updates, presence = rest
        result, arrived = weights[0], presence.slice(0, 2, 2 + len(updates))
        for lane, update in enumerate(updates):
            result = (arrived.at(0, lane) > seen[0].at(0, lane)).where(result * 0.5 + update[0], result)
        return [[result], [arrived]]

    updates = []
    for lane, steps in enumerate(lengths):
        recipe = plan_builder.recipe([(begin, 1), (step, steps - 1)])
        updates += plan_builder.task(f"lane {lane}", recipe, [plan_builder.constant(vector(1, lane, 0, -1))])
    recipe = plan_builder.recipe([(program(merge, [VECTOR, flags, *[VECTOR] * len(lengths)]), 1)])
    state = [zeros, plan_builder.constant([flags[0].zeros()])]
    for count in range(1, len(lengths) + 1):
        inputs = [*state, *(update.optional(zeros.root) for update in updates)]
        outputs = plan_builder.task("merge", recipe, inputs, quorum=count, patience_s=0)
        state = [output.required() for output in outputs]
    return plan_builder, outputs[0]


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)])
def test_merges_take_updates_as_they_arrive(network, tmp_path, order):
    lengths = (2, 9, 30)
    plan_builder, model = asynchronous(lengths)
    market = Marketplace(network, tmp_path, plan_builder)
    verifier, merger, trainers = market.verifier(), market.solver(), [market.solver() for _ in lengths]
    market.run(verifier)
    for task, trainer in zip(market.plan.tasks, trainers, strict=False):
        trainer.send(
            calls.lease(market.number, market.plan, offer_of(market.job, task, trainer.address), trainer.address)
        )

    expected = np.zeros(4, np.float32)
    for count, lane in enumerate(order, start=1):
        lease = market.job.latest[lane]
        solved = Solve(TaskInputs.of(market.state, lease), market.plan.tasks[lane].segments).execute(
            trainers[lane].runner
        )
        trainers[lane].send(calls.claim(lease.id, *solved))
        market.run(merger, verifier)
        assert len(market.job.latest) == 3 + count
        assert market.job.latest[2 + count].assignment.presence >> 2 == sum(1 << each for each in order[:count])
        expected = expected / 2 + lengths[lane] * vector(1, lane, 0, -1)[0]
    market.finish(verifier, merger, *trainers)

    assert market.output(model)[0].tolist() == expected.tolist()
    assert not market.state.unsettled()


def test_holding_up_a_cheap_task_costs_a_share_of_the_work_that_waits_on_it(network, tmp_path):
    plan_builder, _ = lanes_and_merges()
    market = Marketplace(network, tmp_path, plan_builder)
    squatter = market.solver()
    market.run(market.verifier(), squatter, until=lambda: bool(market.job.latest))
    squatter.send(calls.expire(market.job.latest[0]))
    assert squatter.net == -market.terms.rate * market.plan.tasks[0].exposure // 128 < -market.terms.rate // 4
