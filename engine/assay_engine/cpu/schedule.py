"""A program as a list of kernels, with a place in one arena for every value that they pass on."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass

from assay_engine.cpu.ir import Kernel, ceil_div
from assay_engine.cpu.products import product_kernel
from assay_engine.cpu.recompute import outside_reads, recompute
from assay_engine.cpu.rows import row_kernel
from assay_engine.cpu.scatter import scatter_add_kernel
from assay_engine.cpu.target import Target
from assay_engine.cpu.transposes import transpose_kernel, transposed_rows_kernel
from assay_engine.fusion import ROW_REDUCTIONS, Group, dims_of, fuse
from assay_engine.isa import Op, Source
from assay_engine.program import Program
from assay_engine.rewrites import join_reductions
from assay_engine.tensor import coalesce

ALIGNMENT = 64


@dataclass(frozen=True)
class Schedule:
    program: Program
    """As rewritten. The kernels' places are in its numbering."""
    groups: list[Group]
    kernels: list[Kernel]
    arena_offsets: dict[int, int]
    arena_bytes: int
    in_place: list[bool]
    """For each result, whether it may be written over the state's tensor of the same number."""


def schedule(program: Program, target: Target, threads: int) -> Schedule:
    program = join_reductions(program)
    groups = fuse(program, staging=True)
    home = {index: number for number, group in enumerate(groups) for index in group.members + group.staged}
    recompute(program, groups)
    last_use = {index: home[index] for index in home if index >= len(program.body) or not groups[home[index]].width}
    last_use |= {read: number for number, group in enumerate(groups) for read in outside_reads(program, group)}
    written = [
        [index for index in group.members if index in last_use and home[index] == number]
        for number, group in enumerate(groups)
    ]
    kernels = [_kernel(program, *each, target, threads) for each in zip(groups, map(set, written), strict=True)]
    return Schedule(program, groups, kernels, *_place(program, written, last_use), _in_place(program, groups, home))


def _kernel(program: Program, group: Group, stored: Container[int], target: Target, threads: int) -> Kernel:
    index = (group.staged or group.members)[0]
    instruction = program.instructions[index]
    if instruction.op is Op.DOT:
        return product_kernel(program, group, stored, target, threads)
    if group.width:
        return (transposed_rows_kernel if group.staged else row_kernel)(program, group, stored, target)
    return (scatter_add_kernel if instruction.op is Op.SCATTER_ADD else transpose_kernel)(instruction, index, target)


def _place(program: Program, written: list[list[int]], last_use: dict[int, int]) -> tuple[dict[int, int], int]:
    """First fit: the lowest free addresses are the likeliest to be in the cache."""
    offsets: dict[int, int] = {}
    holes, size_bytes = [(0, 1 << 62)], 0
    freed = defaultdict(list)
    for number, values in enumerate(written):
        for index in values:
            if index >= len(program.body):
                continue
            needed = ceil_div(program.body[index].spec.size_bytes, ALIGNMENT) * ALIGNMENT
            at = next(at for at, (start, end) in enumerate(holes) if end - start >= needed)
            start, end = holes[at]
            holes[at : at + 1] = [(start + needed, end)] if start + needed < end else []
            offsets[index], size_bytes = start, max(size_bytes, start + needed)
            freed[last_use[index]].append((start, start + needed))
        for block in freed.pop(number, []):
            _release(holes, block)
    return offsets, size_bytes


def _release(holes: list[tuple[int, int]], block: tuple[int, int]) -> None:
    at = bisect(holes, block)
    holes.insert(at, block)
    for first in (at, at - 1):
        if first >= 0 and first + 1 < len(holes) and holes[first][1] == holes[first + 1][0]:
            holes[first : first + 2] = [(holes[first][0], holes[first + 1][1])]


def _in_place(program: Program, groups: list[Group], home: dict[int, int]) -> list[bool]:
    readers = defaultdict(list)
    for index, instruction in enumerate(program.instructions):
        for position, operand in enumerate(instruction.operands):
            if operand.source is Source.STATE:
                readers[operand.bundle, operand.index].append((index, position))

    def is_done_by(writer: int, reader: int, position: int) -> bool:
        """Whether a read is over before the writer reaches the same element."""
        if home[reader] != home[writer]:
            return home[reader] < home[writer]
        group, instruction = groups[home[writer]], program.instructions[reader]
        # With no reduction there is one pass along the row, in which members come in order.
        is_one_pass = not any(program.instructions[each].op in ROW_REDUCTIONS for each in group.members)
        if not group.width or not is_one_pass or reader > writer or reader in group.staged:
            return False
        operand, count = instruction.operands[position], program.instructions[writer].count
        is_in_step = operand.offset == 0 and dims_of(instruction, operand) == coalesce((count,), (1,))
        return is_in_step and instruction.op not in (Op.GATHER, Op.UPDATE)

    tensors = [(bundle, index) for bundle, specs in enumerate(program.state) for index in range(len(specs))]
    state_specs = [spec for specs in program.state for spec in specs]
    return [
        number < len(tensors)
        and state_specs[number] == program.instructions[writer].spec
        and all(is_done_by(writer, *read) for read in readers[tensors[number]])
        for number, writer in enumerate(range(len(program.body), len(program.instructions)))
    ]
