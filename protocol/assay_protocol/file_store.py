"""Keeps a store's files in one folder. Each is written atomically, and removed once nothing needs it."""

import os
import shutil
from collections.abc import Container
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from assay_engine.errors import MalformedError
from assay_engine.merkle import Root
from assay_protocol import codec
from assay_protocol.atomic_files import write_atomically

_ROOT_BYTES = 32


class FileStore:
    def __init__(self, folder: Path, prefix: str = "") -> None:
        """`prefix` is put before each name that is read or written. Sizes, listings and sweeps cover the folder."""
        self._folder, self.prefix = folder, prefix
        folder.mkdir(parents=True, exist_ok=True)

    def read(self, name: str) -> bytes:
        self.touch(name)
        return self._path(name).read_bytes()

    def write(self, name: str, stored: codec.Parts) -> None:
        write_atomically(self._path(name), stored)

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

    def files(self) -> dict[str, os.stat_result]:
        found = {}
        for path in self._folder.iterdir():
            with suppress(FileNotFoundError):
                found[path.name] = path.stat()
        return found

    def size_bytes(self) -> int:
        return sum(each.st_size for each in self.files().values())

    def free_bytes(self) -> int:
        return shutil.disk_usage(self._folder).free

    def sweep(self, kept: Container[str], used_before: float) -> int:
        """Removes the files that are neither kept nor in recent use, and returns how many."""
        stale = [name for name, each in self.files().items() if name not in kept and each.st_mtime < used_before]
        for name in stale:
            (self._folder / name).unlink(missing_ok=True)
        return len(stale)

    def _path(self, name: str) -> Path:
        return self._folder / f"{self.prefix}{name}"


def _checksum(name: str, listed: bytes) -> bytes:
    return sha256(name.encode() + b"\0" + listed).digest()
