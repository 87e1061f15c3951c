"""Kernels that only move or accumulate elements: the tiled transpose and the scatter-add."""

import math

from assay_engine.cpu.ir import Function, Kernel, Place, ceil_div, constant
from assay_engine.cpu.target import Target
from assay_engine.fusion import dims_of
from assay_engine.isa import Instruction
from assay_engine.tensor import coalesce, row_major


def transpose_kernel(instruction: Instruction, index: int, target: Target) -> Kernel:
    """Reads along the source's contiguous axis and writes along the result's, a square tile at a time."""
    f, lanes, (operand,) = Function(), target.lanes, instruction.operands
    sizes, reads = zip(*dims_of(instruction, operand), strict=True)
    writes = row_major(sizes)
    across = reads.index(1)
    outer = [axis for axis in range(len(sizes) - 1) if axis != across]
    height, width = sizes[across], sizes[-1]
    strips = ceil_div(height, lanes)
    with f.loop("%begin", "%end") as item:
        batch, strip = f.divmod(item, strips)
        source, result = (
            f.at(f.pointer(place), "i32", f.offset(batch, tuple((sizes[axis], strides[axis]) for axis in outer)))
            for place, strides in ((Place.read_by(operand), reads), (Place.written_by(index), writes))
        )
        top = f.mul(strip, lanes)
        rows_inside = f.below(top, height, lanes)
        with f.loop(0, width, lanes) as left:
            starts = [f.mul(f.at_most(f.add(left, lane), width - 1), reads[-1]) for lane in range(lanes)]
            tile = [f.load(f.at(source, "i32", f.add(start, top)), "i32", lanes, rows_inside) for start in starts]
            columns_inside = f.below(left, width, lanes)
            # Rows past the edge land on the last one, so they go first and are overwritten.
            for lane, row in reversed(list(enumerate(f.transpose(tile)))):
                start = f.mul(f.at_most(f.add(top, lane), height - 1), writes[across])
                f.store(row, f.at(result, "i32", f.add(start, left)), columns_inside)
    return f.finish(math.prod(sizes[axis] for axis in outer) * strips, work=4 * instruction.count)


def scatter_add_kernel(instruction: Instruction, index: int) -> Kernel:
    """One item for each run, which owns every result along the scattered axis."""
    f, axis = Function(), instruction.axis
    bins, writes = instruction.shape[axis], row_major(instruction.shape)
    others = (*instruction.shape[:axis], 1, *instruction.shape[axis + 1 :])
    with f.loop("%begin", "%end") as item:
        values, keys = (
            f.at(f.pointer(Place.read_by(each)), "i32", f.offset(item, coalesce(others, each.strides)))
            for each in instruction.operands
        )
        result = f.at(f.pointer(Place.written_by(index)), "i64", f.offset(item, coalesce(others, writes)))
        with f.loop(0, bins) as number:
            f.store(constant("i64", 1, 0), f.at(result, "i64", f.mul(number, writes[axis])))
        with f.loop(0, instruction.extent) as at:
            value, key = (f.cast("sext", f.load(f.at(each, "i32", at), "i32", 1), "i64") for each in (values, keys))
            in_range = f.binary("icmp ult", key, bins)
            cell = f.at(result, "i64", f.mul(f.let(f"extractelement {key}, i32 0"), writes[axis]))
            f.store(f.binary("add", f.load(cell, "i64", 1, in_range), value), cell, in_range)
    runs = instruction.count // bins
    return f.finish(runs, work=8 * (instruction.count + runs * instruction.extent))
