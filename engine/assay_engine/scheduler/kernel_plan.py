"""A program as a list of groups, with a place in one arena for every value that they pass on."""

from collections import defaultdict
from dataclasses import dataclass

from assay_engine.isa import Op, OperandSource
from assay_engine.program import Program
from assay_engine.scheduler.arena import Arena
from assay_engine.scheduler.fusion import ROW_REDUCTIONS, Fuser, Group, dims_of
from assay_engine.scheduler.recompute import outside_reads, recompute
from assay_engine.tensor import coalesce

# A kernel with a larger operand fills a GPU by itself.
_LINGERING_BYTES = 1 << 29


@dataclass(frozen=True)
class KernelPlan:
    program: Program
    groups: list[Group]
    stored: list[list[int]]
    """For each group, the values that it writes to memory."""
    arena_offsets: dict[int, int]
    """Of the stored values that are not results."""
    arena_bytes: int
    in_place: list[bool]
    """For each result, whether it may be written over the state's tensor of the same number."""


def plan(fuser: Fuser, alignment: int, linger: int = 0) -> KernelPlan:
    """A small place stays empty for `linger` groups after its last read, so that those may run beside that read."""
    program, groups = fuser.program, fuser.groups()
    home = {index: number for number, group in enumerate(groups) for index in group.members}
    recompute(fuser, groups)
    groups, stored = _live(program, groups, home)
    arena, offsets = Arena(alignment), {}
    last_reads = {read: number for number, group in enumerate(groups) for read in outside_reads(program, group)}
    freed = defaultdict(list)
    for number, values in enumerate(stored):
        for index in (each for each in values if each < len(program.body)):
            offset = arena.take(program.body[index].spec.size_bytes)
            assert offset is not None
            offsets[index] = offset
            is_small = program.body[index].spec.size_bytes <= _LINGERING_BYTES
            freed[last_reads[index] + (linger if is_small else 0)].append(index)
        for index in freed.pop(number, []):
            arena.release(offsets[index], program.body[index].spec.size_bytes)
    return KernelPlan(program, groups, stored, offsets, arena.size_bytes, _in_place(program, groups))


def _live(program: Program, groups: list[Group], home: dict[int, int]) -> tuple[list[Group], list[list[int]]]:
    """The groups without what no result needs, and what each must store."""
    code = program.instructions
    wanted = set(range(len(program.body), len(code)))
    live, stored = [], []
    for number, group in reversed(list(enumerate(groups))):
        written = [index for index in group.members if index in wanted and home[index] == number]
        needed = set(written)
        for index in reversed(group.members):
            if index in needed:
                needed.update(code[index].trace_reads)
        group.members = [index for index in group.members if index in needed]
        group.staged = [index for index in group.staged if index in needed]
        if written:
            wanted |= outside_reads(program, group)
            live.append(group)
            stored.append(written)
    return live[::-1], stored[::-1]


def _in_place(program: Program, groups: list[Group]) -> list[bool]:
    code, readers, home = program.instructions, defaultdict(list), {}
    for number, group in enumerate(groups):
        for index in group.members + group.staged:
            home[index] = number
            for position, operand in enumerate(code[index].operands):
                if operand.source is OperandSource.STATE:
                    readers[operand.bundle, operand.index].append((number, index, position))

    def is_done_by(writer: int, number: int, reader: int, position: int) -> bool:
        """Whether a read is over before the writer reaches the same element."""
        if number != home[writer]:
            return number < home[writer]
        group, instruction = groups[number], code[reader]
        # With no reduction there is one pass along the row, in which members come in order.
        is_one_pass = not any(code[each].op in ROW_REDUCTIONS for each in group.members)
        if not group.width or not is_one_pass or reader > writer or reader in group.staged:
            return False
        operand, count = instruction.operands[position], code[writer].count
        is_in_step = operand.offset == 0 and dims_of(instruction, operand) == coalesce((count,), (1,))
        return is_in_step and instruction.op not in (Op.GATHER, Op.UPDATE)

    tensors = [(bundle, index) for bundle, specs in enumerate(program.state) for index in range(len(specs))]
    state_specs = [spec for specs in program.state for spec in specs]
    return [
        number < len(tensors)
        and state_specs[number] == code[writer].spec
        and all(is_done_by(writer, *read) for read in readers[tensors[number]])
        for number, writer in enumerate(range(len(program.body), len(code)))
    ]
