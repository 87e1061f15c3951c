"""A cache of bytes in a folder of bounded size. It only saves time, so any failure counts as a miss."""

import logging
import os
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from assay_engine.errors import MalformedError
from assay_protocol import codec
from assay_protocol.atomic_files import write_atomically

MAX_CACHE_BYTES = 1 << 29

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DiskCache:
    folder: Path
    max_bytes: int = MAX_CACHE_BYTES

    def get(self, key: str) -> bytes | None:
        path = self._path(key)
        try:
            with path.open("rb") as file:
                plain = codec.unpack(file.read(min(path.stat().st_size, self.max_bytes)))
        except (OSError, MalformedError):
            return None
        checksum, data = plain[:32], plain[32:]
        with suppress(OSError):
            os.utime(path)
        return data if checksum == _checksum(key, data) else None

    def put(self, key: str, data: bytes) -> None:
        stored = codec.pack(_checksum(key, data) + data)
        if len(stored) > self.max_bytes:
            return
        try:
            self.folder.mkdir(exist_ok=True)
            self._evict(self.max_bytes - len(stored))
            # A partial file that a crash leaves is evicted in its turn.
            write_atomically(self._path(key), stored)
        except OSError as error:
            log.warning("What was compiled was not cached in %s: %s", self.folder, error.strerror)

    def _path(self, key: str) -> Path:
        return self.folder / sha256(key.encode()).hexdigest()

    def _evict(self, room_bytes: int) -> None:
        """Keeps the files that were used last."""
        found = []
        for path in self.folder.iterdir():
            with suppress(FileNotFoundError):
                found.append((path.stat(), path))
        for status, path in sorted(found, key=lambda each: -each[0].st_mtime_ns):
            room_bytes -= status.st_size
            if room_bytes < 0:
                path.unlink(missing_ok=True)


def _checksum(key: str, data: bytes) -> bytes:
    """Covers the key too, so that a file under another's name counts as damage."""
    return sha256(sha256(key.encode()).digest() + data).digest()
