"""The check that a back end passes before anyone stakes on its results."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from assay_engine.isa import Instruction, Op, Operand, Source
from assay_engine.program import Program, copy_of
from assay_engine.reference import ReferenceBackend
from assay_engine.tensor import Array, Bundles, DType, raw_bytes, specs_of
from assay_engine.vectors import cases

Run = Callable[[Program, Bundles, Bundles], Bundles]


def failures(run: Run) -> list[str]:
    """The primitives for which `run` differs from the reference interpreter in any bit."""
    program, tensors = _every_case()
    (expected,) = ReferenceBackend().run(program, [], [tensors])
    (actual,) = run(program, [], [tensors])
    ops = [program.body[result.operands[0].index].op for result in program.results[0]]
    pairs = zip(ops, expected, actual, strict=True)
    return sorted({op.name for op, ours, theirs in pairs if raw_bytes(ours) != raw_bytes(theirs)})


def _every_case() -> tuple[Program, list[Array]]:
    body: list[Instruction] = []
    tensors: list[Array] = []
    for case in (case for op in Op for case in cases(op)):
        operands = tuple(
            replace(each, index=each.index + len(tensors)) if each.source is Source.INPUT else each
            for each in case.instruction.operands
        )
        body.append(replace(case.instruction, operands=operands))
        tensors += case.tensors

    # x·x - 1 for x = 1 + 2^-12 changes if the two operations are fused into one rounding.
    x = Operand(Source.INPUT, DType.F32, 0, len(tensors), 0, (1,))
    square = Operand(Source.TRACE, DType.F32, 0, len(body), 0, (1,))
    one = Operand(Source.LITERAL, DType.F32, 0, 0, 0x3F800000, (0,))
    tensors.append(np.full(32, 1 + 2.0**-12, np.float32))
    body += [Instruction(Op.MUL, DType.F32, (32,), (x, x)), Instruction(Op.SUB, DType.F32, (32,), (square, one))]

    shown = [index for index in range(len(body)) if index != square.index]
    results = tuple(copy_of(index, body[index].spec) for index in shown)
    return Program((), (specs_of(tensors),), tuple(body), (results,)), tensors
