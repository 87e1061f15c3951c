"""Writes the kernel of a scatter-add."""

from assay_engine.cpu.ir import CpuAddress, CpuKernel, Function, constant
from assay_engine.cpu.target import Target
from assay_engine.isa import Instruction
from assay_engine.tensor import coalesce, row_major


def scatter_add_kernel(instruction: Instruction, index: int, target: Target) -> CpuKernel:
    """One item for each run, which owns every result along the scattered axis."""
    f, axis = Function(target), instruction.axis
    bins, writes = instruction.shape[axis], row_major(instruction.shape)
    others = (*instruction.shape[:axis], 1, *instruction.shape[axis + 1 :])
    with f.loop("%begin", "%end") as item:
        values, keys = (
            f.at(f.pointer(CpuAddress.read_by(each)), "i32", f.offset(item, coalesce(others, each.strides)))
            for each in instruction.operands
        )
        result = f.at(f.pointer(CpuAddress.written_by(index)), "i64", f.offset(item, coalesce(others, writes)))
        with f.loop(0, bins) as number:
            f.store(constant("i64", 1, 0), f.at(result, "i64", f.mul(number, writes[axis])))
        with f.loop(0, instruction.extent) as at:
            value, key = (f.cast("sext", f.load(f.at(each, "i32", at), "i32", 1), "i64") for each in (values, keys))
            in_range = f.binary("icmp ult", key, bins)
            cell = f.at(result, "i64", f.mul(f.let(f"extractelement {key}, i32 0"), writes[axis]))
            f.store(f.binary("add", f.load(cell, "i64", 1, in_range), value), cell, in_range)
    runs = instruction.count // bins
    return f.finish(runs, work=8 * (instruction.count + runs * instruction.extent))
