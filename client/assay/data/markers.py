"""Marks that are put in a message before a template prints it, to find where each part of it went."""

import re
import secrets
from collections.abc import Hashable

_LAST_SPACE = re.compile(r"(?s).*\S(?=\s+\S)")
# Digits pass unchanged through a template's filters, and no row can know these. They never reach the tokens.
_SECRET = f"9{secrets.randbelow(10**24):024}9"
_MARK = re.compile(rf"{_SECRET}([0-9]{{7}})")


class Marks:
    def __init__(self) -> None:
        self._labels: list[Hashable] = []

    def new(self, label: Hashable) -> str:
        self._labels.append(label)
        return f"{_SECRET}{len(self._labels) - 1:07}"

    def around(self, text: str, start: Hashable | None, end: Hashable) -> str:
        """Marks go inside any space at the text's ends, so that a template trims it as it would have."""
        if not (core := text.strip()):
            return text
        lead, _, trail = text.partition(core)
        return f"{lead}{'' if start is None else self.new(start)}{core}{self.new(end)}{trail}"

    def within(self, text: str, label: Hashable) -> str:
        """If it can, it keeps off the text's ends, which some templates look at."""
        if (found := _LAST_SPACE.match(text)) is None:
            return self.around(text, None, label)
        return f"{found[0]}{self.new(label)}{text[found.end() :]}"

    def removed(self, marked: str) -> tuple[str, list[tuple[Hashable, int]]]:
        """Returns the text without its marks, and each one's label and place in it."""
        parts = _MARK.split(marked)
        places, length = [], 0
        for before, number in zip(parts[::2], parts[1::2], strict=False):
            length += len(before)
            places.append((self._labels[int(number)], length))
        return "".join(parts[::2]), places
