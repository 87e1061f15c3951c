"""DiLoCo (arXiv 2311.08105): lanes train apart for a round, and a merge takes a Nesterov step along their mean."""

import math
import operator
from collections.abc import Sequence
from functools import reduce

from assay.blueprint import Blueprint, Output
from assay.errors import InputError
from assay.jobfile import TrainingTable
from assay.methods.lane import Exchange, Lanes, Outcome, anchor_among
from assay.methods.merging import clipped_sum, least_median
from assay_engine.compiler.graph import Graph, Value
from assay_engine.program import Program
from assay_engine.tensor import DType, Spec
from assay_protocol.computation import with_presence
from assay_protocol.plan import MAX_INPUTS, Input

_MAX_GROUPS = MAX_INPUTS - 2
"""A round's last merge also reads the weights and the momentum."""
MAX_FAN_IN = _MAX_GROUPS - 1
"""A merge of updates also reads their least median."""

_SCALAR = Spec(DType.F32, ())


def _difference(first: Sequence[Value], second: Sequence[Value]) -> list[Value]:
    return [each - other for each, other in zip(first, second, strict=True)]


EXCHANGE = Exchange(publish=_difference, implied=_difference)


def write(blueprint: Blueprint, lanes: Lanes, training: TrainingTable, fan_in: int) -> Outcome:
    merges, lane_work = _Merges(blueprint, lanes, training, fan_in), lanes.recipe.demand.work
    merged: list[Output] = []
    updates: list[Output] = []
    momentum = merges.zeros
    for round_ in range(training.rounds):
        exposed, anchor = lanes.exposed_rounds(round_), anchor_among(merged)
        # An update is still worth having if the weights that it started from are later mended.
        start = merged[-1].required(tolerant=True) if merged else lanes.first_weights
        for lane in range(training.lanes):
            # A false update voids its own lane, and sends every merge of that lane since back to be run again.
            voidable = exposed * lane_work + (exposed + 1) * merges.work_above(lane)
            updates.append(lanes.train(round_, lane, start, voidable, anchor))

        state = [merged[-1].required() if merged else lanes.first_weights, momentum]
        weights, velocity = merges.write(round_, state, updates[-training.lanes :], anchor)
        merged.append(weights)
        momentum = velocity.required()
    return Outcome(merged[-1], updates)


class _Merges:
    """A round's merge: one task, or with more lanes than the fan-in, one for each group of them and then a root."""

    def __init__(self, blueprint: Blueprint, lanes: Lanes, training: TrainingTable, fan_in: int) -> None:
        self._blueprint, self._lanes, specs = blueprint, lanes, lanes.weight_specs
        self._groups = _groups(training.lanes, fan_in)
        self.zeros = blueprint.constant([spec.zeros() for spec in specs])
        sizes = sorted(set(map(len, self._groups)))
        self._sums = {size: blueprint.recipe([(_group_program(specs, size), 1)]) for size in sizes}
        last = _root_program(specs, training, len(self._groups)) if self._groups else _flat_program(specs, training)
        self._last = blueprint.recipe([(last, 1)])
        merge_work = self._last.demand.work + sum(self._sums[len(group)].demand.work for group in self._groups)
        self._round_work = training.lanes * lanes.recipe.demand.work + merge_work

    def work_above(self, lane: int) -> int:
        """The work of one round's merges that a lane's update passes through."""
        return self._last.demand.work + sum(self._sums[len(each)].demand.work for each in self._groups if lane in each)

    def write(self, round_: int, state: list[Input], updates: list[Output], anchor: Output | None) -> list[Output]:
        """From the weights and the momentum to the next ones."""
        blueprint, name = self._blueprint, f"round {round_ + 1}"
        least = blueprint.constant([least_median(self._lanes.weight_specs, self._lanes.rates[round_])])
        offered = [update.optional(default=self.zeros.root) for update in updates]
        # A false merge voids all that follows.
        later = self._lanes.exposed_rounds(round_) * self._round_work
        parts, quorum = ([], 0) if self._groups else ([*offered, least], _quorum(len(updates)))
        for number, group in enumerate(self._groups, start=1):
            (sums,) = blueprint.task(
                f"{name}, group {number} merge",
                self._sums[len(group)],
                [*(offered[lane] for lane in group), least],
                place=(round_, None),
                quorum=_quorum(len(group)),
                voidable_work=self._last.demand.work + later,
                after=anchor,
            )
            # Were it optional, a false sum would leave the root stale, and the lanes that trained on it would stand.
            parts.append(sums.required())
        inputs = [*state, *parts]
        return blueprint.task(
            f"{name}, merge", self._last, inputs, place=(round_, None), quorum=quorum, voidable_work=later, after=anchor
        )


def _groups(lanes: int, fan_in: int) -> list[range]:
    """None if one merge takes every lane. Sizes are even, as a few lanes left over would have a weak median."""
    least = math.ceil(lanes / _MAX_GROUPS)
    if not least <= fan_in <= MAX_FAN_IN:
        raise InputError(f"fan_in: with {lanes:,} lanes it must be from {least} to {MAX_FAN_IN}, not {fan_in}")
    count = math.ceil(lanes / fan_in)
    return [range(each * lanes // count, (each + 1) * lanes // count) for each in range(count)] if count > 1 else []


def _quorum(lanes: int) -> int:
    return math.ceil(2 * lanes / 3)


def _flat_program(specs: tuple[Spec, ...], training: TrainingTable) -> Program:
    graph = Graph((), with_presence((*(specs,) * (2 + training.lanes), (_SCALAR,))))
    weights, velocities, *updates, (least,), (presence,) = graph.inputs
    sums = clipped_sum(updates, presence.slice(0, 2, 2 + training.lanes), least)
    return graph.finish(_outer_step(weights, velocities, sums, training))


def _group_program(specs: tuple[Spec, ...], lanes: int) -> Program:
    graph = Graph((), with_presence((*(specs,) * lanes, (_SCALAR,))))
    *updates, (least,), (presence,) = graph.inputs
    return graph.finish([clipped_sum(updates, presence.slice(0, 0, lanes), least)])


def _root_program(specs: tuple[Spec, ...], training: TrainingTable, groups: int) -> Program:
    graph = Graph((), with_presence((specs, specs, *((*specs, _SCALAR),) * groups)))
    weights, velocities, *parts, _ = graph.inputs
    sums = [reduce(operator.add, each) for each in zip(*parts, strict=True)]
    return graph.finish(_outer_step(weights, velocities, sums, training))


def _outer_step(
    weights: Sequence[Value], velocities: Sequence[Value], sums: Sequence[Value], training: TrainingTable
) -> list[list[Value]]:
    *totals, count = sums
    is_empty = count.equals(0.0)
    new_weights, new_velocities = [], []
    for weight, velocity, total in zip(weights, velocities, totals, strict=True):
        mean = total / count
        new_velocity = velocity * training.outer_momentum + mean
        step = mean + new_velocity * training.outer_momentum
        new_weights.append(is_empty.where(weight, weight - step * training.outer_learning_rate))
        new_velocities.append(is_empty.where(velocity, new_velocity))
    return [new_weights, new_velocities]
