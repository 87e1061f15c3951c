"""The shapes that a row may have, and the fields of each."""

import difflib
from collections.abc import Collection, Mapping
from enum import Enum

from assay.data.records import key_of


class Shape(Enum):
    """In order of precedence, as data sets often add a `text` that repeats their other fields."""

    MESSAGES = "messages", ("messages",), ("system",)
    SHAREGPT = "ShareGPT", ("conversations",), ("system",)
    ALPACA = "Alpaca", ("instruction", "output"), ("input", "system")
    PAIR = "prompt and completion", ("prompt", "completion"), ("system",)
    TEXT = "text", ("text",), ()

    def __init__(self, title: str, required: tuple[str, ...], optional: tuple[str, ...]) -> None:
        self.title, self.required, self.fields = title, required, (*required, *optional)


FIELDS = tuple(dict.fromkeys(field for shape in Shape for field in shape.fields))


class Columns:
    """What a job's files call each field."""

    def __init__(self, renamed: Mapping[str, str]) -> None:
        """Raises ValueError unless one shape has all the fields that are renamed."""
        for field in (each for each in renamed if each not in FIELDS):
            close = difflib.get_close_matches(field.lower(), FIELDS, n=1)
            remedy = f"Did you mean {close[0]}?" if close else f'Write FIELD = "your column", for {", ".join(FIELDS)}'
            raise ValueError(f"no row has a field {field[:40]!r}. {remedy}")
        self._renamed = {field: key_of(name) for field, name in renamed.items()}
        self.shapes = [shape for shape in Shape if set(renamed) <= set(shape.fields)]
        if not self.shapes:
            raise ValueError(f"no row has all of {', '.join(renamed)}. Name those of one shape")
        if len(set(self._renamed.values())) < len(renamed):
            raise ValueError("two fields have one column. Give each its own")

    def key(self, field: str) -> str | None:
        """None if its usual name has been given to another field."""
        return self._renamed.get(field, None if field in self._renamed.values() else field)

    def needed(self, shape: Shape) -> list[str]:
        return [self.key(field) or field for field in shape.fields if field in shape.required or field in self._renamed]

    def shape_of(self, keys: Collection[str]) -> Shape | None:
        return next((shape for shape in self.shapes if all(self.key(each) in keys for each in shape.required)), None)

    def is_read(self, key: str, keys: Collection[str]) -> bool:
        shape = self.shape_of(keys)
        return shape is not None and key in map(self.key, shape.fields)
