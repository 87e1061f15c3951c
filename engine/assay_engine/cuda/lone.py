"""The kernels of instructions that fuse with nothing: products, scatter-adds and transposes."""

import math
from collections.abc import Sequence

from assay_engine.cuda import elementwise
from assay_engine.cuda.source import Call, Range, Writer, address, constant, load, masked, number, tile_count, tile_size
from assay_engine.fusion import dims_of
from assay_engine.isa import MAX_RUN, Instruction
from assay_engine.tensor import DType, Shape, coalesce, row_major


def dot_kernel(instruction: Instruction, index: int) -> Call:
    """Tensor cores multiply i8 and add in i32, which no run can overflow. Padding lanes hold zero."""
    w, (a, b), run = Writer(), instruction.operands, instruction.extent
    *batch, height, width = instruction.shape
    tile = tile_size(height, 16, 128), tile_size(width, 16, 128)
    row, column, matrix, blocks = _matrix_tiles(w, height, width, tile)
    depth = tile_size(run, 32, 64)
    along_a, along_b = w.range(1, "0", depth, depth).index, w.range(0, "0", depth, depth).index
    left = w.source_at(a, [*_stack(matrix, batch, a.strides[:-2]), _times(row, height, a.strides[-2]), along_a])
    right = w.source_at(b, [*_stack(matrix, batch, b.strides[:-2]), _times(column, width, b.strides[-1]), along_b])
    a_tail, b_tail = (f"({each} < {number(run)} - k)" if run % depth else None for each in (along_a, along_b))

    w.line(f"total = tl.full([{number(tile[0])}, {number(tile[1])}], 0, tl.int32)")
    w.line(f"for k in range(0, {number(run)}, {number(depth)}):")
    w.line(f"    a = {load(f'{left} + k', row.mask, a_tail)}")
    w.line(f"    b = {load(f'{right} + k', column.mask, b_tail)}")
    w.line("    total = tl.dot(a, b, total, out_dtype=tl.int32)")
    terms = [f"{matrix} * {number(height * width)}", f"{row.index} * {number(width)}", column.index]
    w.store(w.result_at(index, DType.I32, terms), "total", row.mask, column.mask)
    return w.finish(blocks * math.prod(batch), warps=8 if tile == (128, 128) else 4)


def scatter_add_kernel(instruction: Instruction, index: int) -> Call:
    """Adds to a result that starts at zero. Integer addition gives the same sum in any order."""
    w, axis, run = Writer(), instruction.axis, instruction.extent
    shape = (*instruction.shape[:axis], 1, *instruction.shape[axis + 1 :])
    runs, columns = math.prod(shape), tile_size(run, 1, MAX_RUN)
    rows = tile_size(runs, 1, MAX_RUN // columns)
    row, column = w.range(0, "block", rows, runs), w.range(1, "0", columns, run)
    tile = f"[{number(rows)}, {number(columns)}]"
    loaded = [
        w.load(w.source_at(each, [*_stack(row.index, shape, each.strides), column.index]), row.mask, column.mask)
        for each in instruction.operands
    ]
    value, key = (w.let(f"tl.broadcast_to({each}.to(tl.int64), {tile})") for each in loaded)
    found = w.let(f"({key} >= 0) & ({key} < {constant(instruction.shape[axis], DType.I64)})")
    strides = row_major(instruction.shape)
    terms = [*_stack(row.index, shape, strides), f"tl.where({found}, {key}, 0) * {number(strides[axis])}"]
    pointers = w.result_at(index, DType.I64, terms)
    w.line(f"tl.atomic_add({pointers}, {value}{masked(found, row.mask, column.mask)}, sem='relaxed')")
    return w.finish(tile_count(runs, rows))


def transpose_kernel(instruction: Instruction, index: int, is_result: bool) -> Call:
    """A tile spans the axis that is densest to read and the one that is dense to write."""
    w, source = Writer(), instruction.operands[0]
    shape, strides = zip(*dims_of(instruction, source), strict=True)
    near = min(range(len(shape) - 1), key=lambda axis: strides[axis] or math.inf)
    height, width, written = shape[near], shape[-1], row_major(shape)
    columns = tile_size(width, 1, 4096 // tile_size(height, 1, 64))
    row, column, matrix, blocks = _matrix_tiles(w, height, width, (tile_size(height, 1, 4096 // columns), columns))
    batch = (*shape[:near], 1, *shape[near + 1 : -1], 1)

    def terms(steps: Shape) -> list[str]:
        return [*_stack(matrix, batch, steps), _times(row, height, steps[near]), _times(column, width, steps[-1])]

    value = w.load(w.source_at(source, terms(strides)), row.mask, column.mask)
    if is_result and instruction.dtype is DType.F32:
        value = elementwise.canonical(w, value)
    w.store(w.result_at(index, instruction.dtype, terms(written)), value, row.mask, column.mask)
    return w.finish(blocks * math.prod(batch))


def _matrix_tiles(w: Writer, height: int, width: int, tile: tuple[int, int]) -> tuple[Range, Range, str, int]:
    """A block's rows, its columns and the number of its matrix, then how many blocks one matrix takes."""
    down, across = tile_count(height, tile[0]), tile_count(width, tile[1])
    row = w.range(0, f"block // {number(across)} % {number(down)}", tile[0], height)
    column = w.range(1, f"block % {number(across)}", tile[1], width)
    return row, column, w.let(f"block // {number(down * across)}"), down * across


def _stack(index: str, shape: Sequence[int], strides: Shape) -> list[str]:
    return address(index, coalesce(tuple(shape), strides))


def _times(lanes: Range, size: int, stride: int) -> str:
    """Keeps the lanes even where the stride is zero, as they give a tile its shape."""
    return f"{lanes.index} * {number(stride * (size > 1))}"
