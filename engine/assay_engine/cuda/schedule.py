"""A program as a list of kernel calls, each with the tensors to allocate before it and to free after it."""

from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass

from assay_engine.cuda.lone import dot_kernel, scatter_add_kernel, transpose_kernel
from assay_engine.cuda.rows import row_kernel
from assay_engine.cuda.source import Call
from assay_engine.fusion import Group, fuse
from assay_engine.isa import Op
from assay_engine.program import Program
from assay_engine.tensor import Spec


@dataclass(frozen=True)
class Stage:
    call: Call
    written: dict[int, Spec]
    zeroed: bool
    """Whether the kernel adds to what it writes."""
    freed: tuple[int, ...]


def schedule(program: Program) -> list[Stage]:
    code = program.instructions
    groups, last_use = _live_groups(program)
    freed = defaultdict(list)
    for index, position in last_use.items():
        freed[position].append(index)
    stages = []
    for position, group in groups.items():
        stored = [index for index in group.members if index in last_use or index >= len(program.body)]
        written = {index: code[index].spec for index in stored}
        zeroed = code[stored[0]].op is Op.SCATTER_ADD
        stages.append(Stage(_call(program, group, written), written, zeroed, tuple(freed[position])))
    return stages


def _live_groups(program: Program) -> tuple[dict[int, Group], dict[int, int]]:
    """The groups that a result needs, by position, and the last of them to read each value from memory."""
    groups: dict[int, Group] = {}
    last_use: dict[int, int] = {}
    for position, group in reversed(list(enumerate(fuse(program)))):
        if any(index in last_use or index >= len(program.body) for index in group.members):
            groups[position] = group
            reads = {read for index in group.members for read in program.instructions[index].trace_reads}
            for read in reads.difference(group.members):
                last_use.setdefault(read, position)
    return dict(reversed(groups.items())), last_use


def _call(program: Program, group: Group, stored: Container[int]) -> Call:
    if group.width:
        return row_kernel(program, group, stored)
    (index,) = group.members
    instruction = program.instructions[index]
    if instruction.op is Op.DOT:
        return dot_kernel(instruction, index)
    if instruction.op is Op.SCATTER_ADD:
        return scatter_add_kernel(instruction, index)
    assert instruction.op is Op.COPY
    return transpose_kernel(instruction, index, is_result=index >= len(program.body))
