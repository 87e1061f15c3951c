"""The few calls of NVIDIA's driver that the back end needs. It uses neither the CUDA toolkit nor torch."""

import ctypes
import weakref
from collections import deque
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_float, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any, NamedTuple

from assay_engine.errors import BackendError

# Triton's int8 products use tensor cores from Ampere on, and its assembler writes code for CUDA 12.
LEAST_ARCHITECTURE, _LEAST_VERSION = 80, 12000
# Later versions of Triton write code for CUDA 13.
_LATEST_VERSION = 13000
LIBRARY = "libcuda.so.1"
MAX_GRID_BLOCKS = (1 << 31) - 1

_OUT_OF_MEMORY = 2
_MAJOR, _MINOR, _MAX_SHARED_BYTES = 75, 76, 97
_DYNAMIC_SHARED_BYTES = 8
_NON_BLOCKING = _BLOCKING_SYNC = 1
# Triton gives each kernel two more pointers, to scratch that ours never use.
_SCRATCH = (0, 0)


class OutOfMemoryError(BackendError):
    pass


class Binary(NamedTuple):
    cubin: bytes
    threads: int
    shared_bytes: int


class Handle:
    """A driver resource. It is freed some time after its last reference goes."""

    def __init__(self, value: int) -> None:
        self.value = value


class LoadedKernel(Handle):
    def __init__(self, value: int, binary: Binary) -> None:
        super().__init__(value)
        self.threads, self.shared_bytes = binary.threads, binary.shared_bytes


class Allocation(Handle):
    def __init__(self, address: int, size_bytes: int) -> None:
        super().__init__(address)
        self.size_bytes = size_bytes


class Launch(NamedTuple):
    function: LoadedKernel
    blocks: int
    arguments: Sequence[int]
    """Of 64 bits each."""


class KernelNode(ctypes.Structure):
    _fields_ = (
        ("function", c_void_p),
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared_bytes", c_uint),
        ("arguments", c_void_p),
        ("extra", c_void_p),
    )


def load_library() -> Any:
    try:
        return ctypes.CDLL(LIBRARY)
    except OSError as error:
        raise BackendError(f"there is no NVIDIA driver ({LIBRARY})") from error


