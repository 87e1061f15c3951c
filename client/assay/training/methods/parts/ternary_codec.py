"""Encodes the mean of sparse updates as one size for each block, and a sign or a zero for each entry."""

import math
import operator
from collections.abc import Sequence
from functools import reduce

from assay.training.methods.parts.dense_codec import Wire, scaled
from assay.training.methods.parts.outlier_guard import clipped_tiles
from assay.training.methods.parts.sparse_codec import LEAST_SENDERS_SHARE
from assay_engine.compiler.graph import Value, concatenate
from assay_engine.compiler.maths import absolute
from assay_engine.compiler.reductions import mean, total
from assay_engine.compiler.top_k import padded
from assay_engine.tensor import DType

TERNARY_BLOCK = 1024
# Five digits of base three fit a byte.
_DIGITS = 5
_BLOCK_BYTES = math.ceil(TERNARY_BLOCK / _DIGITS)
TERNARY_BITS = (8 * _BLOCK_BYTES + 32) / TERNARY_BLOCK
"""The bits for each entry, with its share of the block's size."""


def encode_ternary(blocks: Value) -> list[Value]:
    """An entry under half of its block's mean size becomes zero. The rest take their own mean size.

    Lanes send their largest entries, which are of much the same size, so this loses little.
    """
    sizes = absolute(blocks)
    is_kept = sizes > _mean_where(sizes > 0.0, sizes) * 0.5
    digits = padded(is_kept.where((blocks > 0.0).to(DType.I32) * 2, 1), _DIGITS)
    planes = digits.reshape((blocks.shape[0], _DIGITS, _BLOCK_BYTES))
    packed = reduce(operator.add, (planes.at(1, place) * 3**place for place in range(_DIGITS)))
    return [_mean_where(is_kept, sizes).at(1, 0), (packed - 128).to(DType.I8)]


def ternary_mean(wires: Sequence[Wire], factors: Value) -> Value:
    """Each entry's mean over the wires in which it is not zero, under the same two rules as a sparse merge."""
    levels = [scaled(each[0], factors.at(0, at)).reshape((1, *each[0].shape, 1)) for at, each in enumerate(wires)]
    clipped = zip(wires, clipped_tiles(levels, factors > 0.0), strict=True)
    values = (_signs(wire[1]) * level.at(0, 0) for wire, level in clipped)
    pairs = ((each, (each.equals(0.0) ^ 1).to(DType.F32)) for each in values)
    added, senders = reduce(lambda old, new: (old[0] + new[0], old[1] + new[1]), pairs)
    return added / senders.at_least((mean(senders, [1]) * LEAST_SENDERS_SHARE).at_least(1.0))


def _mean_where(flags: Value, sizes: Value) -> Value:
    return total(flags.where(sizes, 0.0), [1]) / total(flags, [1]).at_least(1).to(DType.F32)


def _signs(packed: Value) -> Value:
    left, digits = packed.to(DType.I32) + 128, []
    for _ in range(_DIGITS):
        # This divides any number under 512 by three.
        third = left * 171 >> 9
        digits.append((left - third * 3 - 1).to(DType.I8))
        left = third
    return concatenate(digits, 1).slice(1, 0, TERNARY_BLOCK).to(DType.F32)
