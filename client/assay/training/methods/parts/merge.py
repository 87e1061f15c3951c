"""Writes the task that aggregates lanes' updates, or a tree of them if there are more lanes than the fan-in."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from assay.config.method_defaults import MAX_FAN_IN
from assay.training.methods.parts.dense_codec import Float32Codec, UpdateCodec, Wire, chosen
from assay.training.methods.parts.merge_terms import MergeTerms
from assay.training.methods.parts.outlier_guard import NO_FLOOR, NormLimits, clip_factors
from assay.training.methods.parts.sync_intervals import MethodContext, SyncInterval, Timeline
from assay.training.methods.parts.tensor_stacks import concatenated
from assay.training.plans.plan_builder import Output
from assay.util.errors import InputError
from assay_engine.compiler.graph import Graph, Value
from assay_engine.compiler.reductions import total_of_all
from assay_engine.program import Program
from assay_engine.tensor import DType, Signature, Spec
from assay_protocol.computation import with_presence
from assay_protocol.plan import MAX_INPUTS, Input

Bundles = list[list[Value]]


@dataclass(frozen=True)
class Arrivals:
    """The updates that a merge takes, in order: each lane's, or each group's sum."""

    codec: UpdateCodec
    """The lanes' codec."""
    adder: UpdateCodec
    wires: Sequence[Wire]
    factors: Value
    counts: Value
    """The weight of each in the mean."""

    @property
    def count(self) -> Value:
        return total_of_all(self.counts)

    def sum(self, shares: Value | None = None) -> list[Value]:
        return self.adder.sum(self.wires, self.factors if shares is None else self.factors * shares)

    def mean(self) -> list[Value]:
        return self.codec.mean(self.sum(), self.count)

    def unless_empty(self, new: Bundles, old: Bundles) -> Bundles:
        is_empty = self.count.equals(0.0)
        return [chosen(is_empty, *each) for each in zip(old, new, strict=True)]


MergeRule = Callable[[Bundles, Arrivals, Value], Bundles]
"""Computes a merge's outputs from its state, its updates and the learning rate."""


