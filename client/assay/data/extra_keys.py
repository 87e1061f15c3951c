"""The keys of a row or a message that are not its text.

Each is a flag that switches training on or off, or is known to be harmless, or is listed in `data.ignore`, or gets a
warning. One whose name says that it bears on what should be trained is refused.
"""

import re
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any

from assay.data.records import RowLocation, is_blank, is_empty

IN_MESSAGE = "messages."
"""What `data.ignore` and warnings put before the key of a message."""

MAX_NOTED_KEYS = 20

FLAGS = {
    **dict.fromkeys(("weight", "loss_weight", "sample_weight", "loss", "loss_mask", "compute_loss"), True),
    **dict.fromkeys(("train", "training", "trainable"), True),
    "masked": False,
}
"""Each with the value that means "train on it"."""

_BOOLEAN = re.compile(r"(?P<yes>true|yes|1(\.0*)?)|false|no|0(\.0*)?", re.IGNORECASE)
_HARMLESS = re.compile(
    r"|(.*[_ .])?(id|ids?x|index|uu?id|url|hash|timestamp)|unnamed: [0-9]+|__index_level_[0-9]+__"
    r"|(.*\.)?(meta(data)?|source|dataset|licen[cs]e|lang(uage)?|category|created(_at)?|date|parallel_tool_calls)"
)
_MEDIA = "an image, a sound or a video"
_WORDS = {
    "a mask": "mask masks masked masking loss train trainable training skip ignore exclude excluded lossmask",
    "a weight": "weight weights reward rewards advantage lossweight",
    "a label": "label labels kto",
    "reasoning": "reasoning thinking think thought thoughts cot rationale reasoningcontent",
    "a rejected answer": "rejected reject refusal dispreferred preferred preference",
    "a call of a tool": "calls toolcalls functioncall",
    "a chat template's setting": "template",
    _MEDIA: "image images audio audios video videos",
}
_KINDS = {word: kind for kind, words in _WORDS.items() for word in words.split()}
_WORD = re.compile(r"[^\W\d_]+")
# These say where a row came from, or how it was made, and hold none of the thing that they name.
_ONLY_NAMED = re.compile(
    r"parallel_tool_calls|skip_prompt_formatting|_?(template|video|audio|image)[_ ](id|ids?x|index|name|title|type)"
)


def boolean_of(value: Any) -> bool | None:
    """None unless it is true or false, as JSON or a spreadsheet writes them."""
    if isinstance(value, bool):
        return value
    found = _BOOLEAN.fullmatch(value.strip()) if isinstance(value, str) else None
    return bool(found["yes"]) if found else None


def is_harmless(key: str) -> bool:
    return bool(_HARMLESS.fullmatch(key)) and not key.endswith("input_ids")


@lru_cache(maxsize=256)
def kind_of(key: str) -> str | None:
    """What the key's name says that it holds, if that bears on what should be trained."""
    if key in FLAGS:
        return "a mask"
    if _ONLY_NAMED.fullmatch(name := key.rpartition(".")[2]):
        return None
    return next((_KINDS[word] for word in _WORD.findall(name) if word in _KINDS), None)


def needs_reading(key: str) -> bool:
    """Whether a key's value decides what becomes of its row."""
    return kind_of(key) not in (None, _MEDIA)


def ignoring(*keys: str) -> str:
    """The advice that makes Assay pass over these keys."""
    quoted = ", ".join('"{}"'.format(key.replace("\\", "\\\\").replace('"', '\\"')) for key in keys)
    return f"ignore = [{quoted}] under [data], or add to that list"


class ExtraKeys:
    """Sorts the keys that are left over from one row and its messages."""

    def __init__(self, place: RowLocation, ignored: Collection[str]) -> None:
        self._place, self._ignored = place, ignored
        self.unread: list[str] = []
        """The keys that need a warning."""

    def message_fields(self, fields: dict[str, Any]) -> dict[str, Any]:
        if not self._ignored:
            return fields
        return {key: value for key, value in fields.items() if IN_MESSAGE + key not in self._ignored}

    def flag(self, left: Mapping[str, Any], owner: str, prefix: str = "") -> bool | None:
        """Returns whether the flags among these fields say to train, or None if there are none. Checks the others."""
        self.check({key: value for key, value in left.items() if key not in FLAGS}, owner, prefix)
        said: dict[bool, str] = {}
        for key in (each for each in left if each in FLAGS and not is_blank(left[each])):
            if (value := boolean_of(left[key])) is None:
                fault = f"{key!r} of {owner} is neither 0 nor 1, and Assay trains on text in full or not at all"
                raise self._place.error(f"{fault}. Make it one of those, or set {ignoring(prefix + key)}")
            said[value == FLAGS[key]] = key
        if len(said) > 1:
            raise self._place.error(f"{said[True]!r} says to train on {owner}, and {said[False]!r} not to. Remove one")
        return next(iter(said), None)

    def check(self, left: Mapping[str, Any], owner: str, prefix: str = "") -> None:
        for key, value in left.items():
            if is_empty(value):
                continue
            if kind := kind_of(key):
                keys = [prefix + x[:200] for x in left if kind_of(x) and not is_empty(left[x])][:MAX_NOTED_KEYS]
                raise self._place.error(f"{owner} has {key[:60]!r}, {_fault(kind, keys)}")
            if not is_harmless(prefix + key):
                self.unread.append(prefix + key)


def _fault(kind: str, keys: list[str]) -> str:
    remedy = f"To train without {'it' if len(keys) == 1 else 'such keys'}, set {ignoring(*keys)}"
    if kind == _MEDIA:
        return f"which seems to be {kind}, and Assay trains only on text. {remedy}"
    return f"which may be {kind}, and so may change what should be trained. Assay does not read it there. {remedy}"
