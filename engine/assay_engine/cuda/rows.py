"""The kernel of a fused group. A block holds a tile of rows, and values inside the group stay in registers."""

import math
from collections.abc import Container

from assay_engine.cuda import elementwise
from assay_engine.cuda.source import STORAGE, Call, Writer, address, constant, number, tile_count, tile_size
from assay_engine.eager.resident import literal_bits
from assay_engine.fusion import ROW_REDUCTIONS, Group, axis_dims, dims_of, domain
from assay_engine.isa import MAX_RUN, Instruction, Op, Source
from assay_engine.program import Program
from assay_engine.tensor import Dims, DType, coalesce

# A tile holds the longest run, so only rows that nothing reduces are shared between blocks.
_TILE_ELEMENTS = MAX_RUN


def row_kernel(program: Program, group: Group, stored: Container[int]) -> Call:
    """Only the values in `stored` are written to memory."""
    return _RowWriter(program, group).call(stored)


class _RowWriter:
    def __init__(self, program: Program, group: Group) -> None:
        self._w = Writer()
        self._program, self._group = program, group
        self._values: dict[int, str] = {}
        columns = tile_size(group.width, 1, _TILE_ELEMENTS)
        rows = tile_size(group.rows, 1, _TILE_ELEMENTS // columns)
        across = tile_count(group.width, columns)
        self._tile = f"[{number(rows)}, {number(columns)}]"
        self._blocks = tile_count(group.rows, rows) * across
        self._row = self._w.range(0, f"block // {number(across)}", rows, group.rows)
        self._column = self._w.range(1, f"block % {number(across)}", columns, group.width)

    def call(self, stored: Container[int]) -> Call:
        for index in self._group.members:
            self._values[index] = self._compute(self._program.instructions[index])
        # Stores come last, as the compiler will not move a load above one.
        for index in self._group.members:
            if index in stored:
                self._store(index)
        return self._w.finish(self._blocks)

    def _store(self, index: int) -> None:
        w, instruction, value = self._w, self._program.instructions[index], self._values[index]
        if index >= len(self._program.body) and instruction.dtype is DType.F32:
            value = elementwise.canonical(w, value)
        width = instruction.count // self._group.rows
        terms = [f"{self._row.index} * {number(width)}", *[self._column.index] * (width > 1)]
        column_mask = self._column.mask if width > 1 else None
        w.store(w.result_at(index, instruction.dtype, terms), value, self._row.mask, column_mask)

    def _compute(self, instruction: Instruction) -> str:
        if instruction.op is Op.IOTA:
            return self._iota(instruction)
        if instruction.op is Op.GATHER:
            return self._gather(instruction)
        if instruction.op is Op.UPDATE:
            return self._update(instruction)
        if instruction.op in ROW_REDUCTIONS:
            return self._reduce(instruction)
        operands = [self._read(instruction, position) for position in range(len(instruction.operands))]
        return elementwise.apply(self._w, instruction, operands)

    def _iota(self, instruction: Instruction) -> str:
        """`abs` changes no index, but hides from Triton that they are consecutive.

        Knowing that, it takes neighbouring quotients to be equal, which is false of negative dividends.
        """
        terms, _ = self._locate(instruction, ((instruction.count, 1),))
        return self._w.let(f"tl.abs({self._w.total(terms)}).to({STORAGE[instruction.dtype]})")

    def _gather(self, instruction: Instruction) -> str:
        w, table = self._w, instruction.operands[0]
        choice = w.let(f"{self._read(instruction, 1)}.to(tl.int64)")
        found = self._is_within(choice, instruction.extent)
        terms, masks = self._locate(instruction, dims_of(instruction, table))
        step = f"tl.where({found}, {choice}, 0) * {number(instruction.pitch)}"
        return w.load(w.source_at(table, [*terms, step]), found, *masks)

    def _update(self, instruction: Instruction) -> str:
        w, patch, axis = self._w, instruction.operands[1], instruction.axis
        # Any start further out misses just the same, and could overflow.
        start = w.let(f"tl.maximum({self._read(instruction, 2)}.to(tl.int64), {number(-instruction.extent)})")
        start = w.let(f"tl.minimum({start}, {number(instruction.shape[axis])})")
        coordinate, axis_masks = self._locate(instruction, axis_dims(instruction))
        within = w.let(f"{w.total(coordinate)} - {start}")
        covered = self._is_within(within, instruction.extent)
        others = tuple(stride * (at != axis) for at, stride in enumerate(patch.strides))
        terms, masks = self._locate(instruction, coalesce(instruction.shape, others))
        step = f"{within} * {number(patch.strides[axis] * (instruction.extent > 1))}"
        patched = w.load(w.source_at(patch, [*terms, step]), covered, *masks, *axis_masks)
        return w.let(f"tl.where({covered}, {patched}, {self._read(instruction, 0)})")

    def _is_within(self, index: str, extent: int) -> str:
        return self._w.let(f"({index} >= 0) & ({index} < {constant(extent, DType.I64)})")

    def _reduce(self, instruction: Instruction) -> str:
        w, dtype, is_sum = self._w, instruction.dtype, instruction.op is Op.SUM
        value = w.let(f"tl.broadcast_to({self._read(instruction, 0)}.to({STORAGE[dtype]}), {self._tile})")
        if self._column.mask:
            identity = constant(0 if is_sum else -1 << (dtype.bits - 1), dtype)
            value = w.let(f"tl.where({self._column.mask}, {value}, {identity})")
        return w.let(f"tl.{'sum' if is_sum else 'max'}({value}, 1, keep_dims=True).to({STORAGE[dtype]})")

    def _read(self, instruction: Instruction, position: int) -> str:
        w, operand = self._w, instruction.operands[position]
        if operand.source is Source.LITERAL:
            return w.let(constant(literal_bits(operand), operand.dtype))
        if operand.source is Source.TRACE and operand.index in self._values:
            return self._values[operand.index]
        terms, masks = self._locate(instruction, dims_of(instruction, operand))
        return w.load(w.source_at(operand, terms), *masks)

    def _locate(self, instruction: Instruction, dims: Dims) -> tuple[list[str], list[str | None]]:
        """The terms of a view's addresses, and the masks of the axes along which they change."""
        row, column = self._row, self._column
        width = math.prod(domain(instruction)) // self._group.rows
        *outer, (size, stride) = dims or ((1, 0),)
        if size % width:
            flat = self._w.let(f"{row.index} * {number(width)} + {column.index}")
            return address(flat, dims), [row.mask, column.mask]
        down = address(row.index, (*outer, (size // width, stride * width)))
        along = address(column.index, ((width, stride),))
        return down + along, [row.mask if down else None, column.mask if along else None]
