"""Lists the shapes that a data row may have, and maps a job's column names to their fields."""

import re
from collections.abc import Collection, Mapping
from enum import Enum
from functools import lru_cache

from assay.util.spelling import intended


class RowShape(Enum):
    """In order of precedence, as data sets often keep the fields that a row was made from, or add a `text`."""

    TOKENS = "token ids", ("input_ids",), ("labels", "loss_mask", "attention_mask")
    MESSAGES = "messages", ("messages",), ("system", "tools")
    SHAREGPT = "ShareGPT", ("conversations",), ("system", "tools")
    PAIR = "prompt and completion", ("prompt", "completion"), ("system", "tools", "history", "reasoning")
    ALPACA = "Alpaca", ("instruction", "output"), ("input", "system", "tools", "history", "reasoning")
    TEXT = "text", ("text",), ()

    def __init__(self, title: str, required: tuple[str, ...], optional: tuple[str, ...]) -> None:
        self.title, self.required, self.fields = title, required, (*required, *optional)


FIELDS = tuple(dict.fromkeys(field for shape in RowShape for field in shape.fields))
REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")

_OTHER_NAMES = {
    "conversations": ("conversation",),
    "input": ("context", "instances.input"),
    "output": ("response", "instances.output"),
    "tools": ("functions",),
    "reasoning": REASONING_KEYS,
    "loss_mask": ("assistant_masks", "completion_mask"),
}
_INDEX = re.compile(r"(?<=\S)\[([0-9]+)\]")


@lru_cache(maxsize=256)
def key_of(name: str) -> str:
    """Normalises a column's name, so that case, spacing and a byte-order mark do not matter."""
    return " ".join(name.replace("\ufeff", "").split()).casefold()


class Columns:
    """A job's `data.columns` and `data.ignore`."""

    def __init__(self, renamed: Mapping[str, str], ignored: Collection[str] = ()) -> None:
        """Raises ValueError unless one shape has all the fields that are renamed."""
        for field in renamed:
            if field not in FIELDS:
                raise ValueError(f"no row has a field {field[:40]!r}. {_remedy(field)}")
        self.renamed = {field: key_of(name) for field, name in renamed.items()}
        self.ignored = set(map(key_of, ignored))
        if "chosen" in map(self.renamed.get, ("completion", "output", "messages")):
            # Whoever names the better answer of a pair means to train on it alone.
            self.ignored.add("rejected")
        self.shapes = [shape for shape in RowShape if set(renamed) <= set(shape.fields)]
        if not self.shapes:
            raise ValueError(f"no row has all of {', '.join(renamed)}. Name those of one shape")
        if len(set(self.renamed.values())) < len(renamed):
            raise ValueError("two fields have one column. Give each its own")
        self._names = {field: self._names_of(field) for field in FIELDS}
        self.paths = {name for each in self._names.values() for name in each if "." in name}
        """The names that may lead into nested fields."""

    def key(self, field: str, keys: Collection[str]) -> str | None:
        """Returns which of a row's keys holds this field."""
        for name in self._names[field]:
            if name in keys:
                return name
        return None

    def missing(self, shape: RowShape, keys: Collection[str]) -> list[str]:
        needed = (field for field in shape.fields if field in shape.required or field in self.renamed)
        return [self.renamed.get(field, field) for field in needed if self.key(field, keys) is None]

    def shape_of(self, keys: Collection[str]) -> RowShape | None:
        fitting = self._fitting(keys)
        # Alpaca's own two names outrank a prompt and its completion, which may have been made from them.
        if RowShape.ALPACA in fitting and fitting[0] is RowShape.PAIR and self.key("output", keys) == "output":
            return RowShape.ALPACA
        return fitting[0] if fitting else None

    def top_keys(self, keys: Collection[str]) -> set[str]:
        """Returns the columns of every shape that fits a table, as a row with nulls may have any of those shapes."""
        nested = {path: path.partition(".")[0] for path in self.paths if path not in keys}
        possible = {*keys, *(path for path, top in nested.items() if top in keys)}
        fields = (field for shape in self._fitting(possible) for field in shape.fields)
        return {nested.get(name, name) for field in fields for name in self._names[field] if name in possible}

    def _fitting(self, keys: Collection[str]) -> list[RowShape]:
        return [shape for shape in self.shapes if all(self.key(each, keys) for each in shape.required)]

    def _names_of(self, field: str) -> tuple[str, ...]:
        if name := self.renamed.get(field):
            return tuple(dict.fromkeys((name, _INDEX.sub(r".\1", name))))
        taken = {*self.renamed.values(), *self.ignored}
        return tuple(each for each in (field, *_OTHER_NAMES.get(field, ())) if each not in taken)


def _remedy(field: str) -> str:
    if field in ("chosen", "rejected"):
        return "Assay does not train on preferences. To train on the chosen answers alone, name them as completion"
    if field == "label":
        return "Assay does not train classifiers. To train the label as an answer, name it as completion"
    if close := intended(field, FIELDS):
        return f"Did you mean {close}?"
    return f'Write FIELD = "your column", for {", ".join(FIELDS)}'
