"""The kernel of int8 matrix products and the work on their results, which never leave the cache as integers.

An item is a block of rows and columns. It packs its part of each B once. Then, for a few rows at a time, it takes every
product and runs the group's members on the sums.
"""

from collections.abc import Container, Iterator
from dataclasses import replace
from itertools import accumulate

from assay_engine.cpu import tiles
from assay_engine.cpu.ir import CpuAddress, CpuKernel, Function, Index, runs
from assay_engine.cpu.rows import RowWriter
from assay_engine.cpu.target import Target
from assay_engine.isa import Op, Operand, OperandSource
from assay_engine.program import Program
from assay_engine.scheduler.fusion import Group, dims_of
from assay_engine.tensor import ceil_div, coalesce

_MAX_TILE_ROWS = 8
# What the packed columns may take of the second-level cache.
_PACKED_BYTES = 3 << 17
_MAX_BLOCK_COLUMNS = 1024
# Each block of rows packs B again, so threads take columns apart sooner than go below this.
_LEAST_BLOCK_ROWS = 128

_Side = tuple[Operand, int]
"""One operand of a product, with its run."""


def product_kernel(program: Program, group: Group, stored: Container[int], target: Target, threads: int) -> CpuKernel:
    return _ProductWriter(program, group, stored, target, threads).kernel()


