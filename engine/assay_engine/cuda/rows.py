"""The kernel of a fused group. A block holds a tile of rows, and values inside the group stay in registers.

Rows that are reduced and wider than the tile take one pass for each chain of dependent reductions. Each pass computes
again what it needs.
"""

import math
from collections.abc import Iterable

from assay_engine.cuda import elementwise
from assay_engine.cuda.groups import GroupWork
from assay_engine.cuda.products import ProductWriter
from assay_engine.cuda.source import STORAGE, KernelCall, Writer, constant, number
from assay_engine.cuda.tiles import Range, Tile, Tiling, span
from assay_engine.isa import Instruction, Op, OperandSource
from assay_engine.scheduler.fusion import ROW_REDUCTIONS, axis_dims, dims_of, domain
from assay_engine.scheduler.products import RolledProduct
from assay_engine.tensor import Dims, DType, ceil_div, coalesce


def row_kernel(work: GroupWork, tiling: Tiling) -> KernelCall:
    return _RowWriter(work, tiling).call()


class _RowWriter:
    def __init__(self, work: GroupWork, tiling: Tiling) -> None:
        self._w, self._work, self._code, self._tiling = Writer(work.index_type), work, work.code, tiling
        self._column_tiles = ceil_div(work.width, tiling.columns)
        across = 1 if work.is_by_row else self._column_tiles
        self._tile = Tile(
            self._w, work.rows, work.row_axis, tiling.rows, across, bool(work.products), work.shares_a_matrix
        )
        self._shape = f"[{number(tiling.rows)}, {number(tiling.columns)}]"
        self._values: dict[int, str] = {}
        self._column: Range | None = None

    def call(self) -> KernelCall:
        work = self._work
        if work.is_by_row and self._column_tiles > 1:
            self._write_passes()
        else:
            self._column = span(self._w, 1, self._tile.column_tile, self._tiling.columns, work.width)
            self._compute_for(work.stored)
            self._store(work.stored)
        return self._w.finish(self._tile.blocks, self._tiling.warps, self._tiling.stages)

    def _write_passes(self) -> None:
        work, passes = self._work, self._work.passes
        for turn in range(max(passes.values()) + 1):
            members = [index for index in work.members if passes[index] == turn]
            self._compute_for([index for index in members if not work.is_wide(index)])
            reductions = [index for index in members if self._code[index].op in ROW_REDUCTIONS]
            stored = [index for index in members if index in work.stored and work.is_wide(index)]
            if stored or reductions:
                self._sweep(reductions, [index for index in stored if index not in reductions])
        self._store([index for index in work.stored if self._code[index].count == work.rows])

    def _sweep(self, reductions: list[int], stored: list[int]) -> None:
        w, outer = self._w, dict(self._values)
        totals = {index: w.variable(f"tl.broadcast_to({self._identity(index)}, {self._shape})") for index in reductions}
        with w.loop(self._column_tiles) as turn:
            self._column = span(w, 1, turn, self._tiling.columns, self._work.width)
            self._compute_for([*stored, *(read for index in reductions for read in self._code[index].trace_reads)])
            for index, total in totals.items():
                terms = total, self._terms_of(index)
                w.line(
                    f"{total} = {' + '.join(terms)}"
                    if self._is_sum(index)
                    else f"{total} = tl.maximum({', '.join(terms)})"
                )
            self._store(stored)
        self._values, self._column = (
            outer | {index: self._reduce(index, total) for index, total in totals.items()},
            None,
        )

    def _compute_for(self, wanted: Iterable[int]) -> None:
        needed = set(wanted)
        for index in reversed(self._work.members):
            if index in needed and index not in self._values:
                needed.update(self._code[index].trace_reads)
        for index in self._work.members:
            if index in needed and index not in self._values:
                self._values[index] = self._compute(index)

    def _store(self, indices: Iterable[int]) -> None:
        """Stores come last, as the compiler will not move a load above one."""
        w, work = self._w, self._work
        if work.may_overwrite_reads:
            # The thread that writes an element need not be the only one that reads it.
            w.line("tl.debug_barrier()")
        for index in indices:
            instruction, value = self._code[index], self._values[index]
            if index >= work.body_size and instruction.dtype is DType.F32:
                value = elementwise.canonical(w, value)
            column = self._column if instruction.count == work.rows * work.width else None
            terms = (
                [f"{self._tile.row_number()} * {number(work.width)}", column.index]
                if column
                else [self._tile.row_number()]
            )
            w.store(
                w.result(index, instruction.dtype), terms, value, self._tile.row.mask, column.mask if column else None
            )

    def _compute(self, index: int) -> str:
        instruction = self._code[index]
        match instruction.op:
            case Op.DOT:
                assert self._column
                return ProductWriter(
                    self._w, RolledProduct.of(instruction), self._tile, self._column, self._tiling
                ).write()
            case Op.IOTA:
                return self._iota(instruction)
            case Op.GATHER:
                return self._gather(instruction)
            case Op.UPDATE:
                return self._update(instruction)
            case Op.SUM | Op.MAX:
                return self._reduce(index, self._terms_of(index))
        operands = [self._read(instruction, position) for position in range(len(instruction.operands))]
        return elementwise.apply(self._w, instruction, operands)

    def _iota(self, instruction: Instruction) -> str:
        """It is hidden from Triton that they are consecutive.

        Knowing that, it takes neighbouring quotients to be equal, which is false of negative dividends.
        """
        terms, _ = self._locate(instruction, coalesce((instruction.count,), (1,)))
        return self._w.hidden(f"{self._w.total(terms)}.to({STORAGE[instruction.dtype]})", instruction.dtype)

    def _gather(self, instruction: Instruction) -> str:
        w, table = self._w, instruction.operands[0]
        choice = w.let(f"{self._read(instruction, 1)}.to(tl.int64)")
        found = self._is_within(choice, instruction.extent)
        terms, masks = self._locate(instruction, dims_of(instruction, table))
        step = f"tl.where({found}, {choice}, 0) * {number(instruction.pitch)}"
        return w.load(w.source(table), [*terms, step], found, *masks)

    def _update(self, instruction: Instruction) -> str:
        w, (_, patch, given), axis = self._w, instruction.operands, instruction.axis
        # Any start further out misses just the same, and could overflow.
        least, most = -instruction.extent, instruction.shape[axis]
        if given.source is OperandSource.LITERAL:
            start = number(min(max(given.signed_bits, least), most))
        else:
            start = w.hidden(f"{self._read(instruction, 2)}.to(tl.int64)", DType.I64)
            start = w.let(f"tl.minimum(tl.maximum({start}, {number(least)}), {number(most)})")
        coordinate, axis_masks = self._locate(instruction, axis_dims(instruction))
        within = w.let(f"{w.total(coordinate)} - {start}")
        covered = self._is_within(within, instruction.extent)
        others = tuple(stride * (at != axis) for at, stride in enumerate(patch.strides))
        terms, masks = self._locate(instruction, coalesce(instruction.shape, others))
        step = f"{within} * {number(patch.strides[axis] * (instruction.extent > 1))}"
        patched = w.load(w.source(patch), [*terms, step], covered, *masks, *axis_masks)
        return w.let(f"tl.where({covered}, {patched}, {self._read(instruction, 0)})")

    def _is_within(self, index: str, extent: int) -> str:
        return self._w.let(f"({index} >= 0) & ({index} < {constant(extent, DType.I64)})")

    def _is_sum(self, index: int) -> bool:
        return self._code[index].op is Op.SUM

    def _identity(self, index: int) -> str:
        dtype = self._code[index].dtype
        # Triton takes the greater of two i8 in 32 bits.
        return constant(0 if self._is_sum(index) else -1 << (dtype.bits - 1), max(dtype, DType.I32))

    def _terms_of(self, index: int) -> str:
        """What a reduction takes from this tile."""
        w, instruction = self._w, self._code[index]
        assert self._column
        dtype = max(instruction.dtype, DType.I32)
        value = f"{self._read(instruction, 0)}.to({STORAGE[dtype]})"
        value = value if self._is_sum(index) else w.hidden(value, dtype)
        value = w.let(f"tl.broadcast_to({value}, {self._shape})")
        return w.let(f"tl.where({self._column.mask}, {value}, {self._identity(index)})") if self._column.mask else value

    def _reduce(self, index: int, terms: str) -> str:
        function, dtype = "sum" if self._is_sum(index) else "max", self._code[index].dtype
        return self._w.let(f"tl.{function}({terms}, 1, keep_dims=True).to({STORAGE[dtype]})")

    def _read(self, instruction: Instruction, position: int) -> str:
        w, operand = self._w, instruction.operands[position]
        if operand.source is OperandSource.LITERAL:
            return elementwise.literal(w, operand)
        if operand.source is OperandSource.TRACE and operand.index in self._values:
            return self._values[operand.index]
        terms, masks = self._locate(instruction, dims_of(instruction, operand))
        return w.load(w.source(operand), terms, *masks)

    def _locate(self, instruction: Instruction, dims: Dims) -> tuple[list[str], list[str | None]]:
        is_wide = math.prod(domain(instruction)) > self._work.rows
        return self._tile.locate(dims, self._column if is_wide else None, self._work.width)
