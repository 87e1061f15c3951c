"""Turns a record's fields into a dialogue. Whatever could be misread is an error that names its row."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from assay.config.row_shapes import Columns, RowShape
from assay.data.corpus import Encoded
from assay.data.extra_keys import ExtraKeys, boolean_of, ignoring
from assay.data.json_rows import parsed
from assay.data.messages import (
    Message,
    MessageReader,
    has_null_property,
    is_message,
    spells_messages,
    turn_of,
    without_nulls,
)
from assay.data.open_files import MAX_ROW_CHARACTERS, TOO_LONG
from assay.data.pretokenised import encoded_of
from assay.data.records import Record, RowLocation, Skipped, is_blank, is_empty

_SHOWN_NAMES = 12
_REJECTED_KEYS = ("rejected", "rejected_response", "response_rejected", "rejected_messages", "non_preferred_output")


@dataclass(frozen=True)
class Row:
    place: RowLocation
    shape: RowShape
    turns: tuple[Message, ...] = ()
    """A row of text has one."""
    tools: tuple[dict[str, Any], ...] = ()
    encoded: Encoded | None = None
    """A row of token ids has this, and no turns."""
    is_on: bool = True
    """False if a flag of the whole row says not to train on it."""
    unread: tuple[str, ...] = ()

    @property
    def is_dialogue(self) -> bool:
        """Whether it needs a chat template: it is more than text, or a prompt and its completion."""
        if self.shape is not RowShape.PAIR:
            return self.shape not in (RowShape.TEXT, RowShape.TOKENS)
        roles = [turn.role for turn in self.turns]
        return roles != ["user", "assistant"] or bool(self.tools) or not all(turn.is_plain for turn in self.turns)

    @property
    def characters(self) -> int:
        structured = [*self.tools, *(call for turn in self.turns for call in turn.calls)]
        size = sum(len(turn.text) + len(turn.reasoning) for turn in self.turns)
        size += sum(len(json.dumps(each, ensure_ascii=False)) for each in structured)
        return size + (len(self.encoded.tokens) if self.encoded else 0)


class RowReader:
    """Reads the records of one file, which must all have the shape of the first."""

    def __init__(self, columns: Columns) -> None:
        self._columns = columns
        self._shape: RowShape | None = None
        self._filled: list[str] | None = None
        self._keys: dict[str, str | None] = {}

    def row(self, record: Record) -> Row:
        place, fields = record
        fields = {key: value for key, value in fields.items() if key not in self._columns.ignored}
        filled = [key for key, value in fields.items() if value is not None]
        # Most rows have the very keys of the one before.
        if filled != self._filled or len(filled) < len(fields):
            self._match(Record(place, fields), filled)
        assert self._shape is not None
        row = _Fields(Record(place, fields), self._keys, self._columns).row(self._shape)
        if row.characters > MAX_ROW_CHARACTERS:
            raise place.error(TOO_LONG)
        return row

    def _match(self, record: Record, filled: list[str]) -> None:
        (place, fields), columns = record, self._columns
        shape = columns.shape_of(filled) or columns.shape_of(fields)
        keys = {x: columns.key(x, filled) or columns.key(x, fields) for x in (shape.fields if shape else ())}
        _refuse_preferences(record, keys)
        if shape is None or (self._shape is None and columns.missing(shape, fields)):
            raise place.error(_lack(list(fields), columns, self._shape or shape))
        if self._shape not in (None, shape):
            assert self._shape is not None
            fault = f"it is a {shape.title} row, and those above are {self._shape.title}"
            raise place.error(f"{fault}. Give each its own file")
        self._shape, self._keys = shape, keys
        self._filled = filled if len(filled) == len(fields) else None


def _refuse_preferences(record: Record, keys: dict[str, str | None]) -> None:
    """Says what kind of file it is, where its keys show that it was made for another objective."""
    place, fields = record
    if rejected := next((key for key in _REJECTED_KEYS if not is_empty(fields.get(key))), None):
        chosen = rejected.replace("non_", "").replace("rejected", "chosen")
        fault = f"it has {rejected!r}, so it is a preference pair, and Assay does not train on preferences"
        if (columns := _chosen_alone(record, chosen)) is None:
            raise place.error(f"{fault}. Give each row a prompt, and the chosen answer as its completion")
        rest = "under [data]" if rejected == "rejected" else f"and {ignoring(rejected)}"
        remedy = f"To train on the chosen answers alone, set columns = {{{columns}}} {rest}"
        raise place.error(f"{fault}. {remedy}")
    if is_empty(label := fields.get("label")) or "label" in keys.values() or not keys:
        return
    if text := keys.get("text"):
        fault = "it has a text and a label, so it is for a classifier, which Assay does not train"
        remedy = f'To train the label as an answer, set columns = {{prompt = "{text}", completion = "label"}}'
        raise place.error(f"{fault}. {remedy}. To train on the text alone, set {ignoring('label')}")
    if boolean_of(label) is not None:
        fault = "its label may mark the answer as good or bad, as for KTO, and Assay does not train on preferences"
        raise place.error(f"{fault}. Remove the bad rows, and set {ignoring('label')}")


def _chosen_alone(record: Record, chosen: str) -> str | None:
    """The `data.columns` that train on a pair's better answer, if any do."""
    place, fields = record
    answer = None if fields.get(chosen) is Skipped else parsed(fields.get(chosen), place)
    if isinstance(answer, list) and len(answer) > 1 and is_message(answer[0]):
        return f'messages = "{chosen}"'
    if answer is None:
        return None
    if "instruction" in fields:
        return f'output = "{chosen}"'
    prompt = next((key for key in ("prompt", "question", "input", "conversations", "messages") if key in fields), None)
    if prompt and isinstance(fields[prompt], dict) and "messages" in fields[prompt]:
        tools = "" if is_empty(fields[prompt].get("tools")) else f', tools = "{prompt}.tools"'
        return f'prompt = "{prompt}.messages", completion = "{chosen}"{tools}'
    return f'prompt = "{prompt}", completion = "{chosen}"' if prompt else None


