"""What every reader yields: a row's fields, and where it was."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from assay.config.row_shapes import key_of
from assay.util.errors import InputError

_NOT_TEXT = re.compile("[\0\ud800-\udfff]")


class RowLocation(NamedTuple):
    path: Path
    row: int
    """From 1, not counting headers and blank rows."""
    line: int | None = None

    def __str__(self) -> str:
        return (
            f"{self.path}, row {self.row}" if self.line is None else f"{self.path}, line {self.line} (row {self.row})"
        )

    def error(self, message: str) -> InputError:
        return InputError(f"{self}: {message}")


class Number(str):
    """A number, kept as it was typed, so that `1.50` is trained as that."""


class Repeated:
    """The value of a field whose name comes twice. It is an error only if that field is read."""


class Skipped:
    """The value of a Parquet column that was not read."""


class Record(NamedTuple):
    place: RowLocation
    fields: dict[str, Any]
    """By `key_of` their names. Objects inside them keep their names as written."""


def object_of(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in pairs:
        fields[name] = Repeated if name in fields else value
    return fields


def keyed(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    return object_of([(key_of(name), value) for name, value in pairs])


def is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def is_empty(value: Any) -> bool:
    return is_blank(value) or value in ([], {})


def text_of(value: Any, name: str, place: RowLocation) -> str:
    """Raises `InputError` unless the value is a string, a number or a boolean."""
    if isinstance(value, str):
        if _NOT_TEXT.search(value):
            raise place.error(f"{name} holds a zero byte, or half of a character. Remove that")
        return str(value)
    if isinstance(value, bool):
        return str(value).lower()
    if value is Repeated:
        raise place.error(f"{name} is given twice. Rename or remove one")
    if value is None:
        raise place.error(f"{name} is null. Give it text, or remove the row")
    remedy = 'Save one record for each row, or name a part of it in data.columns, with a path such as "answer.text"'
    raise place.error(f"{name} is {'a list' if isinstance(value, list) else 'an object'}, and not text. {remedy}")


def json_of(value: Any, name: str, place: RowLocation) -> Any:
    """The value as `json.loads` would give it, which is how a chat template expects a tool or its arguments."""
    if isinstance(value, dict):
        return {
            text_of(key, name, place): json_of(each, f"{key[:40]!r} in {name}", place) for key, each in value.items()
        }
    if isinstance(value, list):
        return [json_of(each, name, place) for each in value]
    if isinstance(value, Number):
        try:
            return json.loads(value)
        except ValueError:
            raise place.error(f"{name} has a number that JSON cannot hold. Put it in quotes") from None
    return value if value is None or isinstance(value, bool) else text_of(value, name, place)
