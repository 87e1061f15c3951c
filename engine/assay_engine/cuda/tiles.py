"""Works out which rows and columns of a group a block has, and the addresses of those elements in a view."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from assay_engine.cuda.source import Writer, number
from assay_engine.tensor import Dims, ceil_div, split

# Blocks that run together then share their rows and columns in the second-level cache.
_BAND_TILES = 8
# And so do attention's heads share their mask, which is too large to stay there from one head to the next.
_LINES_TOGETHER = 16


class Tiling(NamedTuple):
    rows: int
    columns: int
    warps: int
    depth: int = 0
    """The part of a product's run that is loaded at once."""
    stages: int = 1
    """How many of those parts are on their way."""
    is_flat: bool = False
    """Whether a product's terms and their runs are one loop."""


class RowAxis(NamedTuple):
    """A tile's rows are `pitch` apart, and lie within one line of `size` such rows."""

    size: int
    pitch: int = 1


@dataclass(frozen=True)
class Range:
    """The coordinates that a block covers along one axis of its tile, and a mask if any are past the end."""

    index: str
    mask: str | None
    origin: tuple[str, int, int]
    """The number of the tile, its size, and the size of the axis."""


def tile_size(size: int, least: int, most: int) -> int:
    """The least power of two that covers `size`, within limits."""
    return max(least, min(most, 1 << (size - 1).bit_length()))


def span(w: Writer, axis: int, tile_number: str, tile: int, size: int) -> Range:
    lanes = w.lanes(axis, tile)
    index = lanes if size <= tile else w.let(f"({tile_number}) * {number(tile)} + {lanes}")
    return Range(index, w.let(f"{index} < {number(size)}") if size % tile else None, (tile_number, tile, size))


def address(index: str, dims: Dims) -> list[str]:
    """Terms that add up to where a view has the element with a row-major index."""
    terms, inner = [], 1
    for axis, (size, stride) in reversed(list(enumerate(dims))):
        if stride and size > 1:
            coordinate = f"{index} // {number(inner)}" if inner > 1 else index
            coordinate = f"{coordinate} % {number(size)}" if axis else coordinate
            terms.append(f"{coordinate} * {number(stride)}" if stride > 1 else coordinate)
        inner *= size
    return terms


class Tile:
    """A row's number is (line · size + row) · pitch + phase. Only `row` differs within a block."""

    def __init__(
        self, w: Writer, rows: int, axis: RowAxis, tile_rows: int, across: int, is_banded: bool, shares_lines: bool
    ) -> None:
        """`across` blocks share each row. If it `shares_lines`, the same tile of several lines is done together."""
        self._w, self._axis = w, axis
        down, lines = ceil_div(axis.size, tile_rows), rows // axis.size
        self.blocks = lines * down * across
        together = math.gcd(lines, _LINES_TOGETHER) if shares_lines else 1
        place = w.let(f"block // {number(together)} % {number(down * across)}")
        rest = w.let(f"block // {number(together * down * across)} * {number(together)} + block % {number(together)}")
        band = math.gcd(down, _BAND_TILES) if is_banded else 1
        row_tile = f"{place} // {number(band * across)} * {number(band)} + {place} % {number(band)}"
        self.column_tile = w.let(f"{place} // {number(band)} % {number(across)}")
        self.line, self._phase = w.let(f"{rest} // {number(axis.pitch)}"), w.let(f"{rest} % {number(axis.pitch)}")
        self.row = span(w, 0, row_tile, tile_rows, axis.size)

    def locate(self, dims: Dims, column: Range | None, width: int) -> tuple[list[str], list[str | None]]:
        """The terms of a view's addresses, and the masks of the axes along which they change.

        With no `column`, the view has one element for each row.
        """
        if column is None:
            return self._locate_rows(dims)
        if (cut := split(dims, width)) is None:
            flat = self._w.let(f"{self.row_number()} * {number(width)} + {column.index}")
            return address(flat, dims), [self.row.mask, column.mask]
        (down, masks), along = self._locate_rows(cut[0]), address(column.index, cut[1])
        return down + along, [*masks, column.mask if along else None]

    def _locate_rows(self, dims: Dims) -> tuple[list[str], list[str | None]]:
        by_phase = split(dims, self._axis.pitch)
        by_line = by_phase and split(by_phase[0], self._axis.size)
        if not by_phase or not by_line:
            return address(self.row_number(), dims), [self.row.mask]
        down = address(self.row.index, by_line[1])
        fixed = address(self.line, by_line[0]) + address(self._phase, by_phase[1])
        return fixed + down, [self.row.mask if down else None]

    def row_number(self) -> str:
        size, pitch = map(number, self._axis)
        return self._w.let(f"({self.line} * {size} + {self.row.index}) * {pitch} + {self._phase}")
