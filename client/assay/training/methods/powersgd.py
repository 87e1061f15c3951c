"""PowerSGD (arXiv 1905.13727): at every step, lanes agree on a few directions, and send their gradients along those.

That is two exchanges: of M·Q, whose mean gives the orthonormal P, and then of Mᵀ·P, whose mean is the next Q.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from assay.training.methods.parts.dense_codec import Float32Codec
from assay.training.methods.parts.lane_task import LaneTasks
from assay.training.methods.parts.merge import Arrivals, Bundles, Merge
from assay.training.methods.parts.optimisers import GradientOnly, optimiser_for
from assay.training.methods.parts.schedule import MethodResult
from assay.training.methods.parts.sync_intervals import MethodContext, MethodError, Timeline
from assay.training.methods.parts.tensor_stacks import Stacks, concatenated
from assay.training.methods.parts.updates import Exchange, LaneInputs
from assay.training.plans.plan_builder import Output
from assay_engine.compiler.graph import Graph, Value
from assay_engine.compiler.matmul import Precision, matmul
from assay_engine.compiler.reductions import total
from assay_engine.program import Program
from assay_engine.tensor import Bundle, DType, Spec, specs_of
from assay_protocol.computation import with_presence

# What is left of a direction that the earlier ones span is only rounding.
_LEAST_NEW_SHARE = 1e-5


def _product(a: Value, b: Value) -> Value:
    return matmul(a, b, Precision.PRECISE)


class _LowRank(Exchange):
    """Keeps the error, or M between a step's two exchanges. P and Q have a row for each direction."""

    def __init__(self, context: MethodContext) -> None:
        self._stacks, self._rank = Stacks(context.specs), context.training.rank
        self.kept = tuple(Spec(DType.F32, shape) for shape in self._stacks.shapes)
        # Vectors, and matrices that would not shrink, travel whole in the second exchange.
        self._low = [n for n, (_, rows, x) in enumerate(self._stacks.shapes) if self._rank * (rows + x) < rows * x]
        if not self._low:
            raise MethodError(f'no trained matrix would shrink at rank {self._rank}. Lower rank, or use "ddp"')

    def first_directions(self, seed: int) -> Bundle:
        """Uniform, as a normal draw's bits would depend on the builder's mathematics library."""
        bits, shapes = np.random.PCG64([seed, 2]), (self._stacks.shapes[index] for index in self._low)
        draws = (bits.random_raw((count, self._rank, columns)) >> np.uint64(40) for count, _, columns in shapes)
        return [(each / 2**23 - 1).astype(np.float32) for each in draws]

    def end(self, given: LaneInputs, weights: Sequence[Value]) -> tuple[Sequence[Value], Sequence[Value]]:
        sums = [gradient + error for gradient, error in zip(self._stacks.stack(weights), given.kept, strict=True)]
        return [_product(q, sums[n].swap(1, 2)) for n, q in zip(self._low, given.extra, strict=True)], sums

    def projection(self, carry: tuple[Spec, ...], basis: tuple[Spec, ...]) -> Program:
        """Each lane keeps what its own projection missed. The mean is the paper's, and it survives a lane's leaving."""
        graph = Graph((), with_presence((carry, basis)))
        (unused, *sums), directions, _ = graph.inputs
        sent, errors = list(sums), [graph.full(0.0, DType.F32, each.shape) for each in sums]
        for index, p in zip(self._low, directions, strict=True):
            sent[index] = _product(p, sums[index])
            errors[index] = sums[index] - _product(p.swap(1, 2), sent[index])
        return graph.finish([sent, [unused, *errors]])

    def gradients(self, means: Sequence[Value], basis: Sequence[Value]) -> list[Value]:
        low = {index: _product(p.swap(1, 2), means[index]) for index, p in zip(self._low, basis, strict=True)}
        return self._stacks.unstack([low.get(index, each) for index, each in enumerate(means)])

    def next_directions(self, means: Sequence[Value], old: Sequence[Value]) -> Iterator[Value]:
        """A direction that met no gradient stays, or it would be zero for ever. An adapter's first gradient is so."""
        for index, q in zip(self._low, old, strict=True):
            # Its length does not change P, and a false update could make it overflow.
            length = _lengths(means[index])
            yield (length > 0.0).where(means[index] / length, q)


def write(context: MethodContext) -> MethodResult:
    plan_builder, training, exchange = context.plan_builder, context.training, _LowRank(context)
    optimiser, timeline = optimiser_for(training, context.workload.learner), Timeline(context, training.steps)
    first = exchange.first_directions(training.seed)
    lanes = LaneTasks(
        context, [exchange], timeline, optimiser=GradientOnly(), kept=exchange.kept, extra=specs_of(first)
    )
    basis, moments = lanes.wire_specs(), optimiser.state_specs(context.specs)

    def step(state: Bundles, arrivals: Arrivals, rate: Value) -> Bundles:
        (weights, kept, directions, p), means = state, arrivals.mean()
        stepped = optimiser.step(weights, exchange.gradients(means, p), kept, rate)
        return arrivals.unless_empty([*stepped, list(exchange.next_directions(means, directions))], state[:3])

    projection = exchange.projection(lanes.carry_specs, basis)
    projecting = plan_builder.recipe([(projection, 1)])
    agreeing = Merge(
        context, timeline, Float32Codec(), basis, (), lambda _, arrivals, __: [[*map(_orthonormal, arrivals.sum())]]
    )
    specs = (context.specs, moments, specs_of(first), basis)
    stepping = Merge(context, timeline, Float32Codec(), projection.result_signature[0], specs, step)
    state, updates = [lanes.first_weights, plan_builder.zeros(moments), plan_builder.constant(first)], list[Output]()
    for interval in timeline.sync_intervals:
        made = [lanes.train(interval, lane, state[0], state[2]) for lane in range(training.lanes)]
        (p,) = agreeing.write(interval, [], made, name="basis merge")
        for lane in range(training.lanes):
            inputs = [lanes.carry(lane), p.required()]
            sent, lanes.carries[lane] = timeline.task(
                interval, f"lane {lane + 1}'s projection", lane, projecting, inputs
            )
            made.append(sent)
        merged = stepping.write(interval, [*state, p.required()], made[training.lanes :])
        state = [each.required() for each in merged]
        updates += made
    # A projection means nothing beside another basis, so no edge is tolerant.
    timeline.close(is_strict=True)
    return MethodResult(merged[0], updates, lanes)


def _lengths(rows: Value) -> Value:
    return total(rows * rows, [-1]).sqrt()


def _orthonormal(rows: Value) -> Value:
    """Gram-Schmidt, applied twice. A row that adds no direction becomes zeros."""
    found: list[Value] = []
    for number in range(rows.shape[1]):
        row = whole = rows.slice(1, number, number + 1)
        for earlier in [concatenated(found, 1)] * 2 if found else []:
            row = row - total(earlier * total(earlier * row, [2]), [1])
        length = _lengths(row)
        found.append((length > _lengths(whole) * _LEAST_NEW_SHARE).where(row / length, 0.0))
    return concatenated(found, 1)
