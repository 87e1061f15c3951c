"""Small integers and sorted indices, packed into bytes. Any bytes unpack to something."""

import math
import operator
from collections.abc import Iterator
from functools import reduce

from assay_engine.compiler.graph import Value
from assay_engine.compiler.top_k import flags_before, padded, places_of, scattered
from assay_engine.tensor import DType, Shape


def _planes(bits: int) -> Iterator[tuple[int, int]]:
    """Widths that divide a byte and add up to `bits`, each with its shift."""
    shift = 0
    for width in (8, 8, 4, 2, 1):
        if bits - shift >= width:
            yield width, shift
            shift += width


def pack(numbers: Value, bits: int) -> list[Value]:
    """The low `bits` of each i32, up to 23. Byte j of a plane of n holds the numbers j, n + j, 2n + j and so on."""
    flat, planes = numbers.reshape((math.prod(numbers.shape),)), []
    for width, shift in _planes(bits):
        fields = padded((flat >> shift) & (1 << width) - 1, 8 // width)
        rows = fields.reshape((8 // width, fields.shape[0] * width // 8))
        planes.append(reduce(operator.or_, (rows.at(0, n) << n * width for n in range(8 // width))).to(DType.I8))
    return planes


def unpack(planes: Iterator[Value], bits: int, shape: Shape) -> Value:
    """Takes as many planes as `pack` made, which is one or more."""
    parts = []
    for width, shift in _planes(bits):
        plane = next(planes)
        fields = (plane.to(DType.I32).unsqueeze(0) >> plane.graph.iota(8 // width).unsqueeze(1) * width) & (
            1 << width
        ) - 1
        parts.append(fields.reshape((math.prod(fields.shape),)).slice(0, 0, math.prod(shape)) << shift)
    result: Value = reduce(operator.or_, parts)
    return result.reshape(shape)


def _split(count: int, bound: int) -> tuple[int, int]:
    """How many low bits of each index are stored plainly, and how many flags hold the rest of a row."""
    low = (bound // count).bit_length() - 1
    return low, count + (bound - 1 >> low)


def pack_indices(indices: Value, bound: int) -> list[Value]:
    """Rows of k rising indices under `bound`, in about 2 + log2(bound / k) bits each, by Elias and Fano's code."""
    graph, count = indices.graph, indices.shape[-1]
    low, length = _split(count, bound)
    flags = scattered(graph.full(1, DType.I32, (count,)), (indices >> low) + graph.iota(count), length)
    return [*pack(flags.to(DType.I32), 1), *pack(indices, low)]


def unpack_indices(planes: Iterator[Value], bound: int, shape: Shape) -> Value:
    """Bytes that `pack_indices` did not make may give indices that repeat, or that are out of range."""
    low, length = _split(shape[-1], bound)
    flags = unpack(planes, 1, (*shape[:-1], length)).to(DType.I8)
    high = places_of(flags.where(flags_before(flags), -1), shape[-1]) - flags.graph.iota(shape[-1])
    return high << low | unpack(planes, low, shape) if low else high
