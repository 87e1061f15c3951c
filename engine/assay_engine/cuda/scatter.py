"""The kernel of a scatter-add. It adds to a result that starts at zero, which gives the same sum in any order."""

import math

from assay_engine.cuda.groups import GroupWork
from assay_engine.cuda.source import KernelCall, Writer, constant, masked, number
from assay_engine.cuda.tiles import address, span, tile_size
from assay_engine.tensor import DType, ceil_div, coalesce, row_major

_TILE_SIDE = 32


def scatter_add_kernel(work: GroupWork) -> KernelCall:
    (index,) = work.members
    w, instruction = Writer(DType.I64), work.code[index]
    axis, run = instruction.axis, instruction.extent
    shape = (*instruction.shape[:axis], 1, *instruction.shape[axis + 1 :])
    runs = math.prod(shape)
    rows, columns = tile_size(runs, 1, _TILE_SIDE), tile_size(run, 1, _TILE_SIDE)
    across = ceil_div(run, columns)
    row, column = (
        span(w, 0, f"block // {number(across)}", rows, runs),
        span(w, 1, f"block % {number(across)}", columns, run),
    )
    loaded = [
        w.load(
            w.source(each), [*address(row.index, coalesce(shape, each.strides)), column.index], row.mask, column.mask
        )
        for each in instruction.operands
    ]
    tile = f"[{number(rows)}, {number(columns)}]"
    value, key = (w.let(f"tl.broadcast_to({each}.to(tl.int64), {tile})") for each in loaded)
    found = w.let(f"({key} >= 0) & ({key} < {constant(instruction.shape[axis], DType.I64)})")
    strides = row_major(instruction.shape)
    terms = [*address(row.index, coalesce(shape, strides)), f"tl.where({found}, {key}, 0) * {number(strides[axis])}"]
    pointers = f"{w.result(index, DType.I64)} + {w.total(terms)}"
    w.line(f"tl.atomic_add({pointers}, {value}{masked(found, row.mask, column.mask)}, sem='relaxed')")
    return w.finish(ceil_div(runs, rows) * across, warps=4)