class Merge:
    def __init__(
        self,
        context: MethodContext,
        timeline: Timeline,
        codec: UpdateCodec,
        wire: tuple[Spec, ...],
        state: Signature,
        rule: MergeRule,
        limits: NormLimits = NO_FLOOR,
        remembers: bool = False,
        lanes: Sequence[int] = (),
    ) -> None:
        """A merge that `remembers` outputs which updates it saw, so that a later one can take the rest.

        It merges every lane, unless it is given some `lanes`.
        """
        self._plan_builder, self._timeline, self._codec, self._wire = context.plan_builder, timeline, codec, wire
        self._lanes, self._remembers = lanes or range(context.training.lanes), remembers
        self._terms = MergeTerms(context, timeline, limits)
        room = MAX_INPUTS - len(state) - int(remembers) - self._terms.count
        groups = _groups(len(self._lanes), context.fan_in, room)
        self._groups = [self._lanes[each.start : each.stop] for each in groups]
        self._absent = context.plan_builder.zeros(wire).root
        self.seen: list[Output] = []
        """For each task that read updates in the last merge written, which of them had arrived."""
        if self._groups:
            sums = {size: self._leaf_program(size, (), _summed) for size in sorted(set(map(len, self._groups)))}
            self._leaves = {size: context.plan_builder.recipe([(program, 1)]) for size, program in sums.items()}
            last = self._root_program(state, sums[len(self._groups[0])].result_signature[0], rule)
        else:
            last = self._leaf_program(len(self._lanes), state, rule)
        self._last = context.plan_builder.recipe([(last, 1)])

    def write(
        self,
        interval: SyncInterval,
        state: Sequence[Input],
        updates: Sequence[Output],
        *,
        made_in: SyncInterval | None = None,
        name: str = "merge",
        quorum: Callable[[int], int] = lambda lanes: math.ceil(2 * lanes / 3),
        patience_s: int | None = None,
        seen: Sequence[Output] = (),
    ) -> list[Output]:
        """Returns the rule's outputs. It leaves out the updates that were `seen`.

        They were made in this interval, unless they were `made_in` another.
        """
        plan_builder, timeline, made_in = self._plan_builder, self._timeline, made_in or interval
        self.seen, sums = [], []
        for number, group in enumerate(self._groups or [self._lanes]):
            inputs = [updates[lane].optional(default=self._absent) for lane in group]
            if self._remembers:
                inputs.append(seen[number].required() if seen else plan_builder.zeros(_flags(len(group))))
            inputs += self._terms.inputs(made_in, group)
            label, recipe = (
                (f"group {number + 1} {name}", self._leaves[len(group)]) if self._groups else (name, self._last)
            )
            inputs = inputs if self._groups else [*state, *inputs]
            outputs = timeline.task(
                interval, label, None, recipe, inputs, quorum=quorum(len(group)), patience_s=patience_s
            )
            if self._remembers:
                self.seen.append(outputs.pop())
            # Were it optional, a false sum would leave the root stale, and the lanes that trained on it would stand.
            sums.append(outputs[0].required())
        if self._groups:
            return timeline.task(interval, name, None, self._last, [*state, *sums, *self._terms.inputs(made_in, [0])])
        return outputs

    def _leaf_program(self, lanes: int, state: Signature, rule: MergeRule) -> Program:
        seen = [_flags(lanes)] if self._remembers else []
        graph, first = (
            Graph((), with_presence((*state, *(self._wire,) * lanes, *seen, *self._terms.signature(lanes)))),
            len(state),
        )
        wires, (*terms, (flags,)) = graph.inputs[first : first + lanes], graph.inputs[-1 - self._terms.count :]
        limits, rate = self._terms.limits(terms), self._terms.rate(terms)
        presence = flags.slice(0, first, first + lanes)
        factors, counts = clip_factors(
            concatenated([self._codec.norm(x).reshape((1,)) for x in wires], 0), presence, limits
        )
        if self._remembers:
            # Those that were seen still count towards the median, or coming late would be a way round it.
            factors, counts = (graph.inputs[first + lanes][0].where(0.0, each) for each in (factors, counts))
        outputs = rule(graph.inputs[:first], Arrivals(self._codec, self._codec, wires, factors, counts), rate)
        return graph.finish([*outputs, [presence]] if self._remembers else outputs)

    def _root_program(self, state: Signature, sums: tuple[Spec, ...], rule: MergeRule) -> Program:
        graph = Graph((), with_presence((*state, *(sums,) * len(self._groups), *self._terms.signature(1))))
        groups = graph.inputs[len(state) : len(state) + len(self._groups)]
        rate = self._terms.rate(graph.inputs[-1 - self._terms.count :])
        counts = concatenated([each[-1].reshape((1,)) for each in groups], 0)
        ones = graph.full(1.0, DType.F32, counts.shape)
        arrivals = Arrivals(self._codec, Float32Codec(), [each[:-1] for each in groups], ones, counts)
        return graph.finish(rule(graph.inputs[: len(state)], arrivals, rate))


def _flags(lanes: int) -> tuple[Spec, ...]:
    return (Spec(DType.I8, (lanes,)),)


def _summed(state: Bundles, arrivals: Arrivals, rate: Value) -> Bundles:
    return [[*arrivals.sum(), arrivals.count]]


def _groups(lanes: int, fan_in: int, room: int) -> list[range]:
    """Empty if one merge takes every lane. Sizes are even, as a few lanes left over would have a weak median."""
    least = math.ceil(lanes / MAX_FAN_IN)
    if not least <= fan_in <= MAX_FAN_IN:
        raise InputError(f"fan_in: with {lanes:,} lanes it must be from {least} to {MAX_FAN_IN}, not {fan_in}")
    count = math.ceil(lanes / min(fan_in, room))
    return [range(each * lanes // count, (each + 1) * lanes // count) for each in range(count)] if count > 1 else []
