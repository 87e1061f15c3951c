"""Element types, and the tensors and bundles that programs read and write."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from assay_engine.merkle import Root

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]
Dims: TypeAlias = tuple[tuple[int, int], ...]
"""The size and stride of each axis of a view, outermost first."""
Bundle: TypeAlias = Sequence[Array]
"""An ordered list of tensors under one root: a model's weights, an update, a data set."""
Bundles: TypeAlias = Sequence[Bundle]

CANONICAL_NAN = 0x7FC00000


class DType(IntEnum):
    F32 = 0
    I8 = 1
    I32 = 2
    I64 = 3

    @property
    def numpy(self) -> np.dtype[Any]:
        return _NUMPY[self]

    @property
    def size_bytes(self) -> int:
        return _NUMPY[self].itemsize

    @property
    def bits(self) -> int:
        return 8 * self.size_bytes

    @staticmethod
    def of(array: Array) -> "DType":
        return DType(_NUMPY.index(array.dtype))


_NUMPY: tuple[np.dtype[Any], ...] = tuple(np.dtype(code) for code in ("<f4", "i1", "<i4", "<i8"))


@dataclass(frozen=True, slots=True)
class Spec:
    """The type and shape of a tensor."""

    dtype: DType
    shape: Shape

    @staticmethod
    def of(array: Array) -> "Spec":
        return Spec(DType.of(array), array.shape)

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def size_bytes(self) -> int:
        return self.count * self.dtype.size_bytes

    def zeros(self) -> Array:
        return np.zeros(self.shape, self.dtype.numpy)


Signature: TypeAlias = tuple[tuple[Spec, ...], ...]
"""The specs of a list of bundles."""


class RemoteBundle(Sequence[Array]):
    """A bundle that is on a device. Reading it copies it out, as read-only arrays; its specs and its hashes do not."""

    specs: tuple[Spec, ...]

    @abstractmethod
    def roots(self) -> Sequence[Root]:
        """The root of each tensor."""


def is_remote(bundles: Bundles) -> bool:
    return any(isinstance(bundle, RemoteBundle) for bundle in bundles)


def specs_of(bundle: Bundle) -> tuple[Spec, ...]:
    return bundle.specs if isinstance(bundle, RemoteBundle) else tuple(Spec.of(array) for array in bundle)


def signature_of(bundles: Bundles) -> Signature:
    return tuple(specs_of(bundle) for bundle in bundles)


def row_major(shape: Shape) -> Shape:
    """The strides, in elements, of a densely stored tensor."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def coalesce(shape: Shape, strides: Shape) -> Dims:
    """The same view with as few axes as can describe it."""
    dims: list[tuple[int, int]] = []
    for size, stride in zip(shape, strides, strict=True):
        if size == 1:
            continue
        if dims and dims[-1][1] == size * stride:
            size *= dims.pop()[0]
        dims.append((size, stride))
    return tuple(dims)


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def split(dims: Dims, inner: int) -> tuple[Dims, Dims] | None:
    """A view's outer axes, and inner ones that have `inner` elements, unless it has no such cut."""
    for axis in reversed(range(len(dims))):
        size, stride = dims[axis]
        if inner == 1:
            return dims[: axis + 1], dims[axis + 1 :]
        if size > inner:
            halves = (*dims[:axis], (size // inner, stride * inner)), ((inner, stride), *dims[axis + 1 :])
            return None if size % inner else halves
        if inner % size:
            return None
        inner //= size
    return ((), dims) if inner == 1 else None


def raw_bytes(array: Array) -> memoryview:
    """The elements in row-major order, little-endian."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def canonical(array: Array) -> Array:
    """Replaces every NaN by the one pattern that programs may produce."""
    if array.dtype != np.float32:
        return array
    is_nan = np.isnan(array)
    if not is_nan.any():
        return array
    return np.where(is_nan, np.int32(CANONICAL_NAN), array.view(np.int32)).view(np.float32)
