"""From a record's fields to the turns of a dialogue. Whatever could be misread is an error that names its row."""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from assay.data.files import MAX_ROW_CHARACTERS, TOO_LONG
from assay.data.json_rows import parse_row
from assay.data.records import Place, Record, Repeated, is_blank, key_of
from assay.data.shapes import Columns, Shape

_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "model"), "assistant"),
}
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")
_NO = re.compile(r"False|0(\.0*)?")
_SHOWN_NAMES = 12
MAX_MESSAGES = 512


class Turn(NamedTuple):
    role: str
    text: str
    is_answer: bool = False


@dataclass(frozen=True)
class Row:
    place: Place
    shape: Shape
    turns: tuple[Turn, ...]
    """A row of text has one."""

    @property
    def is_dialogue(self) -> bool:
        """Whether it is more than text, or a prompt and its completion."""
        roles = [turn.role for turn in self.turns]
        return self.shape is not Shape.TEXT and (self.shape, roles) != (Shape.PAIR, ["user", "assistant"])

    @property
    def characters(self) -> int:
        return sum(len(turn.text) for turn in self.turns)


def row_of(record: Record, columns: Columns, expected: Shape | None) -> Row:
    """`expected` is the shape of the file's first row."""
    place, fields = record
    filled = [key for key, value in fields.items() if value is not None]
    shape = columns.shape_of(filled) or columns.shape_of(fields)
    if shape is None or (expected is None and not set(columns.needed(shape)) <= set(fields)):
        raise place.error(_lack(list(fields), columns, expected or shape))
    if expected not in (None, shape):
        assert expected is not None
        raise place.error(f"it is a {shape.title} row, and those above are {expected.title}. Give each its own file")
    row = Row(place, shape, tuple(_Fields(record, columns).turns(shape)))
    if row.characters > MAX_ROW_CHARACTERS:
        raise place.error(TOO_LONG)
    return row


def _lack(keys: list[str], columns: Columns, shape: Shape | None) -> str:
    has = ", ".join(repr(key[:40]) for key in keys[:_SHOWN_NAMES])
    if shape or len(columns.shapes) == 1:
        missing = [each for each in columns.needed(shape or columns.shapes[0]) if each not in keys]
        remedy = "Complete the row, or correct data.columns or the option that names the column"
        return f"it has {has}, and no {' or '.join(map(repr, missing))}. {remedy}"
    remedy = 'Under [data], say which is which: columns = {prompt = "...", completion = "..."}, or {text = "..."}'
    return f"it has {has}, and none of text, prompt and completion, instruction and output, or messages. {remedy}"


class _Fields:
    def __init__(self, record: Record, columns: Columns) -> None:
        self._place, self._fields, self._columns = record.place, record.fields, columns

    def turns(self, shape: Shape) -> list[Turn]:
        if shape is Shape.TEXT:
            return [Turn("text", self._text("text"), is_answer=True)]
        turns = self._dialogue(shape)
        system = self._text("system", is_optional=True)
        if is_blank(system):
            return turns
        if turns and turns[0].role == "system":
            raise self._place.error("it has both a system field and a system message. Keep one")
        return [Turn("system", system), *turns]

    def _dialogue(self, shape: Shape) -> list[Turn]:
        if shape is Shape.PAIR:
            asked = self._said("prompt", "user")
            return [*(each._replace(is_answer=False) for each in asked), *self._said("completion", "assistant")]
        if shape is Shape.ALPACA:
            asked_parts = self._text("instruction"), self._text("input", is_optional=True)
            asked_text = "\n\n".join(each for each in asked_parts if not is_blank(each))
            return [Turn("user", asked_text), _turn("assistant", self._text("output"))]
        name, listed = self._get(shape.required[0])
        if isinstance(listed, str) and listed.lstrip().startswith("["):
            listed, end = parse_row(cell := listed.strip(), self._place)
            listed = listed if end == len(cell) else None
        if not isinstance(listed, list):
            raise self._place.error(f'{name} is not a list of messages. Write [{{"role": "user", "content": "..."}}]')
        return self._messages(listed)

    def _said(self, field: str, role: str) -> list[Turn]:
        _, value = self._get(field)
        if isinstance(value, list) and value and isinstance(value[0], dict) and "role" in value[0]:
            return self._messages(value)
        return [_turn(role, self._text(field))]

    def _messages(self, listed: list[Any]) -> list[Turn]:
        if len(listed) > MAX_MESSAGES:
            raise self._place.error(f"a row may have {MAX_MESSAGES} messages at most. Split it")
        return [self._message(f"message {number}", each) for number, each in enumerate(listed, start=1)]

    def _message(self, name: str, message: Any) -> Turn:
        if not isinstance(message, dict):
            raise self._place.error(f"{name} is not an object. Give it a role and a content")
        role, content = (message.get(a, message.get(b)) for a, b in (("role", "from"), ("content", "value")))
        if not isinstance(role, str) or key_of(role) not in _ROLES:
            found = f"the unknown role {role[:40]!r}" if isinstance(role, str) else "no single role"
            raise self._place.error(f"{name} has {found}. Use system, user or assistant (or human and gpt)")
        if message.get("tool_calls") or message.get("function_call"):
            raise self._place.error(f"{name} calls a tool, which is not trained. Write the call as its content")
        if not is_blank(message.get("reasoning_content")):
            raise self._place.error(
                f"{name} has reasoning_content, which is not read. Put it in the content, or remove it"
            )
        turn = _turn(_ROLES[key_of(role)], self._checked(f"the content of {name}", content))
        is_off = any(_NO.fullmatch(str(message.get(each))) for each in ("weight", "train"))
        return turn._replace(is_answer=False) if is_off else turn

    def _get(self, field: str) -> tuple[str, Any]:
        key = self._columns.key(field)
        return repr(key), None if key is None else self._fields.get(key)

    def _text(self, field: str, is_optional: bool = False) -> str:
        name, value = self._get(field)
        return "" if value is None and is_optional else self._checked(name, value)

    def _checked(self, name: str, value: Any) -> str:
        if value is Repeated:
            raise self._place.error(f"{name} is given twice. Rename or remove one")
        if value is None:
            raise self._place.error(f"{name} is null. Give it text, or remove the row")
        if isinstance(value, list):
            value = "".join(self._part(name, each) for each in value)
        elif isinstance(value, bool):
            value = str(value).lower()
        if not isinstance(value, str):
            raise self._place.error(f"{name} is an object, and not text. Save one record for each row")
        if _NOT_TEXT.search(value):
            raise self._place.error(f"{name} holds a zero byte, or half of a character. Remove that")
        return value

    def _part(self, name: str, part: Any) -> str:
        is_typed = isinstance(part, dict) and part.get("type") in (None, "text", "input_text", "output_text")
        if not isinstance(text := part.get("text") if is_typed else None, str):
            raise self._place.error(f'{name} has a part that is not text. Use only {{"type": "text", "text": "..."}}')
        return text


def _turn(role: str, text: str) -> Turn:
    return Turn(role, text, is_answer=role == "assistant" and not is_blank(text))
