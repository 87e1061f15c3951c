import gc
import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from assay_engine.eager import backend as eager
from assay_engine.eager import primitives, soft_floats
from assay_engine.eager.backend import TorchBackend
from assay_engine.eager.floats import EMULATED, NATIVE
from assay_engine.edge_cases import cases
from assay_engine.errors import BackendError, InvalidProgramError
from assay_engine.isa import Instruction, Op, Operand, OperandSource
from assay_engine.program import Program, copy_of
from assay_engine.reference import ReferenceBackend
from assay_engine.selftest import failures
from assay_engine.tensor import DType, Spec
from helpers.gpus import CPU, TORCH_SETUPS
from helpers.random_programs import random_program
from helpers.vector_files import load

F32, I8, I32, I64 = DType


@pytest.fixture(params=TORCH_SETUPS)
def backend(request):
    return TorchBackend(*TORCH_SETUPS[request.param])


def test_the_vectors_and_the_self_test_pass(backend):
    for case, expected in (each for op in Op for each in load(op)):
        ((actual,),) = backend.run(case.program, [], case.inputs)
        assert (Spec.of(actual), actual.tobytes()) == (Spec.of(expected), expected.tobytes()), case.instruction
    assert failures(backend.run) == []


@pytest.mark.parametrize(
    ("seeds", "large"),
    [(range(100), False), (range(6), True), pytest.param(range(100, 1000), False, marks=pytest.mark.full)],
)
def test_random_programs_match_the_interpreter(backend, seeds, large):
    samples = ((seed, random_program(seed, large)) for seed in seeds)
    assert [seed for seed, each in samples if each.run(backend) != each.run(ReferenceBackend())] == []


def test_reductions_in_slabs_match_the_interpreter(monkeypatch):
    samples = [random_program(seed) for seed in range(40)]
    monkeypatch.setattr(primitives, "_SLAB_ELEMENTS", 1024)
    assert all(each.run(TorchBackend(CPU)) == each.run(ReferenceBackend()) for each in samples)


def test_emulated_floats_keep_subnormals_where_the_processor_flushes_them():
    bits = torch.tensor([1, 4, 0x007FFFFF], dtype=torch.int32)
    root = np.sqrt(bits.numpy().view(np.float32)).view(np.int32).tolist()
    assert torch.set_flush_denormal(True)
    try:
        sums = [floats.binary[Op.ADD](bits, bits).tolist() for floats in (NATIVE, EMULATED)]
        assert soft_floats.square_root(bits).tolist() == root
    finally:
        torch.set_flush_denormal(False)
    assert sums == [[0, 0, 0], [2, 8, 0x00FFFFFE]]


class Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names, self.dtypes, self.divisors = set(), set(), set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        self.names.add(function.overloadpacket.__name__)
        self.dtypes |= {each.dtype for each in (*args, result) if isinstance(each, torch.Tensor)}
        if function.overloadpacket is torch.ops.aten.div:
            self.divisors.add(type(args[1]))
        return result


@pytest.mark.parametrize("floats", [NATIVE, EMULATED], ids=lambda floats: floats.name)
def test_no_step_uses_f64_a_scalar_divisor_or_a_wait_for_the_device(floats):
    with Calls() as calls:
        failures(TorchBackend(CPU, floats).run)
        for seed in range(20):
            random_program(seed).run(TorchBackend(CPU, floats))
    assert calls.dtypes == {torch.bool, torch.int8, torch.int32, torch.int64, torch.float32}
    assert calls.divisors == {torch.Tensor}
    assert not calls.names & {"_int_mm", "_local_scalar_dense", "nonzero"}


def test_autocast_and_loose_products_change_nothing(backend):
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast(backend.device.type, torch.bfloat16):
            assert failures(backend.run) == []
    finally:
        torch.set_float32_matmul_precision(before)


def doubling(length, spec):
    sources = [(OperandSource.STATE, 0), *((OperandSource.TRACE, index) for index in range(length - 1))]
    operands = [Operand(source, spec.dtype, 0, index, 0, (1,)) for source, index in sources]
    body = tuple(Instruction(Op.ADD, spec.dtype, spec.shape, (each, each)) for each in operands)
    return Program(((spec,),), (), body, ((copy_of(length - 1, spec),),))


def test_values_are_freed_after_their_last_use(monkeypatch):
    made, alive = [], []

    def evaluate(*arguments):
        alive.append(sum(each() is not None for each in made))
        result = primitives.evaluate(*arguments)
        made.append(weakref.ref(result))
        return result

    monkeypatch.setattr(eager, "evaluate", evaluate)
    ((result,),) = TorchBackend(CPU).run(doubling(10, Spec(I64, (1,))), [[np.ones(1, np.int64)]], [], steps=3)
    assert result.tolist() == [1 << 30]
    assert max(alive) == 2


@pytest.mark.parametrize("size", [1, 5])
def test_arguments_of_any_layout_are_read_and_left_alone(backend, size):
    start = np.arange(1, size + 1, dtype=np.float32)[::-1]
    start.flags.writeable = False
    ((result,),) = backend.run(doubling(1, Spec.of(start)), [[start]], [], steps=2)
    assert result.tolist() == [4 * each for each in range(size, 0, -1)]
    assert start.tolist() == list(range(size, 0, -1))


def test_a_back_end_does_not_keep_programs_alive():
    backend, program = TorchBackend(CPU), doubling(2, Spec(I8, (1,)))
    backend.prepare(program)
    kept = weakref.ref(program)
    del program
    gc.collect()
    assert kept() is None


def test_bad_programs_bad_arguments_and_full_devices_are_named(monkeypatch):
    backend, case = TorchBackend(CPU), next(cases(Op.SQRT))
    with pytest.raises(InvalidProgramError, match="reads past the end"):
        backend.run(replace(case, instruction=replace(case.instruction, shape=(1000,))).program, [], case.inputs)
    with pytest.raises(InvalidProgramError, match="inputs do not have"):
        backend.run(case.program, [], [[case.tensors[0][1:]]])

    def evaluate(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(eager, "evaluate", evaluate)
    with pytest.raises(BackendError, match="does not fit in the memory of cpu"):
        backend.run(case.program, [], case.inputs)
