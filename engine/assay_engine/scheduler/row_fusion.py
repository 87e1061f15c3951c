"""The rules of fusion for a processor, whose kernel works along one row at a time, with its cache for scratch."""

import math
from collections.abc import Iterator

from assay_engine.isa import Instruction, Op
from assay_engine.program import Program
from assay_engine.scheduler.fusion import Fuser, Group, dims_of, domain, is_transposed, last_axis, views_of
from assay_engine.scheduler.rewrites import MAX_JOINED_RUN
from assay_engine.tensor import DType

MAX_WIDTH = 4096
# The runs of one group's products add up to about this at most, and up to this many bytes of them fit the cache.
_MAX_DEPTH = 12288
_WHOLE_ROW_BYTES = 3 << 18


def is_transpose(instruction: Instruction) -> bool:
    is_narrow_copy = instruction.op is Op.COPY and instruction.dtype.size_bytes < 8
    return is_narrow_copy and is_transposed(dims_of(instruction, instruction.operands[0]))


def _granule(instruction: Instruction) -> int:
    """Rows of any width that divides this advance every operand by a constant stride."""
    return math.gcd(math.prod(domain(instruction)), *(dims[-1][0] for dims in views_of(instruction) if dims))


class RowFuser(Fuser):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._granules = list(map(_granule, self._code))
        self._transposes = {index for index, each in enumerate(program.body) if is_transpose(each)}

    def groups(self) -> list[Group]:
        return [group for group in super().groups() if not self._stage_transpose(group)]

    def takes_width(self, index: int, width: int) -> bool:
        return self._granules[index] % width == 0

    def _is_alone(self, index: int) -> bool:
        return index in self._transposes or super()._is_alone(index)

    def _sees_whole_rows(self, group: Group) -> bool:
        return group.depth * group.width <= _WHOLE_ROW_BYTES

    def _has_room_for_product(self, product: Instruction, tree: Group) -> bool:
        return tree.depth < 2 * _MAX_DEPTH

    def _has_room_for(self, instruction: Instruction, tree: Group) -> bool:
        return tree.depth < _MAX_DEPTH or instruction.dtype is not DType.F32

    def _width_for(self, instruction: Instruction) -> int:
        width = last_axis(instruction)
        if width <= MAX_WIDTH or (width <= MAX_JOINED_RUN and instruction.count >= 16 * width):
            return width
        return next(size for size in range(MAX_WIDTH, 0, -1) if width % size == 0)

    def _candidates(self, tree: Group) -> Iterator[int]:
        if tree.staged or not tree.width or not self._groups:
            return
        if self._is_near(tree, latest := self._latest(tree)):
            yield latest
        yield len(self._groups) - 1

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
