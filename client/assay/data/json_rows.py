"""Reads JSON Lines, a JSON list of rows, or such a list under one key. One row is in memory at a time."""

import json
import re
from collections.abc import Iterator
from typing import Any

from assay.data.open_files import MAX_NESTING, MAX_ROW_CHARACTERS, TOO_LONG, DataFile
from assay.data.records import Number, Record, RowLocation, is_blank, keyed, object_of

# NaN is how pandas writes an empty cell.
_DECODER = json.JSONDecoder(
    object_pairs_hook=object_of, parse_int=Number, parse_float=Number, parse_constant=lambda _: None
)
_TO_BRACKET = re.compile(r'(?:[^"\[\]{}]++|"(?:[^"\\\n]++|\\.)*+")*+([\[\]{}])')
# Files that were joined end to end have a byte-order mark before each part.
_GAP = re.compile(r"[\s\ufeff]*")
_PYTHON_OBJECT = re.compile(r"[\[{]+'")
_WRAPPER = re.compile(r'\{\s*"(?:data|rows|train|examples|records|items)"\s*:\s*\[(?=\s*\{)', re.IGNORECASE)


def parse_row(text: str, place: RowLocation, start: int = 0) -> tuple[Any, int]:
    """The list or object at `start`, and where it ends. Nesting is bounded first, as the decoder would not."""
    limit, depth, end = start + MAX_ROW_CHARACTERS, 0, start
    while bracket := _TO_BRACKET.match(text, end, limit):
        depth, end = depth + (1 if bracket[1] in "[{" else -1), bracket.end()
        if not 0 < depth <= MAX_NESTING:
            break
    row = text[start : end if bracket else limit]
    try:
        value, length = _DECODER.raw_decode(row)
    except json.JSONDecodeError as error:
        is_cut = error.pos >= len(row) - len("\\ud83d\\ude00") or error.msg.startswith("Unterminated")
        if depth > MAX_NESTING and error.pos == len(row):
            raise place.error(f"it nests more than {MAX_NESTING} deep. Flatten it") from None
        if len(row) == MAX_ROW_CHARACTERS and is_cut:
            raise place.error(TOO_LONG) from None
        below = f"line {(place.line or 1) + error.lineno - 1}, " if error.lineno > 1 else ""
        fault = f"{error.msg.removesuffix(' at')} at {below}column {error.colno}"
        raise place.error(f"this is not valid JSON: {fault}. Correct the row, or remove it") from None
    return value, start + length


def parsed(value: Any, place: RowLocation) -> Any:
    """A list or an object that is written as JSON text, as in a CSV cell. Any other value comes back as it is."""
    if not isinstance(value, str) or not (cell := value.strip()).startswith(("[", "{")):
        return value
    if _PYTHON_OBJECT.match(cell):
        remedy = "Save the table as JSON Lines or Parquet, or write that value as JSON"
        raise place.error(f"it has a list or an object as Python prints it, with single quotes. {remedy}")
    inner, end = parse_row(cell, place)
    return inner if end == len(cell) else value


class _Cursor:
    def __init__(self, file: DataFile) -> None:
        self._file, self._chunks, self._line = file, file.text(), 1
        self.text, self.at, self.rows = "", 0, 0

    @property
    def place(self) -> RowLocation:
        return RowLocation(self._file.path, self.rows + 1, self._line)

    def move_to(self, at: int) -> None:
        self._line += self.text.count("\n", self.at, at)
        self.at = at

    def peek(self) -> str:
        """The next character that is not a space. A whole row's worth of text is then in view."""
        while True:
            self._fill()
            gap = _GAP.match(self.text, self.at)
            if not gap or not gap[0]:
                return self.text[self.at : self.at + 1]
            self.move_to(gap.end())

    def take(self, character: str) -> bool:
        if is_next := self.peek() == character:
            self.at += 1
        return is_next

    def _fill(self) -> None:
        if len(self.text) - self.at > MAX_ROW_CHARACTERS or (first := next(self._chunks, None)) is None:
            return
        parts = [self.text[self.at :], first]
        while sum(map(len, parts)) < 2 * MAX_ROW_CHARACTERS and (chunk := next(self._chunks, None)) is not None:
            parts.append(chunk)
        self.text, self.at = "".join(parts), 0


def json_records(file: DataFile) -> Iterator[Record]:
    cursor, is_lines = _Cursor(file), {".jsonl", ".ndjson"} & {each.lower() for each in file.path.suffixes}
    while cursor.peek():
        if wrapper := cursor.rows == 0 and not is_lines and _WRAPPER.match(cursor.text, cursor.at):
            cursor.move_to(wrapper.end())
            yield from _listed(cursor)
            if not cursor.take("}"):
                raise cursor.place.error("more follows the list of rows. Save that list alone")
        elif cursor.take("["):
            yield from _listed(cursor)
        else:
            yield from _row(cursor)


def _listed(cursor: _Cursor) -> Iterator[Record]:
    while not cursor.take("]"):
        if not cursor.peek():
            raise cursor.place.error("the file ends inside its list, so it may have been cut short. Save it again")
        yield from _row(cursor)


def _row(cursor: _Cursor) -> Iterator[Record]:
    if cursor.peek() != "{":
        found = cursor.text[cursor.at : cursor.at + 30].partition("\n")[0]
        remedy = 'Write each row as an object, such as {"text": "..."}'
        raise cursor.place.error(f"{found!r} does not start a JSON object. {remedy}")
    place = cursor.place
    fields, end = parse_row(cursor.text, place, cursor.at)
    cursor.move_to(end)
    cursor.take(",")
    if not all(map(is_blank, fields.values())):
        cursor.rows += 1
        yield Record(place, keyed(fields.items()))
