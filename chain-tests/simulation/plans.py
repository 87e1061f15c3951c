"""The job that a seed posts: lanes and merges, of a few numbers each."""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

from assay.training.plans import stakes
from assay.training.plans.plan_builder import PlanBuilder
from assay_engine.compiler.graph import Graph
from assay_engine.tensor import DType
from assay_protocol.computation import with_presence
from assay_protocol.plan_rule import COUNTER_SPECS
from assay_protocol.task import NO_SCREEN, SCREEN_KEY
from helpers.small_plans import VECTOR, program, vector

POISON = 1000.0
"""Honest updates stay far below what the screen flags, and one scaled by this is far above."""

_LANE_INPUTS = [VECTOR, VECTOR, VECTOR, COUNTER_SPECS]
LANE_WORK = 8
_WRITTEN_ROUNDS = 3
"""A longer job's second round is repeated by a rule."""


@cache
def _lane_programs():
    def begin(weights, carry, *_):
        return [weights, carry]

    def step(local, moment, weights, carry, target, counter, _):
        velocity = moment[0] * 0.5 + (target[0] + counter[0].to(DType.F32) - local[0]) * 0.125
        return [[local[0] + velocity], [velocity]]

    def end(local, moment, weights, *_):
        return [[(local[0] - weights[0]) * 0.25], moment]

    return program(begin, _LANE_INPUTS), *(program(each, _LANE_INPUTS, (VECTOR, VECTOR)) for each in (step, end))


@cache
def _merge_program(lanes):
    def merge(weights, *rest):
        return [[sum((update[0] for update in rest[:-1]), start=weights[0])]]

    return program(merge, [VECTOR] * (1 + lanes))


@cache
def _screen_program():
    graph = Graph((), (*with_presence(_LANE_INPUTS), VECTOR, VECTOR, (SCREEN_KEY,)))
    update = graph.inputs[len(_LANE_INPUTS) + 1][0].at(0, 0)
    return graph.finish([[update * update > 100.0]])


def _priced(recipe, work):
    return replace(recipe, demand=replace(recipe.demand, work=work))


class Shape(NamedTuple):
    lanes: int
    rounds: int
    steps: int
    segments: int
    quorum: int
    tolerant: bool = True
    cheap_merge: bool = True
    screened: bool = False
    round_s: int = 0
    """How long an honest solver takes over one lane's round."""
    grouped: bool = False
    """Whether the last lane is merged apart from the others, and a third task joins the two groups."""


def draw_shape(random):
    """One job in eight is long: its first claims settle while its last rounds are still to come."""
    if random.random() < 1 / 8:
        lanes, rounds, round_s = random.choice([(1, 10, 1100), (1, 12, 850), (2, 9, 1100), (2, 8, 850)])
    else:
        sizes = (1, 1), (1, 2), (1, 3), (1, 4), (2, 1), (2, 2), (2, 2), (2, 2), (2, 3), (2, 4), (3, 1), (3, 2)
        (lanes, rounds), round_s = random.choice(sizes), random.choice([0, 60, 400])
    steps, segments, quorum = random.choice([2, 4, 6, 20]), random.randint(1, 4), random.randint(1, lanes)
    flags = (random.random() < odds for odds in (0.6, 0.7, 0.3))
    return Shape(lanes, rounds, steps, segments, quorum, *flags, round_s, lanes > 1 and random.random() < 0.2)


def write_plan(shape, redoes):
    """Returns the plan's builder, and the last merge's output. The stakes follow the shipped methods' rule."""
    plan_builder, lanes = PlanBuilder(), shape.lanes
    zeros, (begin, step, end) = plan_builder.constant(vector(0, 0, 0, 0)), _lane_programs()
    train = _priced(plan_builder.recipe([(begin, 1), (step, shape.steps), (end, 1)], shape.segments), LANE_WORK)
    screen = plan_builder.program(_screen_program()) if shape.screened else NO_SCREEN
    merges, carries = [], [zeros] * lanes

    def merge(number, weights, updates, quorum):
        recipe = plan_builder.recipe([(_merge_program(len(updates)), 1)])
        recipe, quorum = _priced(recipe, 1 if shape.cheap_merge else LANE_WORK), min(quorum, len(updates))
        return plan_builder.task("merge", recipe, [weights, *updates], place=(number, None), quorum=quorum)[0]

    for number in range(min(shape.rounds, _WRITTEN_ROUNDS)):
        updates = []
        for lane in range(lanes):
            target = plan_builder.constant(vector(6 if number else 4, lane, 1, 2))
            weights = merges[-1].required(shape.tolerant) if merges else zeros
            inputs = [weights, carries[lane], target, plan_builder.counter()]
            update, carry = plan_builder.task("lane", train, inputs, place=(number, lane), screen=screen)
            updates.append(update.optional(zeros.root))
            carries[lane] = carry.carried(zeros.root)
        if shape.grouped:
            updates = [merge(number, zeros, each, shape.quorum).required() for each in (updates[:-1], updates[-1:])]
        weights = merges[-1].required() if merges else zeros
        merges.append(merge(number, weights, updates, 0 if shape.grouped else shape.quorum))
    if shape.rounds > _WRITTEN_ROUNDS:
        plan_builder.repeat(range(1, 2), shape.rounds - _WRITTEN_ROUNDS, {})

    leaves, rule, holders = plan_builder.leaves, plan_builder.rule, [lane for _, lane in plan_builder.leaf_places]
    if not shape.tolerant:
        for leaf, work in stakes.others_work_after(leaves, rule, {n: (None, x) for n, x in enumerate(holders)}).items():
            plan_builder.cover(leaf, work)
    elif redoes:
        plan_builder.redo_tasks = stakes.redo_tasks(leaves, rule, holders.__getitem__, lanes)
    return plan_builder, merges[-1]._replace(task=len(plan_builder.tasks) - 1)
