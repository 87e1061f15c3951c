"""A stand-in for libcuda, with the C signatures of cuda.h. It records every call, and interprets the kernels.

Its memory is the host's. It runs a graph's kernels in a random order that their dependencies allow.
"""

import ctypes
import mmap
import random
import re
import threading
import traceback
from collections import Counter
from ctypes import POINTER, c_char_p, c_float, c_int, c_size_t, c_uint, c_uint64, c_void_p
from itertools import count

import numpy as np

from assay_engine.cuda import driver, parallel_compile, sha256
from assay_engine.cuda.backend import CudaBackend
from assay_engine.cuda.compiler import compile_for
from assay_engine.cuda.driver import Binary, Driver
from assay_engine.cuda.source import CudaKernel, KernelCall
from assay_engine.merkle import CHUNK_BYTES, fold, leaf_hash
from helpers.triton_interpreter import interpreted

_INT, _HANDLE, _SIZE = POINTER(c_int), POINTER(c_void_p), POINTER(c_size_t)
_COPY = (c_uint64, c_uint64, c_size_t, c_void_p)
_OUT_OF_MEMORY, _UNKNOWN = 2, 999
_DEFAULT_SHARED_BYTES = 48 << 10
# The interpreter patches Triton's modules while it runs.
_INTERPRETER = threading.Lock()


class _KernelNodeParams(ctypes.Structure):
    _fields_ = (
        ("func", c_void_p),
        *((name, c_uint) for name in ("gridX", "gridY", "gridZ", "blockX", "blockY", "blockZ", "sharedMemBytes")),
        ("kernelParams", _HANDLE),
        ("extra", c_void_p),
    )


_SIGNATURES = {
    "cuInit": (c_uint,),
    "cuGetErrorString": (c_int, POINTER(c_char_p)),
    "cuDriverGetVersion": (_INT,),
    "cuDeviceGetCount": (_INT,),
    "cuDeviceGet": (_INT, c_int),
    "cuDeviceGetAttribute": (_INT, c_int, c_int),
    "cuDeviceGetName": (c_void_p, c_int, c_int),
    "cuDevicePrimaryCtxRetain": (_HANDLE, c_int),
    "cuCtxSetCurrent": (c_void_p,),
    "cuMemGetInfo_v2": (_SIZE, _SIZE),
    "cuMemAlloc_v2": (POINTER(c_uint64), c_size_t),
    "cuMemFree_v2": (c_uint64,),
    **dict.fromkeys(["cuMemcpyHtoDAsync_v2", "cuMemcpyDtoHAsync_v2", "cuMemcpyDtoDAsync_v2"], _COPY),
    **dict.fromkeys(["cuStreamCreate", "cuEventCreate", "cuGraphCreate"], (_HANDLE, c_uint)),
    **dict.fromkeys(["cuStreamSynchronize", "cuEventSynchronize"], (c_void_p,)),
    **dict.fromkeys(["cuStreamDestroy_v2", "cuEventDestroy_v2", "cuModuleUnload"], (c_void_p,)),
    **dict.fromkeys(["cuGraphDestroy", "cuGraphExecDestroy"], (c_void_p,)),
    "cuEventRecord": (c_void_p, c_void_p),
    "cuEventElapsedTime": (POINTER(c_float), c_void_p, c_void_p),
    "cuModuleLoadData": (_HANDLE, c_void_p),
    "cuModuleGetFunction": (_HANDLE, c_void_p, c_char_p),
    "cuFuncSetAttribute": (c_void_p, c_int, c_int),
    "cuLaunchKernel": (c_void_p, *[c_uint] * 7, c_void_p, _HANDLE, c_void_p),
    "cuGraphAddKernelNode": (_HANDLE, c_void_p, _HANDLE, c_size_t, POINTER(_KernelNodeParams)),
    "cuGraphInstantiateWithFlags": (_HANDLE, c_void_p, c_uint64),
    "cuGraphLaunch": (c_void_p, c_void_p),
}


def _swapped(digest):
    return np.frombuffer(digest, np.uint32).byteswap().tobytes()


def _hash_leaves(blocks, arguments, bounds):
    size_bytes, address, digests = arguments
    data = ctypes.string_at(address, size_bytes)
    leaves = b"".join(leaf_hash(data[start : start + CHUNK_BYTES]) for start in range(0, size_bytes, CHUNK_BYTES))
    ctypes.memmove(digests, _swapped(leaves), len(leaves))


def _hash_nodes(blocks, arguments, bounds):
    count, distance, digests = arguments
    for first in range(0, 64 * distance * blocks, 64 * distance):
        places = range(first, min(first + 64 * distance, count), distance)
        top = fold([_swapped(ctypes.string_at(digests + 32 * place, 32)) for place in places])
        ctypes.memmove(digests + 32 * first, _swapped(top), 32)


