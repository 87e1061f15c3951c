"""Reads text files as people save them."""

import codecs
import logging
import re
from pathlib import Path

from assay.errors import InputError

# UTF-32 comes first, as its little-endian mark starts with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_SAMPLE_BYTES = 1 << 16
# Western text has accents here and there. Other scripts in a legacy encoding have long runs of high bytes.
_NOT_WESTERN = re.compile(rb"[\x80-\xff]{4}")

log = logging.getLogger(__name__)


def read_text(path: Path, max_bytes: int, encoding: str | None = None) -> str:
    """The file's text with no byte-order mark, and with every line ending as `\\n`."""
    try:
        with path.open("rb") as file:
            data = b"" if path.stat().st_size > max_bytes else file.read(max_bytes + 1)
            is_too_big = len(data) > max_bytes or bool(file.read(1))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path") from error
    if is_too_big:
        raise InputError(f"{path}: it is over the limit of {max_bytes >> 20} MiB. Use a smaller file")

    encoding = encoding or _guess(path, data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        remedy = "Save the file as UTF-8, or for training text name its encoding in data.encoding"
        raise InputError(f"{path}, line {line}: this is not valid {encoding}. {remedy}") from error
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(f"{path}, line {line}: it has a zero byte, so this is not text. Save it as UTF-8 text")
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _guess(path: Path, data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    sample = data[:_SAMPLE_BYTES]
    even_zeros, odd_zeros = sample[::2].count(0), sample[1::2].count(0)
    if abs(even_zeros - odd_zeros) > len(sample) // 4:
        return "utf-16-be" if even_zeros > odd_zeros else "utf-16-le"
    # One well-formed multi-byte character is enough to take any bad byte for damage, and report it.
    if data.isascii() or not data.decode("utf-8", "ignore").isascii() or _NOT_WESTERN.search(data):
        return "utf-8"
    log.warning("%s is not UTF-8, so it is read as Windows-1252", path)
    return "cp1252"
