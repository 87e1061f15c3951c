"""The inner functions of the int8 product. Integer sums are exact in any order.

A *word* is four consecutive bytes of one row. B is repacked in panels, so that a register holds one word of each of its
rows. A tile of A's rows is then swept across each panel, with its results in registers.
"""

from functools import cache

from assay_engine.cpu.ir import Function, Helper, Vector, constant, runs
from assay_engine.cpu.target import Product, Target
from assay_engine.isa import MAX_RUN

# The extra line keeps the rows of a packed tile in different sets of the cache.
TILE_PITCH = MAX_RUN + 64
LINE_WORDS = 16


def load_words(f: Function, pointer: str, size_bytes: int, words: int) -> Vector:
    """Reads exactly `size_bytes`, and fills the rest with zeros."""
    if size_bytes == 4 * words:
        return f.load(pointer, "i32", words)
    lanes = [min(lane, size_bytes) for lane in range(4 * words)]
    padded = f.shuffle(f.load(pointer, "i8", size_bytes), constant("i8", size_bytes, 0), lanes)
    return f.cast("bitcast", padded, "i32", words)


def _as_left(f: Function, words: Vector) -> Vector:
    """VNNI takes A unsigned, so A is offset by 128. Each sum then starts from minus its product with a zero A."""
    return f.binary("xor", words, 0x80808080) if f.target.product is Product.VNNI else words


@cache
def pack_tile(target: Target, run: int, rows: int) -> Helper:
    """Copies rows of A. Those past `last` repeat it."""
    f = Function(target)
    with f.loop(0, rows) as row:
        source = f.at("%a", "i8", f.mul(f.at_most(row, "%last"), "%stride"))
        packed = f.at("%packed", "i8", f.mul(row, TILE_PITCH))
        for start, stop, step in runs(run, 4 * target.lanes):
            with f.loop(start, stop, step) as at:
                f.store(_as_left(f, load_words(f, f.at(source, "i8", at), step, target.lanes)), f.at(packed, "i8", at))
    return f.define(f"pack_tile.{run}.{rows}", "ptr %a, i64 %stride, i64 %last, ptr noalias %packed")


@cache
def pack_panel(target: Target, run: int, vectors: int) -> Helper:
    """Writes what the sums start from, then the words of a panel of B's rows. Those past `last` repeat it."""
    f, lanes = Function(target), target.lanes
    zero = constant("i32", lanes, 0)
    excess = f.variable(zero)
    with f.loop(0, vectors) as slot:
        first, packed = f.mul(slot, lanes), f.at("%packed", "i32", f.mul(slot, lanes))
        rows = [f.at("%b", "i8", f.mul(f.at_most(f.add(first, each), "%last"), "%stride")) for each in range(lanes)]
        ahead = f.mul("%stride", lanes)
        f.store(zero, excess)
        for start, stop, step in runs(run, 4 * lanes):
            with f.loop(start, stop, step) as at:
                places = [f.at(row, "i8", at) for row in rows]
                for place in places:
                    f.prefetch(f.at(place, "i8", ahead))
                words = f.transpose([load_words(f, place, step, lanes) for place in places])[: -(-step // 4)]
                total, first_word = zero, f.at(packed, "i8", f.mul(at, vectors * lanes))
                for number, word in enumerate(words, start=1):
                    f.store(word, f.at(first_word, "i32", number * vectors * lanes))
                    total = _multiply_add(f, total, _as_left(f, zero), word)
                f.store(f.binary("add", f.load(excess, "i32", lanes), total), excess)
        f.store(f.binary("sub", zero, f.load(excess, "i32", lanes)), packed)
    return f.define(f"pack_panel.{run}.{vectors}", "ptr %b, i64 %stride, i64 %last, ptr noalias %packed")


def panel_bytes(target: Target, run: int, vectors: int) -> int:
    return (1 + -(-run // 4)) * vectors * target.lanes * 4


@cache
def multiply_tile(target: Target, rows: int, vectors: int, accumulates: bool) -> Helper:
    """A packed tile times a packed panel, into C or on top of it.

    Meanwhile it fetches into the cache A's next rows, from `ahead`, and a panel's width of floats at `shift` bytes
    from each of the `wanted` addresses. Memory then works while the products do.
    """
    f, lanes = Function(target), target.lanes
    starts = [f.load(f.at("%b", "i32", slot * lanes), "i32", lanes) for slot in range(vectors)]
    cells = [[f.variable(start) for start in starts] for _ in range(rows)]
    with f.loop(0, "%words", LINE_WORDS) as line:
        ahead = f.at("%ahead", "i32", line)
        for _ in range(rows):
            f.prefetch(ahead)
            ahead = f.at(ahead, "i8", "%stride")
        first = f.mul(f.let(f"lshr i64 {line}, 4"), "%pace")
        with f.loop(first, f.at_most(f.add(first, "%pace"), "%count")) as number:
            place = f.at(f.let(f"load ptr, ptr {f.at('%wanted', 'ptr', number)}"), "i8", "%shift")
            for offset in range(0, 4 * vectors * lanes, 64):
                f.prefetch(f.at(place, "i8", offset))
        with f.loop(line, f.at_most(f.add(line, LINE_WORDS), "%words")) as word:
            a, b = f.at("%a", "i32", word), f.at("%b", "i32", f.mul(word, vectors * lanes))
            panel = [f.load(f.at(b, "i32", (vectors + slot) * lanes), "i32", lanes) for slot in range(vectors)]
            for row, row_cells in enumerate(cells):
                left = f.splat(f.load(f.at(a, "i8", row * TILE_PITCH), "i32", 1), lanes)
                for cell, right in zip(row_cells, panel, strict=True):
                    f.store(_multiply_add(f, f.load(cell, "i32", lanes), left, right), cell)
    for row, row_cells in enumerate(cells):
        for slot, cell in enumerate(row_cells):
            place, total = f.at("%c", "i32", f.add(f.mul("%pitch", row), slot * lanes)), f.load(cell, "i32", lanes)
            f.store(f.binary("add", total, f.load(place, "i32", lanes)) if accumulates else total, place)
    parameters = "ptr %a, ptr %b, i64 %words, ptr noalias %c, i64 %pitch, ptr %ahead, i64 %stride"
    fetching = "ptr %wanted, i64 %count, i64 %pace, i64 %shift"
    return f.define(f"multiply_tile.{rows}.{vectors}.{accumulates:d}", f"{parameters}, {fetching}")


def _multiply_add(f: Function, total: Vector, a: Vector, b: Vector) -> Vector:
    """Adds to each lane the four products of its bytes in `a` and `b`."""
    lanes = total.width
    match f.target.product:
        case Product.VNNI:
            unsigned, signed = (f.cast("bitcast", each, "i8", 4 * lanes) for each in (a, b))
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
