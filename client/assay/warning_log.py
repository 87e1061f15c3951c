"""Warnings from code that returns no report, such as that which opens a key file. They reach reports all the same."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

log = logging.getLogger(__name__)

_lists: ContextVar[tuple[list[str], ...]] = ContextVar("warnings", default=())


def warn(text: str) -> None:
    """Logs the warning at once, and adds it to every list that is `collecting`."""
    log.warning("warning: %s", text)
    for each in _lists.get():
        if text not in each:
            each.append(text)


@contextmanager
def collecting(warnings: list[str]) -> Iterator[None]:
    token = _lists.set((*_lists.get(), warnings))
    try:
        yield
    finally:
        _lists.reset(token)


def is_new(text: str) -> bool:
    """Adds the warning to the outermost list, and returns whether that lacked it."""
    if text in logged():
        return False
    for each in _lists.get()[:1]:
        each.append(text)
    return True


def logged() -> list[str]:
    """Returns what the outermost list has collected so far."""
    return [*_lists.get()[0]] if _lists.get() else []
