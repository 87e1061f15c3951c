"""Float matrix products as int8 ones.

An operand is quantised along the contraction, with one scale for each row. Training multiplies most matrices along
both of their axes, so where it can, a product borrows the integers that were made for the other axis: they are only
transposed, and their scales, which now vary along the contraction, are multiplied into the other operand.
"""

import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from functools import reduce
from itertools import starmap

import numpy as np

from assay_engine.compiler.graph import Value
from assay_engine.compiler.reductions import blocks, magnitude_bits
from assay_engine.isa import MAX_RUN, Op, OperandSource
from assay_engine.tensor import DType

# A row of up to this length has one scale. A longer one, such as a vocabulary's, is cut into blocks with a scale each,
# or its many tiny values would round to zero beside one large one.
MAX_SCALED_ROW = 4096
_LONG_ROW_BLOCK = 256
# An operand this many times smaller than the other is cheaper to quantise again than to borrow.
_SMALL = 8


class Precision(StrEnum):
    PRECISE = "precise"
    """Operands of two bytes, in three products."""
    FAST = "fast"
    """Operands of one byte, in one product."""


@dataclass(frozen=True)
class _Quantised:
    """Rows that are about `(high + low / 256) · scale`."""

    high: Value
    low: Value | None
    scale: Value | None

    def block(self, number: int) -> "_Quantised":
        low, scale = (each and each.at(-2, number) for each in (self.low, self.scale))
        return _Quantised(self.high.at(-2, number), low, scale)

    def slice(self, start: int, stop: int) -> "_Quantised":
        return _Quantised(self.high.slice(-1, start, stop), self.low and self.low.slice(-1, start, stop), self.scale)


def matmul(a: Value, b: Value, precision: Precision) -> Value:
    """The product of [..., M, K] and [..., K, N]."""
    operands, length = [a, b.swap(-1, -2)], a.shape[-1]
    borrowed: dict[int, _Quantised] = {}
    side = _side_to_borrow(*operands)
    if side is not None:
        borrowed[side], scales = _borrow(operands[side], precision)
        operands[1 - side] = operands[1 - side].contiguous_rows() * scales

    ranges = _scaled_ranges(length, is_along_rows=a.view.strides[-1] == 1)
    left, right = (
        list(starmap(borrowed[at].slice, ranges)) if at in borrowed else _quantise_ranges(x, ranges, precision)
        for at, x in enumerate(operands)
    )
    result: Value = reduce(operator.add, map(_product, left, right))
    return result


def _scaled_ranges(length: int, is_along_rows: bool) -> list[tuple[int, int]]:
    if length <= MAX_SCALED_ROW:
        return [(0, length)]
    # Across rows the contraction is over a batch, whose values are of one size.
    size = _LONG_ROW_BLOCK if is_along_rows else MAX_RUN
    return [(start, min(start + size, length)) for start in range(0, length, size)]


def _quantise_ranges(x: Value, ranges: list[tuple[int, int]], precision: Precision) -> Iterator[_Quantised]:
    size = ranges[0][1]
    together = x.shape[-1] // size if len(ranges) > 1 and x.view.strides[-1] == 1 else 0
    if together:
        whole = _quantise(x.slice(-1, 0, together * size).reshape((*x.shape[:-1], together, size)), precision)
        yield from map(whole.block, range(together))
    for start, stop in ranges[together:]:
        yield _quantise(x.slice(-1, start, stop).contiguous_rows(), precision)


def _side_to_borrow(a: Value, b: Value) -> int | None:
    """Both are [..., rows, K]."""
    sizes = [math.prod(a.shape), math.prod(b.shape)]
    is_batched = math.prod(a.shape[:-2]) > 1

    def can_lend(side: int, x: Value) -> bool:
        is_crossed = min(x.shape[-2:]) > 1 and x.view.strides[-2] == 1 and x.view.strides[-1] > 1
        # An input is constant, so both of its forms can be made once, ahead of time.
        is_worth_it = (
            x.view.source is not OperandSource.INPUT and sizes[side] * (1 if is_batched else _SMALL) >= sizes[1 - side]
        )
        return is_crossed and is_worth_it and x.shape[-2] <= MAX_SCALED_ROW

    # The earlier value is the forward pass's. Its integers exist already, and its floats then need not be kept.
    lenders = [(x.view.index, side) for side, x in enumerate((a, b)) if can_lend(side, x)]
    return min(lenders)[1] if lenders else None


def _borrow(x: Value, precision: Precision) -> tuple[_Quantised, Value]:
    """The integers of `x` as quantised along its other axis, and their scales as one row."""
    other = _quantise(x.swap(-1, -2), precision)
    assert other.scale
    high, low = (each and each.swap(-1, -2).contiguous_rows() for each in (other.high, other.low))
    assert high
    return _Quantised(high, low, None), other.scale.swap(-1, -2)


def _quantise(rows: Value, precision: Precision) -> _Quantised:
    # A row with an infinity or a NaN gives zeros and a scale that makes its products NaN.
    greatest = magnitude_bits(rows).bitcast()
    scale = greatest * (1 / 127)
    if precision is Precision.FAST:
        return _Quantised((rows * (127.0 / greatest)).to(DType.I32).to(DType.I8), None, scale)
    wide = (rows * (127.0 * 256 / greatest)).to(DType.I32)
    return _Quantised(((wide + 128) >> 8).to(DType.I8), wide.to(DType.I8), scale)


def _product(a: _Quantised, b: _Quantised) -> Value:
    result = _dot(a.high, b.high).to(DType.F32)
    if a.low and b.low:
        # The product of the two low bytes is no larger than the rounding already made.
        result = result + (_dot(a.high, b.low) + _dot(a.low, b.high)).to(DType.F32) * (1 / 256)
    result = result * a.scale if a.scale else result
    return result * b.scale.swap(-1, -2) if b.scale else result


def _dot(a: Value, b: Value) -> Value:
    """In runs that the referee can read. Rows of MAX_SCALED_ROW cannot overflow the sum."""
    shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-2])
    a, b = a.contiguous_rows(), b.contiguous_rows()

    def run(start: int, stop: int) -> Value:
        starts = [a.at(-1, start).unsqueeze(-1), b.at(-1, start).unsqueeze(-2)]
        return a.graph.emit(Op.DOT, DType.I32, shape, [each.expand(shape) for each in starts], extent=stop - start)

    total: Value = reduce(operator.add, (run(*each) for each in blocks(a.shape[-1])))
    return total
