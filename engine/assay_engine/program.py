"""A program: a straight-line list of instructions from a state and inputs to result bundles."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from assay_engine.isa import Instruction, Op, Operand, OperandSource
from assay_engine.tensor import Signature, Spec, row_major


@dataclass(frozen=True, eq=False)
class Program:
    """The body computes the trace. Results read it and are never read, so each value is committed once."""

    state: Signature
    inputs: Signature
    body: tuple[Instruction, ...]
    results: tuple[tuple[Instruction, ...], ...]

    @cached_property
    def instructions(self) -> tuple[Instruction, ...]:
        """The body, then the results bundle by bundle: the order of execution and of commitment."""
        return self.body + tuple(instruction for bundle in self.results for instruction in bundle)

    @cached_property
    def result_signature(self) -> Signature:
        return tuple(tuple(instruction.spec for instruction in bundle) for bundle in self.results)

    @cached_property
    def last_reads(self) -> tuple[tuple[int, ...], ...]:
        """For each instruction, the body values that nothing after it needs."""
        last = list(range(len(self.body)))
        for position, instruction in enumerate(self.instructions):
            for index in instruction.trace_reads:
                last[index] = position
        freed: list[list[int]] = [[] for _ in self.instructions]
        for index, position in enumerate(last):
            freed[position].append(index)
        return tuple(map(tuple, freed))

    def spec_behind(self, operand: Operand) -> Spec:
        if operand.source is OperandSource.TRACE:
            return self.body[operand.index].spec
        signature = self.state if operand.source is OperandSource.STATE else self.inputs
        return signature[operand.bundle][operand.index]

    def probe(self, indices: Sequence[int]) -> "Program":
        """The smallest program whose one result bundle holds the results of these instructions."""
        code = self.instructions
        wanted = tuple(copy_of(index, code[index].spec) if index < len(self.body) else code[index] for index in indices)
        # The second bundle keeps the body from being empty.
        program, _ = replace(self, results=(wanted, (copy_of(0, code[0].spec),))).pruned()
        return replace(program, results=program.results[:1])

    def pruned(self) -> tuple["Program", dict[int, int]]:
        """This program without the body values that no result needs, and where each of the rest moved."""
        needed = {index for bundle in self.results for result in bundle for index in result.trace_reads}
        for index in reversed(range(len(self.body))):
            if index in needed:
                needed.update(self.body[index].trace_reads)
        moved = {old: new for new, old in enumerate(sorted(needed))}
        body = tuple([renumbered(self.body[index], moved) for index in moved])
        results = tuple(tuple(renumbered(each, moved) for each in bundle) for bundle in self.results)
        return replace(self, body=body, results=results), moved


def copy_of(index: int, spec: Spec) -> Instruction:
    operand = Operand(OperandSource.TRACE, spec.dtype, 0, index, 0, row_major(spec.shape))
    return Instruction(Op.COPY, spec.dtype, spec.shape, (operand,))


def renumbered(instruction: Instruction, moved: Mapping[int, int]) -> Instruction:
    """The same instruction, in a program whose body values have moved."""
    operands = [
        Operand(x.source, x.dtype, x.bundle, moved[x.index], x.offset, x.strides)
        if x.source is OperandSource.TRACE
        else x
        for x in instruction.operands
    ]
    return with_operands(instruction, operands)


def with_operands(old: Instruction, operands: Sequence[Operand]) -> Instruction:
    if type(old) is not Instruction:
        return replace(old, operands=tuple(operands))
    # Several times quicker than `dataclasses.replace`, which counts in a pass over a large program.
    return Instruction(old.op, old.dtype, old.shape, tuple(operands), old.axis, old.extent, old.pitch)
