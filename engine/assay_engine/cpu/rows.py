"""Writes the kernel of a fused group: for each row, one pass along it per chain of dependent reductions."""

import math
from collections.abc import Container, Mapping
from dataclasses import dataclass, field

from assay_engine.cpu import elementwise
from assay_engine.cpu.ir import ELEMENT, CpuAddress, CpuKernel, Function, Index, Vector, constant, runs
from assay_engine.cpu.target import Target
from assay_engine.isa import Instruction, Op, Operand, OperandSource
from assay_engine.program import Program
from assay_engine.scheduler.fusion import ROW_REDUCTIONS, Group, axis_dims, dims_of, domain
from assay_engine.tensor import Dims, DType

_LANES = 16


def row_kernel(program: Program, group: Group, stored: Container[int], target: Target) -> CpuKernel:
    f = Function(target)
    with f.loop("%begin", "%end") as row:
        RowWriter(f, program, group, stored).write(row)
    return f.finish(group.rows, work=group.rows * group.width * len(group.members))


@dataclass
class _Span:
    """Some consecutive columns of the current row, or for per-row values the row itself."""

    column: Index
    lanes: int
    row_width: int
    values: dict[int, Vector] = field(default_factory=dict)


class RowWriter:
    """Values in `stored` are written to memory; the rest live in registers or a row of scratch."""

    def __init__(self, f: Function, program: Program, group: Group, stored: Container[int]) -> None:
        self._f = f
        self._code, self._body_size = program.instructions, len(program.body)
        self._group, self._stored = group, stored
        self._members = set(group.members)
        self._pass = self._passes()
        self._row: Index = 0
        self._per_row = _Span(0, 1, 1)
        self._kept: dict[int, str] = {}
        self._columns: tuple[Index, Index] | None = None
        self._uniform: dict[tuple[CpuAddress, Dims], Vector] = {}

    def _is_reduction(self, index: int) -> bool:
        return self._code[index].op in ROW_REDUCTIONS

    def _is_wide(self, index: int) -> bool:
        """Whether it is computed along the row, rather than once for it."""
        return self._is_reduction(index) or math.prod(domain(self._code[index])) > self._group.rows

    def _inner_reads(self, index: int) -> list[int]:
        return [read for read in self._code[index].trace_reads if read in self._members]

    def _passes(self) -> dict[int, int]:
        passes: dict[int, int] = {}
        for index in self._group.members:
            ready = (passes[read] + self._is_reduction(read) for read in self._inner_reads(index))
            passes[index] = max(ready, default=0)
        return passes

    def write(
        self, row: Index, staged: Mapping[int, str] | None = None, columns: tuple[Index, Index] | None = None
    ) -> None:
        """One row, or some of its columns from a multiple of 16. `staged` has this row of other values."""
        self._row, self._kept, self._columns = row, dict(staged or {}), columns
        for number in range(max(self._pass.values(), default=-1) + 1):
            members = [index for index in self._group.members if self._pass[index] == number]
            for index in members:
                if not self._is_wide(index):
                    self._define(index, self._compute(index, self._per_row), self._per_row)
            self._sweep([index for index in members if self._is_wide(index)])

    def _bounds(self, start: int, stop: int) -> tuple[Index, Index]:
        if self._columns is None:
            return start, stop
        return start or self._columns[0], self._f.at_most(self._columns[1], stop)

    def _sweep(self, members: list[int]) -> None:
        if not members:
            return
        f, width = self._f, self._group.width
        self._prepare(members)
        reductions = [index for index in members if self._is_reduction(index)]
        totals: dict[int, list[Vector]] = {index: [] for index in reductions}
        for start, stop, lanes in runs(width, _LANES):
            cells = {index: f.variable(self._identity(index, lanes)) for index in reductions}
            with f.loop(*self._bounds(start, stop), lanes) as column:
                span = _Span(column, lanes, width)
                if self._pass[members[0]] == 1 and lanes == _LANES and not self._group.depth:
                    self._fetch_next_row(span)
                for index in members:
                    if index in cells:
                        self._accumulate(index, cells[index], span)
                    else:
                        self._define(index, self._compute(index, span), span)
            for index, cell in cells.items():
                lanewise = f.load(cell, ELEMENT[self._code[index].dtype], lanes)
                name = f"llvm.vector.reduce.{self._combiner(index)}.{lanewise.suffix}"
                totals[index].append(f.lift(lanewise.element, f.call(lanewise.element, name, lanewise)))
        for index, parts in totals.items():
            self._define(index, self._combine(index, *parts) if parts[1:] else parts[0], self._per_row)

    def _fetch_next_row(self, span: _Span) -> None:
        """The second pass finds its values in the cache, so memory can meanwhile serve the next row's first."""
        f, whole = self._f, ((self._group.rows * span.row_width, 1),)
        first_pass = (self._code[index] for index in self._group.members if self._pass[index] == 0)
        dense = (x for each in first_pass for x in each.operands if self._is_in_memory(x) and dims_of(each, x) == whole)
        ahead = f.add(f.mul(f.add(self._row, 1), span.row_width), span.column)
        for place, dtype in dict.fromkeys((CpuAddress.read_by(each), each.dtype) for each in dense):
            f.prefetch(f.at(f.pointer(place), ELEMENT[dtype], ahead))

    def _prepare(self, members: list[int]) -> None:
        """Before the loop: loads what is constant along the row, and finds room for what later passes read."""
        self._uniform = {}
        for index in members:
            instruction = self._code[index]
            if instruction.op in (Op.GATHER, Op.UPDATE) or self._is_reduction(index):
                continue
            for operand in instruction.operands:
                dims = dims_of(instruction, operand)
                if self._is_in_memory(operand) and dims[-1][1] == 0:
                    first_column = _Span(0, 1, self._group.width)
                    self._uniform[CpuAddress.read_by(operand), dims] = self._load(operand, dims, first_column)
        later = [index for index in self._group.members if self._pass[index] > self._pass[members[0]]]
        needed = {read for index in later for read in self._inner_reads(index)}
        for index in members:
            if index in needed and not self._is_reduction(index):
                self._kept[index] = self._room(index)

    def _room(self, index: int) -> str:
        dtype, width = self._code[index].dtype, self._group.width
        if index not in self._stored:
            return self._f.scratch(width * dtype.size_bytes)
        return self._f.at(self._f.pointer(CpuAddress.written_by(index)), ELEMENT[dtype], self._f.mul(self._row, width))

    def _define(self, index: int, value: Vector, span: _Span) -> None:
        f = self._f
        span.values[index] = value
        if index in self._kept:
            f.store(value, f.at(self._kept[index], value.element, span.column))
        elif index in self._stored:
            if index >= self._body_size and value.element == "float":
                value = elementwise.canonical_bits(f, value)
            flat = f.add(f.mul(self._row, span.row_width), span.column)
            f.store(value, f.at(f.pointer(CpuAddress.written_by(index)), value.element, flat))

    # Reductions

    def _combiner(self, index: int) -> str:
        return "add" if self._code[index].op is Op.SUM else "smax"

    def _identity(self, index: int, lanes: int) -> Vector:
        dtype = self._code[index].dtype
        return constant(ELEMENT[dtype], lanes, 0 if self._code[index].op is Op.SUM else -1 << (dtype.bits - 1))

    def _combine(self, index: int, a: Vector, b: Vector) -> Vector:
        return self._f.binary("add", a, b) if self._code[index].op is Op.SUM else self._f.intrinsic("smax", a, b)

    def _accumulate(self, index: int, cell: str, span: _Span) -> None:
        instruction = self._code[index]
        value = elementwise.resize(self._f, self._read(instruction, 0, span), instruction.dtype)
        self._f.store(self._combine(index, self._f.load(cell, value.element, span.lanes), value), cell)

    # Elements

    def _compute(self, index: int, span: _Span) -> Vector:
        instruction = self._code[index]
        if instruction.op is Op.IOTA:
            flat = self._addresses(((instruction.count, 1),), span)
            return elementwise.resize(self._f, flat, instruction.dtype)
        if instruction.op is Op.GATHER:
            return self._gather(instruction, span)
        if instruction.op is Op.UPDATE:
            return self._update(instruction, span)
        operands = [self._read(instruction, position, span) for position in range(len(instruction.operands))]
        return elementwise.apply(self._f, instruction, operands)

    def _gather(self, instruction: Instruction, span: _Span) -> Vector:
        f, source = self._f, instruction.operands[0]
        indices = elementwise.resize(f, self._read(instruction, 1, span), DType.I64)
        in_range = f.binary("icmp ult", indices, instruction.extent)
        bases = self._addresses(dims_of(instruction, source), span)
        addresses = f.binary("add", bases, f.binary("mul", indices, instruction.pitch))
        return f.gather(f.pointer(CpuAddress.read_by(source)), ELEMENT[source.dtype], addresses, in_range)

    def _update(self, instruction: Instruction, span: _Span) -> Vector:
        f, patch = self._f, instruction.operands[1]
        start = elementwise.resize(f, self._read(instruction, 2, self._per_row), DType.I64)
        within = f.binary("sub", self._addresses(axis_dims(instruction), span), f.splat(start, span.lanes))
        covered = f.binary("icmp ult", within, instruction.extent)
        shift = f.mul(f.let(f"extractelement {start}, i32 0"), -patch.strides[instruction.axis])
        patched = self._load(patch, dims_of(instruction, patch), span, shift, covered)
        return f.select(covered, patched, self._read(instruction, 0, span))

    # Operands

    def _is_in_memory(self, operand: Operand) -> bool:
        is_member = operand.source is OperandSource.TRACE and (
            operand.index in self._members or operand.index in self._kept
        )
        return not is_member and operand.source is not OperandSource.LITERAL

    def _read(self, instruction: Instruction, position: int, span: _Span) -> Vector:
        f, operand = self._f, instruction.operands[position]
        if operand.source is OperandSource.LITERAL:
            return elementwise.literal(f, operand, span.lanes)
        if self._is_in_memory(operand):
            dims = dims_of(instruction, operand)
            uniform = self._uniform.get((CpuAddress.read_by(operand), dims))
            return f.splat(uniform, span.lanes) if uniform else self._load(operand, dims, span)
        if operand.index in span.values:
            return span.values[operand.index]
        if operand.index in self._per_row.values:
            return f.splat(self._per_row.values[operand.index], span.lanes)
        element = ELEMENT[operand.dtype]
        return f.load(f.at(self._kept[operand.index], element, span.column), element, span.lanes)

    def _locate(self, dims: Dims, span: _Span) -> tuple[Index, int]:
        """The address of a span's first lane, and the step between its lanes."""
        if not dims:
            return 0, 0
        size, stride = dims[-1]
        by_row = (*dims[:-1], (size // span.row_width, stride * span.row_width))
        return self._f.add(self._f.offset(self._row, by_row), self._f.mul(span.column, stride)), stride

    def _addresses(self, dims: Dims, span: _Span) -> Vector:
        return self._f.ramp(*self._locate(dims, span), span.lanes)

    def _load(self, operand: Operand, dims: Dims, span: _Span, shift: Index = 0, mask: Vector | None = None) -> Vector:
        f, element = self._f, ELEMENT[operand.dtype]
        first, step = self._locate(dims, span)
        pointer = f.at(f.pointer(CpuAddress.read_by(operand)), element, f.add(first, shift))
        if step == 1 or span.lanes == 1:
            return f.load(pointer, element, span.lanes, mask)
        if step == 0 and mask is None:
            return f.splat(f.load(pointer, element, 1), span.lanes)
        return f.gather(pointer, element, f.ramp(0, step, span.lanes), mask or constant("i1", span.lanes, 1))
