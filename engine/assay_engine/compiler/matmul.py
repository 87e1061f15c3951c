"""Float matrix products as int8 ones, with one scale for each row and block of the contraction."""

import operator
from dataclasses import dataclass
from enum import StrEnum
from functools import reduce

import numpy as np

from assay_engine.compiler.graph import Value
from assay_engine.compiler.reductions import blocks, magnitude_bits
from assay_engine.isa import Op
from assay_engine.tensor import DType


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
    scale: Value


def matmul(a: Value, b: Value, precision: Precision) -> Value:
    """The product of [..., M, K] and [..., K, N]."""
    left, right = a.contiguous_rows(), b.swap(-1, -2).contiguous_rows()
    parts = [
        _product(_quantise(left.slice(-1, *block), precision), _quantise(right.slice(-1, *block), precision))
        for block in blocks(a.shape[-1])
    ]
    result: Value = reduce(operator.add, parts)
    return result


def _quantise(rows: Value, precision: Precision) -> _Quantised:
    # A row with an infinity or a NaN gives zeros and a scale that makes its products NaN.
    greatest = magnitude_bits(rows).bitcast()
    scale = greatest / 127.0
    if precision is Precision.FAST:
        return _Quantised((rows * (127.0 / greatest)).to(DType.I32).to(DType.I8), None, scale)
    wide = (rows * (127.0 * 256 / greatest)).to(DType.I32)
    return _Quantised(((wide + 128) >> 8).to(DType.I8), wide.to(DType.I8), scale)


def _product(a: _Quantised, b: _Quantised) -> Value:
    result = _dot(a.high, b.high).to(DType.F32)
    if a.low and b.low:
        # The product of the two low bytes is no larger than the rounding already made.
        result = result + (_dot(a.high, b.low) + _dot(a.low, b.high)).to(DType.F32) * (1 / 256)
    return result * a.scale * b.scale.swap(-1, -2)


def _dot(a: Value, b: Value) -> Value:
    shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-2])
    starts = [a.contiguous_rows().at(-1, 0).unsqueeze(-1), b.contiguous_rows().at(-1, 0).unsqueeze(-2)]
    return a.graph.emit(Op.DOT, DType.I32, shape, [each.expand(shape) for each in starts], extent=a.shape[-1])
