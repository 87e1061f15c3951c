"""What only a real GPU can show of the cuda back end: Triton's compiler, the driver and the device's memory."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import assay
from assay_engine.backends import open_backend
from assay_engine.cuda.backend import CudaBackend
from assay_engine.errors import BackendError
from assay_engine.isa import Instruction, Op, Operand, Source
from assay_engine.reference import ReferenceBackend
from assay_engine.selftest import failures
from assay_engine.tensor import DType
from assay_engine.vectors import Case
from gpus import needs_cuda, opened
from random_graphs import random_graph
from random_programs import random_program
from tiny_jobs import write_job

pytestmark = [pytest.mark.full, needs_cuda]


def test_auto_opens_it():
    assert isinstance(open_backend("auto"), CudaBackend)


@pytest.mark.parametrize(("seed", "large"), [*((x, False) for x in range(70, 200)), *((x, True) for x in range(4, 24))])
def test_random_programs_match_the_interpreter(seed, large):
    sample = random_program(seed, large)
    assert sample.run(opened("cuda")) == sample.run(ReferenceBackend())


@pytest.mark.parametrize("seed", range(24))
def test_random_layers_match_the_interpreter(seed):
    sample = random_graph(seed)
    assert sample.run(opened("cuda")) == sample.run(ReferenceBackend())


@pytest.mark.parametrize("method", ["lofi", "diloco", "demo", "sparseloco"])
def test_a_job_gives_the_model_that_a_processor_does(method, tmp_path):
    job = write_job(tmp_path, method=method, lanes=2)
    assert len({assay.run_job(job, backend=name).model_root for name in ("reference", "torch", "cuda")}) == 1


def test_another_thread_can_run_it():
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(failures, opened("cuda").run).result() == []


def test_a_program_that_does_not_fit_is_named_and_the_next_one_runs():
    backend, total_bytes = opened("cuda"), torch.cuda.get_device_properties().total_memory
    case = Case(Instruction(Op.IOTA, DType.I64, (1 << 27,), ()), [])
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction((1 << 29) / total_bytes)
    try:
        with pytest.raises(BackendError, match="does not fit in the memory of cuda"):
            backend.run(case.program, [], [])
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert failures(backend.run) == []


def test_offsets_pass_31_bits():
    table = np.zeros((1 << 31) + 1, np.int8)
    table[[0, 1 << 30, 1 << 31]] = 3, 5, 7
    case = Case(Instruction(Op.COPY, DType.I8, (3,), (Operand(Source.INPUT, DType.I8, 0, 0, 0, (1 << 30,)),)), [table])
    assert opened("cuda").run(case.program, [], case.inputs)[0][0].tolist() == [3, 5, 7]
