"""Streaming DiLoCo (arXiv 2501.18512): a lane sends one fragment at a time, and trains on while that is merged."""

from collections.abc import Sequence
from functools import partial
from typing import TypeVar

import numpy as np

from assay.config.job_file import TrainingTable
from assay.training.methods.diloco import nesterov
from assay.training.methods.parts.dense_codec import codec_for, decoded, difference
from assay.training.methods.parts.lane_task import LaneTasks
from assay.training.methods.parts.merge import Arrivals, Bundles, Merge
from assay.training.methods.parts.optimisers import SCALAR
from assay.training.methods.parts.outlier_guard import walk_limits
from assay.training.methods.parts.schedule import MethodResult
from assay.training.methods.parts.sync_intervals import MethodContext, MethodError, Timeline
from assay.training.methods.parts.updates import Exchange, LaneInputs
from assay.training.plans.plan_builder import Output
from assay_engine.compiler.graph import Value

T = TypeVar("T")

# A fragment that one task sends is merged during the next, and mixed in by the one after.
_DELAY = 2


def _taken(items: Sequence[T], fragment: Sequence[int]) -> list[T]:
    return [items[index] for index in fragment]


def _replaced(items: Sequence[Value], fragment: Sequence[int], new: Sequence[Value]) -> list[Value]:
    changed = dict(zip(fragment, new, strict=True))
    return [changed.get(index, each) for index, each in enumerate(items)]


class _Fragment(Exchange):
    """Keeps the lane's own weights, and a 1 once it has some. The extra input is their share in the mix."""

    def __init__(self, context: MethodContext, sent: list[int], arriving: list[int]) -> None:
        self._sent, self._arriving, self.specs = sent, arriving, tuple(_taken(context.specs, sent))
        self.codec = codec_for(self.specs, context.training.bits)

    def begin(self, given: LaneInputs) -> Sequence[Value]:
        (*kept, has_own), (share,) = given.kept, given.extra
        own = [has_own.equals(0.0).where(*pair) for pair in zip(given.weights, kept, strict=True)]
        mixed = [own[index] * share + given.weights[index] * (1.0 - share) for index in self._arriving]
        return _replaced(own, self._arriving, mixed)

    def end(self, given: LaneInputs, weights: Sequence[Value]) -> tuple[Sequence[Value], Sequence[Value]]:
        moved = difference(_taken(given.weights, self._sent), _taken(weights, self._sent))
        return self.codec.encode(moved), [*weights, given.rate.like(1.0)]

    def implied(self, given: LaneInputs, published: Sequence[Value]) -> Sequence[Value]:
        moved = decoded(self.codec, published)
        return _replaced(given.weights, self._sent, difference(_taken(given.weights, self._sent), moved))

    def merged(self, training: TrainingTable, state: Bundles, arrivals: Arrivals, rate: Value) -> Bundles:
        weights, velocities = nesterov(training, [_taken(state[0], self._sent), state[1]], arrivals, rate)
        return [_replaced(state[0], self._sent, weights), velocities]


def write(context: MethodContext) -> MethodResult:
    plan_builder, training = context.plan_builder, context.training
    fragments = fragments_of(list(context.workload.learner.weights), training.fragments)
    parts = [_Fragment(context, each, fragments[number - _DELAY]) for number, each in enumerate(fragments)]
    timeline = Timeline(context, len(parts), "fragment")
    lanes = LaneTasks(context, parts, timeline, kept=(*context.specs, SCALAR), extra=(SCALAR,))
    merges = [
        Merge(
            context,
            timeline,
            x.codec,
            lanes.wire_specs(n),
            (context.specs, x.specs),
            partial(x.merged, training),
            walk_limits(lanes.step_norm(x.specs)),
        )
        for n, x in enumerate(parts)
    ]
    shared, momenta = lanes.first_weights, [plan_builder.zeros(each.specs) for each in parts]
    starts, updates = [shared] * _DELAY, list[Output]()
    for interval in timeline.sync_intervals:
        number = interval.number % len(parts)
        share = plan_builder.constant([np.array(training.mixing if interval.number >= _DELAY else 1, np.float32)])
        made = [
            lanes.train(interval, lane, starts[interval.number], share, exchange=number)
            for lane in range(training.lanes)
        ]
        weights, momentum = merges[number].write(interval, [shared, momenta[number]], made)
        shared, momenta[number] = weights.required(), momentum.required()
        starts.append(weights.required(tolerant=True))
        updates += made
    timeline.close(can_redo=True)
    return MethodResult(weights, updates, lanes)


def fragments_of(names: Sequence[str], count: int) -> list[list[int]]:
    """Deals out the layers in turn, or the tensors if there are too few layers. A layer is known by its number."""
    layers: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        words = name.split(".")
        depth = next((place for place, word in enumerate(words) if word.isdigit()), len(words))
        layers.setdefault(".".join(words[: depth + 1]), []).append(index)
    numbered = sum(name.rpartition(".")[2].isdigit() for name in layers)
    units = list(layers.values()) if numbered >= count else [[index] for index in range(len(names))]
    if len(units) < count:
        raise MethodError(f"{count} fragments need as many trained tensors, and there are {len(units)}. Use fewer")
    return [[index for unit in units[first::count] for index in unit] for first in range(count)]
