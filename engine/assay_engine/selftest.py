"""Checks a back end against the reference interpreter, before anyone stakes on its results."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import reduce
from itertools import chain

import numpy as np

from assay_engine.commitments import bundle_root
from assay_engine.edge_cases import Case, case_of, cases
from assay_engine.isa import Instruction, Op, Operand, OperandSource
from assay_engine.program import Program, copy_of
from assay_engine.reference import ReferenceBackend
from assay_engine.tensor import Array, Bundles, DType, Shape, is_remote, raw_bytes, specs_of

Run = Callable[[Program, Bundles, Bundles], Bundles]


def failures(run: Run) -> list[str]:
    """The primitives for which `run` differs from the reference interpreter in any bit, or else a device's hashing."""
    program, tensors = probe()
    (expected,) = ReferenceBackend().run(program, [], [tensors])
    (actual,) = run(program, [], [tensors])
    ops = [program.body[result.operands[0].index].op for result in program.results[0]]
    pairs = zip(ops, expected, actual, strict=True)
    wrong = sorted({op.name for op, ours, theirs in pairs if raw_bytes(ours) != raw_bytes(theirs)})
    return wrong or (["hashing"] if is_remote([actual]) and bundle_root(actual) != bundle_root(expected) else [])


def probe() -> tuple[Program, list[Array]]:
    """The self-test as one program, and its one input bundle."""
    body: list[Instruction] = []
    tensors: list[Array] = []
    for case in chain(*map(cases, Op), _bulk_cases()):
        operands = tuple(
            replace(each, index=each.index + len(tensors)) if each.source is OperandSource.INPUT else each
            for each in case.instruction.operands
        )
        body.append(replace(case.instruction, operands=operands))
        tensors += case.tensors

    # x·x - 1 for x = 1 + 2^-12 changes if the two operations are fused into one rounding.
    x = Operand(OperandSource.INPUT, DType.F32, 0, len(tensors), 0, (1,))
    square = Operand(OperandSource.TRACE, DType.F32, 0, len(body), 0, (1,))
    one = Operand(OperandSource.LITERAL, DType.F32, 0, 0, 0x3F800000, (0,))
    # Some GPUs have other instructions for a thread that holds several elements.
    shape = (4096,)
    tensors.append(np.full(shape, 1 + 2.0**-12, np.float32))
    body += [Instruction(Op.MUL, DType.F32, shape, (x, x)), Instruction(Op.SUB, DType.F32, shape, (square, one))]
    body += _chain(len(body))
    body += _products(len(body), len(tensors))
    tensors.append(np.arange(64 * 96).astype(np.int8))

    # A value that is a result is written to memory, which could stop a fusion that is under test.
    read = {index for instruction in body for index in instruction.trace_reads}
    shown = [index for index in range(len(body)) if index not in read]
    results = tuple(copy_of(index, body[index].spec) for index in shown)
    return Program((), (specs_of(tensors),), tuple(body), (results,)), tensors


def _bulk_cases() -> Iterator[Case]:
    """Enough values to show a rounding that is rarely wrong, and shapes that reach a GPU's large tiles."""
    generator = np.random.default_rng(0)

    def noise(dtype: DType, count: int) -> Array:
        return np.frombuffer(generator.bytes(count * dtype.size_bytes), dtype.numpy)

    count = 1 << 14
    floats = [(noise(DType.F32, count), (1,)) for _ in range(2)]
    for op in (Op.ADD, Op.SUB, Op.MUL, Op.DIV):
        yield case_of(op, DType.F32, (count,), floats)
    yield case_of(Op.SQRT, DType.F32, (count,), floats[:1])
    yield case_of(Op.CONVERT, DType.I64, (count,), floats[:1])
    wide = noise(DType.I64, count)
    yield case_of(Op.CONVERT, DType.F32, (count,), [(wide, (1,))])
    yield case_of(Op.DIV, DType.I64, (count,), [(wide, (1,)), (wide[::-1] >> (np.arange(count) % 64), (1,))])
    yield case_of(Op.COPY, DType.I8, (128, 192), [(noise(DType.I8, 128 * 192), (1, 128))])
    # Long enough to be hashed on a GPU, with a last chunk that ends within a word.
    yield case_of(Op.COPY, DType.I8, (70_001,), [(noise(DType.I8, 70_001), (1,))])
    for height, width, run in ((128, 256, 1024), (130, 67, 333), (64, 64, 64), (32, 128, 96)):
        a, b = noise(DType.I8, height * run).copy(), noise(DType.I8, width * run).copy()
        # Sums near 2^24 whose last bits are set show an accumulator that is too short.
        a[: 2 * run] |= 0x7C
        a[: 2 * run] &= 0x7F
        b[:run] = 127
        yield case_of(Op.DOT, DType.I32, (height, width), [(a, (run, 0)), (b, (0, run))], extent=run)


def _products(first: int, matrix: int) -> list[Instruction]:
    """A float sum of products, whose order matters, and an integer one that wraps, where tensor cores saturate."""
    shape, body = (64, 64), list[Instruction]()

    def emit(op: Op, dtype: DType, *operands: Operand, extent: int = 0) -> Operand:
        body.append(Instruction(op, dtype, shape, operands, extent=extent))
        return Operand(OperandSource.TRACE, dtype, 0, first + len(body) - 1, 0, (64, 1))

    def product(start: int) -> Operand:
        sides = (Operand(OperandSource.INPUT, DType.I8, 0, matrix, start, strides) for strides in ((96, 0), (0, 96)))
        return emit(Op.DOT, DType.I32, *sides, extent=32)

    third = Operand(OperandSource.LITERAL, DType.F32, 0, 0, 0x3EAAAAAB, (0, 0))
    terms = (emit(Op.MUL, DType.F32, emit(Op.CONVERT, DType.F32, product(start)), third) for start in (0, 32, 64))
    reduce(lambda total, term: emit(Op.ADD, DType.F32, total, term), terms)
    emit(Op.ADD, DType.I32, product(0), Operand(OperandSource.LITERAL, DType.I32, 0, 0, 0x7FFFFFFF, (0, 0)))
    return body


def _chain(first: int) -> list[Instruction]:
    """Quotients of consecutive negative numbers, which tempt a compiler, each less the greatest in its row."""
    rows, width = shape = 8, 256

    def value(step: int, strides: Shape = (width, 1)) -> Operand:
        return Operand(OperandSource.TRACE, DType.I32, 0, first + step, 0, strides)

    def literal(bits: int) -> Operand:
        return Operand(OperandSource.LITERAL, DType.I32, 0, 0, bits, (0, 0))

    return [
        Instruction(Op.IOTA, DType.I32, shape, ()),
        Instruction(Op.SUB, DType.I32, shape, (value(0), literal(1024))),
        Instruction(Op.DIV, DType.I32, shape, (value(1), literal(16))),
        Instruction(Op.MAX, DType.I32, (rows,), (value(2, (width,)),), extent=width),
        Instruction(Op.SUB, DType.I32, shape, (value(2), value(3, (1, 0)))),
    ]
