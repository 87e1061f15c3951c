"""Reads and writes files that hold secrets. Only their user can read them, and writes are atomic."""

import os
import shlex
import stat
from pathlib import Path

from assay.util.errors import InputError
from assay.util.warning_log import warn
from assay_protocol.atomic_files import write_atomically

_MAX_BYTES = 1 << 16


def read_private(path: Path) -> bytes:
    """The path may be a pipe. Loose permissions only warn, as a node that refused to start could lose a dispute."""
    try:
        with path.open("rb") as file:
            mode, data = os.fstat(file.fileno()).st_mode, file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path") from error
    if len(data) > _MAX_BYTES:
        raise InputError(f"{path}: it is over {_MAX_BYTES >> 10} KiB, too big for a key or a password. Check the path")
    if stat.S_ISREG(mode) and mode & 0o066:
        warn(f"other users can open {path}. Run: chmod 600 {shlex.quote(str(path))}")
    return data


def write_private(path: Path, content: str | bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_atomically(path, os.fsencode(content) if isinstance(content, str) else content, fsync=True)
