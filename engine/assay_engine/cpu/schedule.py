"""A program as a list of kernels, with a place in one arena for every value that they pass on."""

from bisect import insort
from dataclasses import dataclass

from assay_engine.cpu.dot import dot_kernel
from assay_engine.cpu.ir import Kernel, ceil_div
from assay_engine.cpu.movement import scatter_add_kernel, transpose_kernel
from assay_engine.cpu.rows import row_kernel
from assay_engine.cpu.target import Target
from assay_engine.fusion import Group, fuse
from assay_engine.isa import Op
from assay_engine.program import Program

ALIGNMENT = 64


@dataclass(frozen=True)
class Schedule:
    kernels: list[Kernel]
    arena_offsets: dict[int, int]
    arena_bytes: int


def schedule(program: Program, target: Target) -> Schedule:
    groups = fuse(program)
    home = {index: number for number, group in enumerate(groups) for index in group.members}
    last_use = {index: home[index] for index in home if index >= len(program.body) or not groups[home[index]].width}
    for index, instruction in enumerate(program.instructions):
        for read in instruction.trace_reads:
            if home[read] != home[index]:
                last_use[read] = max(last_use.get(read, 0), home[index])

    def kernel(group: Group) -> Kernel:
        index = group.members[0]
        instruction = program.instructions[index]
        if group.width:
            return row_kernel(program, group, stored=last_use)
        if instruction.op is Op.DOT:
            return dot_kernel(instruction, index, target)
        if instruction.op is Op.SCATTER_ADD:
            return scatter_add_kernel(instruction, index)
        return transpose_kernel(instruction, index, target)

    return Schedule([kernel(group) for group in groups], *_place(program, groups, last_use))


def _place(program: Program, groups: list[Group], last_use: dict[int, int]) -> tuple[dict[int, int], int]:
    """First fit: the lowest free addresses are the likeliest to be in the cache."""
    offsets: dict[int, int] = {}
    live: list[tuple[int, int, int]] = []
    size_bytes = 0
    for number, group in enumerate(groups):
        live = [block for block in live if last_use[block[2]] >= number]
        for index in group.members:
            if index not in last_use or index >= len(program.body):
                continue
            needed = ceil_div(program.body[index].spec.size_bytes, ALIGNMENT) * ALIGNMENT
            start = 0
            for taken_start, taken_end, _ in live:
                if taken_start - start >= needed:
                    break
                start = taken_end
            insort(live, (start, start + needed, index))
            offsets[index] = start
            size_bytes = max(size_bytes, start + needed)
    return offsets, size_bytes
