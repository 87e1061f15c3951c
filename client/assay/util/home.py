"""Finds the home, which is the folder where Assay keeps its keys, caches and node data."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from assay.util.errors import InputError
from assay.util.format_version import format_fault
from assay_protocol.disk_cache import DiskCache

if TYPE_CHECKING:
    from assay_node.service.data_dir import DataDir


def home() -> Path:
    folder = Path(os.environ.get("ASSAY_HOME") or "~/.assay").expanduser().absolute()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}. Set ASSAY_HOME to a folder that you can write to") from error
    _check_format(folder / "format")
    return folder


def _check_format(note: Path) -> None:
    """The format covers the home's layout and its one-line files. A home that names none has format 1."""
    if note.exists():
        text = note.read_bytes()[:32].strip()
        if fault := format_fault(int(text) if text.isdigit() else None):
            raise InputError(f"{note}: {fault}")


def data_dir() -> "DataDir":
    """The data directory of this home's node."""
    # It loads pydantic, which is too slow for `assay --help`.
    from assay_node.service.data_dir import DataDir

    return DataDir(home() / "node")


def compile_cache() -> DiskCache:
    """Traced programs, and the machine code that back ends make of them."""
    return DiskCache(home() / "cache")


@contextmanager
def scratch_folder(purpose: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix=f"{purpose}-", dir=home(), ignore_cleanup_errors=True) as name:
        yield Path(name)
