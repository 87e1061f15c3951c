"""Back ends by name, each proved on worst-case vectors before it is handed out."""

import logging
import platform
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from assay_engine.cache import Cache
from assay_engine.errors import BackendError
from assay_engine.floating_point import require_exact_mode
from assay_engine.program import Program
from assay_engine.reference import ReferenceBackend
from assay_engine.selftest import failures
from assay_engine.tensor import Bundles

BACKENDS = ("reference", "cpu", "torch", "cuda", "auto")
MAX_DEVICES = 16

# The drivers of NVIDIA, of AMD, and of any GPU under WSL.
_GPU_DRIVERS = (Path("/dev/nvidiactl"), Path("/dev/kfd"), Path("/dev/dxg"))

log = logging.getLogger(__name__)


class Backend(Protocol):
    def prepare(self, program: Program) -> None:
        """Does whatever makes the first run as quick as the rest."""

    def run(self, program: Program, state: Bundles, inputs: Bundles, steps: int = 1, spend: bool = False) -> Bundles:
        """The results of a valid program. Each step's results are the next one's state.

        With `spend`, the caller no longer needs `state`, which may be overwritten. Otherwise results are new arrays.
        """


def open_backend(
    name: str, threads: int = 1, cache: Cache | None = None, devices: int = 1, has_deadlines: bool = False
) -> Backend:
    """With several `devices`, each has a process that opens this back end and holds part of the state.

    If the caller `has_deadlines`, one device runs any program that dividing would slow by much.
    """
    if name not in BACKENDS:
        raise BackendError(f"there is no back end {name!r}: choose {' or '.join(BACKENDS)}")
    if not 1 <= devices <= MAX_DEVICES:
        raise BackendError(f"a back end runs on 1 to {MAX_DEVICES} devices, and not on {devices}")
    require_exact_mode()
    if devices > 1:
        from assay_engine.sharded.backend import ShardedBackend

        return ShardedBackend(name, devices, threads, cache, has_deadlines)
    match name:
        case "reference":
            return ReferenceBackend()
        case "cpu":
            return _open_cpu(threads, cache)
        case "torch":
            return _attempt(name, lambda: _open_torch(threads))
        case "cuda":
            return _attempt(name, _open_cuda)
        case _:
            return _open_quickest(threads, cache)


def _open_quickest(threads: int, cache: Cache | None) -> Backend:
    if _may_have_gpu():
        for name, opener in (("cuda", _open_cuda), ("torch", _open_torch_on_gpu)):
            try:
                return _attempt(name, opener)
            except BackendError as error:
                log.warning("%s; trying the next", error)
    return _open_cpu(threads, cache)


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


def _proved(backend: Backend) -> Backend:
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


def _open_cuda() -> Backend:
    from assay_engine.cuda.backend import CudaBackend
    from assay_engine.cuda.gpu import Gpu

    return _proved(CudaBackend(Gpu()))


def _open_torch_on_gpu() -> Backend:
    """Never with emulated floats, which take dozens of passes over memory for each operation."""
    from assay_engine.eager.backend import TorchBackend, gpu

    device = gpu()
    if device is None:
        raise BackendError("torch finds no GPU")
    return _proved(TorchBackend(device))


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
        return _proved(TorchBackend(device, EMULATED))
    return backend
