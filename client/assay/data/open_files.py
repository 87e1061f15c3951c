"""Opens a data file, and decompresses it if need be."""

import bz2
import codecs
import gzip
import io
import json
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path, PurePosixPath
from typing import IO, Any

from assay.util.errors import InputError
from assay.util.text_files import SAVE_AS_UTF8, decoded

MAX_DATA_BYTES = 1 << 30
"""Of all a job's files, once they are unpacked."""
MAX_ROW_CHARACTERS = 1 << 20
MAX_NESTING = 32
TOO_LONG = f"a row may have {MAX_ROW_CHARACTERS:,} characters at most. Split it, or close a quote that was left open"
TOO_MUCH = f"a job's data may have {MAX_DATA_BYTES >> 30} GiB at most, once unpacked. Train on a part of it"

_BLOCK_BYTES = 1 << 16
_PACKED_SUFFIXES = (".gz", ".gzip", ".bz2", ".xz", ".zst", ".zstd", ".zip")
_MARKED_ENCODINGS = ("utf-8-sig", "utf-16", "utf-32")
_NAME_THE_ENCODING = (
    f"{SAVE_AS_UTF8}. Or name its encoding in data.encoding (--encoding, for `job init` and `lane commit`), "
    "such as cp1252 for Western European text, cp1250 for Central European or cp1251 for Cyrillic"
)
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, NotImplementedError, RuntimeError)


class Format(Enum):
    TEXT = auto()
    JSON = auto()
    CSV = auto()
    PARQUET = auto()


_FORMATS = {
    ".txt": Format.TEXT,
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), Format.JSON),
    **dict.fromkeys((".csv", ".tsv"), Format.CSV),
    ".parquet": Format.PARQUET,
}
SUFFIXES = ", ".join(_FORMATS)


@dataclass(frozen=True)
class DataFile:
    path: Path
    format: Format
    size_bytes: int
    encoding: str
    has_byte_order_mark: bool = False

    @staticmethod
    def of(path: Path, encoding: str | None, room_bytes: int = MAX_DATA_BYTES) -> "DataFile":
        """It is unpacked once, to be measured, so that one past the limit is refused before any row is read."""
        form = _format_of(path)
        size_bytes = path.stat().st_size
        if size_bytes <= room_bytes and is_compressed(path):
            size_bytes = 0
            for block in blocks(path):
                if (size_bytes := size_bytes + len(block)) > room_bytes:
                    break
        if size_bytes > room_bytes:
            raise InputError(f"{path}: {TOO_MUCH}")
        if form is Format.PARQUET:
            return DataFile(path, form, size_bytes, "")
        unicode = json.detect_encoding(next(blocks(path), b""))
        # A byte-order mark outranks the named encoding, as files get saved again.
        if unicode in _MARKED_ENCODINGS:
            return DataFile(path, form, size_bytes, unicode, has_byte_order_mark=True)
        if encoding:
            _check_not_utf8(path, encoding)
        return DataFile(path, form, size_bytes, encoding or unicode)

    def text(self) -> Iterator[str]:
        remedy = SAVE_AS_UTF8 if self.has_byte_order_mark else _NAME_THE_ENCODING
        with _opened(self.path) as (file, _):
            yield from decoded(self.path, file, self.encoding, remedy)


def blocks(path: Path) -> Iterator[bytes]:
    with _opened(path) as (file, _):
        while block := file.read(_BLOCK_BYTES):
            yield block


