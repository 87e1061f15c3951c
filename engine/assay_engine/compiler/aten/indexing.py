"""Operators that read or write at computed positions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from assay_engine.compiler import reductions
from assay_engine.compiler.aten.rules import OperatorCall, coordinates, require, rule
from assay_engine.compiler.graph import Operable, Value
from assay_engine.tensor import DType

MAX_SCATTERED = 64


@rule("embedding")
def _embedding(call: OperatorCall, table: Value, indices: Value, *_: Any, **__: Any) -> Value:
    return table.take(indices)


@rule("gather")
def _gather(call: OperatorCall, x: Value, dim: int, indices: Value, **_: Any) -> Value:
    return x.gather(dim, indices)


@rule("index_select")
def _index_select(call: OperatorCall, x: Value, dim: int, indices: Value) -> Value:
    return x.swap(0, dim).take(indices.reshape((math.prod(indices.shape),))).swap(0, dim)


def _scattered(call: OperatorCall, x: Value, dim: int, indices: Value, source: Operable) -> list[tuple[Value, Value]]:
    """For each index along `dim`, the places that it hits and what it brings there."""
    count, dim = indices.shape[dim], dim % x.rank
    require(count <= MAX_SCATTERED, f"with more than {MAX_SCATTERED} indices for each row")
    require(indices.shape == (*x.shape[:dim], count, *x.shape[dim + 1 :]), "with indices for only some rows")
    values = call.typed(source) if isinstance(source, Value) else call.typed(source).expand(indices.shape)
    # The source may be larger than the indices, and only its leading corner counts.
    values = values.strided(indices.shape, values.view.strides)
    positions = coordinates(x, dim, indices.dtype)
    return [(positions.equals(indices.slice(dim, at, at + 1)), values.slice(dim, at, at + 1)) for at in range(count)]


@rule("scatter")
def _scatter(call: OperatorCall, x: Value, dim: int, indices: Value, source: Operable) -> Value:
    for hits, values in _scattered(call, x, dim, indices, source):
        x = hits.where(values, x)
    return x


@rule("scatter_add")
def _scatter_add(call: OperatorCall, x: Value, dim: int, indices: Value, source: Value) -> Value:
    for hits, values in _scattered(call, x, dim, indices, source):
        x = x + hits.where(values, 0)
    return x


@dataclass(frozen=True)
class _Lookup:
    """Indexing by several tensors, as indexing the rows of a table by one."""

    order: list[int]
    """The indexed axes, then the others."""
    table: Value
    keys: Value
    result_order: list[int]
    """From the axes of `table.take(keys)` to those of torch's result."""

    @staticmethod
    def of(x: Value, indices: Sequence[Value | None]) -> "_Lookup":
        given = {axis: each for axis, each in enumerate(indices) if each}
        require(all(each.dtype is not DType.I8 for each in given.values()), "with a mask")
        keys = x.graph.full(0, DType.I64)
        for axis, each in given.items():
            keys = keys * x.shape[axis] + (each < 0).where(each + x.shape[axis], each).to(DType.I64)
        order = [*given, *(axis for axis in range(x.rank) if axis not in given)]
        rest = x.permute(order).shape[len(given) :]
        table = x.permute(order).reshape((math.prod(x.shape[axis] for axis in given), *rest))
        # The keys' axes go where the indexed ones were if those are neighbours, and otherwise first.
        before = min(given) if max(given) - min(given) < len(given) else 0
        others = range(keys.rank, keys.rank + len(rest))
        return _Lookup(order, table, keys, [*others[:before], *range(keys.rank), *others[before:]])


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=lambda position: order[position] % len(order))


@rule("index", "_unsafe_index")
def _index(call: OperatorCall, x: Value, indices: Sequence[Value | None]) -> Value:
    lookup = _Lookup.of(x, indices)
    return lookup.table.take(lookup.keys).permute(lookup.result_order)


@rule("index_put", "_unsafe_index_put")
def _index_put(
    call: OperatorCall, x: Value, indices: Sequence[Value | None], rows: Value, accumulate: bool = False
) -> Value:
    mask = indices[0]
    if len(indices) == 1 and mask and mask.dtype is DType.I8 and not rows.rank:
        mask = mask.reshape(mask.shape + (1,) * (x.rank - mask.rank))
        return mask.where(x + call.typed(rows) if accumulate else call.typed(rows), x)
    require(accumulate and x.dtype is DType.F32, "other than to add floats")
    lookup = _Lookup.of(x, indices)
    taken = lookup.keys.shape + lookup.table.shape[1:]
    rows = rows.expand([taken[axis] for axis in lookup.result_order]).permute(inverse(lookup.result_order))
    count = math.prod(lookup.keys.shape)
    matrix = rows.reshape((count, math.prod(taken) // count))
    sums = reductions.add_rows(matrix, lookup.keys.reshape((count,)), lookup.table.shape[0])
    return x + sums.reshape(x.permute(lookup.order).shape).permute(inverse(lookup.order))
