"""Asynchronous DiLoCo (arXiv 2401.09135): updates are applied as they come, and momentum after every `lanes` of them.

A plan is fixed in advance, so each round has two merges. The first goes ahead with half of the lanes, after a short
grace. The second takes whichever updates of the round before have come since, and waits for nothing.
"""

import math
from dataclasses import replace
from fractions import Fraction
from functools import partial

from assay.blueprint import Output
from assay.jobfile import TrainingTable
from assay.methods.parts.codecs import codec_for
from assay.methods.parts.course import Outcome
from assay.methods.parts.exchange import Movement
from assay.methods.parts.guard import Limits
from assay.methods.parts.lane import Lanes
from assay.methods.parts.merge import Arrivals, Bundles, Merge
from assay.methods.parts.optimisers import SCALAR
from assay.methods.parts.timeline import Site, Timeline
from assay_engine.compiler.graph import Value
from assay_engine.compiler.reductions import total

# With two lanes, a false update can be first and alone. Honest ones are under this many least medians.
_MOST_ALONE = 6


def write(site: Site) -> Outcome:
    training, codec = site.training, codec_for(site.specs, site.training.bits)
    timeline, steps = Timeline(site, anchors_on_lanes=True), steps_of(training)
    lanes = Lanes(site, [Movement(codec)], timeline, extra=site.specs)
    specs = (site.specs, (*site.specs, *site.specs, SCALAR))
    rule = partial(_delayed_nesterov, training)
    merge = Merge(site, timeline, codec, lanes.wire_specs(), specs, rule, remembers=True)
    # A lane reads both merges, as a solver replays only its task's own parents.
    starts, state = [lanes.first_weights] * 2, [lanes.first_weights, site.blueprint.zeros(specs[1])]
    sizes = [math.sqrt(each / training.steps) for each in steps]
    updates: list[Output] = []
    before: tuple[list[Output], Limits, list[Output]] | None = None
    for beat in timeline.beats:
        made = [lanes.train(beat, lane, *starts, steps=count) for lane, count in enumerate(steps)]
        usual = lanes.limits(beat)
        limits = replace(usual, most_alone=_MOST_ALONE * usual.least_median, sizes=sizes)
        merged = merge.write(beat, state, made, limits, quorum=lambda n: -(-n // 2), patience_s=training.grace_seconds)
        first, seen, state = merged[0], merge.seen, [each.required() for each in merged]
        if before:
            merged = merge.write(
                beat, state, *before[:2], name="late merge", quorum=lambda _: 0, patience_s=0, seen=before[2]
            )
        starts, state = (
            [each.required(tolerant=True) for each in (merged[0], first)],
            [each.required() for each in merged],
        )
        before = made, limits, seen
        updates += made
    timeline.cover(lag=1)
    return Outcome(merged[0], updates, lanes)


def steps_of(training: TrainingTable) -> list[int]:
    """The fastest lane takes a round's steps, and each other its share of them."""
    speeds = [Fraction(str(each)) for each in training.speeds or [1] * training.lanes]
    return [max(training.steps * each // max(speeds), 1) for each in speeds]


def _delayed_nesterov(training: TrainingTable, state: Bundles, arrivals: Arrivals, rate: Value) -> Bundles:
    """Beside the weights, the state is the momentum, the mean of the updates that it has yet to take, and their count.

    One merge has `lanes` updates at most, so momentum moves once at most. A group's sum may count partly before that.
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