def _lack(keys: list[str], columns: Columns, shape: RowShape | None) -> str:
    has = listed_keys(keys)
    if shape or len(columns.shapes) == 1:
        missing = " or ".join(map(repr, columns.missing(shape or columns.shapes[0], keys)))
        remedy = "Complete the row, or correct data.columns or the option that names the column"
        return f"it has {has}, and no {missing}. {remedy}"
    remedy = 'Under [data], say which is which: columns = {prompt = "...", completion = "..."}, or {text = "..."}'
    return f"it has {has}, and none of text, prompt and completion, instruction and output, or messages. {remedy}"


def listed_keys(keys: Collection[str]) -> str:
    return ", ".join(repr(key[:40]) for key in list(keys)[:_SHOWN_NAMES]) or "no keys"


class _Fields:
    def __init__(self, record: Record, keys: dict[str, str | None], columns: Columns) -> None:
        self._place, self._fields, self._keys = record.place, record.fields, keys
        self._extras = ExtraKeys(record.place, columns.ignored)
        self._messages = MessageReader(record.place, self._extras)

    def row(self, shape: RowShape) -> Row:
        turns, tools, encoded = list[Message](), tuple[dict[str, Any], ...](), None
        left = {key: value for key, value in self._fields.items() if key not in self._keys.values()}
        if shape is RowShape.TOKENS:
            encoded = encoded_of({field: self._get(field)[1] for field in shape.fields}, self._place)
            self._check_unpacked(left)
        elif shape is RowShape.TEXT:
            turns = [Message("text", self._text("text"), is_answer=True)]
        else:
            turns = self._with_system(self._dialogue(shape))
            name, listed = self._get("tools")
            tools = () if listed is None else self._messages.tools(listed, name)
            if any(map(has_null_property, tools)):
                tools = tuple(map(without_nulls, tools))
                turns = [each._replace(calls=tuple(map(without_nulls, each.calls))) for each in turns]
        is_on = not left or self._extras.flag(left, "the row") is not False
        return Row(self._place, shape, tuple(turns), tools, encoded, is_on, tuple(self._extras.unread))

    def _check_unpacked(self, left: dict[str, Any]) -> None:
        for key in ("position_ids", "seq_lengths", "cu_seqlens"):
            if not is_empty(left.get(key)):
                fault = f"it has {key!r}, so it may be several rows packed into one"
                raise self._place.error(f"{fault}. Save them apart, or if it is one, set {ignoring(key)}")

    def _with_system(self, turns: list[Message]) -> list[Message]:
        system = self._text("system", is_optional=True)
        if is_blank(system):
            return turns
        if turns and turns[0].role == "system":
            if turns[0].text == system:
                return turns
            raise self._place.error("it has both a system field and a system message. Keep one")
        return [Message("system", system), *turns]

    def _dialogue(self, shape: RowShape) -> list[Message]:
        if shape is RowShape.PAIR:
            # If only one is a list in text, the model may be meant to read or to write such lists.
            keys = [str(self._keys[field]) for field in shape.required]
            if all(spells_messages(self._fields.get(key)) for key in keys):
                self._fields = self._fields | {key: parsed(self._fields[key], self._place) for key in keys}
            asked = [each._replace(is_answer=False) for each in self._said("prompt", "user")]
            return [*self._history(), *asked, *self._reasoned(self._said("completion", "assistant"))]
        if shape is RowShape.ALPACA:
            parts = self._text("instruction"), self._text("input", is_optional=True)
            question = Message("user", "\n\n".join(each for each in parts if not is_blank(each)))
            return [*self._history(), question, *self._reasoned(self._said("output", "assistant"))]
        name, listed = self._get(shape.required[0])
        if not isinstance(listed := parsed(listed, self._place), list):
            raise self._place.error(f'{name} is not a list of messages. Write [{{"role": "user", "content": "..."}}]')
        return self._messages.turns(listed)

    def _said(self, field: str, role: str) -> list[Message]:
        name, value = self._get(field)
        if isinstance(value, str):
            return [turn_of(role, self._messages.text(value, name))]
        listed = value if isinstance(value, list) else [value]
        if listed and is_message(listed[0]):
            return self._messages.turns(listed)
        return [turn_of(role, self._text(field))]

    def _history(self) -> list[Message]:
        name, value = self._get("history")
        if value is None or is_empty(listed := parsed(value, self._place)):
            return []
        if isinstance(listed, list) and is_message(listed[0]):
            return self._messages.turns(listed)
        if not isinstance(listed, list) or not all(isinstance(each, list) and len(each) == 2 for each in listed):
            remedy = f'Write [["question", "answer"]], or set {ignoring(str(self._keys["history"]))}'
            raise self._place.error(f"{name} is not a list of earlier turns. {remedy}")
        self._messages.check_count(2 * len(listed))
        said = (each for pair in listed for each in zip(("user", "assistant"), pair, strict=True))
        return [turn_of(role, self._messages.text(text, name)) for role, text in said]

    def _reasoned(self, answer: list[Message]) -> list[Message]:
        if is_blank(reasoning := self._text("reasoning", is_optional=True)):
            return answer
        if len(answer) != 1 or answer[0].role != "assistant" or answer[0].reasoning:
            raise self._place.error("its reasoning field belongs to no one answer. Put it in its own message")
        return [answer[0]._replace(reasoning=reasoning, is_answer=True)]

    def _get(self, field: str) -> tuple[str, Any]:
        key = self._keys[field]
        return ("", None) if key is None else (repr(key), self._fields[key])

    def _text(self, field: str, is_optional: bool = False) -> str:
        name, value = self._get(field)
        return "" if value is None and is_optional else self._messages.text(value, name)
