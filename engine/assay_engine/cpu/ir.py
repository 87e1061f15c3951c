"""A small writer of LLVM assembly.

Nothing from a program reaches the text but integers, and no instruction carries a fast-math flag, so LLVM
may neither fuse nor reorder floating-point operations.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeAlias

from assay_engine.cpu.target import Target
from assay_engine.isa import Operand, OperandSource
from assay_engine.tensor import Dims, DType, ceil_div

Index: TypeAlias = int | str
"""A 64-bit integer: a constant, or the name of a register."""

ELEMENT = {DType.F32: "float", DType.I8: "i8", DType.I32: "i32", DType.I64: "i64"}


@dataclass(frozen=True)
class CpuAddress:
    """An element of a tensor. A TRACE index past the body names a result."""

    source: OperandSource
    bundle: int
    index: int
    offset_bytes: int = 0

    @staticmethod
    def read_by(operand: Operand) -> "CpuAddress":
        return CpuAddress(operand.source, operand.bundle, operand.index, operand.offset * operand.dtype.size_bytes)

    @staticmethod
    def written_by(index: int) -> "CpuAddress":
        return CpuAddress(OperandSource.TRACE, 0, index)


@dataclass(frozen=True)
class CpuKernel:
    """A function over a range of independent items. Equal text is compiled once, whatever the places."""

    text: str
    declarations: frozenset[str]
    places: tuple[CpuAddress, ...]
    items: int
    work: int
    """A rough count of element operations, to tell whether threads are worth their synchronisation."""
    scratch_bytes: int


@dataclass(frozen=True)
class Helper:
    name: str
    declarations: frozenset[str]


@dataclass(frozen=True)
class Vector:
    element: str
    width: int
    name: str

    @property
    def type(self) -> str:
        return f"<{self.width} x {self.element}>"

    @property
    def suffix(self) -> str:
        """How the name of an intrinsic spells this type."""
        return f"v{self.width}{'f32' if self.element == 'float' else self.element}"

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def constant(element: str, width: int, value: int | str) -> Vector:
    return Vector(element, width, f"splat ({element} {value})")


def series(element: str, values: Sequence[int]) -> Vector:
    return Vector(element, len(values), "<" + ", ".join(f"{element} {value:d}" for value in values) + ">")


def runs(length: int, step: int) -> list[tuple[int, int, int]]:
    """Start, stop and step of the whole steps along a length, then of what is left."""
    whole = length - length % step
    return [run for run in ((0, whole, step), (whole, length, length - whole)) if run[0] < run[1]]


class Function:
    """The body of `void kernel(ptr places, i64 begin, i64 end, ptr scratch)`."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._entry: list[str] = []
        self._lines: list[str] = []
        self._declarations: set[str] = set()
        self._pointers: dict[CpuAddress, str] = {}
        self._names = 0
        self._scratch_bytes = 0

    def finish(self, items: int, work: int) -> CpuKernel:
        text = "\n".join([*self._entry, *self._lines, "ret void"])
        return CpuKernel(text, frozenset(self._declarations), tuple(self._pointers), items, work, self._scratch_bytes)

    def define(self, name: str, parameters: str) -> Helper:
        """This body as a function that kernels call, so that it is compiled once."""
        body = "\n".join([*self._entry, *self._lines, "ret void"])
        text = f"define internal void @{name}({parameters}) noinline nounwind {{\n{body}\n}}"
        return Helper(name, frozenset({text, *self._declarations}))

    def invoke(self, helper: Helper, *arguments: str) -> None:
        self._declarations |= helper.declarations
        self.do(f"call void @{helper.name}({', '.join(arguments)})")

    def prefetch(self, pointer: str, locality: int = 2, to_write: bool = False) -> None:
        """A hint, which never faults."""
        self.call("void", "llvm.prefetch.p0", f"ptr {pointer}", f"i32 {to_write:d}", f"i32 {locality}", "i32 1")

    def do(self, statement: str) -> None:
        self._lines.append(statement)

    def let(self, expression: str) -> str:
        return self._assign(self._lines, expression)

    def _assign(self, lines: list[str], expression: str) -> str:
        self._names += 1
        lines.append(f"%v{self._names} = {expression}")
        return f"%v{self._names}"

    @contextmanager
    def loop(self, start: Index, stop: Index, step: int = 1) -> Iterator[str]:
        counter = self._assign(self._entry, "alloca i64")
        label = counter[1:]
        self.do(f"store i64 {start}, ptr {counter}\nbr label %test.{label}\ntest.{label}:")
        index = self.let(f"load i64, ptr {counter}")
        more = self.let(f"icmp slt i64 {index}, {stop}")
        self.do(f"br i1 {more}, label %body.{label}, label %done.{label}\nbody.{label}:")
        yield index
        self.do(f"store i64 {self.add(index, step)}, ptr {counter}\nbr label %test.{label}\ndone.{label}:")

    # Addresses

    def pointer(self, place: CpuAddress) -> str:
        if place not in self._pointers:
            slot = self._assign(self._entry, f"getelementptr ptr, ptr %places, i64 {len(self._pointers)}")
            self._pointers[place] = self._assign(self._entry, f"load ptr, ptr {slot}")
        return self._pointers[place]

    def scratch(self, size_bytes: int) -> str:
        """Memory that belongs to the running thread."""
        start = self._scratch_bytes
        self._scratch_bytes += ceil_div(size_bytes, 64) * 64
        return self._assign(self._entry, f"getelementptr i8, ptr %scratch, i64 {start}")

    def array(self, words: int) -> str:
        return self._assign(self._entry, f"alloca i32, i64 {words}, align 64")

    def variable(self, initial: Vector) -> str:
        cell = self._assign(self._entry, f"alloca {initial.type}")
        self.store(initial, cell)
        return cell

    def at(self, pointer: str, element: str, index: Index) -> str:
        return self.let(f"getelementptr {element}, ptr {pointer}, i64 {index}")

    def add(self, a: Index, b: Index) -> Index:
        return a + b if isinstance(a, int) and isinstance(b, int) else self.let(f"add i64 {a}, {b}")

    def sub(self, a: Index, b: Index) -> Index:
        return self.add(a, self.mul(b, -1))

    def mul(self, a: Index, b: Index) -> Index:
        return a * b if isinstance(a, int) and isinstance(b, int) else self.let(f"mul i64 {a}, {b}")

    def at_most(self, a: Index, limit: Index) -> str:
        return self.let(f"select i1 {self.let(f'icmp slt i64 {a}, {limit}')}, i64 {a}, i64 {limit}")

    def divmod(self, a: Index, b: int) -> tuple[str, str]:
        return self.let(f"udiv i64 {a}, {b}"), self.let(f"urem i64 {a}, {b}")

    def offset(self, flat: Index, dims: Dims) -> Index:
        """Where a view keeps the element that has this row-major index."""
        total: Index = 0
        for size, stride in reversed(dims[1:]):
            flat, coordinate = self.divmod(flat, size)
            total = self.add(total, self.mul(coordinate, stride))
        return self.add(total, self.mul(flat, dims[0][1])) if dims else total

    # Vectors

    def vector(self, element: str, width: int, expression: str) -> Vector:
        return Vector(element, width, self.let(expression))

    def binary(self, opcode: str, a: Vector, b: Vector | int) -> Vector:
        other = b if isinstance(b, Vector) else constant(a.element, a.width, b)
        element = "i1" if "cmp" in opcode else a.element
        return self.vector(element, a.width, f"{opcode} {a}, {other.name}")

    def select(self, condition: Vector, a: Vector, b: Vector) -> Vector:
        return self.vector(a.element, a.width, f"select {condition}, {a}, {b}")

    def cast(self, opcode: str, a: Vector, element: str, width: int = 0) -> Vector:
        width = width or a.width
        if element == a.element:
            return a
        return self.vector(element, width, f"{opcode} {a} to <{width} x {element}>")

    def shuffle(self, a: Vector, b: Vector, lanes: Sequence[int]) -> Vector:
        return self.vector(a.element, len(lanes), f"shufflevector {a}, {b}, {series('i32', lanes)}")

    def splat(self, a: Vector, width: int) -> Vector:
        return a if a.width == width else self.shuffle(a, a, [0] * width)

    def lift(self, element: str, scalar: Index, width: int = 1) -> Vector:
        one = self.vector(element, 1, f"insertelement <1 x {element}> poison, {element} {scalar}, i32 0")
        return self.splat(one, width)

    def ramp(self, start: Index, step: int, width: int) -> Vector:
        steps = series("i64", [lane * step for lane in range(width)])
        return self.binary("add", self.lift("i64", start, width), steps)

    def call(self, returns: str, name: str, *arguments: Vector | str) -> str:
        types = [each.type if isinstance(each, Vector) else each.split()[0] for each in arguments]
        self._declarations.add(f"declare {returns} @{name}({', '.join(types)})")
        expression = f"call {returns} @{name}({', '.join(map(str, arguments))})"
        if returns == "void":
            self.do(expression)
            return ""
        return self.let(expression)

    def intrinsic(self, name: str, a: Vector, *rest: Vector) -> Vector:
        return Vector(a.element, a.width, self.call(a.type, f"llvm.{name}.{a.suffix}", a, *rest))

    def load(self, pointer: str, element: str, width: int, mask: Vector | None = None) -> Vector:
        """Lanes that are masked off read no memory, and give zero."""
        zero = Vector(element, width, "zeroinitializer")
        if mask is None:
            return self.vector(element, width, f"load {zero.type}, ptr {pointer}, align 1")
        name = f"llvm.masked.load.{zero.suffix}.p0"
        return Vector(element, width, self.call(zero.type, name, f"ptr align 1 {pointer}", mask, zero))

    def gather(self, pointer: str, element: str, indices: Vector, mask: Vector) -> Vector:
        zero = Vector(element, indices.width, "zeroinitializer")
        pointers = self.vector("ptr", zero.width, f"getelementptr {element}, ptr {pointer}, {indices}")
        name = f"llvm.masked.gather.{zero.suffix}.v{zero.width}p0"
        return Vector(element, zero.width, self.call(zero.type, name, pointers, mask, zero))

    def store(self, value: Vector, pointer: str, mask: Vector | None = None) -> None:
        if mask is None:
            self.do(f"store {value}, ptr {pointer}, align 1")
        else:
            self.call("void", f"llvm.masked.store.{value.suffix}.p0", value, f"ptr align 1 {pointer}", mask)

    def transpose(self, rows: Sequence[Vector]) -> Sequence[Vector]:
        """Each round swaps one bit of the row number with that bit of the lane number."""
        size = len(rows)
        for bit in (1 << power for power in range(size.bit_length() - 1)):
            low = [size + lane - bit if lane & bit else lane for lane in range(size)]
            high = [size + lane if lane & bit else lane + bit for lane in range(size)]
            rows = [self.shuffle(rows[row & ~bit], rows[row | bit], high if row & bit else low) for row in range(size)]
        return rows
