"""Makes a large value again from a short product, in place of keeping it from the forward pass for the backward one.

Attention's probabilities are such values. The same instructions run on the same operands, so no bit changes.
"""

from collections import defaultdict
from dataclasses import replace
from itertools import pairwise

from assay_engine.isa import REDUCTIONS, Instruction, Op
from assay_engine.program import Program, renumbered
from assay_engine.scheduler.products import is_short

_MAX_INSTRUCTIONS = 64
# Reads that are this many instructions apart have other large values made between them.
_LONG_WAIT = 128
# What is kept in the value's place is this many times smaller, tensor by tensor, and half as many in all.
_SMALL = 4


def rematerialise(program: Program) -> Program:
    body, readers = program.body, defaultdict(list)
    for index, instruction in enumerate(body):
        for read in instruction.trace_reads:
            readers[read].append(index)
    remade: dict[int, list[list[int]]] = defaultdict(list)
    for value, positions in readers.items():
        late = next((after for before, after in pairwise(positions) if after - before > _LONG_WAIT), None)
        if late is not None and body[value].dtype.size_bytes >= 4 and (recipe := _recipe(body, value)):
            remade[late].append(recipe)
    if not remade:
        return program
    code: list[Instruction] = []
    moved: dict[int, int] = {}
    for index, instruction in enumerate(body):
        for recipe in remade.get(index, ()):
            copies = {read: moved[read] for step in recipe for read in body[step].trace_reads}
            for step in recipe:
                code.append(renumbered(body[step], copies))
                copies[step] = len(code) - 1
            moved[recipe[-1]] = copies[recipe[-1]]
        code.append(renumbered(instruction, moved))
        moved[index] = len(code) - 1
    results = tuple(tuple(renumbered(each, moved) for each in bundle) for bundle in program.results)
    return replace(program, body=tuple(code), results=results)


def _recipe(body: tuple[Instruction, ...], value: int) -> list[int] | None:
    """The instructions that make a value from far smaller ones, if they are cheap and one is a product."""
    count, size_bytes = body[value].count, body[value].spec.size_bytes
    steps: set[int] = set()
    sources, pending = set(), [value]
    while pending:
        instruction = body[index := pending.pop()]
        if instruction.count < count and instruction.spec.size_bytes * _SMALL <= size_bytes:
            sources.add(index)
        elif index not in steps:
            is_cheap = is_short(instruction) if instruction.op is Op.DOT else instruction.op not in REDUCTIONS
            if not is_cheap or instruction.count != count or len(steps) == _MAX_INSTRUCTIONS:
                return None
            steps.add(index)
            pending += instruction.trace_reads
    is_leaner = sum(body[each].spec.size_bytes for each in sources) * _SMALL <= 2 * size_bytes
    return sorted(steps) if is_leaner and any(body[each].op is Op.DOT for each in steps) else None
