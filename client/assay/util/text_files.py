"""Reads users' text files, in Unicode or a named encoding, and makes their text safe to print."""

import codecs
import io
import json
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast

from assay.util.errors import InputError

SAVE_AS_UTF8 = 'Save it as UTF-8: choose that under "Save as" in an editor, or "CSV UTF-8" in Excel'

_CHUNK_CHARACTERS = 1 << 16
# Bytes that cannot be decoded become a lone surrogate, which no text holds, so that their line can be counted.
_UNDECODABLE = "\udfff"
codecs.register_error(__name__, lambda error: (_UNDECODABLE, cast(UnicodeDecodeError, error).end))


def read_text(path: Path, max_bytes: int) -> str:
    try:
        with path.open("rb") as file:
            data = b"" if path.stat().st_size > max_bytes else file.read(max_bytes + 1)
            is_too_big = len(data) > max_bytes or bool(file.read(1))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path") from error
    if is_too_big:
        raise InputError(f"{path}: it is over the limit of {max_bytes >> 20} MiB. Use a smaller file")
    return "".join(decoded(path, io.BytesIO(data), json.detect_encoding(data)))


def decoded(path: Path, file: IO[bytes], encoding: str, remedy: str = SAVE_AS_UTF8) -> Iterator[str]:
    """Yields the text in one or more chunks, with every line ending as `\\n`, and closes the file."""
    line, invalid = 1, f"this is not valid {encoding.removesuffix('-sig')}"
    with io.TextIOWrapper(file, encoding, errors=__name__) as reader:
        while True:
            try:
                text = reader.read(_CHUNK_CHARACTERS)
            except UnicodeError as error:  # Such as "utf-16" for a file with no byte-order mark.
                raise InputError(f"{path}, line {line}: {invalid}. {remedy}") from error
            for character, fault in ((_UNDECODABLE, invalid), ("\0", "it has a zero byte, so this is not text")):
                if character in text:
                    line += text.count("\n", 0, text.index(character))
                    raise InputError(f"{path}, line {line}: {fault}. {remedy}")
            yield text
            if len(text) < _CHUNK_CHARACTERS:
                return
            line += text.count("\n")


def toml_error(path: Path, text: str, error: ValueError) -> InputError:
    """Names a character that only looks right, such as the no-break space or the curly quote of a web page."""
    remedy = "Correct that line"
    if place := re.search(r"line (\d+), column (\d+)\)$", str(error)):
        rest = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :]
        if not rest[:1].isascii():
            remedy = f"The {unicodedata.name(rest[0], 'character').lower()} there is not allowed. Type that line again"
        elif rest.startswith("```"):
            remedy = "Remove the lines with ```"
    return InputError(f"{path}: this is not valid TOML: {error}. {remedy}")


def printable(text: str, keeps_lines: bool = True) -> str:
    """Escapes control characters, so that text from a file cannot steer the terminal."""
    return "".join(each if each.isprintable() or (keeps_lines and each == "\n") else ascii(each)[1:-1] for each in text)