class SimulatedDriver:
    """With `compiles`, kernels go through Triton's compiler too, and each launch is held to what its PTX declares.

    The interpreter takes seconds over each hash, so hashlib stands in for those kernels unless it `interprets_hashes`.
    """

    interprets_hashes = False
    _seconds = 0.0

    @staticmethod
    def seconds_of(blocks):
        """What its events say that a launch took."""
        return 1e-6

    def __init__(self, memory_bytes=1 << 34, architecture=90, version=13000, compiles=False, edit=lambda x: x):
        self.memory_bytes, self._architecture, self._version = memory_bytes, architecture, version
        self._compiles, self._edit = compiles, edit
        self.calls, self.copied_bytes, self.compiled, self.allocations = Counter(), Counter(), [], {}
        self._objects, self._numbers, self._bounds = {}, count(1 << 40), {}
        self._random, self._thread, self._callbacks = random.Random(0), threading.local(), []
        self._error = b"out of memory"
        for name, types in _SIGNATURES.items():
            self._callbacks.append(ctypes.CFUNCTYPE(c_int, *types)(self._recording(name)))
            # With no declared types, as a symbol of a real library has none.
            setattr(self, name, ctypes.CFUNCTYPE(c_int)(ctypes.cast(self._callbacks[-1], c_void_p).value))

    def install(self, monkeypatch):
        def launches(call, function, block, layout, original=KernelCall.launches):
            places = [layout[place.tensor] for place in call.places]
            bounds = [(block.value + offset, block.value + offset + spec.size_bytes) for offset, spec in places]
            for launch in original(call, function, block, layout):
                self._bounds[function.value, *launch.arguments] = bounds
                yield launch

        monkeypatch.setattr(driver, "load_library", lambda: self)
        monkeypatch.setattr(parallel_compile, "compile_all", self._compile_all)
        monkeypatch.setattr(KernelCall, "launches", launches)
        return self

    def backend(self, monkeypatch, cache=None):
        self.install(monkeypatch)
        return CudaBackend(Driver(), cache)

    def _compile_all(self, kernels, architecture):
        self.compiled += kernels
        return {kernel: self._binary(self._edit(kernel), architecture) for kernel in kernels}

    def _binary(self, kernel, architecture):
        threads, shared_bytes, parameters = 32 * kernel.warps, 0, kernel.numbers + len(kernel.pointers)
        if self._compiles:
            compiled = compile_for(kernel, architecture)
            ptx, shared_bytes = compiled.asm["ptx"], compiled.metadata.shared
            threads = int(re.search(r"\.reqntid (\d+)", ptx)[1])
            types = re.findall(r"\.param (\.\w+)", re.search(r"\.entry kernel\((.*?)\)", ptx, re.DOTALL)[1])
            assert set(types) == {".u64"}
            parameters = len(types)
        image = f"{threads} {shared_bytes} {parameters} {kernel.encode()}"
        return Binary(image.encode(), 32 * kernel.warps, shared_bytes)

    def _recording(self, name):
        kinds = {"Destroy|Unload": "_destroy", "Create": "_create", "Memcpy": "_copy", "Synchronize": "_find"}
        method = next((method for kind, method in kinds.items() if re.search(kind, name)), f"_{name}")

        def call(*arguments):
            self.calls[name] += 1
            try:
                needs_context = not re.match("cuInit|cuGet|cuDriver|cuDevice|cuCtx", name)
                assert not needs_context or getattr(self._thread, "context", None), "the thread has no context"
                return getattr(self, method)(*([name] if method == "_copy" else []), *arguments) or 0
            except Exception:
                self._error = traceback.format_exc().encode()
                return _UNKNOWN

        return call

    def _new(self, result, value):
        result[0] = number = next(self._numbers)
        self._objects[number] = value

    def _create(self, result, flags):
        self._new(result, [])

    def _find(self, handle):
        assert handle in self._objects

    def _destroy(self, handle):
        del self._objects[handle]

    def _cuInit(self, flags):
        assert flags == 0

    def _cuGetErrorString(self, status, text):
        text[0] = self._error

    def _cuDriverGetVersion(self, result):
        result[0] = self._version

    def _cuDeviceGetCount(self, result):
        result[0] = 1

    def _cuDeviceGet(self, result, ordinal):
        result[0] = ordinal

    def _cuDeviceGetAttribute(self, result, attribute, device):
        result[0] = {75: self._architecture // 10, 76: self._architecture % 10, 97: 99 << 10}[attribute]

    def _cuDeviceGetName(self, name, length, device):
        ctypes.memmove(name, b"Simulated GPU\0", min(length, 14))

    def _cuDevicePrimaryCtxRetain(self, result, device):
        self._new(result, "context")

    def _cuCtxSetCurrent(self, context):
        self._thread.context = self._objects[context]

    # Memory

    @property
    def used_bytes(self):
        return sum(map(len, self.allocations.values()))

    def _cuMemGetInfo_v2(self, free, total):
        free[0], total[0] = max(0, self.memory_bytes - self.used_bytes), self.memory_bytes

    def _cuMemAlloc_v2(self, result, size_bytes):
        if self.used_bytes + size_bytes > self.memory_bytes:
            return _OUT_OF_MEMORY
        pages = np.frombuffer(mmap.mmap(-1, size_bytes), np.uint8)
        pages[: 1 << 22] = 0xA5
        result[0], self.allocations[pages.ctypes.data] = pages.ctypes.data, pages
        return None

    def _cuMemFree_v2(self, address):
        del self.allocations[address]

    def _allocation_at(self, address):
        spans = [(start, start + len(pages)) for start, pages in list(self.allocations.items())]
        return next(((start, end) for start, end in spans if start <= address < end), None)

    def _copy(self, name, target, source, size_bytes, stream):
        self._find(stream)
        direction = name[8:12]
        for side, address in ((direction[0], source), (direction[-1], target)):
            within = self._allocation_at(address)
            assert within is None if side == "H" else within and address + size_bytes <= within[1]
        assert direction != "DtoD" or abs(target - source) >= size_bytes
        self.copied_bytes[direction] += size_bytes
        ctypes.memmove(target, source, size_bytes)

    # Events

    def _cuEventRecord(self, event, stream):
        self._objects[event] = self._seconds

    def _cuEventElapsedTime(self, result, start, end):
        result[0] = 1e3 * (self._objects[end] - self._objects[start])

    # Kernels

    def _cuModuleLoadData(self, result, image):
        *sizes, text = ctypes.string_at(image).decode().split(" ", 3)
        kernel = CudaKernel.decode(text)
        hashes = {} if self.interprets_hashes else dict(zip(sha256.kernels(), (_hash_leaves, _hash_nodes), strict=True))
        self._new(result, (kernel, hashes.get(kernel) or interpreted(kernel), *map(int, sizes)))

    def _cuModuleGetFunction(self, result, module, name):
        assert name == b"kernel"
        self._new(result, {"module": module, "shared_bytes": _DEFAULT_SHARED_BYTES})

    def _cuFuncSetAttribute(self, function, attribute, value):
        assert attribute == 8
        self._objects[function]["shared_bytes"] = value

    def _bound(self, function, grid, block, shared_bytes, parameters):
        module = self._objects[function]["module"]
        kernel, launch, threads, needed_bytes, declared = self._objects[module]
        assert (grid[1:], block) == ((1, 1), (threads, 1, 1))
        assert 0 < grid[0] < 1 << 31
        assert needed_bytes == shared_bytes <= self._objects[function]["shared_bytes"]
        given = [c_uint64.from_address(parameters[at]).value for at in range(declared)]
        arguments, scratch = np.split(np.array(given, object), [kernel.numbers + len(kernel.pointers)])
        assert not any(scratch)
        known = self._bounds.get((function, *arguments))

        def run():
            self._find(module)
            allocations = list(map(self._allocation_at, arguments[kernel.numbers :]))
            assert all(allocations), "a pointer is to no memory of the GPU"
            with _INTERPRETER:
                launch(grid[0], arguments, known or allocations)
            self._seconds += self.seconds_of(grid[0])

        return run

    def _cuLaunchKernel(self, function, *rest):
        *sizes, stream, parameters, extra = rest
        self._find(stream)
        assert extra is None
        self._bound(function, tuple(sizes[:3]), tuple(sizes[3:6]), sizes[6], parameters)()

    def _cuGraphAddKernelNode(self, result, graph, dependencies, size, parameters):
        x = parameters[0]
        assert x.extra is None
        run = self._bound(
            x.func, (x.gridX, x.gridY, x.gridZ), (x.blockX, x.blockY, x.blockZ), x.sharedMemBytes, x.kernelParams
        )
        result[0] = number = next(self._numbers)
        self._objects[graph].append((number, set(dependencies[:size]), run))

    def _cuGraphInstantiateWithFlags(self, result, graph, flags):
        self._new(result, list(self._objects[graph]))

    def _cuGraphLaunch(self, graph, stream):
        self._find(stream)
        waiting, done = list(self._objects[graph]), set()
        while waiting:
            node = self._random.choice([each for each in waiting if each[1] <= done])
            waiting.remove(node)
            done.add(node[0])
            node[2]()
