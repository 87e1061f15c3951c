import ctypes
import platform
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
import torch

from assay_engine.backends import open_backend
from assay_engine.compiler.graph import Graph
from assay_engine.cpu import target as targets
from assay_engine.cpu.backend import CpuBackend
from assay_engine.edge_cases import cases
from assay_engine.errors import BackendError, InvalidProgramError
from assay_engine.isa import Op
from assay_engine.reference import ReferenceBackend, evaluate, interpret, results_of
from assay_engine.selftest import failures
from assay_engine.tensor import DType, Spec
from helpers.random_programs import random_program

PORTABLE = targets.TARGETS[-1]


@pytest.fixture(params=["reference", "cpu"])
def backend(request):
    return ReferenceBackend() if request.param == "reference" else CpuBackend(PORTABLE)


def running(evaluate_at):
    return lambda program, state, inputs: results_of(program, interpret(program, state, inputs, evaluate_at))


def flipping_a_bit_of(op):
    def evaluate_at(_, instruction, tensors):
        result = evaluate(instruction, tensors).copy()
        if instruction.op is op:
            result.reshape(-1).view(np.uint8)[0] ^= 1
        return result

    return running(evaluate_at)


@pytest.mark.parametrize("op", [op for op in Op if op is not Op.COPY], ids=lambda op: op.name)
def test_the_self_test_names_a_primitive_that_is_one_bit_wrong(op):
    assert op.name in failures(flipping_a_bit_of(op))


def test_the_self_test_catches_a_fused_multiply_and_subtract():
    unrounded = {}

    def evaluate_at(index, instruction, tensors):
        if instruction.op is Op.MUL and instruction.shape == (4096,):
            unrounded[index] = tensors[0].astype(np.float64) * tensors[1]
        if instruction.op is Op.SUB and unrounded.keys() & instruction.trace_reads:
            return (unrounded[instruction.trace_reads[0]] - tensors[1]).astype(np.float32)
        return evaluate(instruction, tensors)

    assert failures(running(evaluate_at)) == ["SUB"]


@pytest.mark.parametrize("target", targets.host_targets(), ids=lambda target: target.name)
def test_every_target_of_this_host_passes_the_self_test(target):
    assert failures(CpuBackend(target).run) == []


def test_an_inexact_target_gives_way_to_the_next_and_the_last_to_an_error(monkeypatch, caplog):
    faulty = replace(PORTABLE, name="faulty")
    runs = {faulty: flipping_a_bit_of(Op.DOT), PORTABLE: ReferenceBackend().run}
    monkeypatch.setattr(CpuBackend, "run", lambda self, *arguments: runs[self.target](*arguments))

    monkeypatch.setattr(targets, "host_targets", lambda: [faulty, PORTABLE])
    assert open_backend("cpu").target == PORTABLE
    assert "the faulty kernels are inexact here (ADD, DOT)" in caplog.text

    monkeypatch.setattr(targets, "host_targets", lambda: [faulty])
    with pytest.raises(BackendError, match="failed its self-test"):
        open_backend("cpu")


def test_unknown_names_are_refused_with_the_choices(monkeypatch):
    with pytest.raises(BackendError, match="choose reference or cpu"):
        open_backend("abacus")
    monkeypatch.setenv("ASSAY_MAX_CPU_ISA", "abacus")
    with pytest.raises(BackendError, match="one of avx512-vnni, avx2, portable"):
        targets.host_targets()


def test_the_environment_caps_the_target(monkeypatch):
    monkeypatch.setenv("ASSAY_MAX_CPU_ISA", "portable")
    assert targets.host_targets() == [PORTABLE]


@contextmanager
def floating_point_mode(mode):
    """Flushes subnormals, or takes one of the three directed roundings."""
    if mode == "flush":
        change, value = torch.set_flush_denormal, True
    else:
        change, value = ctypes.CDLL(None).fesetround, mode << (10 if platform.machine() == "x86_64" else 22)
    change(value)
    try:
        yield
    finally:
        change(type(value)(0))


@pytest.mark.parametrize("mode", ["flush", 1, 2, 3])
def test_nothing_runs_once_a_library_changes_the_floating_point_mode(backend, mode):
    case = next(cases(Op.ADD))
    with floating_point_mode(mode):
        with pytest.raises(BackendError, match="no result is exact"):
            backend.run(case.program, [], case.inputs)
        with pytest.raises(BackendError, match="no result is exact"):
            open_backend("cpu")


def counter():
    graph = Graph(state=((Spec(DType.I32, (2, 2)),),))
    return graph.finish([[graph.state[0][0] + 1]])


def test_steps_feed_results_back_and_leave_earlier_arrays_alone(backend):
    program, start = counter(), np.array([[0, 1], [2, 3]], np.int32).T
    first = backend.run(program, [[start]], [], steps=3)
    second = backend.run(program, first, [], steps=4)

    assert start.tolist() == [[0, 2], [1, 3]]
    assert first[0][0].tolist() == [[3, 5], [4, 6]]
    assert second[0][0].tolist() == [[7, 9], [8, 10]]


def test_bad_programs_and_steps_are_refused_before_anything_runs(backend):
    case = next(cases(Op.SQRT))
    overlong = replace(case, instruction=replace(case.instruction, shape=(1000,)))
    with pytest.raises(InvalidProgramError, match="reads past the end"):
        backend.run(overlong.program, [], case.inputs)
    with pytest.raises(InvalidProgramError, match="cannot be its next state"):
        backend.run(case.program, [], case.inputs, steps=2)
    with pytest.raises(InvalidProgramError, match="at least one step"):
        backend.run(case.program, [], case.inputs, steps=0)


def test_threads_that_share_a_back_end_do_not_corrupt_each_other():
    shared, samples = CpuBackend(PORTABLE), [random_program(seed, large=True) for seed in (0, 1)]
    expected = [sample.run(ReferenceBackend()) for sample in samples]
    with ThreadPoolExecutor(4) as pool:
        agreed = list(pool.map(lambda turn: samples[turn % 2].run(shared) == expected[turn % 2], range(40)))
    assert all(agreed)
