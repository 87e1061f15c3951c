"""Writes the source of one Triton kernel. All that comes from a program passes through `number`."""

import operator
from dataclasses import dataclass
from typing import NamedTuple

from assay_engine.eager.resident import Name, name_of, traced
from assay_engine.isa import Operand
from assay_engine.tensor import Dims, DType

STORAGE = {DType.F32: "tl.int32", DType.I8: "tl.int8", DType.I32: "tl.int32", DType.I64: "tl.int64"}
ALIGNMENT = 16
"""Every tensor starts at a multiple of this many bytes, which is the widest load."""


class Pointer(NamedTuple):
    bits: int
    aligned: bool


@dataclass(frozen=True)
class Kernel:
    """Names no tensor and no offset, so that instructions which differ only in those share one."""

    source: str
    pointers: tuple[Pointer, ...]
    warps: int


class Place(NamedTuple):
    tensor: Name
    offset: int


@dataclass(frozen=True)
class Call:
    kernel: Kernel
    blocks: int
    places: tuple[Place, ...]
    """What each of the kernel's pointers points at."""


@dataclass(frozen=True)
class Range:
    """The i64 coordinates that a block covers along one axis of its tile, and a mask if any are past the end."""

    index: str
    mask: str | None


def number(value: int) -> str:
    """The only way for a value to become source."""
    checked = operator.index(value)
    assert -(1 << 63) <= checked < 1 << 63
    return str(int(checked))


def constant(value: int, dtype: DType) -> str:
    return f"tl.full([1, 1], {number(value)}, {STORAGE[dtype]})"


def tile_size(size: int, least: int, most: int) -> int:
    """The least power of two that covers `size`, within limits."""
    return max(least, min(most, 1 << (size - 1).bit_length()))


def tile_count(size: int, tile: int) -> int:
    return -(-size // tile)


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


def masked(*masks: str | None) -> str:
    """The argument that confines a load or a store to the lanes where every mask holds."""
    present = [mask for mask in masks if mask]
    return f", mask={' & '.join(present)}" if present else ""


def load(pointers: str, *masks: str | None) -> str:
    """Lanes that are masked off read nothing, and hold zero."""
    return f"tl.load({pointers}{masked(*masks)}{', other=0' if any(masks) else ''})"


class Writer:
    """Every value is a tile of two axes, either of which may have one lane and be broadcast."""

    def __init__(self) -> None:
        self._lines = ["block = first + tl.program_id(0).to(tl.int64)"]
        self._values: dict[str, str] = {}
        self._pointers: dict[Place, Pointer] = {}
        self._parameters: dict[Place, str] = {}

    def line(self, statement: str) -> None:
        self._lines.append(statement)

    def let(self, expression: str) -> str:
        """Names an expression, once. No kernel reads what it writes, so that holds for loads too."""
        if expression not in self._values:
            self._values[expression] = f"v{len(self._values)}"
            self.line(f"{self._values[expression]} = {expression}")
        return self._values[expression]

    def range(self, axis: int, tile_number: str, tile: int, size: int) -> Range:
        lanes = f"tl.arange(0, {number(tile)}).to(tl.int64){'[None, :]' if axis else '[:, None]'}"
        index = self.let(lanes if size <= tile else f"({tile_number}) * {number(tile)} + {lanes}")
        return Range(index, self.let(f"{index} < {number(size)}") if size % tile else None)

    def total(self, terms: list[str]) -> str:
        return self.let(" + ".join(terms) or constant(0, DType.I64))

    def source_at(self, operand: Operand, terms: list[str]) -> str:
        return self._at(Place(name_of(operand), operand.offset), operand.dtype, terms)

    def result_at(self, index: int, dtype: DType, terms: list[str]) -> str:
        return self._at(Place(traced(index), 0), dtype, terms)

    def load(self, pointers: str, *masks: str | None) -> str:
        return self.let(load(pointers, *masks))

    def store(self, pointers: str, value: str, *masks: str | None) -> None:
        self.line(f"tl.store({pointers}, {value}{masked(*masks)})")

    def _at(self, place: Place, dtype: DType, terms: list[str]) -> str:
        self._pointers[place] = Pointer(dtype.bits, place.offset * dtype.size_bytes % ALIGNMENT == 0)
        parameter = self._parameters.setdefault(place, f"p{len(self._parameters)}")
        return self.let(f"{parameter} + {self.total(terms)}")

    def finish(self, blocks: int, warps: int = 4) -> Call:
        header = f"def kernel(first, {', '.join(self._parameters.values())}):\n"
        source = header + "".join(f"    {line}\n" for line in self._lines)
        return Call(Kernel(source, tuple(self._pointers.values()), warps), blocks, tuple(self._pointers))
