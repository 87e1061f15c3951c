"""Caches traced programs on disk, under a hash of everything that decides them."""

import json
import struct
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from hashlib import sha256
from importlib import metadata
from pathlib import Path

import assay
import assay_engine
from assay.util.home import compile_cache
from assay_engine.compiler.constant_folding import Folding
from assay_engine.encoding import decode_program, encode_program
from assay_engine.program import Program

_LIBRARIES = ("numpy", "peft", "torch", "transformers")
_TRACED_FOLDERS = ("config", "inference", "models", "training")
_LENGTH = struct.Struct(">Q")


@dataclass(frozen=True)
class TracedPrograms:
    programs: list[Program]
    indices: list[list[int]]
    """Positions in the programs or their inputs that the caller needs beside them."""

    @staticmethod
    def of(folding: Folding, *indices: list[int]) -> "TracedPrograms":
        return TracedPrograms([folding.program, *filter(None, [folding.derivation])], [list(folding.kept), *indices])

    @property
    def folding(self) -> Folding:
        """The constant folding that was given to `of`."""
        program, *derivation = self.programs
        return Folding(program, derivation[0] if derivation else None, tuple(self.indices[0]))


def cached(description: object, build: Callable[[], TracedPrograms]) -> TracedPrograms:
    """`description` is plain data that, with Assay's sources and its libraries, decides what `build` returns."""
    key = sha256(_toolchain() + json.dumps(description, sort_keys=True, default=repr).encode()).hexdigest()
    store = compile_cache()
    if entry := store.get(key):
        indices, *programs = _split(entry)
        return TracedPrograms([decode_program(each) for each in programs], json.loads(indices))
    traced = build()
    store.put(key, _joined([json.dumps(traced.indices).encode(), *map(encode_program, traced.programs)]))
    return traced


@cache
def _toolchain() -> bytes:
    engine, client = (Path(str(each.__file__)).parent for each in (assay_engine, assay))
    sources = [
        *engine.glob("*.py"),
        *engine.glob("compiler/**/*.py"),
        *(path for folder in _TRACED_FOLDERS for path in client.glob(f"{folder}/**/*.py")),
    ]
    parts = [path.read_bytes() for path in sorted(sources)] + [metadata.version(each).encode() for each in _LIBRARIES]
    return sha256(_joined(parts)).digest()


def _joined(parts: list[bytes]) -> bytes:
    return b"".join(_LENGTH.pack(len(each)) + each for each in parts)


def _split(data: bytes) -> list[bytes]:
    parts, start = [], 0
    while start < len(data):
        end = start + _LENGTH.size + _LENGTH.unpack_from(data, start)[0]
        parts.append(data[start + _LENGTH.size : end])
        start = end
    return parts
