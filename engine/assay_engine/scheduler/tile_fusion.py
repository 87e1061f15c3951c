"""The rules of fusion for a GPU, where each block of a kernel holds a tile of rows in registers.

A tile may be read across as well as along, so a transposition is a member like any other. A product's tile is not
whole rows and has few registers to spare, so its kernel makes only the one value that follows from it. The exception
is a short product, such as attention's scores, which costs less to make again than to store.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

from assay_engine.isa import Instruction, Op, OperandSource
from assay_engine.program import Program
from assay_engine.scheduler.fusion import RECENT_GROUPS, ROW_REDUCTIONS, Fuser, Group, is_transposed, views_of
from assay_engine.scheduler.products import RolledProduct, is_short
from assay_engine.tensor import Dims, split

# The time that Triton takes grows with the cube of the tensors that a kernel reads and writes.
_MAX_TENSORS = 24
# It also grows faster than the instructions, most of all in a product's large tile, and each reduction may add a pass.
_MAX_MEMBERS, _MAX_BESIDE_SHORT, _MAX_BESIDE_LONG, _MAX_REDUCTIONS = 128, 80, 16, 8
_MAX_SHORT_PRODUCTS = 2
# Short products are reduced in their own kernel only if whole rows of their accumulators fit its registers.
WHOLE_ROW_COLUMNS = 2048
# A row with no reduction is given to one block only up to this width.
_MAX_UNSHARED_WIDTH = 4096
# Work on this few elements takes less time than a launch, so it joins any kernel that it fits.
_FEW_ELEMENTS = 1 << 16

_Read = tuple[OperandSource, int, int, int]


class TileFuser(Fuser):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._views = [() if each.op is Op.DOT else tuple(views_of(each)) for each in self._code]
        self._read_whole_by: dict[_Read, int] = {}
        """The latest group to read each, of those that work along their rows with no product."""

    def takes_width(self, index: int, width: int) -> bool:
        return self._code[index].count % width == 0 and _split_evenly(self._views[index], width)

    def _sees_whole_rows(self, group: Group) -> bool:
        held = sum(len(RolledProduct.of(self._code[index]).accumulators) for index in group.staged)
        return held * group.width <= WHOLE_ROW_COLUMNS

    def _has_room_for_product(self, product: Instruction, tree: Group) -> bool:
        products = [product, *(self._code[index] for index in tree.staged)]
        are_alike = all(each.shape == product.shape and is_short(each) for each in products)
        if tree.staged and not (are_alike and len(products) <= _MAX_SHORT_PRODUCTS):
            return False
        return len(tree.members) <= _most_members(products)

    def _has_room_for(self, instruction: Instruction, tree: Group) -> bool:
        if len(tree.members) >= _most_members([self._code[index] for index in tree.staged]):
            return False
        return len(tree.members) < _MAX_TENSORS // 2 or len(self._reads(tree.members)) < _MAX_TENSORS

    def _placed(self, tree: Group, position: int) -> None:
        super()._placed(tree, position)
        if tree.width and not self._groups[position].staged and not self._is_crossed(tree):
            self._read_whole_by |= dict.fromkeys(self._whole_reads(tree), position)

    def _candidates(self, tree: Group) -> Iterator[int]:
        """That of its latest operand, any since then that reads what it reads, and for little work the last."""
        if not tree.width or not self._groups:
            return
        latest, last = self._latest(tree), len(self._groups) - 1
        # A result holds its place in any case, so nothing is lost by making it early.
        if self._is_near(tree, latest) or (latest >= 0 and tree.members[0] >= len(self.program.body)):
            yield latest
        if tree.staged:
            return
        if not self._is_crossed(tree):
            siblings = sorted({self._read_whole_by.get(read, -1) for read in self._whole_reads(tree)})
            yield from (position for position in siblings if position > max(latest, last - RECENT_GROUPS))
        if tree.rows * tree.width <= max(_FEW_ELEMENTS, self._groups[last].rows) and not self._groups[last].staged:
            yield last

    def _merge(self, tree: Group, position: int) -> bool:
        group = self._groups[position]
        if not group.width or not self._suits_products(tree, group, position):
            return False
        shaped = self._in_rows_of(tree, group)
        is_narrow = tree.rows * tree.width < group.rows * group.width
        if is_narrow and not self._is_by_row(group) and (group.staged or group.width > _MAX_UNSHARED_WIDTH):
            return False
        if not self._fits(tree, shaped, position) or not self._compiles_quickly(tree, group):
            return False
        group.rows, group.width = shaped.rows, shaped.width
        group.members += tree.members
        group.staged += tree.staged
        return True

    def _suits_products(self, tree: Group, group: Group, position: int) -> bool:
        if not group.staged:
            return not tree.staged
        # Each pass along the rows would read a whole tensor again.
        if not is_short(self._code[group.staged[0]]) or self._whole_reads(group):
            return False
        if not tree.staged:
            return self._sees_whole_rows(group) and self._latest(tree) == position
        product = self._code[tree.staged[0]]
        is_ready = all(self._home.get(read) != position for read in product.trace_reads)
        has_room = len(tree.staged) == 1 and self._has_room_for_product(product, group)
        return is_ready and has_room and not self._is_by_row(group)

    def _in_rows_of(self, tree: Group, group: Group) -> Group:
        """A group that only works element by element can take the rows of a reduction."""
        is_other_cut = tree.width != group.width and tree.rows * tree.width == group.rows * group.width
        if not is_other_cut or group.staged or not self._is_by_row(tree) or self._is_by_row(group):
            return group
        if all(self.takes_width(index, tree.width) for index in group.members):
            return replace(group, rows=tree.rows, width=tree.width)
        return group

    def _is_by_row(self, group: Group) -> bool:
        members = (self._code[index] for index in group.members)
        return any(each.op in ROW_REDUCTIONS or each.count < group.rows * group.width for each in members)

    def _is_crossed(self, group: Group) -> bool:
        return any(is_transposed(dims) for index in group.members for dims in self._views[index])

    def _compiles_quickly(self, tree: Group, group: Group) -> bool:
        members = {*group.members, *tree.members}
        if len(members) > _most_members([self._code[index] for index in group.staged]):
            return False
        if sum(self._code[index].op in ROW_REDUCTIONS for index in members) > _MAX_REDUCTIONS:
            return False
        written = sum(not self._readers[index] or not members.issuperset(self._readers[index]) for index in members)
        return len(self._reads(members)) + written <= _MAX_TENSORS

    def _reads(self, members: Iterable[int]) -> set[_Read]:
        inside = set(members)
        return {
            (x.source, x.bundle, x.index, x.offset)
            for index in inside
            for x in self._code[index].operands
            if x.source is not OperandSource.LITERAL and not (x.source is OperandSource.TRACE and x.index in inside)
        }

    def _whole_reads(self, group: Group) -> set[_Read]:
        """Those from memory of a different element for each of the group's."""
        inside, count = {*group.members, *group.staged}, group.rows * group.width
        return {
            (x.source, x.bundle, x.index, x.offset)
            for index in group.members
            for x, dims in zip(self._code[index].operands, self._views[index], strict=False)
            if x.source is not OperandSource.LITERAL and not (x.source is OperandSource.TRACE and x.index in inside)
            if self._code[index].count == count and all(stride for _, stride in dims)
        }


def _most_members(products: Sequence[Instruction]) -> int:
    if not products:
        return _MAX_MEMBERS
    return _MAX_BESIDE_SHORT if all(map(is_short, products)) else _MAX_BESIDE_LONG


@lru_cache(maxsize=1 << 12)
def _split_evenly(views: tuple[Dims, ...], width: int) -> bool:
    return all(split(dims, width) is not None for dims in views)
