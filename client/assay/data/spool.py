"""Keeps tokens on disk, so that memory does not grow with the data."""

import struct
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from hashlib import sha256
from tempfile import TemporaryFile
from typing import IO

import numpy as np

from assay.data.corpus import Encoded
from assay.util.home import home
from assay_engine.commitments import PIECE_BYTES, list_root, streamed_root
from assay_engine.merkle import Root
from assay_engine.tensor import Array, DType, Spec

_BUCKETS, _DIGEST_BYTES = 128, 12
_ENTRY = struct.Struct(f">Q{_DIGEST_BYTES}sI")
_DTYPES = (DType.I32, DType.I8, DType.I32)


def _scratch_file(stack: ExitStack) -> IO[bytes]:
    """Not in /tmp, which is often memory. It has no name, so no crash leaves it behind."""
    return stack.enter_context(TemporaryFile(dir=home()))


class Shuffler:
    """Each row gets a random key, and goes to the bucket for that key's range. A bucket is sorted in memory."""

    def __init__(self, seed: int, stack: ExitStack) -> None:
        self._seed, self._buckets = seed, [_scratch_file(stack) for _ in range(_BUCKETS)]
        self.count = self.tokens = 0

    def add(self, row: Encoded, digest: bytes) -> None:
        """Rows with one digest count as copies of each other."""
        key = int.from_bytes(sha256(struct.pack(">QQ", self._seed, self.count)).digest()[:8])
        entry = _ENTRY.pack(key, digest, len(row.tokens)), row.tokens.tobytes(), row.loss_mask.tobytes()
        self._buckets[key * _BUCKETS >> 64].writelines(entry)
        self.count, self.tokens = self.count + 1, self.tokens + len(row.tokens)

    def rows(self, is_wanted: Callable[[bytes], bool]) -> Iterator[Encoded]:
        """The rows whose digests are wanted, in the shuffled order."""
        for bucket in self._buckets:
            for _, digest, length, data in _entries(bucket):
                if is_wanted(digest):
                    yield Encoded(np.frombuffer(data, np.int32, length), np.frombuffer(data, np.int8, -1, 4 * length))

    def lengths(self, backwards: bool = False) -> Iterator[tuple[bytes, int]]:
        """Each row's digest and length, in the shuffled order."""
        step = -1 if backwards else 1
        for bucket in self._buckets[::step]:
            yield from ((digest, length) for _, digest, length, _ in _entries(bucket)[::step])


def digest_of(row: Encoded) -> bytes:
    return sha256(row.tokens.tobytes()).digest()[:_DIGEST_BYTES]


def _entries(bucket: IO[bytes]) -> list[tuple[int, bytes, int, bytes]]:
    bucket.seek(0)
    entries = []
    while head := bucket.read(_ENTRY.size):
        key, digest, length = _ENTRY.unpack(head)
        entries.append((key, digest, length, bucket.read(5 * length)))
    return sorted(entries)


class Spool:
    """Tokens, their loss mask and their positions."""

    def __init__(self, stack: ExitStack) -> None:
        self._files, self.length = [_scratch_file(stack) for _ in _DTYPES], 0

    def write(self, *arrays: Array) -> None:
        for file, dtype, array in zip(self._files, _DTYPES, arrays, strict=True):
            file.write(array.astype(dtype.numpy).tobytes())
        self.length += len(arrays[0])

    def root(self) -> Root:
        specs = (Spec(dtype, (self.length,)) for dtype in _DTYPES)
        return list_root([streamed_root(spec, _pieces(file)) for spec, file in zip(specs, self._files, strict=True)])

    def token_blocks(self, count: int) -> Iterator[bytes]:
        """The bytes of the first `count` tokens, a block at a time."""
        left = count * _DTYPES[0].numpy.itemsize
        for block in _pieces(self._files[0]):
            yield block[: max(left, 0)]
            left -= len(block)

    def mapped(self) -> list[Array]:
        """They outlast the files, and take memory only once they are read."""
        for file in self._files:
            file.flush()
        return [np.asarray(np.memmap(file, d.numpy, "c")) for file, d in zip(self._files, _DTYPES, strict=True)]


def _pieces(file: IO[bytes]) -> Iterator[bytes]:
    file.seek(0)
    while piece := file.read(PIECE_BYTES):
        yield piece
