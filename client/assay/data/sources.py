"""Reads a job's files as rows. All are checked before the model is loaded, so that a mistake costs seconds."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from assay.config.job_file import JobFile
from assay.config.row_shapes import Columns, RowShape, key_of
from assay.data.csv_rows import table_records
from assay.data.extra_keys import IN_MESSAGE, MAX_NOTED_KEYS, ignoring, needs_reading
from assay.data.find_files import data_files
from assay.data.json_rows import json_records
from assay.data.messages import spells_messages
from assay.data.nested_fields import flattened
from assay.data.open_files import MAX_DATA_BYTES, TOO_MUCH, DataFile, Format
from assay.data.records import Record
from assay.data.rows import Row, RowReader
from assay.util.errors import InputError


@dataclass(frozen=True)
class Sources:
    files: list[DataFile]
    columns: Columns
    shapes: set[RowShape]
    """Of the files that have rows."""
    has_dialogues: bool
    warnings: list[str]


def records_of(file: DataFile, columns: Columns, warn: Callable[[str], None] = lambda _: None) -> Iterator[Record]:
    if file.format is Format.JSON:
        return json_records(file)
    if file.format is Format.CSV:
        return table_records(file, lambda keys: bool(columns.top_keys(keys)), warn)
    from assay.data.parquet_rows import parquet_records

    return parquet_records(
        file, lambda keys: columns.top_keys(keys) | {x for x in keys if needs_reading(x) and x not in columns.ignored}
    )


def rows_of(
    file: DataFile, columns: Columns, warn: Callable[[str], None] = lambda _: None
) -> Iterator[tuple[Record, Row]]:
    reader, tops = RowReader(columns), {path.partition(".")[0] for path in columns.paths} - columns.ignored
    for whole in records_of(file, columns, warn):
        for record in [whole] if tops.isdisjoint(whole.fields) else flattened(whole, columns.paths):
            yield record, reader.row(record)


def check_sources(job: JobFile) -> Sources:
    files, warnings = data_files(job)
    if job.data.columns and files and all(each.format is Format.TEXT for each in files):
        raise job.error("data.columns", "a .txt file is one document, with no columns. Rename a table to .tsv or .csv")

    survey = _Survey(Columns(job.data.columns, job.data.ignore))
    for file in files:
        if not (survey.document(file) if file.format is Format.TEXT else survey.rows(file)):
            what = "text" if file.format is Format.TEXT else "rows"
            raise job.error("data.train", f"{file.path} has no {what}. Fill it, or leave it out")
    return Sources(files, survey.columns, survey.shapes, survey.has_dialogues, [*warnings, *survey.warnings()])


class _Survey:
    """Its two readers return whether the file had anything in it."""

    def __init__(self, columns: Columns) -> None:
        self.columns, self.shapes, self.has_dialogues = columns, set[RowShape](), False
        self._notes, self._characters = dict[str, str](), 0
        self._unread: dict[str, str | None] = {}
        """Each key, with the `data.columns` that would read it, if any would."""

    def document(self, file: DataFile) -> bool:
        first_line = next(file.text(), "").partition("\n")[0]
        if "\t" in first_line and self.columns.shape_of([key_of(each) for each in first_line.split("\t")]):
            self._notes["table"] = f"{file.path} is trained as one document. If it is a table, rename it to .tsv"
        return sum(bool(each.strip()) for each in file.text()) > 0

    def rows(self, file: DataFile) -> bool:
        row = None
        for record, row in rows_of(file, self.columns, lambda text: self._notes.update(quotes=text)):
            self._characters += row.characters
            # Parquet stores a repeated value once, and nested fields repeat the rest of their row.
            if self._characters > MAX_DATA_BYTES:
                raise InputError(f"{file.path}: {TOO_MUCH}")
            for key in row.unread:
                if key not in self._unread and len(self._unread) < MAX_NOTED_KEYS:
                    self._unread[key] = self._columns_for(key, record, row)
            if any(turn.role == "user" and not turn.text.strip() for turn in row.turns):
                self._notes.setdefault("blank", f"Some prompts are blank, and are trained as that. See {row.place}")
            if any(spells_messages(turn.text) for turn in row.turns):
                fault = f"Some text looks like a list of messages, and is trained as it is written. See {row.place}"
                self._notes.setdefault("listed", f"{fault}. If it is a dialogue, save it as a list, in JSON Lines")
            self.shapes.add(row.shape)
            self.has_dialogues |= row.is_dialogue
        return row is not None

    def warnings(self) -> list[str]:
        if not self._unread:
            return list(self._notes.values())
        keys = [key[:200] for key in self._unread]
        ways = [f"To train on {key[:40]!r}, set columns = {way}. " for key, way in self._unread.items() if way]
        remedy = "".join(ways[:1]) or "To train on any of that, put it in the text that is read. "
        unread = f"Nothing is read from {', '.join(map(repr, keys))}. {remedy}To leave it out, set {ignoring(*keys)}"
        return [*self._notes.values(), unread]

    def _columns_for(self, key: str, record: Record, row: Row) -> str | None:
        if key.startswith(IN_MESSAGE) or not isinstance(record.fields.get(key), str) or len(key) > 40:
            return None
        read = {field: name for field in row.shape.fields if (name := self.columns.key(field, record.fields))}
        if not all(isinstance(record.fields[name], str) for name in read.values()) or "system" not in row.shape.fields:
            return None
        # What lies beside a nested answer is most likely another answer.
        if "." in key and any(name.rpartition(".")[0] == key.rpartition(".")[0] for name in read.values()):
            return None
        if "system" in key and "system" not in read and row.turns[0].role != "system":
            renamed = self.columns.renamed | {"system": key}
        elif row.shape is RowShape.PAIR:
            read |= {"instruction": read.pop("prompt"), "input": key, "output": read.pop("completion")}
            renamed = {field: name for field, name in read.items() if field not in ("prompt", "completion")}
        elif row.shape is RowShape.ALPACA and "input" not in read:
            renamed = self.columns.renamed | {"input": key}
        else:
            return None
        return "{" + ", ".join(f"{x} = {json.dumps(name, ensure_ascii=False)}" for x, name in renamed.items()) + "}"
