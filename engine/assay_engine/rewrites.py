"""Rewrites for a back end's own use. Results keep their bits, but the referee could no longer check the program."""

from dataclasses import replace

from assay_engine.isa import Instruction, Op, Source
from assay_engine.program import Program
from assay_engine.tensor import coalesce

MAX_JOINED_RUN = 1 << 18


def join_reductions(program: Program) -> Program:
    """Turns a reduction of reductions of adjoining runs into one long one, which fuses with the work on its rows.

    The bits survive because integer sums and maxima do not depend on their order.
    """
    body = list(program.body)
    joined = False
    for index, outer in enumerate(body):
        if outer.op in (Op.SUM, Op.MAX) and outer.operands[0].source is Source.TRACE:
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
