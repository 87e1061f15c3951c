"""The cuda back end's kernels, run in Triton's interpreter and on a GPU if there is one."""

import weakref
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from triton.runtime.errors import InterpreterError

from assay_engine.cuda import backend as cuda
from assay_engine.cuda.backend import CudaBackend
from assay_engine.cuda.gpu import Gpu
from assay_engine.cuda.lone import transpose_kernel
from assay_engine.cuda.schedule import schedule
from assay_engine.cuda.source import number
from assay_engine.errors import InvalidProgramError
from assay_engine.isa import Instruction, Op, Operand, Source
from assay_engine.program import Program, copy_of
from assay_engine.reference import ReferenceBackend, evaluate
from assay_engine.selftest import failures
from assay_engine.tensor import DType, Spec
from assay_engine.vectors import Case, cases, edge_values
from gpus import HAS_CUDA
from random_programs import random_program
from triton_interpreter import Interpreter
from vector_files import load

PROCESSORS = [Interpreter, *[Gpu] * HAS_CUDA]


@cache
def backend_on(processor):
    return CudaBackend(processor())


@pytest.fixture(params=PROCESSORS, ids=lambda processor: processor.__name__)
def backend(request):
    return backend_on(request.param)


def seeds(quick, full):
    return [*range(quick), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(quick, full))]


@pytest.mark.parametrize("op", Op, ids=lambda op: op.name)
def test_kernels_give_the_stored_bits(backend, op):
    for case, expected in load(op):
        ((actual,),) = backend.run(case.program, [], case.inputs)
        assert (Spec.of(actual), actual.tobytes()) == (Spec.of(expected), expected.tobytes()), case.instruction


def test_the_self_test_passes(backend):
    assert failures(backend.run) == []


@pytest.mark.parametrize("seed", seeds(24, 70))
def test_small_programs_match_the_interpreter(backend, seed):
    sample = random_program(seed)
    assert sample.run(backend) == sample.run(ReferenceBackend())


@pytest.mark.parametrize("seed", seeds(0, 4))
def test_large_programs_match_the_interpreter(backend, seed):
    sample = random_program(seed, large=True)
    assert sample.run(backend) == sample.run(ReferenceBackend())


def test_more_blocks_than_a_grid_holds_take_several_launches(backend, monkeypatch):
    monkeypatch.setattr(cuda, "_MAX_GRID_BLOCKS", 2)
    case = Case(Instruction(Op.IOTA, DType.I32, (5, 1000), ()), [])
    assert backend.run(case.program, [], [])[0][0].ravel().tolist() == list(range(5000))


@pytest.mark.parametrize("dtype", DType, ids=lambda dtype: dtype.name)
def test_transposes_take_every_type(dtype):
    table = np.resize(edge_values(dtype), 3 * 70 * 130)
    instruction = Instruction(Op.COPY, dtype, (70, 3, 130), (Operand(Source.INPUT, dtype, 0, 0, 0, (1, 9100, 70)),))
    call, result = transpose_kernel(instruction, 0, is_result=True), np.zeros(len(table), dtype.numpy)
    tensors = [torch.from_numpy(each.view(f"i{dtype.size_bytes}")) for each in (table, result)]
    Interpreter().load(call.kernel)(0, call.blocks, tensors)
    assert result.tobytes() == evaluate(instruction, [table]).tobytes()


