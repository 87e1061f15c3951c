"""Reads text files as people save them."""

import codecs
import io
import logging
import re
from collections.abc import Iterable, Iterator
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
_REMEDY = "Save the file as UTF-8, or for training data name its encoding in data.encoding or --encoding"

log = logging.getLogger(__name__)


def read_text(path: Path, max_bytes: int, encoding: str | None = None) -> str:
    try:
        with path.open("rb") as file:
            data = b"" if path.stat().st_size > max_bytes else file.read(max_bytes + 1)
            is_too_big = len(data) > max_bytes or bool(file.read(1))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path") from error
    if is_too_big:
        raise InputError(f"{path}: it is over the limit of {max_bytes >> 20} MiB. Use a smaller file")
    return "".join(decoded(path, [data], guess_encoding(path, [data], encoding)))


def decoded(path: Path, blocks: Iterable[bytes], encoding: str) -> Iterator[str]:
    """The text with no byte-order mark, and with every line ending as `\\n`."""
    decoder, newlines = codecs.getincrementaldecoder(encoding)(), io.IncrementalNewlineDecoder(None, translate=True)
    line, has_begun = 1, False
    for block, is_last in _with_end(blocks):
        state = decoder.getstate()
        try:
            text = newlines.decode(decoder.decode(block, is_last), is_last)
        except UnicodeError as error:
            decoder.setstate(state)
            line += newlines.decode(_before_fault(decoder, block), True).count("\n")
            raise InputError(f"{path}, line {line}: this is not valid {encoding}. {_REMEDY}") from error
        if "\0" in text:
            line += text.count("\n", 0, text.index("\0"))
            raise InputError(f"{path}, line {line}: it has a zero byte, so this is not text. Save it as UTF-8 text")
        yield text if has_begun else text.removeprefix("\ufeff")
        line, has_begun = line + text.count("\n"), has_begun or bool(text)


def guess_encoding(path: Path, blocks: Iterable[bytes], named: str | None = None) -> str:
    """It reads no further than it must. A byte-order mark outranks the `named` one, as files get saved again."""
    decoder, is_ascii = codecs.getincrementaldecoder("utf-8")("ignore"), True
    for number, block in enumerate(blocks):
        if number == 0 and (marked := _by_its_start(block[:_SAMPLE_BYTES])):
            return marked
        if named:
            return named
        # One well-formed multi-byte character is enough to take any bad byte for damage, and report it.
        if not decoder.decode(block).isascii() or _NOT_WESTERN.search(block):
            return "utf-8"
        is_ascii &= block.isascii()
    if is_ascii:
        return "utf-8"
    log.warning("%s is not UTF-8, so it is read as Windows-1252", path)
    return "cp1252"


def _by_its_start(sample: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if sample.startswith(mark):
            return encoding
    even_zeros, odd_zeros = sample[::2].count(0), sample[1::2].count(0)
    if abs(even_zeros - odd_zeros) > len(sample) // 4:
        return "utf-16-be" if even_zeros > odd_zeros else "utf-16-le"
    return None


def _with_end(blocks: Iterable[bytes]) -> Iterator[tuple[bytes, bool]]:
    yield from ((block, False) for block in blocks)
    yield b"", True


def _before_fault(decoder: codecs.IncrementalDecoder, block: bytes) -> str:
    decoder.errors = "replace"
    try:
        return decoder.decode(block, True).partition("\ufffd")[0]
    except UnicodeError:
        return ""
