"""Writes the task that aggregates lanes' updates, or for many lanes a tree of groups, shards and a last merge.

Only the last merge has state. Any solver can take a group or a shard with no more than the updates that it merges.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from assay.training.methods.parts.dense_codec import Float32Codec, UpdateCodec, Wire, chosen
from assay.training.methods.parts.merge_layout import MergeLayout, layout_for
from assay.training.methods.parts.merge_shards import Shards
from assay.training.methods.parts.merge_terms import MergeTerms
from assay.training.methods.parts.outlier_guard import NO_FLOOR, NormLimits, clip_factors
from assay.training.methods.parts.sync_intervals import MethodContext, SyncInterval, Timeline
from assay.training.methods.parts.tensor_stacks import concatenated
from assay.training.plans.plan_builder import Output
from assay_engine.compiler.graph import Graph, Value
from assay_engine.compiler.reductions import total_of_all
from assay_engine.program import Program
from assay_engine.tensor import DType, Signature, Spec
from assay_engine.validation import signature_bytes
from assay_protocol.computation import with_presence
from assay_protocol.plan import MAX_INPUTS, MAX_OUTPUTS
from assay_protocol.task import Input

Bundles = list[list[Value]]


@dataclass(frozen=True)
class Arrivals:
    """The updates that a merge takes, in order: each lane's, or in a tree the mean of them all."""

    codec: UpdateCodec
    wires: Sequence[Wire]
    factors: Value
    counts: Value
    """The weight of each in the mean."""

    @property
    def count(self) -> Value:
        return total_of_all(self.counts)

    def sum(self, shares: Value | None = None) -> list[Value]:
        return self.codec.sum(self.wires, self.factors if shares is None else self.factors * shares)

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
        prefers_one: bool = False,
    ) -> None:
        """A merge that `remembers` outputs which updates it saw, so that a later one can take the rest.

        It merges every lane, unless it is given some `lanes`. If it `prefers_one` task, it is a tree only past the
        fan-in.
        """
        self._plan_builder, self._timeline, self._codec, self._wire = context.plan_builder, timeline, codec, wire
        self._lanes, self._remembers = lanes or range(context.training.lanes), remembers
        self._terms, layout = MergeTerms(context, timeline, limits), MergeLayout(len(self._lanes))
        room = MAX_INPUTS - len(state) - remembers - self._terms.count
        if not prefers_one or layout.lanes > min(context.fan_in, room):
            update, step = (signature_bytes((each,)) for each in (wire, Shards(codec, wire, 1).specs))
            layout = layout_for(layout.lanes, update, step, context.fan_in, room, MAX_OUTPUTS - remembers)
        self._groups = [self._lanes[each.start : each.stop] for each in layout.members]
        self._absent = context.plan_builder.zeros(wire).root
        self.seen: list[Output] = []
        """For each task that read updates in the last merge written, which of them had arrived."""
        if self._groups:
            shards = Shards(codec, wire, layout.shards)

            def cut(state: Bundles, arrivals: Arrivals, rate: Value) -> Bundles:
                return shards.cut(arrivals.sum(), arrivals.count)

            means = {size: self._leaf_program(size, (), cut) for size in sorted(set(map(len, self._groups)))}
            self._leaves = {size: context.plan_builder.recipe([(program, 1)]) for size, program in means.items()}
            self._shard = context.plan_builder.recipe([(_shard_program(shards, layout.groups), 1)])
            last = self._last_program(state, shards, layout.shards, rule)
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
        self.seen, means = [], []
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
            # Were they optional, a false mean would leave the step stale, and the lanes that trained on it would stand.
            means.append([each.required() for each in outputs])
        if not self._groups:
            return outputs
        step = [
            timeline.task(interval, f"shard {number + 1} {name}", None, self._shard, inputs)[0].required()
            for number, inputs in enumerate(zip(*means, strict=True))
        ]
        return timeline.task(interval, name, None, self._last, [*state, *step, *self._terms.inputs(made_in, [0])])

    def _leaf_program(self, lanes: int, state: Signature, rule: MergeRule) -> Program:
        seen, first = [_flags(lanes)] if self._remembers else [], len(state)
        graph = Graph((), with_presence((*state, *(self._wire,) * lanes, *seen, *self._terms.signature(lanes))))
        wires, (*terms, (flags,)) = graph.inputs[first : first + lanes], graph.inputs[-1 - self._terms.count :]
        limits, rate = self._terms.limits(terms), self._terms.rate(terms)
        presence = flags.slice(0, first, first + lanes)
        factors, counts = clip_factors(
            concatenated([self._codec.norm(x).reshape((1,)) for x in wires], 0), presence, limits
        )
        if self._remembers:
            # Those that were seen still count towards the median, or coming late would be a way round it.
            factors, counts = (graph.inputs[first + lanes][0].where(0.0, each) for each in (factors, counts))
        outputs = rule(graph.inputs[:first], Arrivals(self._codec, wires, factors, counts), rate)
        return graph.finish([*outputs, [presence]] if self._remembers else outputs)

    def _last_program(self, state: Signature, shards: Shards, count: int, rule: MergeRule) -> Program:
        """Every lane replays it, and so gets the new weights from the compressed step."""
        graph = Graph((), with_presence((*state, *(shards.specs,) * count, *self._terms.signature(1))))
        mean, weight = shards.join(graph.inputs[len(state) : len(state) + count])
        weights, rate = weight.reshape((1,)), self._terms.rate(graph.inputs[-1 - self._terms.count :])
        return graph.finish(rule(graph.inputs[: len(state)], Arrivals(Float32Codec(), [mean], weights, weights), rate))


def _shard_program(shards: Shards, groups: int) -> Program:
    graph = Graph((), with_presence((shards.specs,) * groups))
    return graph.finish([shards.merge(graph.inputs[:-1])])


def _flags(lanes: int) -> tuple[Spec, ...]:
    return (Spec(DType.I8, (lanes,)),)
