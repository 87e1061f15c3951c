"""A job's files as rows. All are checked before the model is loaded, so that a mistake costs seconds."""

from collections.abc import Iterator
from dataclasses import dataclass

from assay.data.files import MAX_DATA_BYTES, TOO_MUCH, DataFile, Format
from assay.data.json_rows import json_records
from assay.data.records import Record, key_of
from assay.data.rows import Row, row_of
from assay.data.shapes import Columns, Shape
from assay.data.tables import table_records
from assay.errors import InputError
from assay.jobfile import JobFile

_MAX_NOTED_FIELDS = 20


@dataclass(frozen=True)
class Sources:
    files: list[DataFile]
    columns: Columns
    shapes: set[Shape]
    """Of the files that have rows."""
    has_dialogues: bool
    warnings: list[str]


def records_of(file: DataFile, columns: Columns) -> Iterator[Record]:
    if file.format is Format.JSON:
        return json_records(file)
    if file.format is Format.CSV:
        return table_records(file, lambda keys: columns.shape_of(keys) is not None)
    from assay.data.parquet import parquet_records

    return parquet_records(file, columns.is_read)


def rows_of(file: DataFile, columns: Columns) -> Iterator[tuple[Record, Row]]:
    shape = None
    for record in records_of(file, columns):
        row = row_of(record, columns, shape)
        shape = row.shape
        yield record, row


def check_sources(job: JobFile) -> Sources:
    files: list[DataFile] = []
    for name in job.data.train:
        room_bytes = MAX_DATA_BYTES - sum(each.size_bytes for each in files)
        files.append(DataFile.of(job.resolve(name), job.data.encoding, room_bytes))
    if job.data.columns and files and all(each.format is Format.TEXT for each in files):
        raise job.error("data.columns", "a .txt file is one document, with no columns. Rename a table to .tsv or .csv")

    survey = _Survey(Columns(job.data.columns))
    for file in files:
        if not (survey.document(file) if file.format is Format.TEXT else survey.rows(file)):
            what = "text" if file.format is Format.TEXT else "rows"
            raise job.error("data.train", f"{file.path} has no {what}. Fill it, or leave it out")
    return Sources(files, survey.columns, survey.shapes, survey.has_dialogues, survey.warnings())


class _Survey:
    """Its two readers return whether the file had anything in it."""

    def __init__(self, columns: Columns) -> None:
        self.columns, self.shapes, self.has_dialogues = columns, set[Shape](), False
        self._unread, self._notes, self._characters = dict[str, None](), dict[str, str](), 0

    def document(self, file: DataFile) -> bool:
        first_line = next(file.text()).partition("\n")[0]
        if "\t" in first_line and self.columns.shape_of([key_of(each) for each in first_line.split("\t")]):
            self._notes["table"] = f"{file.path} is trained as one document. If it is a table, rename it to .tsv"
        return sum(bool(each.strip()) for each in file.text()) > 0

    def rows(self, file: DataFile) -> bool:
        row = None
        for record, row in rows_of(file, self.columns):
            self._characters += row.characters
            # Parquet stores a repeated value once.
            if self._characters > MAX_DATA_BYTES:
                raise InputError(f"{file.path}: {TOO_MUCH}")
            if len(self._unread) < _MAX_NOTED_FIELDS:
                read = set(map(self.columns.key, row.shape.fields))
                self._unread |= {key[:40]: None for key in record.fields if key and key not in read}
            if any(turn.role == "user" and not turn.text.strip() for turn in row.turns):
                self._notes.setdefault("blank", f"Some prompts are blank, and are trained as that. See {row.place}")
            self.shapes.add(row.shape)
            self.has_dialogues |= row.is_dialogue
        return row is not None

    def warnings(self) -> list[str]:
        unread = ", ".join(map(repr, list(self._unread)[:_MAX_NOTED_FIELDS]))
        advice = f"Nothing is read from {unread}. To train on that, name it in data.columns"
        return [*self._notes.values(), *[advice] * bool(unread)]
