"""Describes the work of a fused group's kernel, for the code that writes it and the code that tunes it."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property

from assay_engine.cuda.tiles import RowAxis
from assay_engine.isa import Instruction, Name, Op, Operand, OperandSource, name_of
from assay_engine.program import Program
from assay_engine.scheduler.fusion import ROW_REDUCTIONS, Group, domain, is_transposed, views_of
from assay_engine.scheduler.products import RolledProduct
from assay_engine.tensor import DType, Spec, split

# Leaves room for the lanes of a tile that lie past an edge.
_MAX_NARROW_INDEX = (1 << 31) - (1 << 20)


class GroupWork:
    def __init__(self, program: Program, group: Group, stored: Sequence[int]) -> None:
        self.code, self.body_size, self.stored = program.instructions, len(program.body), stored
        self.members = sorted(group.members + group.staged)
        first, inside = self.code[self.members[0]], set(self.members)
        self.is_scatter = first.op is Op.SCATTER_ADD
        self.width = group.width or first.shape[-1]
        self.rows = group.rows or first.count // self.width
        self.products = [RolledProduct.of(self.code[index]) for index in self.members if self.code[index].op is Op.DOT]
        self.reads: dict[Name, Spec] = {
            name_of(x): program.spec_behind(x)
            for index in self.members
            for x in self.code[index].operands
            if x.source is not OperandSource.LITERAL and not (x.source is OperandSource.TRACE and x.index in inside)
        }

    def is_wide(self, index: int) -> bool:
        """Whether it is computed along the row, rather than once for it."""
        return self.code[index].op in ROW_REDUCTIONS or self.code[index].count > self.rows

    @cached_property
    def is_by_row(self) -> bool:
        """Whether a block needs its rows whole."""
        return self.width > 1 and any(self.code[index].count == self.rows for index in self.members)

    @cached_property
    def passes(self) -> dict[int, int]:
        """For each member, the longest chain of the group's reductions that it waits for."""
        passes: dict[int, int] = {}
        for index in self.members:
            inner = (read for read in self.code[index].trace_reads if read in passes)
            passes[index] = max((passes[read] + (self.code[read].op in ROW_REDUCTIONS) for read in inner), default=0)
        return passes

    @cached_property
    def may_overwrite_reads(self) -> bool:
        return max(self.stored) >= self.body_size and any(source is OperandSource.STATE for source, _, _ in self.reads)

    @cached_property
    def index_type(self) -> DType:
        members = (self.code[index] for index in self.members)
        sizes = [math.prod(domain(each)) + each.extent * (each.op is Op.UPDATE) for each in members]
        return DType.I32 if max(sizes + [spec.count for spec in self.reads.values()]) < _MAX_NARROW_INDEX else DType.I64

    @cached_property
    def crossing(self) -> RowAxis | None:
        """The rows that lie side by side in a tensor which is read across, if there is one."""
        wide = (self.code[index] for index in self.members if self.is_wide(index) and self.code[index].op is not Op.DOT)
        for dims in (dims for each in wide for dims in views_of(each) if is_transposed(dims)):
            pitch = 1
            for size, stride in reversed((split(dims, self.width) or [()])[0]):
                if stride == 1:
                    return RowAxis(size, pitch)
                pitch *= size
        return None

    @property
    def shares_a_matrix(self) -> bool:
        """Whether consecutive matrices of a batch of products read the same one beside them."""
        if not self.products:
            return False
        members = (self.code[index] for index in self.members if self.code[index].op is not Op.DOT)
        cuts = (split(dims, self.row_axis.size * self.width) for each in members for dims in views_of(each))
        return any(cut and cut[0] and cut[0][-1][1] == 0 and all(stride for _, stride in cut[1]) for cut in cuts)

    @property
    def row_axis(self) -> RowAxis:
        return RowAxis(self.products[0].shape[-2]) if self.products else self.crossing or RowAxis(self.rows)

    @cached_property
    def bytes_moved(self) -> int:
        """If it reads each element that it needs once, and nothing stays in the cache between kernels."""
        windows: dict[Name, dict[int, int]] = {name: {} for name in self.reads}
        for index in self.members:
            for operand, count in _elements_read(self.code[index]):
                if (seen := windows.get(name_of(operand))) is not None:
                    seen[operand.offset] = max(seen.get(operand.offset, 0), count)
        read = sum(min(sum(windows[name].values()), x.count) * x.dtype.size_bytes for name, x in self.reads.items())
        return read + sum(self.code[index].spec.size_bytes for index in self.stored)

    @property
    def int8_operations(self) -> int:
        return sum(2 * each.count * each.extent * each.terms * each.dots for each in self.products)


def _elements_read(instruction: Instruction) -> Iterator[tuple[Operand, int]]:
    runs, slots, in_terms = set(range(2)), 2, 2
    if isinstance(instruction, RolledProduct):
        runs = {x.index for step in instruction.steps if step.op is Op.DOT for x in step.operands}
        slots, in_terms = instruction.slots, instruction.slots * instruction.terms
    for position, operand in enumerate(instruction.operands):
        shape, strides = instruction.window(position)
        count = math.prod(size for size, stride in zip(shape, strides, strict=True) if stride)
        if instruction.op is Op.DOT and (position % slots not in runs or position >= in_terms):
            count //= instruction.extent
        yield operand, min(count, instruction.count) if instruction.op is Op.GATHER else count
