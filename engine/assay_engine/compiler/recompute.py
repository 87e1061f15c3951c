"""Trades time for memory: the gradient computes forward values again in place of keeping them.

A repeated instruction has the same operands as its original, so no bit changes, even with dropout.
"""

import math
from bisect import bisect_right
from dataclasses import replace
from itertools import accumulate

from assay_engine.isa import Instruction
from assay_engine.program import Program, renumbered
from assay_engine.tensor import DType


def recomputing(program: Program, forward: int) -> tuple[Program, dict[int, int]]:
    """Cuts the first `forward` instructions into spans, and keeps only what passes from one span to another.

    Also returns where each later instruction went.
    """
    last_read = list(range(forward))
    for index, instruction in enumerate(program.body[:forward]):
        for read in instruction.trace_reads:
            last_read[read] = index
    cuts = _cuts(program, last_read)
    # The gradient starts with the last span, which is still at hand.
    dropped = {
        index
        for index in range(cuts[-1] if cuts else 0)
        if bisect_right(cuts, index) == bisect_right(cuts, last_read[index])
    }
    body, moved = list(program.body[:forward]), {index: index for index in range(forward)}

    def restored(instruction: Instruction) -> Instruction:
        for index in _take_ancestors(program, instruction, dropped):
            body.append(renumbered(program.body[index], moved))
            moved[index] = len(body) - 1
        return renumbered(instruction, moved)

    for index in range(forward, len(program.body)):
        body.append(restored(program.body[index]))
        moved[index] = len(body) - 1
    results = tuple(tuple(map(restored, bundle)) for bundle in program.results)
    pruned, kept = replace(program, body=tuple(body), results=results).pruned()
    return pruned, {old: kept[new] for old, new in moved.items() if new in kept}


def _take_ancestors(program: Program, instruction: Instruction, dropped: set[int]) -> list[int]:
    """The dropped values that an instruction needs, in order. Each is computed again only once."""
    taken, pending = [], instruction.trace_reads
    while pending:
        index = pending.pop()
        if index in dropped:
            dropped.remove(index)
            taken.append(index)
            pending += program.body[index].trace_reads
    return sorted(taken)


def _cuts(program: Program, last_read: list[int]) -> list[int]:
    """Where spans start. Memory is least when one span holds about as much as all the cuts together."""
    forward = len(last_read)
    sizes = [each.spec.size_bytes for each in program.body[:forward]]
    changes = [0] * (forward + 1)
    for index, last in enumerate(last_read):
        changes[index + 1] += sizes[index]
        changes[last + 1] -= sizes[index]
    crossing = list(accumulate(changes))[:forward]
    wanted = {read for each in program.instructions[forward:] for read in each.trace_reads}
    held = list(accumulate((size * (index in wanted) for index, size in enumerate(sizes)), initial=0))
    # The integers that pick a batch come first, and say nothing of how narrow the model is.
    start = next((index for index, each in enumerate(program.body[:forward]) if each.spec.dtype is DType.F32), 0)
    narrow = sorted(crossing[start:])[(forward - start) // 10]
    span_bytes = math.isqrt(held[-1] * narrow) + 1

    cuts = [0]
    while (first := bisect_right(held, held[cuts[-1]] + span_bytes // 2)) < forward:
        last = min(bisect_right(held, held[first] + span_bytes), forward)
        cuts.append(min(range(first, last), key=crossing.__getitem__))
    return cuts[1:]
