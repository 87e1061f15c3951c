"""Plans that take milliseconds to run."""

import numpy as np

from assay.devnet.cheats.machines import Liar, Lie, flip_bit
from assay.training.plans.plan_builder import PlanBuilder
from assay_engine.compiler.graph import Graph
from assay_engine.tensor import DType, Spec
from assay_protocol.computation import with_presence
from helpers.in_process_market import honest

VECTOR = (Spec(DType.F32, (4,)),)


def vector(*values):
    return [np.array(values, np.float32)]


def program(function, inputs, state=()):
    """`function` takes the state's bundles, the input bundles and the presence flags, and returns result bundles."""
    graph = Graph(tuple(state), with_presence(inputs))
    return graph.finish(function(*graph.state, *graph.inputs[:-1], graph.inputs[-1][0]))


def covered(plan_builder, displaced_work):
    """Raises every task's stake alike."""
    for index in range(len(plan_builder.leaves)):
        plan_builder.cover(index, displaced_work)
    return plan_builder


def liar(step, instruction, element=0, bit=0, when=lambda computation: True, backend="reference"):
    lie = Lie(step, instruction, lambda result: flip_bit(result, element, bit))
    return Liar(honest(backend), lambda computation: lie if when(computation) else None)


def long_task(steps=40, segments=3, width=5000, chain=20):
    """One task with enough steps, instructions and chunks to take a dispute through every phase."""
    specs = (Spec(DType.I32, (width,)),)

    def step(state, data, presence):
        x = state[0] + data[0]
        for number in range(chain):
            x = x * (2 * number + 3)
        return [[x + presence.at(0, 0).to(DType.I32)]]

    plan_builder = PlanBuilder()
    stages = [(program(lambda data, _: [data], [specs]), 1), (program(step, [specs], [specs]), steps - 1)]
    data = plan_builder.constant([np.arange(width, dtype=np.int32)])
    plan_builder.task("the task", plan_builder.recipe(stages, segments), [data])
    return plan_builder


def lanes_and_merges(lanes=2, rounds=3, tolerant=True, quorum=None):
    """The shape of DiLoCo. Returns the blueprint and the last merge's output."""
    plan_builder = PlanBuilder()
    zeros = plan_builder.constant(vector(0, 0, 0, 0))

    def train(weights, carry, target, _):
        return [[(target[0] - weights[0]) * 0.25 + carry[0]], [carry[0] + 0.125]]

    def merge(weights, *updates):
        return [[sum((update[0] for update in updates[:-1]), start=weights[0])]]

    train_recipe = plan_builder.recipe([(program(train, [VECTOR] * 3), 1)])
    merge_recipe = plan_builder.recipe([(program(merge, [VECTOR] * (1 + lanes)), 1)])
    merged, carries = None, [zeros] * lanes
    for round_ in range(rounds):
        updates = []
        for lane in range(lanes):
            target = plan_builder.constant(vector(round_, lane, 1, 2))
            inputs = [merged.required(tolerant) if merged else zeros, carries[lane], target]
            update, carry = plan_builder.task(f"{round_}.{lane}", train_recipe, inputs)
            updates.append(update.optional(zeros.root))
            carries[lane] = carry.carried(zeros.root)
        inputs = [merged.required() if merged else zeros, *updates]
        (merged,) = plan_builder.task(f"{round_}", merge_recipe, inputs, quorum=quorum or lanes)
    return covered(plan_builder, 9), merged


def slow_lanes(rounds=2, steps=5000, segments=6):
    """Two lanes whose tasks take the reference interpreter a second or two, so that a fault can strike inside one."""
    plan_builder, specs = PlanBuilder(), (Spec(DType.I32, (20_000,)),)

    def step(state, carry, weights, _carry, data, _):
        return [[state[0] * 3 + carry[0] + weights[0]], [carry[0] * 5 + data[0]]]

    def merge(first, second, _):
        return [[first[0] + second[0]]]

    start = program(lambda weights, carry, *_: [weights, carry], [specs] * 3)
    train = plan_builder.recipe([(start, 1), (program(step, [specs] * 3, [specs] * 2), steps)], segments)
    merging = plan_builder.recipe([(program(merge, [specs] * 2), 1)])
    zeros = plan_builder.constant([specs[0].zeros()])
    merged, carries = None, [zeros] * 2
    for round_ in range(rounds):
        updates = []
        for lane in range(2):
            data = plan_builder.constant([np.arange(20_000, dtype=np.int32) + 2 * round_ + lane])
            inputs = [merged.required(tolerant=True) if merged else zeros, carries[lane], data]
            update, carry = plan_builder.task(f"{round_}.{lane}", train, inputs)
            updates.append(update.optional(zeros.root))
            carries[lane] = carry.carried(zeros.root)
        (merged,) = plan_builder.task(f"{round_}", merging, updates, quorum=2)
    return covered(plan_builder, 9), merged
