"""What every reader yields: a row's fields, and where it was."""

from pathlib import Path
from typing import Any, NamedTuple

from assay.errors import InputError


class Place(NamedTuple):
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


class Repeated:
    """The value of a field whose name comes twice. It is an error only if that field is read."""


class Record(NamedTuple):
    place: Place
    fields: dict[str, Any]
    """By `key_of` their names."""


def key_of(name: str) -> str:
    return " ".join(name.replace("\ufeff", "").split()).casefold()


def keyed(pairs: Any) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in pairs:
        key = key_of(name)
        fields[key] = Repeated if key in fields else value
    return fields


def is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())
