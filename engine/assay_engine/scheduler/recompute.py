"""Has a kernel compute a cheap value again where that spares writing it to memory and reading it back.

The same instructions run on the same operands, so no bit changes.
"""

from collections import defaultdict
from collections.abc import Sequence

from assay_engine.isa import Op, OperandSource
from assay_engine.program import Program
from assay_engine.scheduler.fusion import MAX_MEMBERS, ROW_REDUCTIONS, Fuser, Group, reads_in_step

# About what a sigmoid takes, and still less than the time that memory takes for one element.
_MAX_INSTRUCTIONS = 40
# A value this many times smaller than another costs nothing to read beside it.
_SMALL = 16


def outside_reads(program: Program, group: Group) -> set[int]:
    inside = {*group.members, *group.staged}
    return {read for index in inside for read in program.instructions[index].trace_reads} - inside


def recompute(fuser: Fuser, groups: Sequence[Group]) -> None:
    """Adds members to the groups that read such values. An instruction's first group remains its home."""
    _Planner(fuser, groups).plan()


class _Planner:
    def __init__(self, fuser: Fuser, groups: Sequence[Group]) -> None:
        program = fuser.program
        self._fuser, self._program, self._code, self._groups = fuser, program, program.instructions, groups
        self._fusible = {index for group in groups if group.width for index in group.members}
        self._staged = {index for group in groups for index in group.staged}
        self._reads = [outside_reads(program, group) for group in groups]
        self._readers: dict[int, set[int]] = defaultdict(set)
        for number, reads in enumerate(self._reads):
            for read in reads:
                self._readers[read].add(number)

    def plan(self) -> None:
        for value in sorted(self._readers):
            recipe = self._recipe(value)
            readers = self._readers[value]
            if recipe and all(self._gains(number, value, *recipe) for number in readers):
                for number in sorted(readers):
                    self._add(number, recipe[0])

    def _recipe(self, value: int) -> tuple[set[int], set[int]] | None:
        """The instructions that make a value from others that are in memory anyway, and the large ones among those."""
        count = self._code[value].count
        steps: set[int] = set()
        sources, pending = set(), [value]
        while pending:
            index = pending.pop()
            instruction = self._code[index]
            if index in steps or (index != value and instruction.count * _SMALL <= count and index not in self._staged):
                continue
            if index != value and self._readers.get(index):
                sources.add(index)
                continue
            is_plain = index in self._fusible and instruction.op not in (*ROW_REDUCTIONS, Op.GATHER, Op.UPDATE)
            # The state may have been overwritten by the time that a reader runs.
            reads_arguments = any(
                each.source in (OperandSource.STATE, OperandSource.INPUT) for each in instruction.operands
            )
            if not is_plain or reads_arguments or instruction.count != count or len(steps) == _MAX_INSTRUCTIONS:
                return None
            steps.add(index)
            pending += instruction.trace_reads
        return steps, sources

    def _gains(self, number: int, value: int, steps: set[int], sources: set[int]) -> bool:
        group = self._groups[number]
        inside = {*group.members, *group.staged}
        if group.rows * group.width != self._code[value].count or len(inside) + len(steps) > 2 * MAX_MEMBERS:
            return False
        unread = sources - self._reads[number] - inside
        if sum(self._code[each].spec.size_bytes for each in unread) > self._code[value].spec.size_bytes:
            return False
        if not all(self._fuser.takes_width(index, group.width) for index in steps):
            return False
        return all(
            self._stays_in_step(reader, steps if reader in inside else steps | inside) for reader in inside | steps
        )

    def _stays_in_step(self, reader: int, local: set[int]) -> bool:
        instruction = self._code[reader]
        return all(
            reader not in self._staged and reads_in_step(self._program, instruction, position, repeats=1)
            for position, operand in enumerate(instruction.operands)
            if operand.source is OperandSource.TRACE and operand.index in local
        )

    def _add(self, number: int, steps: set[int]) -> None:
        group = self._groups[number]
        group.members = sorted({*group.members, *steps})
        reads = outside_reads(self._program, group)
        for read in self._reads[number] - reads:
            self._readers[read].remove(number)
        for read in reads:
            self._readers[read].add(number)
        self._reads[number] = reads
