"""The floats that are hardest to round, on the back ends for GPUs. Triton's interpreter is too slow for them."""

import numpy as np
import pytest
import torch

from assay_engine.eager.backend import TorchBackend
from assay_engine.edge_cases import Case
from assay_engine.isa import Instruction, Op, Operand, OperandSource
from assay_engine.reference import ReferenceBackend
from assay_engine.tensor import DType
from helpers.gpus import CPU, GPU_BACKENDS, HAS_CUDA, TORCH_SETUPS, opened

F32, I8, I32, I64 = DType


@pytest.fixture(params=[*TORCH_SETUPS, "cuda"] if HAS_CUDA else list(TORCH_SETUPS))
def backend(request):
    return opened("cuda") if request.param == "cuda" else TorchBackend(*TORCH_SETUPS[request.param])


def mismatches(backend, op, dtype, *arrays):
    """How many elements of one instruction differ from the interpreter's in any bit."""
    operands = tuple(Operand(OperandSource.INPUT, DType.of(each), 0, at, 0, (1,)) for at, each in enumerate(arrays))
    case = Case(Instruction(op, dtype, arrays[0].shape, operands), arrays)
    ours, theirs = (each.run(case.program, [], case.inputs)[0][0] for each in (backend, ReferenceBackend()))
    return np.count_nonzero(ours.view(f"i{ours.itemsize}") != theirs.view(f"i{ours.itemsize}"))


def hard_floats(generator, exponents):
    """Significands with long runs of zeros or ones, which make ties and carries."""
    count = len(exponents)
    fractions = generator.integers(0, 1 << 23, count)
    run = (1 << generator.integers(0, 24, count)) - 1
    fractions = np.choose(generator.integers(0, 4, count), [fractions, fractions & ~run, fractions | run, run >> 1])
    bits = generator.integers(0, 2, count) << 31 | exponents.clip(0, 255) << 23 | fractions
    return bits.astype(np.uint32).view(np.float32)


@pytest.mark.parametrize("op", [Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.LESS, Op.EQUAL], ids=lambda op: op.name)
def test_arithmetic_rounds_ties_cancellations_and_subnormals_correctly(backend, op):
    generator = np.random.default_rng(op)
    first = generator.integers(-8, 260, 300_000)
    near = generator.integers(-34, 35, len(first))
    # Neighbours for sums, then partners whose product or quotient is near the subnormals.
    second = np.choose(generator.integers(0, 4, len(first)), [first, 127 - first, first + 127, 127]) + near
    dtype = I8 if op in (Op.LESS, Op.EQUAL) else F32
    assert mismatches(backend, op, dtype, hard_floats(generator, first), hard_floats(generator, second)) == 0


@pytest.mark.parametrize("dtype", [I8, I32, I64], ids=lambda dtype: dtype.name)
def test_conversions_round_once_and_saturate(backend, dtype):
    generator = np.random.default_rng(dtype)
    floats = hard_floats(generator, generator.integers(120, 195, 100_000))
    assert mismatches(backend, Op.CONVERT, dtype, floats) == 0
    ties = generator.integers(-(1 << 25), 1 << 25, 100_000) << generator.integers(0, 39, 100_000)
    integers = (ties + generator.integers(-1, 2, len(ties))).astype(dtype.numpy)
    assert mismatches(backend, Op.CONVERT, F32, integers) == 0


@pytest.mark.parametrize("step", [61, pytest.param(1, marks=pytest.mark.full)])
def test_roots_are_right_for_every_significand(step):
    for exponent in (0, 127, 128):
        for bits in np.array_split(np.arange(exponent << 23, (exponent + 1) << 23, step, np.int32), 64):
            assert mismatches(TorchBackend(CPU), Op.SQRT, F32, bits.view(np.float32)) == 0


@pytest.mark.full
@pytest.mark.parametrize("name", GPU_BACKENDS)
@pytest.mark.parametrize(
    ("op", "dtype", "source"), [(Op.SQRT, F32, F32), (Op.CONVERT, I32, F32), (Op.CONVERT, F32, I32)]
)
def test_a_gpu_is_right_for_every_significand_of_the_exponents_that_round(name, op, dtype, source):
    for exponent in (0, 1, 126, 127, 128, 149, 150, 157, 158, 254, 255, 256 + 127, 256 + 158):
        bits = np.arange(exponent << 23, (exponent + 1) << 23, dtype=np.uint32)
        assert mismatches(opened(name), op, dtype, bits.view(source.numpy)) == 0, exponent


@pytest.mark.parametrize("error", [-(2**-16), 2**-16])
def test_roots_survive_a_device_whose_own_are_rough(monkeypatch, error):
    monkeypatch.setattr(torch.Tensor, "sqrt", lambda x: torch.sqrt(x) * (1 + error))
    floats = np.arange(0, 0x7F800000, 9973, np.int32).view(np.float32)
    assert mismatches(TorchBackend(CPU), Op.SQRT, F32, floats) == 0
