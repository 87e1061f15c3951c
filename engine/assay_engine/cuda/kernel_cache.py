"""Loads kernels onto a GPU, from the cache or by compiling them."""

import json
from collections.abc import Iterable
from hashlib import sha256
from importlib import metadata
from pathlib import Path
from time import monotonic
from weakref import WeakValueDictionary

from assay_engine.cache import Cache
from assay_engine.cuda import parallel_compile
from assay_engine.cuda.driver import Binary, Driver, LoadedKernel
from assay_engine.cuda.source import CudaKernel
from assay_engine.errors import BackendError

# Until a batch has been timed. One slow core takes about this long.
_SECONDS_A_LINE = 0.01
# A smaller batch mostly waits for its processes to start.
_LEAST_TIMED_KERNELS = 16


class KernelCache:
    def __init__(self, driver: Driver, cache: Cache | None) -> None:
        try:
            version = metadata.version("triton")
        except metadata.PackageNotFoundError:
            raise BackendError("Triton is not installed: install Assay with its `cuda` extra") from None
        checks = [Path(__file__).with_name(name).read_text() for name in ("compiler.py", "ptx.py")]
        self._toolchain = sha256(json.dumps([version, driver.architecture, checks]).encode()).hexdigest()
        self._driver, self.cache = driver, cache
        self._loaded: WeakValueDictionary[CudaKernel, LoadedKernel] = WeakValueDictionary()
        self._seconds_a_line = float(self.recall("pace") or _SECONDS_A_LINE)

    def load(self, kernels: Iterable[CudaKernel]) -> dict[CudaKernel, LoadedKernel]:
        """Each stays on the GPU for as long as it is referred to."""
        found, failures = self.load_any(kernels)
        if failures:
            raise BackendError(failures[0])
        return found

    def load_any(self, kernels: Iterable[CudaKernel]) -> tuple[dict[CudaKernel, LoadedKernel], list[str]]:
        """Those that compile and fit this GPU, and why the others do not."""
        found, binaries, missing = self._find(kernels)
        failures = []
        for kernel, binary in (binaries | self._compile(missing)).items():
            try:
                if isinstance(binary, str):
                    raise BackendError(binary)
                found[kernel] = self._loaded[kernel] = self._driver.load(binary)
            except BackendError as error:
                failures.append(str(error))
        return found, failures

    def compile_seconds(self, kernels: Iterable[CudaKernel]) -> float:
        """What loading them would take, at the pace that this machine last compiled."""
        return self._seconds_a_line * _lines(self._find(kernels)[2])

    def recall(self, topic: str) -> bytes | None:
        return None if self.cache is None else self.cache.get(self._key(topic))

    def remember(self, topic: str, data: bytes) -> None:
        if self.cache is not None:
            self.cache.put(self._key(topic), data)

    def _key(self, topic: str) -> str:
        return sha256(f"{self._toolchain} {topic}".encode()).hexdigest()

    def _find(
        self, kernels: Iterable[CudaKernel]
    ) -> tuple[dict[CudaKernel, LoadedKernel], dict[CudaKernel, Binary | str], list[CudaKernel]]:
        """Those that are loaded, those that are cached, and the rest."""
        found, binaries, missing = {}, dict[CudaKernel, Binary | str](), []
        for kernel in dict.fromkeys(kernels):
            if function := self._loaded.get(kernel):
                found[kernel] = function
            elif entry := self.recall(kernel.encode()):
                sizes, _, cubin = entry.partition(b"\n")
                binaries[kernel] = Binary(cubin, *json.loads(sizes))
            else:
                missing.append(kernel)
        return found, binaries, missing

    def _compile(self, kernels: list[CudaKernel]) -> dict[CudaKernel, Binary | str]:
        if not kernels:
            return {}
        started = monotonic()
        binaries = parallel_compile.compile_all(kernels, self._driver.architecture)
        if len(kernels) >= _LEAST_TIMED_KERNELS:
            self._seconds_a_line = (monotonic() - started) / _lines(kernels)
            self.remember("pace", repr(self._seconds_a_line).encode())
        for kernel, binary in binaries.items():
            if isinstance(binary, Binary):
                self.remember(kernel.encode(), json.dumps(binary[1:]).encode() + b"\n" + binary.cubin)
        return binaries


def _lines(kernels: list[CudaKernel]) -> int:
    return sum(kernel.source.count("\n") for kernel in kernels)
