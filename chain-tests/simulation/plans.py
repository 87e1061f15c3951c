"""The job that a seed posts: lanes and merges, of a few numbers each."""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

from assay.training.plans.plan_builder import PlanBuilder
from assay_engine.compiler.graph import Graph
from assay_protocol.computation import with_presence
from assay_protocol.plan import NO_SCREEN, SCREEN_KEY
from helpers.small_plans import VECTOR, program, vector

POISON = 1000.0
"""Honest updates stay far below what the screen flags, and one scaled by this is far above."""

_LANE_INPUTS = [VECTOR] * 3
LANE_WORK = 8


@cache
def _lane_programs():
    def begin(weights, carry, target, _):
        return [weights, carry]

    def step(local, moment, weights, carry, target, _):
        velocity = moment[0] * 0.5 + (target[0] - local[0]) * 0.125
        return [[local[0] + velocity], [velocity]]

    def end(local, moment, weights, carry, target, _):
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
    anchored: bool = False


def draw_shape(random):
    lanes, rounds = random.choice([(1, 1), (1, 2), (1, 3), (2, 1), (2, 2), (2, 2), (2, 2), (2, 3), (3, 1), (3, 2)])
    steps, segments, quorum = random.choice([2, 4, 6, 20]), random.randint(1, 4), random.randint(1, lanes)
    return Shape(lanes, rounds, steps, segments, quorum, *(random.random() < odds for odds in (0.5, 0.5, 0.3, 0.2)))


def write_plan(shape, redoes):
    """Returns the plan's builder, and the last merge's output. The stakes follow the shipped methods' rule."""
    lanes, rounds, steps, segments, quorum, tolerant, cheap_merge, screened, anchored = shape
    plan_builder = PlanBuilder()
    zeros, (begin, step, end) = plan_builder.constant(vector(0, 0, 0, 0)), _lane_programs()
    train = _priced(plan_builder.recipe([(begin, 1), (step, steps), (end, 1)], segments), LANE_WORK)
    merge = _priced(plan_builder.recipe([(_merge_program(lanes), 1)]), 1 if cheap_merge else LANE_WORK)
    screen = plan_builder.program(_screen_program()) if screened else NO_SCREEN
    merges, carries = [], [zeros] * lanes
    for number in range(rounds):
        updates, after = [], merges[0] if anchored and number == rounds - 1 > 0 else None
        for lane in range(lanes):
            target = plan_builder.constant(vector(4 + 2 * number, lane, 1, 2))
            inputs = [merges[-1].required(tolerant) if merges else zeros, carries[lane], target]
            update, carry = plan_builder.task("lane", train, inputs, place=(number, lane), after=after, screen=screen)
            updates.append(update.optional(zeros.root))
            carries[lane] = carry.carried(zeros.root)
        inputs = [merges[-1].required() if merges else zeros, *updates]
        merges += plan_builder.task("merge", merge, inputs, place=(number, None), quorum=quorum)
    plan_builder.redoes = redoes
    _cover(plan_builder, is_strict=redoes or not tolerant)
    return plan_builder, merges[-1]


def _cover(plan_builder, is_strict):
    """A false merge voids all that follows. So does a false update if edges are strict, or else its lane and merges."""
    lanes = [lane for _, lane in plan_builder.places]
    for index, lane in enumerate(lanes):
        later = plan_builder.tasks[index + 1 :]
        voided = (each for each in later if is_strict or lane is None or lanes[each.index] in (lane, None))
        plan_builder.cover(index, sum(each.work for each in voided))
