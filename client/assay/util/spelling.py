"""Tells a misspelt name from a different one."""

import re
from collections.abc import Iterable
from difflib import SequenceMatcher

_LEAST_LIKENESS = 0.8
_MAX_LENGTH = 100


def intended(written: str, names: Iterable[str]) -> str | None:
    """Returns the name that `written` misspells, if any. A word more, a word less or another word is no misspelling.

    >>> intended("lernin-rate", ["learning_rate"]), intended("save_steps", ["steps"])
    ('learning_rate', None)
    """
    likeness = {name: _likeness(_words(written[:_MAX_LENGTH]), _words(name)) for name in names}
    return max((name for name in likeness if likeness[name] >= _LEAST_LIKENESS), key=likeness.__getitem__, default=None)


def _words(name: str) -> list[str]:
    return re.findall(r"[^-_ ]+", name.lower())


def _likeness(written: list[str], words: list[str]) -> float:
    """The similarity of the least similar pair of words, from 0 to 1."""
    if "".join(written) == "".join(words):
        return 1
    if len(written) != len(words):
        return 0
    pairs = zip(written, words, strict=True)
    return min(SequenceMatcher(None, a, b).ratio() if a[0] == b[0] else 0 for a, b in pairs)
