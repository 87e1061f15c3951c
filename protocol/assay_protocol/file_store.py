"""Keeps a store's files in one folder. Each is written atomically, and removed once nothing needs it.

A file that fills one of IPFS's blocks or more is kept as a folder of numbered blocks, which kubo can share.
"""

import io
import os
import shutil
import time
from collections.abc import Container, Iterable
from contextlib import suppress
from hashlib import sha256
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from assay_engine.errors import MalformedError
from assay_engine.merkle import Root
from assay_protocol import codec
from assay_protocol.atomic_files import PARTIAL_PREFIX, write_atomically
from assay_protocol.chunks import chunks_of
from assay_protocol.ipfs import BLOCK_BYTES

_ROOT_BYTES = 32
# A measured size is used for a second for each so many blocks, so that a large store is seldom scanned.
_BLOCKS_MEASURED_PER_SECOND, _OLDEST_SIZE_S = 256, 60


class StoredFile(NamedTuple):
    size_bytes: int
    used_at: float


class FileStore:
    def __init__(self, folder: Path, prefix: str = "") -> None:
        """`prefix` is put before each name that is read or written. Sizes, listings and sweeps cover the folder."""
        self._folder, self.prefix = folder, prefix
        self._size_bytes, self._size_expires_at = 0, 0.0
        folder.mkdir(parents=True, exist_ok=True)

    def read(self, name: str) -> bytes:
        self.touch(name)
        with io.BytesIO() as whole:
            whole.writelines(each.read_bytes() for each in self.blocks(name))
            return whole.getvalue()

    def blocks(self, name: str) -> list[Path]:
        """The paths that hold a file, in order. Release 1 kept a file of any size whole."""
        path = self._path(name)
        return [path / str(number) for number, _ in enumerate(path.iterdir())] if path.is_dir() else [path]

    def write(self, name: str, stored: codec.Parts) -> None:
        """A file of many blocks that is there already stays as it is, so a damaged one must be removed first."""
        blocks = chunks_of(stored, BLOCK_BYTES)
        if len(first := next(blocks)) < BLOCK_BYTES:
            write_atomically(self._path(name), first)
            self._size_bytes += len(first)
        else:
            self._size_bytes += self._write_folder(self._path(name), chain([first], blocks))

    def remove(self, name: str) -> None:
        self._remove(self._path(name))

    def touch(self, name: str) -> bool:
        """Marks a file as in use, if it is there."""
        try:
            os.utime(self._path(name))
        except OSError:
            return False
        return True

    def note(self, name: str, roots: list[Root]) -> None:
        listed = b"".join(roots)
        self.write(name, codec.pack_parts([_checksum(self.prefix + name, listed), listed]))

    def noted(self, name: str) -> list[Root]:
        """The roots that `note` saved. Empty if the file is damaged, as a claim would be staked on them."""
        try:
            plain = codec.unpack(self.read(name))
        except (OSError, MalformedError):
            return []
        checksum, listed = plain[:_ROOT_BYTES], plain[_ROOT_BYTES:]
        starts = range(0, len(listed), _ROOT_BYTES) if checksum == _checksum(self.prefix + name, listed) else ()
        return [Root(listed[start : start + _ROOT_BYTES]) for start in starts]

    def names(self) -> set[str]:
        return {each.name for each in self._folder.iterdir()}

    def files(self) -> dict[str, StoredFile]:
        found = {}
        with os.scandir(self._folder) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    blocks = Path(entry).iterdir() if entry.is_dir() else [entry]
                    found[entry.name] = StoredFile(sum(each.stat().st_size for each in blocks), entry.stat().st_mtime)
        return found

    def size_bytes(self) -> int:
        """In a large store, what other processes write and remove is counted up to a minute late."""
        if time.monotonic() >= self._size_expires_at:
            self._remember_size(self.files())
        return self._size_bytes

    def free_bytes(self) -> int:
        return shutil.disk_usage(self._folder).free

    def sweep(self, kept: Container[str], used_before: float) -> dict[str, StoredFile]:
        """Removes the files that are neither kept nor in recent use, and returns them."""
        files = self.files()
        stale = {name: each for name, each in files.items() if name not in kept and each.used_at < used_before}
        for name in stale:
            self._remove(self._folder / name)
        self._remember_size({name: each for name, each in files.items() if name not in stale})
        return stale

    def _remember_size(self, files: dict[str, StoredFile]) -> None:
        self._size_bytes = sum(each.size_bytes for each in files.values())
        blocks = len(files) + self._size_bytes // BLOCK_BYTES
        self._size_expires_at = time.monotonic() + min(blocks // _BLOCKS_MEASURED_PER_SECOND, _OLDEST_SIZE_S)

    def _write_folder(self, path: Path, blocks: Iterable[bytes]) -> int:
        with TemporaryDirectory(dir=self._folder, prefix=PARTIAL_PREFIX) as partial:
            size_bytes = sum(Path(partial, str(number)).write_bytes(each) for number, each in enumerate(blocks))
            try:
                Path(partial).rename(path)
            except OSError:
                if not path.exists():
                    raise
            return size_bytes

    def _remove(self, path: Path) -> None:
        with suppress(FileNotFoundError):
            if path.is_dir():
                # A kill must not leave half of a file under its name.
                shutil.rmtree(path.rename(self._folder / f"{PARTIAL_PREFIX}{os.urandom(8).hex()}"))
            else:
                path.unlink()

    def _path(self, name: str) -> Path:
        return self._folder / f"{self.prefix}{name}"


def _checksum(name: str, listed: bytes) -> bytes:
    return sha256(name.encode() + b"\0" + listed).digest()
