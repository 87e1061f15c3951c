"""Writes a file whole or not at all, so that neither a reader nor a crash finds a part of one."""

import os
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

PARTIAL_PREFIX = ".partial-"
_ABANDONED_S = 600


def write_atomically(path: Path, content: bytes | Iterable[bytes | memoryview], *, fsync: bool = False) -> None:
    """Only the file's owner can open it. Of several writers at once, the last to finish wins.

    Parts are written as they come. With `fsync` the file also survives a power cut. The folder must exist.
    """
    descriptor, partial = tempfile.mkstemp(dir=path.parent, prefix=PARTIAL_PREFIX)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.writelines([content] if isinstance(content, bytes) else content)
            if fsync:
                file.flush()
                os.fsync(descriptor)
        Path(partial).replace(path)
    finally:
        Path(partial).unlink(missing_ok=True)
    if fsync:
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def remove_abandoned(folder: Path) -> None:
    """Removes the partial files that killed writers left. A recent one stays, as it may still be being written."""
    for path in folder.glob(f"{PARTIAL_PREFIX}*"):
        with suppress(OSError):
            if path.stat().st_mtime < time.time() - _ABANDONED_S:
                path.unlink()
