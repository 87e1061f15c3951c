"""Asynchronous DiLoCo (arXiv 2401.09135): updates are applied as they come, and momentum after every `lanes` of them.

A plan is fixed in advance, so each round has two merges. The first goes ahead with half of the lanes, after a short
grace. The second takes whichever updates of the round before have come since, and waits for nothing.
"""

import math
from dataclasses import replace
from fractions import Fraction
from functools import partial

from assay.config.job_file import TrainingTable
from assay.training.methods.parts.dense_codec import codec_for
from assay.training.methods.parts.lane_task import LaneTasks
from assay.training.methods.parts.merge import Arrivals, Bundles, Merge
from assay.training.methods.parts.optimisers import SCALAR
from assay.training.methods.parts.schedule import MethodResult
from assay.training.methods.parts.sync_intervals import MethodContext, SyncInterval, Timeline
from assay.training.methods.parts.updates import WeightDelta
from assay.training.plans.plan_builder import Output
from assay_engine.compiler.graph import Value
from assay_engine.compiler.reductions import total

# With two lanes, a false update can arrive first and alone. Honest norms are under this multiple of `least_median`.
_MOST_ALONE = 6


def write(context: MethodContext) -> MethodResult:
    training, codec = context.training, codec_for(context.specs, context.training.bits)
    # The first round has no late merge, so the second's inputs are not as far back as those of the rest.
    timeline, steps = Timeline(context, head=2), steps_of(training)
    lanes = LaneTasks(context, [WeightDelta(codec)], timeline, extra=context.specs)
    specs = (context.specs, (*context.specs, *context.specs, SCALAR))
    rule = partial(_delayed_nesterov, training)
    sizes = [math.sqrt(each / training.steps) for each in steps]
    limits = replace(lanes.limits, most_alone=_MOST_ALONE * lanes.limits.least_median, sizes=sizes)
    merge = Merge(context, timeline, codec, lanes.wire_specs(), specs, rule, limits, remembers=True)
    # A lane reads both merges, as a solver replays only its task's own parents.
    starts, state = [lanes.first_weights] * 2, [lanes.first_weights, context.plan_builder.zeros(specs[1])]
    updates: list[Output] = []
    before: tuple[list[Output], SyncInterval, list[Output]] | None = None
    for interval in timeline.sync_intervals:
        made = [lanes.train(interval, lane, *starts, steps=count) for lane, count in enumerate(steps)]
        merged = merge.write(interval, state, made, quorum=lambda n: -(-n // 2), patience_s=training.grace_seconds)
        first, seen, state = merged[0], merge.seen, [each.required() for each in merged]
        if before:
            merged = merge.write(
                interval,
                state,
                before[0],
                made_in=before[1],
                name="late merge",
                quorum=lambda _: 0,
                patience_s=0,
                seen=before[2],
            )
        starts, state = (
            [each.required(tolerant=True) for each in (merged[0], first)],
            [each.required() for each in merged],
        )
        before = made, interval, seen
        updates += made
    timeline.close()
    return MethodResult(merged[0], updates, lanes)


def steps_of(training: TrainingTable) -> list[int]:
    """Each lane's steps in a round: all of them for the fastest, and for the others in proportion to their speeds."""
    speeds = [Fraction(str(each)) for each in training.speeds or [1] * training.lanes]
    return [max(training.steps * each // max(speeds), 1) for each in speeds]


def _delayed_nesterov(training: TrainingTable, state: Bundles, arrivals: Arrivals, rate: Value) -> Bundles:
    """Beside the weights, the state is the momentum, the mean of the updates that it has yet to take, and their count.

    One merge has `lanes` updates at most, so momentum moves once at most. A tree's mean may count partly before that.
    """
    weights, (*kept, waiting), lanes = *state, rate.like(float(training.lanes))
    places, counts = rate.graph.iota(arrivals.counts.shape[0]), arrivals.counts
    earlier = total((places.unsqueeze(0) < places.unsqueeze(1)).where(counts, 0.0), [1]).reshape(counts.shape)
    in_time = ((lanes - waiting - earlier) / counts.at_least(1.0)).at_least(0.0).at_most(1.0)
    is_due = waiting + arrivals.count > training.lanes - 0.5
    means = arrivals.codec.mean(arrivals.sum(), lanes), arrivals.codec.mean(arrivals.sum(in_time), lanes)
    moved, velocities, buffers = [], [], []
    for weight, velocity, buffer, whole, early in zip(weights, kept, kept[len(weights) :], *means, strict=False):
        velocities.append(is_due.where(velocity * training.outer_momentum + (buffer + early), velocity))
        buffers.append(is_due.where(whole - early, buffer + whole))
        step = whole + is_due.where(velocities[-1] * training.outer_momentum, 0.0)
        moved.append(weight - step * training.outer_learning_rate)
    return [moved, [*velocities, *buffers, waiting + arrivals.count - is_due.where(lanes, 0.0)]]
