"""Opens a back end by name. Each must pass a self-test on worst-case vectors before it is returned."""

import logging
import platform
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from assay_engine.backend_interface import Accelerator, Backend
from assay_engine.cache import Cache
from assay_engine.errors import BackendError
from assay_engine.floating_point import require_exact_mode
from assay_engine.reference import ReferenceBackend
from assay_engine.selftest import failures

BACKENDS = ("reference", "cpu", "torch", "cuda", "auto")
MAX_DEVICES = 16

# The drivers of NVIDIA, of AMD, and of any GPU under WSL.
_GPU_DRIVERS = (Path("/dev/nvidiactl"), Path("/dev/kfd"), Path("/dev/dxg"))
_PROCESSOR = "the processor"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Choice:
    """The back end that a name led to, and where it computes."""

    name: str
    device: str
    passed_over: tuple[str, ...] = ()
    """Why `auto` could not use each faster back end."""

    def __str__(self) -> str:
        return f"{self.name} on {self.device}"

    @property
    def fallback(self) -> str | None:
        """The cause and the remedy, if `auto` took the processor on a machine with a GPU's driver."""
        if self.name != "cpu" or not self.passed_over:
            return None
        remedy = "Mend that, or give --backend cpu if the processor is what you want"
        return f"this machine has a GPU's driver, but uses the processor: {'; '.join(self.passed_over)}. {remedy}"


def open_backend(
    name: str, threads: int = 1, cache: Cache | None = None, devices: int = 1, has_deadlines: bool = False, gpu: int = 0
) -> Backend:
    """Opens one of BACKENDS. With several `devices`, each has a process that opens it and holds part of the state.

    If the caller `has_deadlines`, one device runs any program that dividing would slow by much. `gpu` is the number of
    the one that `cuda` takes.
    """
    return choose_backend(name, threads, cache, devices, has_deadlines, gpu)[0]


def choose_backend(
    name: str, threads: int = 1, cache: Cache | None = None, devices: int = 1, has_deadlines: bool = False, gpu: int = 0
) -> tuple[Backend, Choice]:
    """As `open_backend`, but also returns which back end and device it chose."""
    if name not in BACKENDS:
        raise BackendError(f"there is no back end {name!r}: choose {' or '.join(BACKENDS)}")
    if not 1 <= devices <= MAX_DEVICES:
        raise BackendError(f"a back end runs on 1 to {MAX_DEVICES} devices, and not on {devices}")
    require_exact_mode()
    if devices > 1:
        from assay_engine.sharded.backend import ShardedBackend

        choice = _choice_for_ranks(name, devices, cache)
        return ShardedBackend(choice.name, devices, threads, cache, has_deadlines), choice
    backend: Backend
    match name:
        case "reference":
            backend = ReferenceBackend()
        case "cpu":
            backend = _open_cpu(threads, cache)
        case "torch":
            backend = _attempt(name, lambda: _open_torch(threads))
        case "cuda":
            backend = _attempt(name, lambda: _open_cuda(cache, gpu))
        case _:
            return _open_quickest(threads, cache, gpu)
    return backend, Choice(name, _device_of(name, backend))


def _open_quickest(threads: int, cache: Cache | None, gpu: int) -> tuple[Backend, Choice]:
    causes: list[str] = []
    if _may_have_gpu():
        for name, opener in (("cuda", lambda: _open_cuda(cache, gpu)), ("torch", _open_torch_on_gpu)):
            try:
                backend = _attempt(name, opener)
            except BackendError as error:
                log.warning("%s; trying the next", error)
                causes.append(str(error))
            else:
                return backend, Choice(name, _device_of(name, backend), tuple(causes))
    return _open_cpu(threads, cache), Choice("cpu", _PROCESSOR, tuple(causes))


def _choice_for_ranks(name: str, devices: int, cache: Cache | None) -> Choice:
    """Resolves `auto` once for all ranks, as a rank that fell back to the processor could not report it."""
    if name != "auto":
        return Choice(name, f"{devices} devices")
    if not _may_have_gpu():
        return Choice("cpu", f"{_PROCESSOR}, as {devices} devices")
    backend, first = _open_quickest(1, cache, 0)
    if isinstance(backend, Accelerator):
        backend.release()
    return replace(first, device=f"{devices} devices, of which the first is {first.device}")


def _device_of(name: str, backend: Backend) -> str:
    if isinstance(backend, Accelerator):
        return backend.device_name
    if name == "torch":
        from assay_engine.eager.backend import TorchBackend

        if isinstance(backend, TorchBackend) and backend.device.type != "cpu":
            return f"the GPU ({backend.device})"
    return _PROCESSOR


def _may_have_gpu() -> bool:
    """Asks without importing torch, which takes seconds."""
    return any(path.exists() for path in _GPU_DRIVERS) or (platform.system(), platform.machine()) == ("Darwin", "arm64")


def _attempt(name: str, opener: Callable[[], Backend]) -> Backend:
    try:
        return opener()
    # Drivers, compilers and devices that lack an operation raise errors of every type.
    except Exception as error:
        cause = error if isinstance(error, BackendError) else f"{type(error).__name__}: {error}"
        raise BackendError(f"the {name} back end cannot run here: {cause}") from error


def _self_tested(backend: Backend) -> Backend:
    if wrong := failures(backend.run):
        raise BackendError(f"it failed its self-test ({', '.join(wrong)})")
    return backend


def _open_cpu(threads: int, cache: Cache | None) -> Backend:
    from assay_engine.cpu.backend import CpuBackend
    from assay_engine.cpu.target import host_targets

    for target in host_targets():
        backend = CpuBackend(target, threads, cache)
        wrong = failures(backend.run)
        if not wrong:
            return backend
        log.warning("the %s kernels are inexact here (%s); trying slower ones", target.name, ", ".join(wrong))
    raise BackendError("the cpu back end failed its self-test on this machine: use --backend reference")


def _open_cuda(cache: Cache | None, gpu: int) -> Backend:
    from assay_engine.cuda.backend import CudaBackend
    from assay_engine.cuda.driver import Driver

    return _self_tested(CudaBackend(Driver(gpu), cache))


def _open_torch_on_gpu() -> Backend:
    """Never with emulated floats, which take dozens of passes over memory for each operation."""
    from assay_engine.eager.backend import TorchBackend, gpu

    device = gpu()
    if device is None:
        raise BackendError("torch finds no GPU")
    return _self_tested(TorchBackend(device))


def _open_torch(threads: int) -> Backend:
    import torch

    from assay_engine.eager.backend import TorchBackend, gpu
    from assay_engine.eager.floats import EMULATED

    device = gpu()
    if device is None:
        device = torch.device("cpu")
        torch.set_num_threads(threads)
    backend = TorchBackend(device)
    if wrong := failures(backend.run):
        log.warning("torch is inexact on %s (%s); trying floats made of integers", device, ", ".join(wrong))
        return _self_tested(TorchBackend(device, EMULATED))
    return backend
