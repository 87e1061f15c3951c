"""The referee contract computes the same bits as the reference interpreter."""

import numpy as np
import pytest

from assay_engine.commitments import tensor_root
from assay_engine.isa import Instruction, Op, Operand, OperandSource
from assay_engine.reference import interpret
from assay_engine.tensor import DType, canonical
from assay_protocol.evidence import Commitments, OperandProof, prove_operands
from helpers.random_programs import random_program
from helpers.referee_calls import bits_of, recompute
from helpers.vector_files import load

SIZES = [300, pytest.param(10_000, marks=pytest.mark.full)]


@pytest.mark.parametrize("op", Op, ids=lambda op: op.name)
def test_solidity_gives_every_element_of_the_shared_vectors(network, op):
    for case, expected in load(op):
        instruction, commitments = case.instruction, Commitments.of([], [], case.inputs)
        requests = [
            (instruction, at, commitments.roots, prove_operands(instruction, case.operand_tensors, at, commitments))
            for at in range(instruction.count)
        ]
        assert recompute(network, requests) == bits_of(expected)


@pytest.mark.parametrize("seed", [*range(8), *(pytest.param(each, marks=pytest.mark.full) for each in range(8, 100))])
def test_solidity_agrees_with_the_interpreter_on_random_programs(network, seed):
    sample, generator = random_program(seed), np.random.default_rng(seed)
    executed = list(interpret(sample.program, sample.state, sample.inputs))
    trace = [tensor_root(each.result) for each in executed[: len(sample.program.body)]]
    commitments = Commitments.of(trace, sample.state, sample.inputs)
    requests, expected = [], []
    for instruction, each in zip(sample.program.instructions, executed, strict=True):
        for at in (int(generator.integers(instruction.count)), instruction.count - 1):
            requests.append(
                (instruction, at, commitments.roots, prove_operands(instruction, each.tensors, at, commitments))
            )
            expected.append(bits_of(each.result)[at])
    assert recompute(network, requests) == expected


def random_floats(generator, count):
    """Pairs whose exponents are often close, tiny or huge, and whose sums and products are often ties."""
    exponents = generator.choice([0, 1, 2, 63, 64, 100, 126, 127, 128, 150, 190, 253, 254], count)
    exponents = np.where(generator.random(count) < 0.3, generator.integers(0, 256, count), exponents)
    others = np.clip(exponents + generator.integers(-26, 27, count), 0, 255)
    others = np.where(generator.random(count) < 0.3, generator.integers(0, 256, count), others)
    fractions = generator.integers(0, 1 << 23, (2, count)) & -(1 << generator.choice([0, 0, 11, 12, 20], (2, count)))
    bits = generator.integers(0, 2, (2, count)) << 31 | np.stack([exponents, others]) << 23 | fractions
    return bits.astype(np.uint32).view(np.float32)


def on_literals(network, op, dtype, *columns):
    def request(values):
        operands = (
            Operand(OperandSource.LITERAL, DType.of(c), 0, 0, v, ()) for c, v in zip(columns, values, strict=True)
        )
        return Instruction(op, dtype, (), tuple(operands)), 0, (bytes(32),) * 3, [OperandProof()] * len(columns)

    return recompute(network, map(request, zip(*map(bits_of, columns), strict=True)))


@pytest.mark.parametrize("count", SIZES)
@pytest.mark.parametrize(
    ("op", "function"),
    [(Op.ADD, np.add), (Op.SUB, np.subtract), (Op.MUL, np.multiply), (Op.DIV, np.divide), (Op.SQRT, np.sqrt)],
)
def test_software_floats_agree_with_numpy(network, op, function, count):
    operands = random_floats(np.random.default_rng(op), count)[: function.nin]
    with np.errstate(all="ignore"):
        expected = canonical(function(*operands))
    assert on_literals(network, op, DType.F32, *operands) == bits_of(expected)


@pytest.mark.parametrize("count", SIZES)
def test_software_comparisons_and_conversions_agree_with_numpy(network, count):
    generator = np.random.default_rng(0)
    a, b = random_floats(generator, count)
    integers = generator.integers(-(2**63), 2**63, count) >> generator.integers(0, 63, count)
    in_range = (integers >> 33).astype(np.float32) / np.float32(4)
    assert on_literals(network, Op.LESS, DType.I8, a, b) == (a < b).tolist()
    assert on_literals(network, Op.CONVERT, DType.F32, integers) == bits_of(integers.astype(np.float32))
    assert on_literals(network, Op.CONVERT, DType.I32, in_range) == bits_of(np.rint(in_range).astype(np.int32))


@pytest.mark.parametrize("field", OperandProof._fields)
def test_a_forged_operand_reverts_and_gives_no_verdict(network, field):
    case, _ = load(Op.SCATTER_ADD)[0]
    commitments = Commitments.of([], [], [case.tensors, case.tensors[:1]])
    values, keys = prove_operands(case.instruction, case.operand_tensors, 1, commitments)
    honest = getattr(values, field)
    if isinstance(honest, int):
        forged = honest + 1
    else:
        forged = honest[:-1] + (bytes([honest[-1] ^ 1]) if isinstance(honest, bytes) else [bytes(32)])

    proofs = [[values, keys], [values._replace(**{field: forged}), keys]]
    accepted, refused = recompute(network, [(case.instruction, 1, commitments.roots, each) for each in proofs])
    assert accepted is not None
    assert refused is None
