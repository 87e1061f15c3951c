"""Groups a program's instructions into kernels.

A fused group sees every tensor as rows of one width, and finishes a row before it starts the next, so values
that stay inside it never leave the cache. Fusion moves operations and changes none, so the bits survive.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from assay_engine.isa import Instruction, Op, Operand, Source
from assay_engine.program import Program
from assay_engine.rewrites import MAX_JOINED_RUN
from assay_engine.tensor import Dims, DType, Shape, coalesce

MAX_WIDTH = 4096
# Bounds the time that a compiler spends on one function.
MAX_MEMBERS = 256
# A value is not computed long before its turn, as it would hold memory all the while.
_RECENT_GROUPS = 24
# The runs of one group's products add up to about this at most, and up to this many bytes of them fit the cache.
_MAX_DEPTH = 12288
_WHOLE_ROW_BYTES = 3 << 18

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

    @property
    def sees_whole_rows(self) -> bool:
        return self.depth * self.width <= _WHOLE_ROW_BYTES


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
    if instruction.op is not Op.COPY or instruction.dtype.size_bytes == 8:
        return False
    dims = dims_of(instruction, instruction.operands[0])
    return len(dims) > 1 and dims[-1][1] > 1 and any(stride == 1 for _, stride in dims)


def reads_in_step(program: Program, reader: Instruction, position: int, repeats: int) -> bool:
    """Whether an operand takes its whole tensor in order, each element `repeats` times."""
    operand = reader.operands[position]
    if operand.offset or (reader.op, position) in ((Op.GATHER, 0), (Op.UPDATE, 1), (Op.UPDATE, 2)):
        return False
    return dims_of(reader, operand) == coalesce((program.spec_behind(operand).count, repeats), (1, 0))


def granule(instruction: Instruction) -> int:
    """Rows of any width that divides this advance every operand by a constant stride."""
    views = [dims_of(instruction, operand) for operand in instruction.operands]
    if instruction.op is Op.UPDATE:
        views.append(axis_dims(instruction))
    return math.gcd(math.prod(domain(instruction)), *(dims[-1][0] for dims in views if dims))


def fuse(program: Program, staging: bool = False) -> list[Group]:
    """Groups in an order that runs each after all that it reads."""
    return _Fuser(program, staging).groups()


class _Fuser:
    def __init__(self, program: Program, staging: bool) -> None:
        self._program, self._code, self._staging = program, program.instructions, staging
        self._alone = [
            each.op in (Op.DOT, Op.SCATTER_ADD) or (index < len(program.body) and is_transpose(each))
            for index, each in enumerate(self._code)
        ]
        self._readers: list[list[int]] = [[] for _ in self._code]
        for index, instruction in enumerate(self._code):
            for read in instruction.trace_reads:
                self._readers[read].append(index)
        self._granules = list(map(granule, self._code))
        self._groups: list[Group] = []
        self._home: dict[int, int] = {}

    def groups(self) -> list[Group]:
        for tree in self._trees():
            position = next((each for each in self._candidates(tree) if self._fits(tree, each)), None)
            if position is None:
                position = len(self._groups)
                self._groups.append(tree)
            else:
                self._groups[position].members += tree.members
            self._home.update(dict.fromkeys(tree.members, position))
        for group in self._groups:
            group.members.sort()
        return [group for group in self._groups if not (self._staging and self._stage_transpose(group))]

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
        if self._alone[index] or instruction.op in ROW_REDUCTIONS or len(tree.members) >= MAX_MEMBERS:
            return False
        is_full = tree.depth >= _MAX_DEPTH and instruction.dtype is DType.F32
        return not is_full and self._granules[index] % tree.width == 0

    def _stages_product(self, index: int, tree: Group) -> bool:
        product = self._code[index]
        if not self._staging or product.op is not Op.DOT or self._code[tree.members[0]].op in ROW_REDUCTIONS:
            return False
        if tree.staged:
            return tree.depth < 2 * _MAX_DEPTH and self._code[tree.staged[0]].shape[-2:] == product.shape[-2:]
        return all(self._granules[member] % product.shape[-1] == 0 for member in tree.members)

    def _stage_transpose(self, group: Group) -> bool:
        """Moves a lone transposition into the group of its readers, if the rows of the two are the same."""
        index = group.members[0]
        instruction, homes = self._code[index], {self._home.get(reader) for reader in self._readers[index]}
        if group.width or instruction.op is not Op.COPY or instruction.dtype.size_bytes != 4 or len(homes) != 1:
            return False
        home = homes.pop()
        if home is None or self._groups[home].staged or not self._is_read_in_step(index):
            return False
        reader, (*_, (_, across), (width, _)) = self._groups[home], dims_of(instruction, instruction.operands[0])
        if across != 1 or width > MAX_WIDTH or (reader.width, reader.rows * width) != (width, instruction.count):
            return False
        reader.staged.append(index)
        return True

    def _is_read_in_step(self, index: int) -> bool:
        return all(
            not self._alone[reader] and reads_in_step(self._program, self._code[reader], position, repeats=1)
            for reader in self._readers[index]
            for position, operand in enumerate(self._code[reader].operands)
            if operand.source is Source.TRACE and operand.index == index
        )

    def _group_for(self, root: int) -> Group:
        instruction = self._code[root]
        if self._alone[root]:
            return Group(0, 0, [root])
        if instruction.op in ROW_REDUCTIONS:
            return Group(instruction.count, instruction.extent, [root])
        # The last axis is the likeliest width of a reduction that comes later.
        width = next((size for size in reversed(instruction.shape) if size > 1), 1)
        if width > MAX_WIDTH and not (self._staging and width <= MAX_JOINED_RUN and instruction.count >= 16 * width):
            width = next(size for size in range(MAX_WIDTH, 0, -1) if width % size == 0)
        return Group(instruction.count // width, width, [root])

    def _candidates(self, tree: Group) -> Iterator[int]:
        """The group of the latest operand, then the last group. Any earlier one would run too soon."""
        if tree.staged or not tree.width or not self._groups:
            return
        reads = (read for index in tree.members for read in self._code[index].trace_reads)
        latest = max((self._home[read] for read in reads if read in self._home), default=-1)
        is_result = tree.members[0] >= len(self._program.body) and len(tree.members) == 1
        if latest >= 0 and (is_result or latest >= len(self._groups) - _RECENT_GROUPS):
            yield latest
        yield len(self._groups) - 1

    def _fits(self, tree: Group, position: int) -> bool:
        group = self._groups[position]
        if not group.width or len(group.members) + len(tree.members) > MAX_MEMBERS:
            return False
        return all(self._joins(index, position) for index in tree.members)

    def _joins(self, index: int, position: int) -> bool:
        instruction, group = self._code[index], self._groups[position]
        points = math.prod(domain(instruction))
        if instruction.op in ROW_REDUCTIONS:
            fits = group.sees_whole_rows and (instruction.count, instruction.extent) == (group.rows, group.width)
        elif points == group.rows:
            fits = group.sees_whole_rows
        else:
            fits = points == group.rows * group.width and self._granules[index] % group.width == 0
        for at, operand in enumerate(instruction.operands):
            if fits and operand.source is Source.TRACE and self._home.get(operand.index) == position:
                repeats, uneven = divmod(points, self._code[operand.index].count)
                fits = (
                    not uneven
                    and repeats in (1, group.width)
                    and reads_in_step(self._program, instruction, at, repeats)
                )
        return fits
