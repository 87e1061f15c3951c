"""Hashes a tensor's Merkle tree in compiled code, which is quicker than hashlib and releases the GIL."""

import ctypes
from functools import cache

import numpy as np

from assay_engine.cpu.jit import Jit
from assay_engine.cpu.sha256_kernels import Compression, leaves_kernel, nodes_kernel
from assay_engine.cpu.target import Target, host_hash_targets
from assay_engine.merkle import CHUNK_BYTES, HASH_BYTES, PackedLevel, Root, fold, leaf_hash, leaf_hashes
from assay_engine.tensor import Array, ceil_div

_KERNEL_TYPE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)
_Places = ctypes.c_void_p * 2


class ChunkHasher:
    """Threads may share one. The data that it is given must be contiguous bytes, and not empty."""

    def __init__(self, target: Target) -> None:
        self.target, self._jit, compression = target, Jit(target), Compression.on(target)
        self._spare_hashes = compression.messages
        kernels = [leaves_kernel(compression), nodes_kernel(compression)]
        self._hash_leaves, self._hash_nodes = map(_KERNEL_TYPE, self._jit.addresses(kernels))

    def top(self, data: memoryview) -> Root:
        """The top of the tree over the chunks of `data`."""
        leaves = self._leaves(data)
        return Root(self._climb(leaves, (len(leaves) - 1).bit_length()))

    def leaves(self, data: memoryview) -> PackedLevel:
        """The hash of each chunk of `data`."""
        return PackedLevel(self._leaves(data).tobytes(), self._parents)

    def _parents(self, hashes: bytes) -> bytes:
        level = self._level(len(hashes) // HASH_BYTES)
        level[:] = np.frombuffer(hashes, np.uint8).reshape(level.shape)
        return self._climb(level, 1)

    def _level(self, count: int) -> Array:
        """Kernels write whole groups of hashes, so there is room after the last."""
        return np.empty((count + self._spare_hashes, HASH_BYTES), np.uint8)[:count]

    def _leaves(self, data: memoryview) -> Array:
        whole, level = len(data) // CHUNK_BYTES, self._level(ceil_div(len(data), CHUNK_BYTES))
        self._hash_leaves(_Places(np.frombuffer(data, np.uint8).ctypes.data, level.ctypes.data), 0, whole, None)
        if whole < len(level):
            level[whole] = np.frombuffer(leaf_hash(data[whole * CHUNK_BYTES :]), np.uint8)
        return level

    def _climb(self, level: Array, height: int) -> bytes:
        """The hashes `height` levels above `level`, which is overwritten."""
        self._hash_nodes(_Places(None, level.ctypes.data), height, len(level), None)
        return level[: ceil_div(len(level), 1 << height)].tobytes()


@cache
def quick_hasher() -> ChunkHasher | None:
    """The quickest hasher that this processor runs and that agrees with hashlib here, if there is one."""
    return next(filter(_agrees_with_hashlib, map(ChunkHasher, host_hash_targets())), None)


def _agrees_with_hashlib(hasher: ChunkHasher) -> bool:
    # 37 chunks and a part fill every lane with leaves and with nodes, leave some spare, and make odd levels.
    data = (np.arange(9500, dtype=np.uint32) * np.uint32(0x9E3779B9)).view(np.uint8).data
    return hasher.top(data) == fold(hasher.leaves(data)) == fold(leaf_hashes(data))