class _ProductWriter:
    def __init__(self, program: Program, group: Group, stored: Container[int], target: Target, threads: int) -> None:
        self._f, self._program, self._stored, self._target = Function(target), program, stored, target
        self._code = program.instructions
        self._sums = self._find_sums(group) if group.staged else {group.members[0]: group.members}
        self._group = replace(group, members=[each for each in group.members if each not in self._absorbed(group)])
        self._products = [index for terms in self._sums.values() for index in terms]
        self._lefts, self._rights = ({self._side(index, at): index for index in self._products} for at in (0, 1))
        first = self._code[self._products[0]]
        *_, self._m, self._n = first.shape
        self._batches = first.count // (self._m * self._n)
        self._choose_tile()
        self._choose_blocks(threads)

    def _find_sums(self, group: Group) -> dict[int, list[int]]:
        """The products behind each value that is only their sum. They share its accumulators."""
        sums = {index: [index] for index in group.staged}
        reads = [read for index in group.members for read in self._code[index].trace_reads]
        for index in group.members:
            terms = self._code[index].trace_reads
            is_sum = self._code[index].op is Op.ADD and len(terms) == 2 and index not in self._stored
            if is_sum and all(term in sums and reads.count(term) == 1 for term in terms):
                sums[index] = sums.pop(terms[0]) + sums.pop(terms[1])
        return sums

    def _absorbed(self, group: Group) -> set[int]:
        found, pending = set(), list(self._sums)
        while pending:
            found.add(index := pending.pop())
            pending += self._code[index].trace_reads if self._code[index].op is Op.ADD else []
        return found

    def _side(self, index: int, position: int) -> _Side:
        return self._code[index].operands[position], self._code[index].extent

    def _choose_tile(self) -> None:
        lanes, accumulators = self._target.lanes, self._target.accumulators
        vectors = ceil_div(self._n, lanes)
        self._vectors = ceil_div(vectors, ceil_div(vectors, self._target.tile_vectors))
        self._panel = self._vectors * lanes
        self._tile_rows = ceil_div(self._m, ceil_div(self._m, min(_MAX_TILE_ROWS, accumulators // self._vectors)))

    def _choose_blocks(self, threads: int) -> None:
        shares = 1 if self._batches >= 4 * threads or self._batches % threads == 0 else threads
        self._row_blocks = max(1, min(shares, self._m // _LEAST_BLOCK_ROWS))
        self._block_rows = ceil_div(ceil_div(self._m, self._row_blocks), self._tile_rows) * self._tile_rows
        panels, blocks = ceil_div(self._n, self._panel), 1
        if not self._needs_whole_rows():
            panel_bytes = sum(tiles.panel_bytes(self._target, run, self._vectors) for _, run in self._rights)
            most = max(1, min(_PACKED_BYTES // panel_bytes, _MAX_BLOCK_COLUMNS // self._panel))
            column_shares = ceil_div(shares, self._row_blocks)
            blocks = ceil_div(ceil_div(panels, most), column_shares) * column_shares
        # The row kernel takes whole vectors of 16, wherever a block starts.
        step = 1 if self._panel % 16 == 0 or blocks == 1 else 16
        self._block_panels = ceil_div(ceil_div(panels, blocks), step) * step
        self._column_blocks = ceil_div(panels, self._block_panels)

    def _needs_whole_rows(self) -> bool:
        group = self._group
        return any(self._code[index].count == group.rows for index in group.members)

    def _streams(self) -> list[CpuAddress]:
        """The large tensors of four-byte elements that the members read or write, row for row."""
        members, whole = self._group.members, self._batches * self._m * self._n
        local = {*members, *self._sums}
        wide = [index for index in members if self._code[index].count == whole]
        written = (i for i in wide or self._sums if i in self._stored and self._code[i].dtype.size_bytes == 4)
        read = (
            operand
            for index in wide
            for operand in self._code[index].operands
            if operand.dtype.size_bytes == 4
            and not (operand.source is OperandSource.TRACE and operand.index in local)
            and dims_of(self._code[index], operand) == ((whole, 1),)
        )
        return list(dict.fromkeys([*map(CpuAddress.read_by, read), *map(CpuAddress.written_by, written)]))

    def kernel(self) -> CpuKernel:
        f, pitch = self._f, self._block_panels * self._panel
        self._tiles = {side: f.scratch(self._tile_rows * tiles.TILE_PITCH) for side in self._lefts}
        self._panels = {side: f.scratch(self._block_panels * self._panel_bytes(side)) for side in self._rights}
        sums = {index: f.scratch(self._tile_rows * pitch * 4) for index in self._sums}
        with f.loop("%begin", "%end") as item:
            rest, column_block = f.divmod(item, self._column_blocks)
            batch, row_block = f.divmod(rest, self._row_blocks)
            left, top = f.mul(column_block, pitch), f.mul(row_block, self._block_rows)
            columns = left, f.at_most(f.add(left, pitch), self._n)
            self._pack_columns(batch, columns)
            with f.loop(top, f.at_most(f.add(top, self._block_rows), self._m), self._tile_rows) as row:
                self._multiply(batch, row, columns, sums)
                with f.loop(row, f.at_most(f.add(row, self._tile_rows), self._m)) as each:
                    start = f.sub(f.mul(f.sub(each, row), pitch), left)
                    staged = {index: f.at(pointer, "i32", start) for index, pointer in sums.items()}
                    self._finish_row(f.add(f.mul(batch, self._m), each), staged, columns)
        elements = self._batches * self._m * self._n
        depth = sum(self._code[index].extent for index in self._products)
        items = self._batches * self._row_blocks * self._column_blocks
        return f.finish(items, work=elements * (depth // 8 + 1 + len(self._group.members)))

    def _panel_bytes(self, side: _Side) -> int:
        return tiles.panel_bytes(self._target, side[1], self._vectors)

    def _row_of(self, index: int, position: int, batch: Index, row: Index) -> tuple[str, int]:
        """Where one row of a product's operand starts, and the step to its next."""
        f, product = self._f, self._code[index]
        operand = product.operands[position]
        stride = operand.strides[position - 2]
        offset = f.add(f.offset(batch, coalesce(product.shape[:-2], operand.strides[:-2])), f.mul(row, stride))
        return f.at(f.pointer(CpuAddress.read_by(operand)), "i8", offset), stride

    def _panel_at(self, pointer: str, side: _Side, column: Index, left: Index) -> str:
        return self._f.at(pointer, "i8", self._f.mul(self._f.sub(column, left), self._panel_bytes(side) // self._panel))

    def _pack_columns(self, batch: Index, columns: tuple[Index, Index]) -> None:
        f = self._f
        for side, index in self._rights.items():
            with f.loop(*columns, self._panel) as column:
                source, stride = self._row_of(index, 1, batch, column)
                packed = self._panel_at(self._panels[side], side, column, columns[0])
                arguments = f"ptr {source}", f"i64 {stride}", f"i64 {f.sub(self._n - 1, column)}", f"ptr {packed}"
                f.invoke(tiles.pack_panel(self._target, side[1], self._vectors), *arguments)

    def _fetching(self, row: Index) -> Iterator[tuple[str, ...]]:
        """For each product in turn, its share of the rows that the members will want."""
        f = self._f
        rows = [(place, each) for place in self._streams() for each in range(self._tile_rows)]
        wanted = f.scratch(8 * len(rows))
        for number, (place, each) in enumerate(rows):
            start = f.at(f.pointer(place), "i32", f.mul(f.add(row, each), self._n))
            f.do(f"store ptr {start}, ptr {f.at(wanted, 'ptr', number)}")
        lines = [ceil_div(self._code[index].extent, 4 * tiles.LINE_WORDS) for index in self._products]
        pace = ceil_div(len(rows), sum(lines))
        for before in accumulate(lines, initial=0):
            yield f"ptr {f.at(wanted, 'ptr', before * pace)}", f"i64 {len(rows) - before * pace}", f"i64 {pace}"

    def _multiply(self, batch: Index, row: Index, columns: tuple[Index, Index], sums: dict[int, str]) -> None:
        f, pitch, ahead = self._f, self._block_panels * self._panel, {}
        for side, index in self._lefts.items():
            source, stride = self._row_of(index, 0, batch, row)
            arguments = f"ptr {source}", f"i64 {stride}", f"i64 {f.sub(self._m - 1, row)}", f"ptr {self._tiles[side]}"
            f.invoke(tiles.pack_tile(self._target, side[1], self._tile_rows), *arguments)
            ahead[side] = f"ptr {f.at(source, 'i8', self._tile_rows * stride)}", f"i64 {stride}"
        fetching = dict(zip(self._products, self._fetching(f.add(f.mul(batch, self._m), row)), strict=False))
        with f.loop(*columns, self._panel) as column:
            for total, terms in self._sums.items():
                c = f"ptr {f.at(sums[total], 'i32', f.sub(column, columns[0]))}", f"i64 {pitch}"
                for number, index in enumerate(terms):
                    a, b = self._side(index, 0), self._side(index, 1)
                    panel = self._panel_at(self._panels[b], b, column, columns[0])
                    operands = f"ptr {self._tiles[a]}", f"ptr {panel}", f"i64 {ceil_div(a[1], 4)}"
                    helper = tiles.multiply_tile(self._target, self._tile_rows, self._vectors, number > 0)
                    f.invoke(helper, *operands, *c, *ahead[a], *fetching[index], f"i64 {f.mul(column, 4)}")

    def _finish_row(self, row: Index, staged: dict[int, str], columns: tuple[Index, Index]) -> None:
        f = self._f
        if self._group.staged:
            part = None if self._column_blocks == 1 else columns
            RowWriter(f, self._program, self._group, self._stored).write(row, staged, part)
            return
        ((index, sums),) = staged.items()
        result = f.at(f.pointer(CpuAddress(OperandSource.TRACE, 0, index)), "i32", f.mul(row, self._n))
        for start, stop, lanes in runs(self._n, 16):
            with f.loop(start or columns[0], f.at_most(columns[1], stop), lanes) as column:
                f.store(f.load(f.at(sums, "i32", column), "i32", lanes), f.at(result, "i32", column))