class Driver:
    """One GPU, counted among those that `CUDA_VISIBLE_DEVICES` allows. Any thread may call it."""

    def __init__(self, ordinal: int = 0) -> None:
        self._library, self._context = load_library(), c_void_p()
        self._dropped: deque[tuple[str, int]] = deque()
        self._call("cuInit", 0)
        version = self._version = self._get(c_int, "cuDriverGetVersion")
        if version < _LEAST_VERSION:
            raise BackendError(f"the NVIDIA driver is for CUDA {version // 1000}: install version 525 or later")
        if ordinal >= (count := self._get(c_int, "cuDeviceGetCount")):
            raise BackendError(f"GPU {ordinal + 1} was asked for, and the driver finds {count}: lower --devices")
        device, name = self._get(c_int, "cuDeviceGet", ordinal), ctypes.create_string_buffer(256)
        major, minor, self.shared_bytes = (
            self._get(c_int, "cuDeviceGetAttribute", each, device) for each in (_MAJOR, _MINOR, _MAX_SHARED_BYTES)
        )
        self._call("cuDeviceGetName", name, len(name), device)
        self.name, self.architecture = name.value.decode(), 10 * major + minor
        if self.architecture < LEAST_ARCHITECTURE:
            raise BackendError(f"the GPU is sm_{self.architecture}, and sm_{LEAST_ARCHITECTURE} or later is needed")
        self._context = c_void_p(self._get(c_void_p, "cuDevicePrimaryCtxRetain", device))
        self.total_bytes = self._memory()[1]

    def _call(self, name: str, *arguments: object) -> None:
        if self._context:
            self._library.cuCtxSetCurrent(self._context)
        if status := getattr(self._library, name)(*arguments):
            text = c_char_p()
            self._library.cuGetErrorString(status, byref(text))
            kind = OutOfMemoryError if status == _OUT_OF_MEMORY else BackendError
            raise kind(f"the NVIDIA driver failed in {name}: {(text.value or b'error %d' % status).decode()}")

    def _get(self, kind: Any, name: str, *arguments: object) -> Any:
        result = kind()
        self._call(name, byref(result), *arguments)
        return result.value

    def _free_after(self, owner: Handle, name: str, value: int) -> None:
        # Freeing waits for the whole GPU, so it is not done wherever the garbage collector happens to run.
        weakref.finalize(owner, self._dropped.append, (name, value))

    def collect(self) -> None:
        """Frees every resource that nothing refers to."""
        while self._dropped:
            name, value = self._dropped.popleft()
            self._call(name, c_uint64(value))

    # Memory

    def _memory(self) -> tuple[int, int]:
        free, total = c_size_t(), c_size_t()
        self._call("cuMemGetInfo_v2", byref(free), byref(total))
        return free.value, total.value

    def free_bytes(self) -> int:
        self.collect()
        return self._memory()[0]

    def allocate(self, size_bytes: int) -> Allocation:
        # Under WSL the driver would lend the host's memory, at a small part of the speed.
        if size_bytes > (free := self.free_bytes()):
            raise OutOfMemoryError(f"{size_bytes / 1e9:,.1f} GB are needed, and {self.name} has {free / 1e9:,.1f} free")
        allocation = Allocation(self._get(c_uint64, "cuMemAlloc_v2", c_size_t(size_bytes)), size_bytes)
        self._free_after(allocation, "cuMemFree_v2", allocation.value)
        return allocation

    def upload(self, stream: Handle, target: int, source: int, size_bytes: int) -> None:
        """The source may change as soon as this returns."""
        self._copy("cuMemcpyHtoDAsync_v2", stream, target, source, size_bytes)

    def download(self, stream: Handle, target: int, source: int, size_bytes: int) -> None:
        self._copy("cuMemcpyDtoHAsync_v2", stream, target, source, size_bytes)
        self.finish(stream)

    def copy(self, stream: Handle, target: int, source: int, size_bytes: int) -> None:
        self._copy("cuMemcpyDtoDAsync_v2", stream, target, source, size_bytes)

    def _copy(self, name: str, stream: Handle, target: int, source: int, size_bytes: int) -> None:
        self._call(name, c_uint64(target), c_uint64(source), c_size_t(size_bytes), c_void_p(stream.value))

    # Streams

    def stream(self) -> Handle:
        stream = Handle(self._get(c_void_p, "cuStreamCreate", _NON_BLOCKING))
        self._free_after(stream, "cuStreamDestroy_v2", stream.value)
        return stream

    def finish(self, stream: Handle) -> None:
        self._call("cuStreamSynchronize", c_void_p(stream.value))

    def event(self) -> Handle:
        event = Handle(self._get(c_void_p, "cuEventCreate", _BLOCKING_SYNC))
        self._free_after(event, "cuEventDestroy_v2", event.value)
        return event

    def record(self, event: Handle, stream: Handle) -> None:
        """The event next happens when the stream has done what it has now."""
        self._call("cuEventRecord", c_void_p(event.value), c_void_p(stream.value))

    def wait_for(self, event: Handle) -> None:
        """Sleeps, where `finish` would keep a core busy."""
        self._call("cuEventSynchronize", c_void_p(event.value))

    # Kernels

    def load(self, binary: Binary) -> LoadedKernel:
        if binary.shared_bytes > self.shared_bytes:
            raise BackendError(
                f"a kernel needs {binary.shared_bytes:,} bytes of shared memory, over {self.shared_bytes:,}"
            )
        try:
            module = self._get(c_void_p, "cuModuleLoadData", binary.cubin)
        except BackendError as error:
            if isinstance(error, OutOfMemoryError) or self._version >= _LATEST_VERSION:
                raise
            raise BackendError(f"{error}. It is for CUDA 12: install version 580 or later, or Triton 3.6") from error
        function = LoadedKernel(self._get(c_void_p, "cuModuleGetFunction", c_void_p(module), b"kernel"), binary)
        self._free_after(function, "cuModuleUnload", module)
        self._call("cuFuncSetAttribute", c_void_p(function.value), _DYNAMIC_SHARED_BYTES, binary.shared_bytes)
        return function

    def launch(self, stream: Handle, launch: Launch) -> None:
        function, (_values, pointers) = launch.function, _marshalled(launch)
        sizes = launch.blocks, 1, 1, function.threads, 1, 1, function.shared_bytes
        self._call("cuLaunchKernel", c_void_p(function.value), *sizes, c_void_p(stream.value), pointers, None)

    def graph(self, launches: Sequence[Launch], waits: Sequence[Sequence[int]]) -> Handle:
        """Each launch waits for the earlier ones that are listed for it, and may run beside any other."""
        graph, nodes = c_void_p(self._get(c_void_p, "cuGraphCreate", 0)), list[int]()
        try:
            for launch, earlier in zip(launches, waits, strict=True):
                function, (_values, pointers) = launch.function, _marshalled(launch)
                sizes = (launch.blocks, 1, 1), (function.threads, 1, 1), function.shared_bytes
                node = KernelNode(function.value, *sizes, ctypes.addressof(pointers))
                before = (c_void_p * len(earlier))(*(nodes[each] for each in earlier)) if earlier else None
                nodes.append(
                    self._get(c_void_p, "cuGraphAddKernelNode", graph, before, c_size_t(len(earlier)), byref(node))
                )
            ready = Handle(self._get(c_void_p, "cuGraphInstantiateWithFlags", graph, c_uint64(0)))
        finally:
            self._call("cuGraphDestroy", graph)
        self._free_after(ready, "cuGraphExecDestroy", ready.value)
        return ready

    def launch_graph(self, stream: Handle, graph: Handle) -> None:
        self._call("cuGraphLaunch", c_void_p(graph.value), c_void_p(stream.value))

    def seconds_of(self, stream: Handle, launches: Sequence[Launch]) -> float:
        """One after another, in a graph, so that the host's time does not count. They run once before, to warm up."""
        graph = self.graph(launches, [[at - 1] if at else [] for at in range(len(launches))])
        for mark in (marks := (self.event(), self.event())):
            self.launch_graph(stream, graph)
            self.record(mark, stream)
        self.wait_for(marks[1])
        return float(self._get(c_float, "cuEventElapsedTime", *(c_void_p(each.value) for each in marks))) / 1e3


def _marshalled(launch: Launch) -> tuple[Any, Any]:
    """The arguments, and the list of their addresses that the driver takes."""
    count = len(launch.arguments) + len(_SCRATCH)
    values = (c_uint64 * count)(*launch.arguments, *_SCRATCH)
    start = ctypes.addressof(values)
    return values, (c_void_p * count)(*range(start, start + 8 * count, 8))
