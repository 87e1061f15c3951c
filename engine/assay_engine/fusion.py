"""Groups a program's instructions into kernels.

A fused group sees every tensor as rows of one width, and finishes a row before it starts the next, so values
that stay inside it never leave the cache. Fusion moves operations and changes none, so the bits survive.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from assay_engine.isa import Instruction, Op, Operand, Source
from assay_engine.program import Program
from assay_engine.tensor import Dims, Shape, coalesce

MAX_WIDTH = 4096
# Bounds the time that LLVM spends on one function.
MAX_MEMBERS = 256

ROW_REDUCTIONS = (Op.SUM, Op.MAX)


@dataclass
class Group:
    """Instructions in program order. A width of zero marks one instruction with a kernel of its own."""

    rows: int
    width: int
    members: list[int] = field(default_factory=list)


def domain(instruction: Instruction) -> Shape:
    """The points at which an instruction that can be fused reads its operands."""
    return (*instruction.shape, instruction.extent) if instruction.op in ROW_REDUCTIONS else instruction.shape


def dims_of(instruction: Instruction, operand: Operand) -> Dims:
    strides = (*operand.strides, 1) if instruction.op in ROW_REDUCTIONS else operand.strides
    return coalesce(domain(instruction), strides)


def axis_dims(instruction: Instruction) -> Dims:
    """A view whose address is the coordinate along the instruction's axis."""
    one_hot = tuple(int(axis == instruction.axis) for axis in range(len(instruction.shape)))
    return coalesce(instruction.shape, one_hot)


def is_transpose(instruction: Instruction) -> bool:
    if instruction.op is not Op.COPY or instruction.dtype.size_bytes != 4:
        return False
    dims = dims_of(instruction, instruction.operands[0])
    return len(dims) > 1 and dims[-1][1] > 1 and any(stride == 1 for _, stride in dims)


def fuse(program: Program) -> list[Group]:
    """Groups in an order that runs each after all that it reads."""
    return _Fuser(program).groups()


class _Fuser:
    def __init__(self, program: Program) -> None:
        self._code = program.instructions
        self._alone = [
            each.op in (Op.DOT, Op.SCATTER_ADD) or (index < len(program.body) and is_transpose(each))
            for index, each in enumerate(self._code)
        ]
        self._groups: list[Group] = []
        self._home: dict[int, int] = {}

    def groups(self) -> list[Group]:
        for tree in self._trees():
            position = next((each for each in self._candidates(tree) if self._fits(tree, each)), None)
            if position is None:
                position = len(self._groups)
                self._groups.append(self._group_for(tree[-1]))
            self._groups[position].members += tree
            self._home.update(dict.fromkeys(tree, position))
        for group in self._groups:
            group.members.sort()
        return self._groups

    def _trees(self) -> list[list[int]]:
        """Joins each value to its readers when they all lie in one tree and read it element for element."""
        readers = defaultdict(list)
        for index, instruction in enumerate(self._code):
            for read in instruction.trace_reads:
                readers[read].append(index)
        root_of: dict[int, int] = {}
        trees: defaultdict[int, list[int]] = defaultdict(list)
        for index in reversed(range(len(self._code))):
            roots = {root_of[reader] for reader in readers[index]}
            root = roots.pop() if len(roots) == 1 else None
            if root is None or len(trees[root]) >= MAX_MEMBERS or not self._inlines(index, readers[index], root):
                root = index
            root_of[index] = root
            trees[root].append(index)
        return [trees[root][::-1] for root in sorted(trees)]

    def _inlines(self, index: int, readers: Sequence[int], root: int) -> bool:
        if self._alone[index] or self._alone[root] or self._code[index].op in ROW_REDUCTIONS:
            return False
        return self._granule(index) % self._group_for(root).width == 0 and all(
            self._reads_in_step(self._code[reader], position, repeats=1)
            for reader in readers
            for position, operand in enumerate(self._code[reader].operands)
            if operand.source is Source.TRACE and operand.index == index
        )

    def _reads_in_step(self, reader: Instruction, position: int, repeats: int) -> bool:
        """Whether an operand takes its whole tensor in order, each element `repeats` times."""
        operand = reader.operands[position]
        if (reader.op, position) in ((Op.GATHER, 0), (Op.UPDATE, 1), (Op.UPDATE, 2)):
            return False
        in_order = coalesce((self._code[operand.index].count, repeats), (1, 0))
        return operand.offset == 0 and dims_of(reader, operand) == in_order

    def _granule(self, index: int) -> int:
        """Rows of any width that divides this advance every operand by a constant stride."""
        instruction = self._code[index]
        views = [dims_of(instruction, operand) for operand in instruction.operands]
        if instruction.op is Op.UPDATE:
            views.append(axis_dims(instruction))
        return math.gcd(math.prod(domain(instruction)), *(dims[-1][0] for dims in views if dims))

    def _group_for(self, root: int) -> Group:
        instruction = self._code[root]
        if self._alone[root]:
            return Group(0, 0)
        if instruction.op in ROW_REDUCTIONS:
            return Group(instruction.count, instruction.extent)
        # The last axis is the likeliest width of a reduction that comes later.
        width = next((size for size in reversed(instruction.shape) if size > 1), 1)
        if width > MAX_WIDTH:
            width = next(size for size in range(MAX_WIDTH, 0, -1) if width % size == 0)
        return Group(instruction.count // width, width)

    def _candidates(self, tree: Sequence[int]) -> Iterator[int]:
        """The group of the latest operand, then the last group. Any earlier one would run too soon."""
        reads = (read for index in tree for read in self._code[index].trace_reads)
        homes = [self._home[read] for read in reads if read in self._home]
        if homes:
            yield max(homes)
        if self._groups:
            yield len(self._groups) - 1

    def _fits(self, tree: Sequence[int], position: int) -> bool:
        group = self._groups[position]
        if self._alone[tree[-1]] or not group.width or len(group.members) + len(tree) > MAX_MEMBERS:
            return False
        return all(self._joins(index, position) for index in tree)

    def _joins(self, index: int, position: int) -> bool:
        instruction, group = self._code[index], self._groups[position]
        points = math.prod(domain(instruction))
        if instruction.op in ROW_REDUCTIONS:
            fits = (instruction.count, instruction.extent) == (group.rows, group.width)
        else:
            fits = points == group.rows or (
                points == group.rows * group.width and self._granule(index) % group.width == 0
            )
        for at, operand in enumerate(instruction.operands):
            if fits and operand.source is Source.TRACE and self._home.get(operand.index) == position:
                repeats, uneven = divmod(points, self._code[operand.index].count)
                fits = not uneven and repeats in (1, group.width) and self._reads_in_step(instruction, at, repeats)
        return fits
