"""Sums and maxima of any length, along any axes. Floats are summed as integers, so order cannot matter."""

import math
import operator
from collections.abc import Sequence
from functools import reduce

from assay_engine.compiler.graph import Value
from assay_engine.compiler.maths import ABS_MASK, exp, log
from assay_engine.isa import MAX_RUN, Op, max_run
from assay_engine.tensor import DType, Shape

_EXPONENT_MASK = 0x7F800000
# The bits of 2^-96. Scales stop here, so that their reciprocals stay finite.
LEAST_SCALE_BITS = (127 - 96) << 23
# Sums of this many floats or fewer are plain additions, in order.
_SHORT_SUM = 4


def blocks(length: int, limit: int = MAX_RUN) -> list[tuple[int, int]]:
    """Cuts a length into the fewest ranges within a limit, as even as whole vectors allow."""
    size = math.ceil(length / math.ceil(length / limit) / 64) * 64
    return [(start, min(start + size, length)) for start in range(0, length, size)]


def _reduce_rows(op: Op, x: Value) -> Value:
    """Reduces integers along the last axis, as a tree of runs that the referee can read."""
    x = x.contiguous_rows()
    length, limit = x.shape[-1], max_run(x.dtype)
    if length <= limit:
        rows = x.strided(x.shape[:-1], x.view.strides[:-1])
        return x.graph.emit(op, DType.I64 if op is Op.SUM else x.dtype, rows.shape, [rows], extent=length)
    run = next((size for size in range(limit, limit // 8, -1) if length % size == 0), limit)
    whole = length - length % run
    result = _reduce_rows(op, _reduce_rows(op, x.slice(-1, 0, whole).reshape((*x.shape[:-1], whole // run, run))))
    if whole == length:
        return result
    rest = _reduce_rows(op, x.slice(-1, whole, length))
    return result + rest if op is Op.SUM else result.at_least(rest)


def magnitude_bits(x: Value) -> Value:
    """The bits of each row's greatest magnitude, NaN above all, keeping the last axis."""
    return _reduce_rows(Op.MAX, x.bitcast() & ABS_MASK).at_least(LEAST_SCALE_BITS).unsqueeze(-1)


def fixed_point(x: Value) -> tuple[Value, Value]:
    """Each row as 30-bit integers, and the power of two that scales them back.

    A row with an infinity or a NaN gives zeros and an infinite scale, so its sum is NaN.
    """
    leading = (magnitude_bits(x) & _EXPONENT_MASK).bitcast()
    return (x * (2.0**29 / leading)).to(DType.I32), leading * 2.0**-29


def _as_rows(x: Value, axes: Sequence[int]) -> tuple[Value, tuple[int, ...]]:
    """Moves the reduced axes last and joins them. Also returns the result's shape, with those axes as ones."""
    reduced = sorted(axis % x.rank for axis in axes) if x.rank else []
    kept = [axis for axis in range(x.rank) if axis not in reduced]
    shape = (*(x.shape[axis] for axis in kept), math.prod(x.shape[axis] for axis in reduced))
    return x.permute(kept + reduced).reshape(shape), tuple(x.shape[a] if a in kept else 1 for a in range(x.rank))


def total(x: Value, axes: Sequence[int]) -> Value:
    """The sum along `axes`, which are kept with size one. Integers sum to i64."""
    rows, shape = _as_rows(x, axes)
    if x.dtype is not DType.F32:
        return _reduce_rows(Op.SUM, rows).reshape(shape)
    if rows.shape[-1] <= _SHORT_SUM:
        result: Value = reduce(operator.add, (rows.at(-1, each) for each in range(rows.shape[-1])))
        return result.reshape(shape)
    integers, scale = fixed_point(rows.contiguous_rows())
    return (_reduce_rows(Op.SUM, integers).unsqueeze(-1).to(DType.F32) * scale).reshape(shape)


def total_of_all(x: Value) -> Value:
    """Row by row first, so that the work fuses with whatever made the rows."""
    rows = total(x, [-1]) if x.rank > 1 else x
    return total(rows, range(rows.rank)).reshape(())


def norm_of_all(tensors: Sequence[Value]) -> Value:
    """The L2 norm of floats. It is not finite if an element is not, or if the sum of their squares overflows."""
    # Layers repeat one another, and adding tensors takes far fewer instructions than summing each of them.
    squares: dict[Shape, Value] = {}
    for x in tensors:
        squares[x.shape] = squares[x.shape] + x * x if x.shape in squares else x * x
    result: Value = reduce(operator.add, map(total_of_all, squares.values()))
    return result.sqrt()


def mean(x: Value, axes: Sequence[int]) -> Value:
    sums = total(x, axes)
    return sums / (math.prod(x.shape) // math.prod(sums.shape))


def maximum(x: Value, axes: Sequence[int]) -> Value:
    rows, shape = _as_rows(x, axes)
    if x.dtype is not DType.F32:
        return _reduce_rows(Op.MAX, rows).reshape(shape)
    return _ordered(_reduce_rows(Op.MAX, _ordered(rows.contiguous_rows().bitcast()))).bitcast().reshape(shape)


def _ordered(bits: Value) -> Value:
    """Swaps between a float's bits and an integer that sorts as the float does."""
    return bits ^ ((bits >> 31) & ABS_MASK)


def _sum_of_fractions(x: Value, axis: int) -> Value:
    """The sum of values in [0, 1] with one of them 1, which needs no search for a scale. NaNs add nothing."""
    return total((x * 2.0**30).to(DType.I32), [axis]).to(DType.F32) * 2.0**-30


def softmax(x: Value, axis: int) -> Value:
    weights = exp(x - maximum(x, [axis]))
    return weights * (1.0 / _sum_of_fractions(weights, axis))


def log_softmax(x: Value, axis: int) -> Value:
    shifted = x - maximum(x, [axis])
    return shifted - log(_sum_of_fractions(exp(shifted), axis))


def add_rows(rows: Value, keys: Value, bins: int) -> Value:
    """Sums the rows of a matrix into the bins that their keys name: the gradient of an embedding."""
    integers, scale = fixed_point(rows.swap(0, 1).contiguous_rows())
    integers = integers.contiguous_rows()
    # Saturating, so that a key out of range cannot wrap into it.
    keys = keys.at_least(-1).at_most(bins).to(DType.I32).contiguous_rows()
    shape = (bins, rows.shape[1])
    parts = []
    for start, stop in blocks(rows.shape[0]):
        values = integers.slice(1, start, stop).strided(shape, (0, integers.view.strides[0]))
        runs = [values, keys.slice(0, start, stop).strided(shape, (0, 0))]
        parts.append(rows.graph.emit(Op.SCATTER_ADD, DType.I64, shape, runs, axis=0, extent=stop - start))
    sums: Value = reduce(operator.add, parts)
    return sums.to(DType.F32) * scale.swap(0, 1)
