"""Reads CSV and TSV. The header is the first row that names the wanted columns, and it decides the separator."""

import csv
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

from assay.config.row_shapes import key_of
from assay.data.open_files import MAX_ROW_CHARACTERS, TOO_LONG, DataFile
from assay.data.records import Record, RowLocation, is_blank, keyed
from assay.util.errors import InputError

IsHeader = Callable[[Collection[str]], bool]

_SEPARATORS = ",;\t|"
# No text holds it, so a file of one column keeps its commas.
_NO_SEPARATOR = "\0"
_HEAD_LINES = 50


@dataclass(frozen=True)
class CsvHeader:
    line: int
    names: list[str]
    separator: str
    is_spaced: bool
    has_quotes: bool = True

    @property
    def keys(self) -> list[str]:
        return list(map(key_of, self.names))

    def rows(self, file: DataFile) -> Iterator[tuple[int, list[str]]]:
        """The rows below it, each with the line that it starts on."""
        source = _SizeLimitedLines(islice(_lines(file), self.line, None))
        quoting = csv.QUOTE_MINIMAL if self.has_quotes else csv.QUOTE_NONE
        reader = csv.reader(
            source,
            delimiter=self.separator,
            skipinitialspace=self.is_spaced,
            quoting=quoting,  # type: ignore[arg-type]
            strict=True,
        )
        while True:
            line, source.used = self.line + reader.line_num + 1, 0
            try:
                yield line, next(reader)
            except StopIteration:
                return
            except csv.Error as error:
                raise _BrokenRowError(line, is_long=source.used > MAX_ROW_CHARACTERS) from error


class _BrokenRowError(Exception):
    def __init__(self, line: int, is_long: bool) -> None:
        self.line, self.is_long = line, is_long


class _SizeLimitedLines:
    """Limits a row's size, as the csv module limits only a field's."""

    def __init__(self, lines: Iterable[str]) -> None:
        self._lines, self.used = lines, 0

    def __iter__(self) -> Iterator[str]:
        for line in self._lines:
            self.used += len(line)
            if self.used > MAX_ROW_CHARACTERS:
                raise csv.Error
            yield line


def find_header(file: DataFile, is_header: IsHeader) -> CsvHeader | None:
    """If no row will do, the first with several cells, so that a message can list its names."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    head, above, start = list(islice(_lines(file), _HEAD_LINES)), list[CsvHeader](), 0
    title = None
    while start < len(head):
        readings = sorted(_readings(start, head), key=lambda each: -len(each.names))
        found = next((each for each in readings if is_header(each.keys)), None)
        if found and _filled(found) == 1 < len(found.names):
            # It may be a title that a spreadsheet has padded.
            title = title or found
        elif found and not _is_data(found, above, is_header):
            return found
        above += readings[:1]
        start = readings[0].line if readings else start + 1
    return title or next((each for each in above if _filled(each) > 1), above[0] if above else None)


def _is_data(row: CsvHeader, above: list[CsvHeader], is_header: IsHeader) -> bool:
    """One cell that says "text" does not make a header of a row that has its like above it."""
    return any(is_header([key]) for key in row.keys) and any(_filled(each) >= max(_filled(row), 2) for each in above)


def table_records(file: DataFile, is_header: IsHeader, warn: Callable[[str], None]) -> Iterator[Record]:
    if (header := find_header(file, is_header)) is None:
        return
    if header.separator == "\t" and _has_bare_quotes(file, header):
        warn(f"{file.path} has quotes that do not enclose a cell, so all its quotes are read as text")
        header = replace(header, has_quotes=False)
    header = replace(header, is_spaced=header.is_spaced and _is_spaced_throughout(file, header))
    keys, count = header.keys, 0
    width = max(number for number, key in enumerate(keys, start=1) if key)
    try:
        for line, cells in header.rows(file):
            if all(map(is_blank, cells)) or (width > 1 and [key_of(cell) for cell in cells] == keys):
                continue
            count += 1
            place = RowLocation(file.path, count, line)
            if not all(map(is_blank, cells[width:])):
                fault = f"it has {len(cells)} cells, and the header on line {header.line} has {width}"
                raise place.error(f"{fault}. Put a cell that holds {header.separator!r} in double quotes")
            yield Record(place, keyed(zip(header.names[:width], cells, strict=False)))
    except _BrokenRowError as error:
        fault = "its double quotes do not pair up. Put the whole cell in quotes, and double each one inside it"
        raise RowLocation(file.path, count + 1, error.line).error(TOO_LONG if error.is_long else fault) from None


def _filled(header: CsvHeader) -> int:
    return sum(not is_blank(name) for name in header.names)


def _readings(start: int, head: list[str]) -> list[CsvHeader]:
    """The row that begins on that line, by each separator that splits it. A quoted name may span lines."""
    found: list[CsvHeader] = []
    for separator in () if head[start].lower().startswith("sep=") else (*_SEPARATORS, _NO_SEPARATOR):
        is_spaced = head[start].count(f"{separator} ") == head[start].count(separator) > 0
        reader = csv.reader(head[start:], delimiter=separator, skipinitialspace=is_spaced, strict=True)
        with suppress(csv.Error):
            names = next(reader)
            if any(map(key_of, names)) and (len(names) > 1 or (separator == _NO_SEPARATOR and not found)):
                found.append(CsvHeader(start + reader.line_num, names, separator, is_spaced))
    return found


def _is_spaced_throughout(file: DataFile, header: CsvHeader) -> bool:
    """Only then is a space after the separator layout, and not the start of a cell's text."""
    lines = (each.strip() for each in islice(_lines(file), header.line, header.line + _HEAD_LINES))
    return all(f"{header.separator} " in each for each in lines if header.separator in each.rstrip(header.separator))


def _has_bare_quotes(file: DataFile, header: CsvHeader) -> bool:
    """Scripts often join cells with tabs, and quote nothing."""
    try:
        for _, cells in header.rows(file):
            # Two stray quotes have then enclosed whole rows.
            text = "".join(cells)
            if len(header.names) > 1 and 0 < text.count("\t") == text.count("\n") * (len(header.names) - 1):
                return True
    except _BrokenRowError:
        return True
    return False


def _lines(file: DataFile) -> Iterator[str]:
    rest, count = "", 0
    for chunk in file.text():
        *lines, rest = (rest + chunk).split("\n")
        yield from (f"{line}\n" for line in lines)
        count += len(lines)
        if len(rest) > MAX_ROW_CHARACTERS:
            raise InputError(f"{file.path}, line {count + 1}: {TOO_LONG}")
    if rest:
        yield rest
