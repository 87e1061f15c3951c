"""The int8 matrix product.

Each item repacks one panel of B so that a register holds four consecutive bytes of each of its rows, then
sweeps tiles of A across it. Integer sums are exact in any order.
"""

from collections.abc import Sequence

from assay_engine.cpu.ir import Function, Index, Kernel, Place, Vector, ceil_div, constant, runs
from assay_engine.cpu.target import Product, Target
from assay_engine.isa import Instruction, Operand
from assay_engine.tensor import coalesce

_MAX_TILE_ROWS = 8
# With fewer panels than this, A is split too, so that threads can share the work.
_ENOUGH_ITEMS = 8


def dot_kernel(instruction: Instruction, index: int, target: Target) -> Kernel:
    return _DotWriter(instruction, index, target).kernel()


class _DotWriter:
    def __init__(self, instruction: Instruction, index: int, target: Target) -> None:
        self._f = Function()
        self._instruction, self._index, self._target = instruction, index, target
        *_, self._m, self._n = instruction.shape
        self._k = instruction.extent
        vectors = ceil_div(self._n, target.lanes)
        self._panels = ceil_div(vectors, 4 if target.accumulators > 8 else 2)
        self._tile_vectors = ceil_div(vectors, self._panels)
        self._tile_rows = min(self._m, _MAX_TILE_ROWS, target.accumulators // self._tile_vectors)
        self._words = ceil_div(self._k, 4 * target.lanes) * target.lanes
        self._packed = self._f.scratch(self._words * self._tile_vectors * target.lanes * 4)

    def kernel(self) -> Kernel:
        f, instruction = self._f, self._instruction
        batches = instruction.count // (self._m * self._n)
        tiles = ceil_div(self._m, self._tile_rows)
        block_tiles = max(8, ceil_div(tiles, ceil_div(_ENOUGH_ITEMS, batches * self._panels)))
        blocks, block_rows = ceil_div(tiles, block_tiles), block_tiles * self._tile_rows
        with f.loop("%begin", "%end") as item:
            rest, panel = f.divmod(item, self._panels)
            batch, block = f.divmod(rest, blocks)
            a, b = (self._matrix(operand, batch) for operand in instruction.operands)
            c = f.at(f.pointer(Place.written_by(self._index)), "i32", f.mul(batch, self._m * self._n))
            first_column = f.mul(panel, self._tile_vectors * self._target.lanes)
            columns = [f.add(first_column, each * self._target.lanes) for each in range(self._tile_vectors)]
            biases = [self._pack(b, column, slot) for slot, column in enumerate(columns)]
            first_row = f.mul(block, block_rows)
            with f.loop(first_row, f.at_most(f.add(first_row, block_rows), self._m), self._tile_rows) as row:
                self._tile(a, c, row, columns, biases)
        return f.finish(batches * blocks * self._panels, work=instruction.count * (self._k // 8 + 1))

    def _matrix(self, operand: Operand, batch: Index) -> str:
        offset = self._f.offset(batch, coalesce(self._instruction.shape[:-2], operand.strides[:-2]))
        return self._f.at(self._f.pointer(Place.read_by(operand)), "i8", offset)

    def _packed_at(self, word: Index, slot: int) -> str:
        vector = self._f.add(self._f.mul(word, self._tile_vectors), slot)
        return self._f.at(self._packed, "i32", self._f.mul(vector, self._target.lanes))

    def _load_words(self, pointer: str, size_bytes: int, words: int) -> Vector:
        """Reads exactly `size_bytes`, and fills the rest with zeros."""
        f = self._f
        if size_bytes == 4 * words:
            return f.load(pointer, "i32", words)
        lanes = [min(lane, size_bytes) for lane in range(4 * words)]
        padded = f.shuffle(f.load(pointer, "i8", size_bytes), constant("i8", size_bytes, 0), lanes)
        return f.cast("bitcast", padded, "i32", words)

    def _pack(self, b: str, column: Index, slot: int) -> Vector:
        """Packs one register's worth of B's rows, and returns what their accumulators start from."""
        f, lanes = self._f, self._target.lanes
        stride = self._instruction.operands[1].strides[-1]
        # Rows past the edge repeat the last one; their results are masked off.
        rows = [f.at(b, "i8", f.mul(f.at_most(f.add(column, each), self._n - 1), stride)) for each in range(lanes)]
        zero = constant("i32", lanes, 0)
        excess = f.variable(zero)
        for start, stop, step in runs(self._k, 4 * lanes):
            with f.loop(start, stop, step) as at:
                words = f.transpose([self._load_words(f.at(row, "i8", at), step, lanes) for row in rows])
                first_word = f.let(f"lshr i64 {at}, 2")
                for number, word in enumerate(words):
                    f.store(word, self._packed_at(f.add(first_word, number), slot))
                if self._target.product is Product.VNNI:
                    # VNNI takes A unsigned, so A is offset by 128: its product with a zero A is the excess.
                    total = zero
                    for word in words:
                        total = self._multiply_add(total, zero, word)
                    f.store(f.binary("add", f.load(excess, "i32", lanes), total), excess)
        return f.binary("sub", zero, f.load(excess, "i32", lanes))

    def _tile(self, a: str, c: str, first_row: Index, columns: Sequence[Index], biases: Sequence[Vector]) -> None:
        f, lanes = self._f, self._target.lanes
        # Rows past the edge repeat the last one, and store its result again.
        rows = [f.at_most(f.add(first_row, each), self._m - 1) for each in range(self._tile_rows)]
        sources = [f.at(a, "i8", f.mul(row, self._instruction.operands[0].strides[-2])) for row in rows]
        cells = [[f.variable(bias) for bias in biases] for _ in rows]
        for start, stop, step in runs(self._k, 4):
            with f.loop(start, stop, step) as at:
                word = f.let(f"lshr i64 {at}, 2")
                panel = [f.load(self._packed_at(word, slot), "i32", lanes) for slot in range(len(columns))]
                for source, row_cells in zip(sources, cells, strict=True):
                    left = f.splat(self._load_words(f.at(source, "i8", at), step, 1), lanes)
                    for cell, right in zip(row_cells, panel, strict=True):
                        f.store(self._multiply_add(f.load(cell, "i32", lanes), left, right), cell)
        ragged = self._n % (lanes * self._tile_vectors) != 0
        masks = [f.binary("icmp slt", f.ramp(each, 1, lanes), self._n) if ragged else None for each in columns]
        for row, row_cells in zip(rows, cells, strict=True):
            for cell, column, mask in zip(row_cells, columns, masks, strict=True):
                f.store(f.load(cell, "i32", lanes), f.at(c, "i32", f.add(f.mul(row, self._n), column)), mask)

    def _multiply_add(self, total: Vector, a: Vector, b: Vector) -> Vector:
        """Adds to each lane the four products of its bytes in `a` and `b`."""
        f, lanes = self._f, total.width
        match self._target.product:
            case Product.VNNI:
                unsigned = f.cast("bitcast", f.binary("xor", a, 0x80808080), "i8", 4 * lanes)
                signed = f.cast("bitcast", b, "i8", 4 * lanes)
                name = f"llvm.x86.avx512.vpdpbusd.{32 * lanes}"
                return Vector("i32", lanes, f.call(total.type, name, total, unsigned, signed))
            case Product.PAIRS:
                # Widened first: the byte form of this instruction saturates.
                halves = [f.cast("bitcast", each, "i16", 2 * lanes) for each in (a, b)]
                for shift in (0, 8):
                    pair = [f.binary("ashr", f.binary("shl", each, shift), 8) for each in halves]
                    sums = Vector("i32", lanes, f.call(total.type, "llvm.x86.avx2.pmadd.wd", *pair))
                    total = f.binary("add", total, sums)
            case Product.PORTABLE:
                for shift in (0, 8, 16, 24):
                    left, right = (f.binary("ashr", f.binary("shl", each, shift), 24) for each in (a, b))
                    total = f.binary("add", total, f.binary("mul", left, right))
        return total
