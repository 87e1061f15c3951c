"""Rewrites for a back end's own use. Results keep their bits, but the referee could no longer check the program."""

from collections import Counter
from dataclasses import replace

from assay_engine.isa import Instruction, Op, OperandSource
from assay_engine.program import Program
from assay_engine.scheduler.fusion import reads_in_step
from assay_engine.tensor import coalesce

MAX_JOINED_RUN = 1 << 18
# Tensor cores may saturate where an addition wraps, and no sum of three products of this run can overflow.
MAX_ACCUMULATED_RUN = 1 << 15


def join_reductions(program: Program) -> Program:
    """Turns a reduction of reductions of adjoining runs into one long one, which fuses with the work on its rows.

    No bit changes, because integer sums and maxima do not depend on their order.
    """
    body = list(program.body)
    joined = False
    for index, outer in enumerate(body):
        if outer.op in (Op.SUM, Op.MAX) and outer.operands[0].source is OperandSource.TRACE:
            body[index] = _joined(outer, body[outer.operands[0].index])
            joined |= body[index] is not outer
    return replace(program, body=tuple(body)).pruned()[0] if joined else program


def _joined(outer: Instruction, inner: Instruction) -> Instruction:
    parts, run = outer.operands[0], outer.extent * inner.extent
    if inner.op is not outer.op or run > MAX_JOINED_RUN or inner.shape != (*outer.shape, outer.extent):
        return outer
    is_whole = parts.offset == 0 and coalesce(inner.shape, (*parts.strides, 1)) == coalesce((inner.count,), (1,))
    elements = inner.operands[0]
    if not is_whole or elements.strides[-1] != inner.extent:
        return outer
    return replace(outer, operands=(replace(elements, strides=elements.strides[:-1]),), extent=run)


def join_runs(program: Program) -> Program:
    """Turns a sum of products, or of scatter-adds, over adjoining runs into one over a long run.

    No bit changes, because integer sums do not depend on their order.
    """
    body = list(program.body)
    uses = Counter(read for instruction in program.instructions for read in instruction.trace_reads)
    for index, add in enumerate(body):
        reads = add.trace_reads
        if add.op is not Op.ADD or len(reads) != 2 or any(uses[read] > 1 for read in reads):
            continue
        first, second = (body[read] for read in reads)
        if first.op not in (Op.DOT, Op.SCATTER_ADD) or first.extent + second.extent > MAX_ACCUMULATED_RUN:
            continue
        following = tuple(replace(each, offset=each.offset + first.extent) for each in first.operands)
        is_whole = add.shape == first.shape and all(reads_in_step(program, add, at, repeats=1) for at in (0, 1))
        if is_whole and second == replace(first, operands=following, extent=second.extent):
            body[index] = replace(first, extent=first.extent + second.extent)
    return replace(program, body=tuple(body)).pruned()[0]
