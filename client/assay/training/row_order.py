"""The order in which a job reads its rows. Programs compute it, so that no table has an entry for each row read."""

from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from assay_engine.compiler.graph import Graph, Value
from assay_engine.reference import ReferenceBackend
from assay_engine.tensor import Array, Bundle, DType, specs_of

T = TypeVar("T", int, Value)

# Each swap doubles the places that a row can reach from where its epoch's rotation puts it.
_SWAPS = 12
# SplitMix64's multipliers, as signed numbers.
_FIRST, _SECOND = 0xBF58476D1CE4E5B9 - (1 << 64), 0x94D049BB133111EB - (1 << 64)
_CHUNK = 1 << 16


class RowOrder(NamedTuple, Generic[T]):
    """Each epoch takes every row once. Row `r` is at the place `r * spacing`, plus its epoch's offset below `slack`."""

    rows: T
    spacing: T
    slack: T


def whole_rows(count: int) -> RowOrder[int]:
    return RowOrder(count, 1, 1)


def text_windows(tokens: int, length: int) -> RowOrder[int]:
    """Each epoch cuts the stream of tokens at a new offset."""
    windows = max((tokens - length) // length, 1)
    return RowOrder(windows, length, tokens - windows * length)


def places_at(order: RowOrder[Value], seed: Value, indices: Value) -> Value:
    """The places of the rows that are read at these indices of the whole job. All values are i64.

    This is the swap-or-not shuffle (arXiv 1208.1176), which permutes any number of rows in a fixed number of steps.
    """
    rows, epoch, seed = order.rows, indices / order.rows, mixed(seed)
    key, swap_keys = mixed(seed + epoch), mixed(seed - 1 - seed.graph.iota(_SWAPS, DType.I64))
    pivots, row = _below(swap_keys, rows), _below(indices + _below(key, rows), rows)
    for swap in range(_SWAPS):
        partner = pivots.at(0, swap) - row
        partner = (partner < 0).where(partner + rows, partner)
        # The two rows of a pair get the same coin, so they change places or both stay.
        coin = (row * partner + key + swap_keys.at(0, swap)) * _FIRST
        row = ((coin ^ (coin >> 32)) * _SECOND < 0).where(partner, row)
    return row * order.spacing + _below(mixed(key), order.slack)


def first_places(order: RowOrder[int], count: int, seed: int) -> Array:
    """The places of the first `count` rows, as programs compute them."""

    def places(indices: Value, seed: Value, *order: Value) -> Value:
        return places_at(RowOrder(*order), seed, indices)

    return evaluated(places, np.arange(count, dtype=np.int64), [np.array(each, np.int64) for each in (seed, *order)])


def evaluated(function: Callable[..., Value], indices: Array, others: Bundle) -> Array:
    """Interprets an elementwise function of some indices, a chunk at a time. It is also given the `others`."""
    parts: list[Array] = []
    for start in range(0, len(indices), _CHUNK):
        inputs: Sequence[Array] = [indices[start : start + _CHUNK], *others]
        graph = Graph((), (specs_of(inputs),))
        parts += ReferenceBackend().run(graph.finish([[function(*graph.inputs[0])]]), [], [inputs])[0]
    return np.concatenate(parts)


def mixed(x: Value) -> Value:
    """A hash of an i64 in which every bit affects every other."""
    x = (x ^ (x >> 30)) * _FIRST + _SECOND
    x = (x ^ (x >> 27)) * _SECOND
    return x ^ (x >> 31)


def _below(x: Value, bound: Value) -> Value:
    x = x & (1 << 63) - 1
    return x - x / bound * bound
