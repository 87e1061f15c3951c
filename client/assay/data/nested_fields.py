"""Brings the nested fields that a job reads up to the top of their row, under dotted keys such as `answer.text`."""

from collections.abc import Collection, Iterator
from typing import Any

from assay.data.json_rows import parsed
from assay.data.records import Record, RowLocation, keyed


def flattened(record: Record, paths: Collection[str]) -> Iterator[Record]:
    """A path that crosses a list gives a record for each of its items, unless it picks one by number."""
    for fields in _flattened(record.fields, paths, record.place, None):
        yield Record(record.place, fields)


def _flattened(
    fields: dict[str, Any], paths: Collection[str], place: RowLocation, crossed: str | None
) -> Iterator[dict[str, Any]]:
    """`crossed` is the key of the list that these fields are one item of."""
    for key, path in _leads(fields, paths):
        value = parsed(fields[key], place)
        rest = {name: each for name, each in fields.items() if name != key}
        if isinstance(value, list) and path[len(key) + 1 :].partition(".")[0].isdecimal():
            value = {str(number): each for number, each in enumerate(value)}
        if isinstance(value, dict):
            inner = keyed((f"{key}.{name}", each) for name, each in value.items())
            yield from _flattened(inner | rest, paths, place, crossed)
            return
        if isinstance(value, list) and value:
            if crossed is not None and not f"{key}.".startswith(f"{crossed}."):
                remedy = f'In data.columns, pick an item of one by its number, as in "{key}.0"'
                raise place.error(f"{crossed!r} and {key!r} are both lists, so their items cannot be paired. {remedy}")
            for item in value:
                yield from _flattened(rest | {key: item}, paths, place, key)
            return
    yield fields


def _leads(fields: dict[str, Any], paths: Collection[str]) -> Iterator[tuple[str, str]]:
    """Each path that the fields lack, with the key that it may lie under."""
    for path in sorted(paths):
        key = path
        while key and key not in fields:
            key = key.rpartition(".")[0]
        if key and key != path:
            yield key, path
