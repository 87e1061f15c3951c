"""The block of a GPU's memory that programs run in, and the tensors that they leave there.

A result stays where it was written. It is moved only when its place is needed and someone still holds it: to spare
memory on the GPU if there is any, and otherwise to the host.
"""

import threading
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import overload
from weakref import WeakSet

import numpy as np

from assay_engine.commitments import tensor_root
from assay_engine.cuda.driver import Allocation, Driver, Handle, OutOfMemoryError
from assay_engine.cuda.host_memory import HostMemory
from assay_engine.cuda.schedule import TENSOR_ALIGNMENT
from assay_engine.cuda.sha256 import Hasher
from assay_engine.merkle import Root
from assay_engine.scheduler.arena import rounded_up
from assay_engine.tensor import Array, RemoteBundle, Spec

# A step waits for at most this much of a copy to the host, and for the hashing of this many tensors.
_COPIED_BYTES, _HASHED_TENSORS = 1 << 25, 8


class DeviceTensor:
    """Its elements never change. They are on the GPU, on the host, or both."""

    def __init__(self, spec: Spec, allocation: Allocation, offset: int) -> None:
        self.spec, self.offset = spec, offset
        self.allocation: Allocation | None = allocation
        self.array: Array | None = None
        self.root: Root | None = None

    @property
    def address(self) -> int:
        assert self.allocation, "a state was read after it was spent"
        return self.allocation.value + self.offset


Value = DeviceTensor | Array


class Memory:
    def __init__(self, driver: Driver, hasher: Hasher) -> None:
        self._driver, self._hasher = driver, hasher
        self.block: Allocation | None = None
        self._host = HostMemory()
        self._tensors: WeakSet[DeviceTensor] = WeakSet()
        self._places, self._next = threading.Lock(), threading.Lock()

    @contextmanager
    def fixed(self) -> Iterator[None]:
        """No other thread moves a tensor meanwhile. They take turns, or one that copies could shut out a step."""
        with self._next:
            self._places.acquire()
        try:
            yield
        finally:
            self._places.release()

    def holds(self, value: Value, offset: int) -> bool:
        if not self.block or not isinstance(value, DeviceTensor):
            return False
        return value.allocation is self.block and value.offset == offset

    def adopt(self, allocation: Allocation, offset: int, spec: Spec) -> DeviceTensor:
        with self.fixed():
            self._tensors.add(tensor := DeviceTensor(spec, allocation, offset))
        return tensor

    def upload(self, stream: Handle, array: Array) -> DeviceTensor:
        tensor = self.adopt(self._driver.allocate(rounded_up(array.nbytes, TENSOR_ALIGNMENT)), 0, Spec.of(array))
        self.put(stream, tensor.address, array)
        self._driver.finish(stream)
        return tensor

    def vacate(self, spent: Collection[DeviceTensor], spare_bytes: int | None) -> None:
        """Moves every tensor out of the block, but for the `spent`, which are lost. The block itself is unchanged.

        They stay on the GPU only if that leaves `spare_bytes` free.
        """
        with self.fixed():
            inside = [each for each in self._tensors if self.block and each.allocation is self.block]
            kept = [each for each in inside if each not in spent and each.array is None]
            sizes = [rounded_up(each.spec.size_bytes, TENSOR_ALIGNMENT) for each in kept]
            spare, offset = None, 0
            if kept and spare_bytes is not None and sum(sizes) + spare_bytes <= self._driver.free_bytes():
                with suppress(OutOfMemoryError):
                    spare = self._driver.allocate(sum(sizes))
            for tensor, size_bytes in zip(kept, sizes, strict=True):
                if spare:
                    self._driver.copy(self._hasher.stream, spare.value + offset, tensor.address, tensor.spec.size_bytes)
                    tensor.allocation, tensor.offset, offset = spare, offset, offset + size_bytes
                else:
                    self._to_host(tensor)
            self._driver.finish(self._hasher.stream)
            for tensor in (each for each in inside if each.allocation is self.block):
                tensor.allocation = None

    def resize(self, size_bytes: int) -> None:
        """Makes a new block, once the old one is vacated."""
        self.block = None
        try:
            self.block = self._driver.allocate(size_bytes)
        except OutOfMemoryError:
            self.clear()
            self.block = self._driver.allocate(size_bytes)

    def clear(self) -> None:
        """Moves every tensor to the host, and gives all the memory back."""
        with self.fixed():
            for tensor in [each for each in self._tensors if each.allocation]:
                self._to_host(tensor)
            self.block = None
        self._host.clear()
        self._driver.collect()

    def _to_host(self, tensor: DeviceTensor) -> None:
        if tensor.array is None:
            tensor.array = _read_only(self._hasher.download(tensor.address, tensor.spec, self._host.empty(tensor.spec)))
        tensor.allocation = None

    def put(self, stream: Handle, address: int, value: Value) -> None:
        if isinstance(value, DeviceTensor):
            with self.fixed():
                if value.allocation or value.array is None:
                    self._driver.copy(stream, address, value.address, value.spec.size_bytes)
                    return
            value = value.array
        dense = np.require(value, requirements="C")
        self._driver.upload(stream, address, dense.ctypes.data, dense.nbytes)

    def read(self, tensor: DeviceTensor) -> Array:
        """Copies it out a part at a time, so it may move meanwhile."""
        if tensor.array is not None:
            return tensor.array
        spec = tensor.spec
        array = self._host.empty(spec)
        for start in range(0, spec.size_bytes, _COPIED_BYTES):
            with self.fixed():
                if tensor.array is not None:
                    return tensor.array
                size_bytes = min(_COPIED_BYTES, spec.size_bytes - start)
                self._driver.download(
                    self._hasher.stream, array.ctypes.data + start, tensor.address + start, size_bytes
                )
        with self.fixed():
            tensor.array = _read_only(array)
            if tensor.allocation is not self.block:
                tensor.allocation = None
        return array

    def roots(self, tensors: Sequence[DeviceTensor]) -> list[Root]:
        for start in range(0, len(tensors), _HASHED_TENSORS):
            with self.fixed():
                here = [x for x in tensors[start : start + _HASHED_TENSORS] if x.root is None and x.allocation]
                for tensor, root in zip(here, self._hasher.roots([(x.address, x.spec) for x in here]), strict=True):
                    tensor.root = root
        return [each.root or tensor_root(self.read(each)) for each in tensors]


class DeviceBundle(RemoteBundle):
    def __init__(self, memory: Memory, tensors: Sequence[DeviceTensor]) -> None:
        self.memory, self.tensors, self.specs = memory, tensors, tuple(each.spec for each in tensors)

    def roots(self) -> Sequence[Root]:
        return self.memory.roots(self.tensors)

    def __len__(self) -> int:
        return len(self.tensors)

    @overload
    def __getitem__(self, index: int) -> Array: ...

    @overload
    def __getitem__(self, index: slice) -> Sequence[Array]: ...

    def __getitem__(self, index: int | slice) -> Array | Sequence[Array]:
        if isinstance(index, slice):
            return list(map(self.memory.read, self.tensors[index]))
        return self.memory.read(self.tensors[index])


def _read_only(array: Array) -> Array:
    """Its root may be known already, and the GPU may hold it too."""
    array.flags.writeable = False
    return array
