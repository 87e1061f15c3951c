"""Encodes an update as each tile's largest entries (top-k): their indices, and values of 32, 2 or 1 bits."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import NamedTuple

from assay.training.methods.parts.dense_codec import Wire, scaled
from assay.training.methods.parts.outlier_guard import clipped_tiles
from assay.training.methods.parts.tensor_stacks import concatenated
from assay.training.methods.parts.tiles import Tiles
from assay_engine.compiler.bit_packing import pack, pack_indices, unpack, unpack_indices
from assay_engine.compiler.graph import Value
from assay_engine.compiler.reductions import fixed_point, mean, norm_of_all, total
from assay_engine.compiler.top_k import places_of, scattered, top_slots
from assay_engine.isa import MAX_RUN
from assay_engine.tensor import DType

_BUCKET_DEVIATIONS = 1.5
LEAST_SENDERS_SHARE = 0.5


class SparseUpdate(NamedTuple):
    wire: list[Value]
    flags: list[Value]
    """For each entry of the tiles, whether it was chosen."""
    values: list[Value]
    """The tiles as a merge will read them."""


class SparseCodec:
    """Each entry is averaged over only the updates that sent it.

    A false update could pick entries that no other sends. So tiles are clipped, and an entry counts as having at least
    half as many senders as the average one.
    """

    def __init__(self, tiles: Tiles, kept: Callable[[int], int], bits: int) -> None:
        """`kept` says how many entries a tile of a given size keeps."""
        self.tiles, self.bits = tiles, bits
        self._layout = [((*x.shape[:2], kept(x.shape[2])), x.shape[2]) for x in tiles.specs]

    def encode(self, tiled: Sequence[Value]) -> SparseUpdate:
        sent = SparseUpdate([], [], [])
        for tiles, (shape, size) in zip(tiled, self._layout, strict=True):
            slots = top_slots(tiles, shape[-1])
            indices = places_of(slots, shape[-1])
            values = tiles.gather(2, indices)
            if self.bits == 32:
                sent.wire.append(values.reshape((math.prod(shape),)))
            else:
                rows = values.reshape((shape[0], shape[1] * shape[2]))
                levels, codes = _signs(rows) if self.bits == 1 else _buckets(rows)
                sent.wire.extend([levels, *pack(codes, self.bits)])
                # One bit cannot say zero, and a tile that has had no gradient must not move.
                is_live = total(values.equals(0.0) ^ 1, [2]) > 0
                sent.wire.extend(pack(is_live.to(DType.I32), 1))
                values = is_live.where(levels.gather(1, codes).reshape(shape), 0.0)
            sent.wire.extend(pack_indices(indices, size))
            sent.flags.append(slots > -1)
            sent.values.append(values.gather(2, slots))
        return sent

    def norm(self, wire: Wire) -> Value:
        """Repeats of an index do not add up, as each counts as one more sender."""
        return norm_of_all([values for values, _ in self._entries(wire)])

    def sum(self, wires: Sequence[Wire], factors: Value) -> list[Value]:
        """The totals of each stack's tiles, and then how many values are in each total."""
        totals, senders = [], []
        for (shape, size), *entries in zip(self._layout, *map(self._entries, wires), strict=True):
            values = [scaled(each, factors.at(0, lane)) for lane, (each, _) in enumerate(entries)]
            values = clipped_tiles(values, factors > 0.0)
            keys = [factors.at(0, lane).equals(0.0).where(-1, each) for lane, (_, each) in enumerate(entries)]
            # Several updates share a pass over the dense tiles, which are most of the cost.
            together = MAX_RUN // shape[-1]
            runs = (slice(start, start + together) for start in range(0, len(wires), together))
            parts = (_added(concatenated(values[each], 2), concatenated(keys[each], 2), size) for each in runs)
            added, counts = reduce(lambda old, new: (old[0] + new[0], old[1] + new[1]), parts)
            totals.append(added)
            senders.append(counts)
        return [*totals, *senders]

    def mean(self, sums: Sequence[Value], count: Value) -> list[Value]:
        return self.tiles.join(self.tile_means(sums, count))

    def tile_means(self, sums: Sequence[Value], count: Value) -> list[Value]:
        half, means = len(self._layout), []
        for (shape, size), added, senders in zip(self._layout, sums[:half], sums[half:], strict=True):
            least = (count * (LEAST_SENDERS_SHARE * shape[-1] / size)).at_least(1.0)
            means.append(added / senders.at_least(least))
        return means

    def _entries(self, wire: Wire) -> Iterator[tuple[Value, Value]]:
        parts = iter(wire)
        for shape, size in self._layout:
            values = next(parts)
            if self.bits != 32:
                values = values.gather(1, unpack(parts, self.bits, (shape[0], shape[1] * shape[2])))
                values = unpack(parts, 1, (*shape[:2], 1)).equals(0).where(0.0, values.reshape(shape))
            yield values.reshape(shape), unpack_indices(parts, size, shape)


def _added(values: Value, keys: Value, size: int) -> tuple[Value, Value]:
    integers, scale = fixed_point(values)
    ones = values.graph.full(1, DType.I32, values.shape[-1:])
    return scattered(integers, keys, size).to(DType.F32) * scale, scattered(ones, keys, size).to(DType.F32)


def _signs(rows: Value) -> tuple[Value, Value]:
    """Each row's levels, and each value's place among them. A row that is not finite has levels that are not."""
    size = mean(rows, [1]) * 0.0 + 1.0
    return concatenated([-size, size], 1), (rows > 0.0).to(DType.I32)


def _buckets(rows: Value) -> tuple[Value, Value]:
    """Four buckets of equal width about each row's mean. A bucket's level is the mean of what fell into it."""
    centre = mean(rows, [1])
    offsets = rows - centre
    width = (total(offsets * offsets, [1]) / max(rows.shape[1] - 1.0, 1.0)).sqrt() * _BUCKET_DEVIATIONS
    codes = (offsets / width.equals(0.0).where(1.0, width) + 2.0).to(DType.I32).at_least(0).at_most(3)
    is_in = codes.unsqueeze(1).equals(rows.graph.iota(4).unsqueeze(1))
    means = total(is_in.where(offsets.unsqueeze(1), 0.0), [2]) / total(is_in, [2]).at_least(1).to(DType.F32)
    return centre + means.at(2, 0), codes
