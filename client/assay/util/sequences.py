"""Compares sequences, such as texts and lists of tokens."""

import os
from typing import TypeVar

_Sequence = TypeVar("_Sequence", str, list[int])


def shared_length(first: _Sequence, second: _Sequence) -> int:
    """Returns the length of the longest prefix that both have."""
    return len(os.path.commonprefix([first, second]))  # noqa: RUF071
