"""Traced programs on disk. The cache only saves time: whatever goes wrong with it, the programs are traced again."""

import json
import logging
import os
import struct
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from hashlib import sha256
from importlib import metadata
from pathlib import Path

import assay
import assay_engine
from assay.home import home
from assay_engine.encoding import decode_program, encode_program
from assay_engine.errors import AssayError, MalformedError
from assay_engine.program import Program
from assay_protocol import codec

MAX_CACHE_BYTES = 1 << 29

_LIBRARIES = ("numpy", "peft", "torch", "transformers")
_LENGTH = struct.Struct(">Q")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Traced:
    programs: list[Program]
    indices: list[list[int]]
    """Positions in the programs or their inputs that the caller needs beside them."""


def cached(description: object, build: Callable[[], Traced]) -> Traced:
    """`description` is plain data that, with Assay's sources and its libraries, decides what `build` returns."""
    key = sha256(_toolchain() + json.dumps(description, sort_keys=True, default=repr).encode()).digest()
    with suppress(OSError, AssayError):
        return _load(key)
    traced = build()
    try:
        _store(key, traced)
    except (OSError, AssayError) as error:
        log.warning("The traced programs were not cached: %s", error)
    return traced


@cache
def _toolchain() -> bytes:
    engine, client = (Path(str(each.__file__)).parent for each in (assay_engine, assay))
    sources = [
        *engine.glob("*.py"),
        *engine.glob("compiler/**/*.py"),
        *client.glob("*.py"),
        *client.glob("methods/*.py"),
    ]
    parts = [path.read_bytes() for path in sorted(sources)] + [metadata.version(each).encode() for each in _LIBRARIES]
    return sha256(_joined(parts)).digest()


def _path(key: bytes) -> Path:
    return home() / "programs" / key.hex()


def _load(key: bytes) -> Traced:
    path = _path(key)
    with path.open("rb") as file:
        plain = codec.unpack(file.read(MAX_CACHE_BYTES))
    # The key is inside the checksum, so that a file under another's name is damage too.
    if plain[:32] != sha256(key + plain[32:]).digest():
        raise MalformedError(f"{path} is damaged")
    indices, *programs = _split(plain[32:])
    with suppress(OSError):
        os.utime(path)
    return Traced([decode_program(each) for each in programs], json.loads(indices))


def _store(key: bytes, traced: Traced) -> None:
    path = _path(key)
    plain = _joined([json.dumps(traced.indices).encode(), *map(encode_program, traced.programs)])
    stored = codec.pack(sha256(key + plain).digest() + plain)
    if len(stored) > MAX_CACHE_BYTES:
        return
    path.parent.mkdir(exist_ok=True)
    _evict(path.parent, MAX_CACHE_BYTES - len(stored))
    # Renaming is atomic, and rival writers have the same bytes. A part left by a crash is evicted in its turn.
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".partial-", delete=False) as file:
        file.write(stored)
    Path(file.name).replace(path)


def _evict(folder: Path, room_bytes: int) -> None:
    """Keeps the files that were used last."""
    found = []
    for path in folder.iterdir():
        with suppress(FileNotFoundError):
            found.append((path.stat(), path))
    for status, path in sorted(found, key=lambda each: -each[0].st_mtime_ns):
        room_bytes -= status.st_size
        if room_bytes < 0:
            path.unlink(missing_ok=True)


def _joined(parts: list[bytes]) -> bytes:
    return b"".join(_LENGTH.pack(len(each)) + each for each in parts)


def _split(data: bytes) -> list[bytes]:
    parts, start = [], 0
    while start < len(data):
        end = start + _LENGTH.size + _LENGTH.unpack_from(data, start)[0]
        parts.append(data[start + _LENGTH.size : end])
        start = end
    return parts
