"""Writes the source of one Triton kernel. All that comes from a program passes through `number`."""

import json
import operator
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from typing import NamedTuple, TypeAlias

from assay_engine.cuda.driver import MAX_GRID_BLOCKS, Allocation, Launch, LoadedKernel
from assay_engine.isa import Name, Operand, name_of, traced
from assay_engine.tensor import DType, Spec

STORAGE = {DType.F32: "tl.int32", DType.I8: "tl.int8", DType.I32: "tl.int32", DType.I64: "tl.int64"}
ALIGNMENT = 16
"""The widest load, in bytes. Every tensor starts at a multiple of it."""

# No block has so high a number, but no compiler knows that.
_HIDDEN_ZERO = "(first >> 62)"

Layout: TypeAlias = Mapping[Name, tuple[int, Spec]]
"""The offset of each tensor in a block of memory."""


class Pointer(NamedTuple):
    bits: int
    aligned: bool


@dataclass(frozen=True)
class CudaKernel:
    """Names no tensor and no offset, so that instructions which differ only in those share one.

    Its parameters are `numbers` 64-bit integers, and then its pointers.
    """

    source: str
    pointers: tuple[Pointer, ...]
    warps: int
    stages: int = 1
    numbers: int = 1

    def encode(self) -> str:
        return json.dumps(astuple(self))

    @staticmethod
    def decode(text: str) -> "CudaKernel":
        source, pointers, *sizes = json.loads(text)
        return CudaKernel(source, tuple(Pointer(*each) for each in pointers), *sizes)


class CudaAddress(NamedTuple):
    tensor: Name
    offset_bytes: int


@dataclass(frozen=True)
class KernelCall:
    """A kernel whose one number is that of its first block, as there can be more blocks than one launch holds."""

    kernel: CudaKernel
    blocks: int
    places: tuple[CudaAddress, ...]
    """What each of the kernel's pointers points at."""

    def launches(self, function: LoadedKernel, block: Allocation, layout: Layout) -> Iterator[Launch]:
        pointers = [block.value + layout[place.tensor][0] + place.offset_bytes for place in self.places]
        for first in range(0, self.blocks, MAX_GRID_BLOCKS):
            yield Launch(function, min(MAX_GRID_BLOCKS, self.blocks - first), [first, *pointers])


def number(value: int) -> str:
    """The only way for a value to become source."""
    checked = operator.index(value)
    assert -(1 << 63) <= checked < 1 << 63
    return str(int(checked))


def constant(value: int, dtype: DType) -> str:
    return f"tl.full([1, 1], {number(value)}, {STORAGE[dtype]})"


def masked(*masks: str | None) -> str:
    """The argument that confines a load or a store to the lanes where every mask holds."""
    present = [mask for mask in dict.fromkeys(masks) if mask]
    return f", mask={' & '.join(present)}" if present else ""


class Writer:
    """Every value is a tile of two axes, either of which may have one lane and be broadcast."""

    def __init__(self, index_type: DType) -> None:
        self.index_type = index_type
        self._lines: list[str] = []
        self._indent, self._names = 1, 0
        self._values: dict[str, str] = {}
        self._pointers: dict[CudaAddress, Pointer] = {}
        self._parameters: dict[CudaAddress, str] = {}
        self.line(f"block = (first + tl.program_id(0)).to({STORAGE[index_type]})")

    def line(self, statement: str) -> None:
        self._lines.append("    " * self._indent + statement)

    def variable(self, expression: str) -> str:
        """A name that may be assigned again."""
        self._names += 1
        self.line(f"v{self._names} = {expression}")
        return f"v{self._names}"

    def let(self, expression: str) -> str:
        """Names an expression, once. No kernel reads what it has written, so that holds for loads too."""
        if expression not in self._values:
            self._values[expression] = self.variable(expression)
        return self._values[expression]

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        """What is named inside it is forgotten at its end."""
        self.line(f"{header}:")
        outer, self._indent = dict(self._values), self._indent + 1
        yield
        self._values, self._indent = outer, self._indent - 1

    @contextmanager
    def loop(self, count: int) -> Iterator[str]:
        """Gives the number of the turn. A single turn is written with no loop.

        The count is hidden. NVIDIA's assembler unrolls a loop whose count it knows, and for sm_90 it has been seen to
        drop one of the products as it does.
        """
        if count == 1:
            yield "0"
            return
        self._names += 1
        turn = f"i{self._names}"
        with self.block(f"for {turn} in range({number(count)} + {_HIDDEN_ZERO}.to(tl.int32))"):
            yield turn if self.index_type is DType.I32 else self.let(f"tl.cast({turn}, tl.int64)")

    def hidden(self, value: str, dtype: DType) -> str:
        """The same integers, with nothing left for a compiler to see of how they were made.

        Whatever may become an operand of a minimum or a maximum goes through this. NVIDIA's assembler joins two of
        those into one instruction, and forgets that an operand was negated.
        """
        return self.let(f"{value} ^ {_HIDDEN_ZERO}.to({STORAGE[dtype]})")

    def lanes(self, axis: int, count: int) -> str:
        lanes = f"tl.arange(0, {number(count)}).to({STORAGE[self.index_type]})"
        return self.let(f"{lanes}[None, :]" if axis else f"{lanes}[:, None]")

    def total(self, terms: Sequence[str]) -> str:
        """As a tile, though every term may be a scalar."""
        return self.let(" + ".join([constant(0, self.index_type), *terms]))

    def source(self, operand: Operand) -> str:
        return self._pointer(CudaAddress(name_of(operand), operand.offset * operand.dtype.size_bytes), operand.dtype)

    def result(self, index: int, dtype: DType) -> str:
        return self._pointer(CudaAddress(traced(index), 0), dtype)

    def load(self, pointer: str, terms: Sequence[str], *masks: str | None) -> str:
        """Lanes that are masked off read nothing, and hold zero."""
        return self.let(f"tl.load({pointer} + {self.total(terms)}{masked(*masks)}{', other=0' if any(masks) else ''})")

    def store(self, pointer: str, terms: Sequence[str], value: str, *masks: str | None) -> None:
        self.line(f"tl.store({pointer} + {self.total(terms)}, {value}{masked(*masks)})")

    def _pointer(self, place: CudaAddress, dtype: DType) -> str:
        self._pointers[place] = Pointer(dtype.bits, place.offset_bytes % ALIGNMENT == 0)
        return self._parameters.setdefault(place, f"p{len(self._parameters)}")

    def finish(self, blocks: int, warps: int, stages: int = 1) -> KernelCall:
        header = f"def kernel(first, {', '.join(self._parameters.values())}):"
        kernel = CudaKernel("\n".join([header, *self._lines, ""]), tuple(self._pointers.values()), warps, stages)
        return KernelCall(kernel, blocks, tuple(self._pointers))
