"""Pools the host memory that tensors are copied into from a GPU, as fresh pages take longer than the copy."""

import ctypes
import weakref
from collections import defaultdict
from typing import Any

import numpy as np

from assay_engine.tensor import Array, Spec

_LEAST_BYTES = 1 << 16


class HostMemory:
    def __init__(self) -> None:
        self._spare: dict[int, list[Array]] = defaultdict(list)

    def empty(self, spec: Spec) -> Array:
        size_bytes = spec.size_bytes
        if size_bytes < _LEAST_BYTES:
            return np.empty(spec.shape, spec.dtype.numpy)
        try:
            pages = self._spare[size_bytes].pop()
        except IndexError:
            # Whatever is spare is then of another program, and would only add to the most that is held.
            self._spare.clear()
            pages = np.empty(size_bytes, np.uint8)
        # Every view of the array refers to this, so it ends with the last of them.
        lease: Any = (ctypes.c_char * size_bytes).from_buffer(pages.data)
        weakref.finalize(lease, self._keep, pages, self._spare)
        return np.frombuffer(lease, spec.dtype.numpy).reshape(spec.shape)

    def clear(self) -> None:
        """Frees what is spare, and what is in use once it is dropped."""
        self._spare.clear()
        self._spare = defaultdict(list)

    def _keep(self, pages: Array, spare: dict[int, list[Array]]) -> None:
        if spare is self._spare:
            spare[len(pages)].append(pages)
