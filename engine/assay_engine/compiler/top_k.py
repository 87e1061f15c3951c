"""Chooses the largest entries along the last axis, and moves them between a dense row and a short list."""

import math
import operator
from functools import reduce

from assay_engine.compiler.graph import Value
from assay_engine.compiler.maths import ABS_MASK
from assay_engine.compiler.reductions import blocks, total
from assay_engine.isa import Op
from assay_engine.tensor import DType

_SIDE = 64
MAX_ROW = _SIDE * _SIDE


def padded(x: Value, multiple: int) -> Value:
    """With zeros after each row, up to a multiple of this length."""
    length = math.ceil(x.shape[-1] / multiple) * multiple
    return x if length == x.shape[-1] else x.graph.full(0, x.dtype, (*x.shape[:-1], length)).update(-1, 0, x)


def top_slots(rows: Value, count: int) -> Value:
    """Numbers each row's `count` greatest magnitudes from 0, in the row's order, and gives the rest -1.

    A NaN is above all, and the lowest index wins a tie.
    """
    sizes = rows.bitcast() & ABS_MASK
    # A search by bits for the least of them takes 31 passes, whatever the count.
    least = rows.graph.full(0, DType.I32, (*rows.shape[:-1], 1))
    for bit in reversed(range(31)):
        higher = least | 1 << bit
        least = (total(sizes < higher, [-1]) > rows.shape[-1] - count).where(least, higher)
    is_above, is_tied = sizes > least, sizes.equals(least)
    room, ties = count - total(is_above, [-1]).to(DType.I32), flags_before(is_tied)
    return (is_above | (is_tied & (ties < room))).where(flags_before(is_above) + ties.at_most(room), -1)


def flags_before(flags: Value) -> Value:
    """How many of a row's flags are set before each. They must be 0 or 1, and at most MAX_ROW."""
    length = flags.shape[-1]
    assert length <= MAX_ROW
    if length > _SIDE:
        runs = padded(flags, _SIDE).reshape((*flags.shape[:-1], -(-length // _SIDE), _SIDE))
        earlier = _sums_before(total(runs, [-1]).to(DType.I8).reshape(runs.shape[:-1]))
        counts = _sums_before(runs) + earlier.unsqueeze(-1)
        return counts.reshape((*flags.shape[:-1], runs.shape[-2] * _SIDE)).slice(-1, 0, length)
    return _sums_before(flags)


def _sums_before(small: Value) -> Value:
    """As a product with a triangle of ones."""
    length, places = small.shape[-1], small.graph.iota(small.shape[-1])
    shape = (math.prod(small.shape[:-1]), length)
    rows, triangle = small.reshape(shape).contiguous_rows(), (places.unsqueeze(0) < places.unsqueeze(1)).copy()
    starts = [rows.slice(1, 0, 1).expand(shape), triangle.at(1, 0).unsqueeze(0).expand(shape)]
    return small.graph.emit(Op.DOT, DType.I32, shape, starts, extent=length).reshape(small.shape)


def scattered(values: Value, keys: Value, bins: int) -> Value:
    """Sums each row's i32 values into the i64 bins that their keys name. A key out of range adds nothing."""
    shape, runs = (*keys.shape[:-1], bins), (values.contiguous_rows().expand(keys.shape), keys.contiguous_rows())

    def run(start: int, stop: int) -> Value:
        starts = [each.slice(-1, start, start + 1).expand(shape) for each in runs]
        return keys.graph.emit(Op.SCATTER_ADD, DType.I64, shape, starts, axis=len(shape) - 1, extent=stop - start)

    result: Value = reduce(operator.add, (run(*each) for each in blocks(keys.shape[-1])))
    return result


def places_of(slots: Value, count: int) -> Value:
    """Where in its row each of `count` slots is."""
    return scattered(slots.graph.iota(slots.shape[-1]), slots, count).to(DType.I32)
