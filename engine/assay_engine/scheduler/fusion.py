"""Groups a program's instructions into kernels.

A fused group sees every tensor as rows of one width, and finishes a row before it starts the next, so values
that stay inside it never leave the cache. Fusion moves operations and changes none, so no bit changes.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field

from assay_engine.isa import Instruction, Op, Operand, OperandSource
from assay_engine.program import Program
from assay_engine.tensor import Dims, Shape, coalesce

# Bounds the time that a compiler spends on one function.
MAX_MEMBERS = 256
# A value is not computed long before its turn, as it would hold memory all the while.
RECENT_GROUPS = 24

ROW_REDUCTIONS = (Op.SUM, Op.MAX)


@dataclass
class Group:
    """Instructions in program order. A width of zero marks one instruction with a kernel of its own."""

    rows: int
    width: int
    members: list[int] = field(default_factory=list)
    staged: list[int] = field(default_factory=list)
    """Products, or one transposition, that only the members read. They are made a few rows at a time."""
    depth: int = 0
    """The runs of the staged products, added up."""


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


def views_of(instruction: Instruction) -> list[Dims]:
    """All by which an instruction that can be fused finds its operands."""
    views = [dims_of(instruction, operand) for operand in instruction.operands]
    return [*views, axis_dims(instruction)] if instruction.op is Op.UPDATE else views


def is_transposed(dims: Dims) -> bool:
    return len(dims) > 1 and dims[-1][1] > 1 and any(stride == 1 for _, stride in dims)


def last_axis(instruction: Instruction) -> int:
    """The likeliest width of a reduction that comes later."""
    return next((size for size in reversed(instruction.shape) if size > 1), 1)


def reads_in_step(program: Program, reader: Instruction, position: int, repeats: int) -> bool:
    """Whether an operand takes its whole tensor in order, each element `repeats` times."""
    operand = reader.operands[position]
    if operand.offset or (reader.op, position) in ((Op.GATHER, 0), (Op.UPDATE, 1), (Op.UPDATE, 2)):
        return False
    return dims_of(reader, operand) == coalesce((program.spec_behind(operand).count, repeats), (1, 0))


class Fuser(ABC):
    """Grows trees of values with one use, and merges those into groups. A subclass says what its kernels can hold."""

    def __init__(self, program: Program) -> None:
        self.program, self._code = program, program.instructions
        self._readers: list[list[int]] = [[] for _ in self._code]
        for index, instruction in enumerate(self._code):
            for read in instruction.trace_reads:
                self._readers[read].append(index)
        self._groups: list[Group] = []
        self._home: dict[int, int] = {}

    @abstractmethod
    def takes_width(self, index: int, width: int) -> bool:
        """Whether a kernel whose rows have this width can find the instruction's operands."""

    @abstractmethod
    def _sees_whole_rows(self, group: Group) -> bool: ...

    @abstractmethod
    def _has_room_for_product(self, product: Instruction, tree: Group) -> bool: ...

    @abstractmethod
    def _has_room_for(self, instruction: Instruction, tree: Group) -> bool: ...

    @abstractmethod
    def _candidates(self, tree: Group) -> Iterator[int]:
        """The groups that a tree might join, best first. None comes before that of its latest operand."""

    def _is_alone(self, index: int) -> bool:
        return self._code[index].op in (Op.DOT, Op.SCATTER_ADD)

    def _width_for(self, instruction: Instruction) -> int:
        return last_axis(instruction)

    def groups(self) -> list[Group]:
        """In an order that runs each after all that it reads."""
        for tree in self._trees():
            position = next((each for each in self._candidates(tree) if self._merge(tree, each)), None)
            if position is None:
                position = len(self._groups)
                self._groups.append(tree)
            self._placed(tree, position)
        for group in self._groups:
            group.members.sort()
        return self._groups

    def _placed(self, tree: Group, position: int) -> None:
        self._home.update(dict.fromkeys(tree.members, position))

    def _trees(self) -> list[Group]:
        """Joins each value to its readers when they all lie in one tree and read it element for element."""
        root_of: dict[int, int] = {}
        trees: dict[int, Group] = {}
        for index in reversed(range(len(self._code))):
            roots = {root_of[reader] for reader in self._readers[index]}
            root = roots.pop() if len(roots) == 1 else index
            if root == index or not trees[root].width or not self._is_read_in_step(index):
                root = index
            elif self._stages_product(index, trees[root]):
                trees[root].staged.insert(0, index)
                trees[root].depth += self._code[index].extent
                trees[root].width = self._code[index].shape[-1]
                trees[root].rows = self._code[index].count // trees[root].width
            elif self._inlines(index, trees[root]):
                trees[root].members.append(index)
            else:
                root = index
            if root == index:
                trees[index] = self._group_for(index)
            root_of[index] = root
        return [trees[root] for root in sorted(trees)]

    def _inlines(self, index: int, tree: Group) -> bool:
        instruction = self._code[index]
        if self._is_alone(index) or instruction.op in ROW_REDUCTIONS or len(tree.members) >= MAX_MEMBERS:
            return False
        return self._has_room_for(instruction, tree) and self.takes_width(index, tree.width)

    def _stages_product(self, index: int, tree: Group) -> bool:
        product = self._code[index]
        if product.op is not Op.DOT or self._code[tree.members[0]].op in ROW_REDUCTIONS:
            return False
        if not self._has_room_for_product(product, tree):
            return False
        if tree.staged:
            return self._code[tree.staged[0]].shape[-2:] == product.shape[-2:]
        return all(self.takes_width(member, product.shape[-1]) for member in tree.members)

    def _is_read_in_step(self, index: int) -> bool:
        return all(
            not self._is_alone(reader) and reads_in_step(self.program, self._code[reader], position, repeats=1)
            for reader in self._readers[index]
            for position, operand in enumerate(self._code[reader].operands)
            if operand.source is OperandSource.TRACE and operand.index == index
        )

    def _group_for(self, root: int) -> Group:
        instruction = self._code[root]
        if self._is_alone(root):
            return Group(0, 0, [root])
        if instruction.op in ROW_REDUCTIONS:
            return Group(instruction.count, instruction.extent, [root])
        width = self._width_for(instruction)
        return Group(instruction.count // width, width, [root])

    def _latest(self, tree: Group) -> int:
        """The group of the tree's latest operand, or -1. Any earlier one would run too soon."""
        reads = (read for index in tree.members + tree.staged for read in self._code[index].trace_reads)
        return max((self._home[read] for read in reads if read in self._home), default=-1)

    def _is_near(self, tree: Group, position: int) -> bool:
        is_result = tree.members[0] >= len(self.program.body) and len(tree.members) == 1
        return position >= 0 and (is_result or position >= len(self._groups) - RECENT_GROUPS)

    def _merge(self, tree: Group, position: int) -> bool:
        """Adds the tree to the group, if it fits."""
        group = self._groups[position]
        if fits := self._fits(tree, group, position):
            group.members += tree.members
        return fits

    def _fits(self, tree: Group, group: Group, position: int) -> bool:
        if not group.width or len(group.members) + len(tree.members) > MAX_MEMBERS:
            return False
        return all(self._joins(index, group, position) for index in tree.members)

    def _joins(self, index: int, group: Group, position: int) -> bool:
        instruction = self._code[index]
        points = math.prod(domain(instruction))
        if instruction.op in ROW_REDUCTIONS:
            fits = self._sees_whole_rows(group) and (instruction.count, instruction.extent) == (group.rows, group.width)
        elif points == group.rows:
            fits = self._sees_whole_rows(group)
        else:
            fits = points == group.rows * group.width and self.takes_width(index, group.width)
        for at, operand in enumerate(instruction.operands):
            if fits and operand.source is OperandSource.TRACE and self._home.get(operand.index) == position:
                repeats, uneven = divmod(points, self._code[operand.index].count)
                fits = (
                    not uneven and repeats in (1, group.width) and reads_in_step(self.program, instruction, at, repeats)
                )
        return fits
