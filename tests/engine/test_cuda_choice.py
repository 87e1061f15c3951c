"""Which back end a name opens. Stand-ins play the GPU, so that every machine tests every outcome."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from assay_engine import backends
from assay_engine.backends import open_backend
from assay_engine.cpu.backend import CpuBackend
from assay_engine.cuda import driver, kernel_cache
from assay_engine.cuda.backend import CudaBackend
from assay_engine.eager import backend as eager
from assay_engine.eager import soft_floats
from assay_engine.eager.floats import EMULATED, NATIVE
from assay_engine.errors import BackendError
from assay_engine.isa import Op
from assay_engine.reference import evaluate, interpret, results_of
from assay_engine.selftest import failures
from helpers.simulated_driver import SimulatedDriver

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def _a_driver_and_no_gpu(monkeypatch, tmp_path):
    monkeypatch.setattr(backends, "_GPU_DRIVERS", (tmp_path,))
    monkeypatch.setattr(driver, "LIBRARY", "libcuda.so.missing")
    monkeypatch.setattr(eager, "gpu", lambda: None)
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


def flush_products(monkeypatch):
    exact = NATIVE.binary[Op.MUL]
    monkeypatch.setitem(NATIVE.binary, Op.MUL, lambda a, b: exact(a.masked_fill(a & 0x7F800000 == 0, 0), b))


def test_auto_imports_no_torch_without_a_sign_of_a_gpu():
    script = """
import platform, sys
from assay_engine import backends
backends._GPU_DRIVERS, platform.system = (), lambda: "Linux"
print(type(backends.open_backend("auto")).__name__, "torch" in sys.modules, "triton" in sys.modules)
"""
    output = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout
    assert output.split() == ["CpuBackend", "False", "False"]


def test_auto_prefers_cuda(monkeypatch):
    SimulatedDriver().install(monkeypatch)
    monkeypatch.setattr(eager, "gpu", lambda: CPU)
    assert isinstance(open_backend("auto"), CudaBackend)


def test_inexact_kernels_give_way_to_torch(monkeypatch, caplog):
    def miscompile(kernel):
        return replace(kernel, source=kernel.source.replace("tl.sqrt_rn", "1 / tl.rsqrt"))

    SimulatedDriver(edit=miscompile).install(monkeypatch)
    monkeypatch.setattr(eager, "gpu", lambda: CPU)
    assert isinstance(open_backend("auto"), eager.TorchBackend)
    assert "the cuda back end cannot run here: it failed its self-test (SQRT)" in caplog.text


@pytest.mark.parametrize(("device", "cause"), [(None, "torch finds no GPU"), (CPU, "it failed its self-test (MUL)")])
def test_auto_ends_at_the_cpu_and_says_why(monkeypatch, caplog, device, cause):
    monkeypatch.setattr(eager, "gpu", lambda: device)
    flush_products(monkeypatch)
    assert isinstance(open_backend("auto"), CpuBackend)
    assert "there is no NVIDIA driver" in caplog.text
    assert f"the torch back end cannot run here: {cause}" in caplog.text


def test_torch_by_name_falls_back_to_emulated_floats_and_then_to_an_error(monkeypatch, caplog):
    backend = open_backend("torch")
    assert (backend.device, backend.floats) == (CPU, NATIVE)
    flush_products(monkeypatch)
    assert open_backend("torch").floats is EMULATED
    assert "torch is inexact on cpu (MUL)" in caplog.text
    monkeypatch.setattr(soft_floats, "square_root", torch.clone)
    with pytest.raises(BackendError, match=r"torch back end cannot run here: it failed its self-test \(SQRT\)"):
        open_backend("torch")


@pytest.mark.parametrize(
    ("machine", "cause"),
    [
        (None, "there is no NVIDIA driver"),
        ({"version": 11080}, "the NVIDIA driver is for CUDA 11: install version 525 or later"),
        ({"architecture": 75}, "sm_75, and sm_80 or later is needed"),
        ({"memory_bytes": 1 << 20}, "GB are needed, and Simulated GPU has 0.0 free"),
    ],
)
def test_cuda_by_name_says_what_is_missing(monkeypatch, machine, cause):
    if machine:
        SimulatedDriver(**machine).install(monkeypatch)
    with pytest.raises(BackendError, match=f"the cuda back end cannot run here: .*{cause}"):
        open_backend("cuda")


def test_cuda_says_that_triton_is_missing(monkeypatch):
    SimulatedDriver().install(monkeypatch)
    monkeypatch.setattr(
        kernel_cache.metadata, "version", lambda _, version=kernel_cache.metadata.version: version("no-triton")
    )
    with pytest.raises(BackendError, match="Triton is not installed"):
        open_backend("cuda")


def test_a_driver_that_refuses_tritons_code_is_told_to_be_too_old(monkeypatch):
    monkeypatch.setattr(SimulatedDriver, "_cuModuleLoadData", lambda *_: 200)
    SimulatedDriver(version=12040).install(monkeypatch)
    with pytest.raises(
        BackendError, match=r"cuModuleLoadData.*for CUDA 12: install version 580 or later, or Triton 3\.6"
    ):
        open_backend("cuda")


def test_the_self_test_finds_a_rounding_that_is_rarely_wrong(monkeypatch):
    exact = NATIVE.binary[Op.DIV]
    monkeypatch.setitem(NATIVE.binary, Op.DIV, lambda a, b: exact(a, b) ^ (a & 0x3FF == 0x155))
    run = eager.TorchBackend(CPU).run
    assert failures(run) == ["DIV"]


def test_the_self_test_finds_a_fusion_in_long_tensors_only():
    def run(program, state, inputs):
        factors = {}

        def evaluate_at(index, instruction, tensors):
            if instruction.op is Op.MUL and instruction.count > 1024:
                factors[index] = tensors
            if instruction.op is Op.SUB and (pair := factors.get(min(instruction.trace_reads, default=None))):
                return (pair[0].astype(np.float64) * pair[1] - tensors[1]).astype(np.float32)
            return evaluate(instruction, tensors)

        return results_of(program, interpret(program, state, inputs, evaluate_at))

    assert failures(run) == ["SUB"]