def is_compressed(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(10).startswith((*_UNPACKERS, _ZIP))


def has_data_suffix(path: Path) -> bool:
    """Whether its name is that of a data file. A zip's format is known only once it is opened."""
    suffix = path.suffix.lower()
    return suffix == ".zip" or (Path(path.stem).suffix.lower() if suffix in _PACKED_SUFFIXES else suffix) in _FORMATS


def _check_not_utf8(path: Path, encoding: str) -> None:
    """Most legacy encodings accept any bytes, so they would garble a UTF-8 file without an error."""
    if codecs.lookup(encoding).name.startswith("utf-8"):
        return
    try:
        is_ascii = {each.isascii() for each in codecs.iterdecode(blocks(path), "utf-8")} <= {True}
    except UnicodeDecodeError:
        return
    if not is_ascii:
        remedy = f"Leave data.encoding out, and save any file that is in {encoding} as UTF-8"
        raise InputError(f"{path}: it is valid UTF-8, and reading it as {encoding} would garble it. {remedy}")


def _zstandard(file: IO[bytes]) -> Any:
    import pyarrow

    return pyarrow.CompressedInputStream(file, "zstd")


class _Streams(io.RawIOBase):
    """Streams one after another. `bz2.open` and `lzma.open` stop without a word at a later one that starts badly."""

    def __init__(self, file: IO[bytes], new_decompressor: Callable[[], Any]) -> None:
        self._file, self._new, self._stream = file, new_decompressor, new_decompressor()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while True:
            if self._stream.eof:
                packed = self._stream.unused_data.lstrip(b"\0")
                while not packed and (more := self._file.read(_BLOCK_BYTES)):
                    packed = more.lstrip(b"\0")
                if not packed:
                    return 0
                self._stream = self._new()
            elif not self._stream.needs_input:
                packed = b""
            elif not (packed := self._file.read(_BLOCK_BYTES)):
                raise EOFError("it is cut short")
            if data := self._stream.decompress(packed, len(buffer)):
                buffer[: len(data)] = data
                return len(data)


def _bzip2(file: IO[bytes]) -> Any:
    return io.BufferedReader(_Streams(file, bz2.BZ2Decompressor))


def _xz(file: IO[bytes]) -> Any:
    return io.BufferedReader(_Streams(file, lzma.LZMADecompressor))


_ZIP = b"PK\x03\x04"
_UNPACKERS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    **{b"BZh%d1AY&SY" % level: _bzip2 for level in range(1, 10)},
    b"\xfd7zXZ\x00": _xz,
    b"\x28\xb5\x2f\xfd": _zstandard,
    # A frame to be skipped, which pzstd writes first.
    b"\x50\x2a\x4d\x18": _zstandard,
}


@contextmanager
def _opened(path: Path) -> Iterator[tuple[IO[bytes], str]]:
    """With the name that says its format. Its first bytes decide how it is unpacked, as browsers unpack silently."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path}: it is not a file. Name each data file")
    with ExitStack() as stack:
        try:
            file = stack.enter_context(path.open("rb"))
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}. Check the path") from error
        is_suffixed = path.suffix.lower() in _PACKED_SUFFIXES
        name, start = path.stem if is_suffixed else path.name, file.peek(10)
        try:
            if start.startswith(_ZIP):
                archive = stack.enter_context(zipfile.ZipFile(file))
                name = _only_member(path, archive)
                yield stack.enter_context(archive.open(name)), name
            else:
                unpack = next((each for magic, each in _UNPACKERS.items() if start.startswith(magic)), None)
                yield stack.enter_context(unpack(file)) if unpack else file, name
        except _DAMAGE as error:
            raise InputError(f"{path}: it cannot be unpacked ({str(error)[:100]}). Save or fetch it again") from error


def _only_member(path: Path, archive: zipfile.ZipFile) -> str:
    if {"xl/workbook.xml", "content.xml"} & set(archive.namelist()):
        raise InputError(f"{path}: this is a spreadsheet's own format. Save the sheet as CSV")
    members = ((each, PurePosixPath(each)) for each in archive.namelist() if not each.endswith("/"))
    names = [name for name, each in members if each.suffix.lower() in _FORMATS and not each.name.startswith(".")]
    if len(names) != 1:
        raise InputError(f"{path}: it holds {len(names)} data files. Unpack it, and name those that you want")
    return names[0]


def _format_of(path: Path) -> Format:
    with _opened(path) as (_, name):
        form = _FORMATS.get(PurePosixPath(name).suffix.lower())
    if form is None:
        raise InputError(f"{path}: its name does not say its format. Save it as one of {SUFFIXES}")
    return form