@pytest.mark.parametrize("op", [Op.COPY, Op.MAX, Op.DOT, Op.GATHER], ids=lambda op: op.name)
def test_offsets_pass_32_bits(op, tmp_path):
    # A sparse file, of which only the pages that are touched exist.
    table = np.memmap(tmp_path / "table", np.int8, "w+", shape=(1 << 32) + 1)
    table[[0, 1 << 31, 1 << 32]] = 3, 5, 7
    far = Operand(Source.INPUT, DType.I8, 0, 0, 0, (1 << 31, 0))
    first, choices = replace(far, strides=(0, 0)), Operand(Source.INPUT, DType.I32, 0, 1, 0, (1, 0))
    instruction = {
        Op.COPY: Instruction(op, DType.I8, (3, 1), (far,)),
        Op.MAX: Instruction(op, DType.I8, (3, 1), (far,), extent=1),
        Op.DOT: Instruction(op, DType.I32, (3, 1), (far, first), extent=1),
        Op.GATHER: Instruction(op, DType.I8, (3, 1), (first, choices), extent=3, pitch=1 << 31),
    }[op]
    arrays, result = [table, np.arange(3, dtype=np.int32)], instruction.spec.zeros().ravel()
    call = schedule(Case(instruction, arrays).program)[0].call
    tensors = [torch.from_numpy(arrays[at] if source is Source.INPUT else result) for (source, _, at), _ in call.places]
    Interpreter().load(call.kernel)(0, call.blocks, tensors)
    assert result.tolist() == ([9, 15, 21] if op is Op.DOT else [3, 5, 7])


@pytest.mark.parametrize("access", ["tl.load", "tl.store", "tl.atomic_add"])
def test_the_interpreter_catches_a_kernel_that_lost_a_mask(access):
    class Careless(Interpreter):
        def load(self, kernel):
            lines = kernel.source.splitlines()
            lines = [line.split(", mask=")[0] + ")" if access in line and "mask=" in line else line for line in lines]
            return super().load(replace(kernel, source="\n".join(lines)))

    runs = Operand(Source.INPUT, DType.I32, 0, 0, 0, (5, 0))
    case = Case(Instruction(Op.SCATTER_ADD, DType.I64, (3, 2), (runs, runs), 1, 5), [np.ones(15, np.int32)])
    with pytest.raises(InterpreterError, match="out of bounds"):
        CudaBackend(Careless()).run(case.program, [], case.inputs)


def transposes(length, size=4):
    """A chain of transposes, which do not fuse."""
    spec = Spec(DType.I32, (size, size))
    sources = [(Source.STATE, 0), *((Source.TRACE, index) for index in range(length - 1))]
    operands = [Operand(source, DType.I32, 0, index, 0, (1, size)) for source, index in sources]
    body = tuple(Instruction(Op.COPY, DType.I32, spec.shape, (each,)) for each in operands)
    return Program(((spec,),), (), body, ((copy_of(length - 1, spec),),))


def test_equal_kernels_are_loaded_once_within_and_between_programs():
    processor = Interpreter()
    backend = CudaBackend(processor)
    backend.prepare(transposes(9))
    assert len(processor.loaded) == len(set(processor.loaded)) <= 2
    loaded = list(processor.loaded)
    backend.prepare(transposes(5))
    assert processor.loaded == loaded


def test_a_run_copies_once_each_way_and_frees_as_it_goes(monkeypatch):
    copies, written, alive = [], [], []

    class Watching(Interpreter):
        def load(self, kernel):
            def launch(first, blocks, tensors):
                alive.append(sum(each() is not None for each in written))
                written.append(weakref.ref(tensors[-1]))
                tensors[-1].zero_()

            return launch

    def counting(name, original):
        return lambda *arguments, **options: copies.append(name) or original(*arguments, **options)

    monkeypatch.setattr(torch, "tensor", counting("up", torch.tensor))
    monkeypatch.setattr(torch.Tensor, "cpu", counting("down", torch.Tensor.cpu))
    CudaBackend(Watching()).run(transposes(9), [[np.zeros((4, 4), np.int32)]], [], steps=3)
    assert copies == ["up", "down"]
    assert len(alive) >= 27
    assert max(alive) == 2


def test_an_invalid_program_is_never_compiled():
    processor, case = Interpreter(), next(cases(Op.SQRT))
    with pytest.raises(InvalidProgramError, match="reads past the end"):
        CudaBackend(processor).prepare(replace(case, instruction=replace(case.instruction, shape=(1000,))).program)
    assert processor.loaded == []


def test_only_integers_become_source():
    class Wordy(int):
        def __str__(self):
            return "words"

    assert [number(each) for each in (Wordy(7), True, np.int64(-3))] == ["7", "1", "-3"]
    for other in ("7", 7.0, None):
        with pytest.raises(TypeError):
            number(other)
