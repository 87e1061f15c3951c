"""What only a real GPU can show of the cuda back end: Triton's compiler, the driver and the device's memory."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest

from assay_engine.backends import open_backend
from assay_engine.commitments import bundle_root, tensor_root
from assay_engine.cuda import tuning
from assay_engine.cuda.backend import CudaBackend
from assay_engine.cuda.schedule import kernels_of, schedule
from assay_engine.cuda.stepwise import Stepwise
from assay_engine.edge_cases import Case
from assay_engine.errors import BackendError
from assay_engine.first_difference import first_difference
from assay_engine.isa import Instruction, Op, Operand, OperandSource
from assay_engine.reference import ReferenceBackend, interpret
from assay_engine.selftest import failures
from assay_engine.tensor import DType
from helpers.fused_programs import FUSED
from helpers.gpus import GPU_BACKENDS, needs_cuda, opened
from helpers.random_graphs import random_graph
from helpers.random_products import random_products
from helpers.random_programs import random_program

pytestmark = [pytest.mark.full, needs_cuda]

SAMPLES = {
    **{f"small-{seed}": lambda seed=seed: random_program(seed) for seed in range(60)},
    **{f"large-{seed}": lambda seed=seed: random_program(seed, large=True) for seed in range(16)},
    **{f"layers-{seed}": lambda seed=seed: random_graph(seed) for seed in range(12)},
    **{f"products-{seed}": lambda seed=seed: random_products(seed) for seed in range(60)},
    **FUSED,
}


@cache
def samples():
    """Their kernels are compiled together, on every core."""
    made = {name: make() for name, make in SAMPLES.items()}
    opened("cuda").kernel_cache.load_any(
        kernels_of([call for x in made.values() for call in schedule(x.program).calls])
    )
    return made


def copying(array):
    operand = Operand(OperandSource.INPUT, DType.I8, 0, 0, 0, (1,))
    return Case(Instruction(Op.COPY, DType.I8, array.shape, (operand,)), [array])


def test_auto_opens_it():
    assert isinstance(open_backend("auto", cache=opened("cuda").kernel_cache.cache), CudaBackend)


@pytest.mark.parametrize("backend", GPU_BACKENDS)
@pytest.mark.parametrize("name", SAMPLES)
def test_programs_match_the_interpreter(name, backend):
    x, trusted = samples()[name], ReferenceBackend()
    assert x.run(opened(backend)) == x.run(trusted), str(
        first_difference(opened(backend), trusted, x.program, x.state, x.inputs, x.steps)
    )


@pytest.mark.parametrize("name", [name for name in FUSED if name.endswith("fast")])
def test_every_tile_size_gives_the_same_bits(name, monkeypatch):
    """The tuner refuses any that disagree."""
    monkeypatch.setattr(tuning, "LEAST_BYTES", 0)
    monkeypatch.setattr(tuning, "_LEAST_SHARE", 0.05)
    sample, backend = FUSED[name](), opened("cuda")
    backend.prepare(sample.program)
    assert backend.tuner.timings.keys() & kernels_of(schedule(sample.program).calls)
    assert sample.run(backend) == sample.run(ReferenceBackend())


def test_a_traced_step_has_the_interpreters_roots(monkeypatch):
    monkeypatch.setattr("assay_engine.cuda.backend.interpreting_seconds", lambda _: 1e9)
    traced = [samples()[f"small-{seed}"] for seed in range(10)] + [samples()["attention-fast"]]
    opened("cuda").kernel_cache.load_any(kernel for x in traced for kernel in Stepwise(x.program).kernels)
    for x in traced:
        arguments = x.program, x.state, x.inputs
        assert [each.root for each in opened("cuda").trace(*arguments)] == [each.root for each in interpret(*arguments)]


def test_tensors_are_hashed_as_on_the_host():
    """On both sides of each limit of SHA-256's padding, and of a slab."""
    backend, noise = opened("cuda"), np.random.default_rng(0).integers(-128, 128, 1_000_003, np.int8)
    for size in (*(65_536 + odd for odd in (0, 1, 2, 3, 54, 55, 63, 64, 1023)), 5_000_000, (1 << 30) + 5000):
        array = np.resize(noise, size)
        assert backend._memory.roots([backend.upload(array)]) == [tensor_root(array)], size


def test_another_thread_can_run_it():
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(failures, opened("cuda").run).result() == []


def test_a_program_that_does_not_fit_is_named_and_the_next_one_runs():
    with pytest.raises(BackendError, match=r"the program needs 8,796\.1 GB, and NVIDIA"):
        opened("cuda").run(Case(Instruction(Op.IOTA, DType.I64, (1 << 40,), ()), []).program, [], [])
    assert failures(opened("cuda").run) == []


def test_offsets_pass_31_bits():
    table = np.zeros((1 << 31) + 1, np.int8)
    table[[0, 1 << 30, 1 << 31]] = 3, 5, 7
    case = copying(table)
    assert bundle_root(opened("cuda").run(case.program, [], case.inputs)[0]) == bundle_root([table], threads=8)
