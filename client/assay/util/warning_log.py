"""Collects warnings from code that returns no report, such as the reader of key files, so that reports list them."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

log = logging.getLogger(__name__)

_ENGINE_LOGS = ("assay_engine", "assay_protocol.disk_cache")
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


class _Listener(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.said: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        if (text := record.getMessage()) not in self.said:
            self.said.append(text)
            # A command has printed it already, as it prints all that is logged.
            is_new(text)


@contextmanager
def engine_warnings() -> Iterator[list[str]]:
    """Gathers what the engine and its cache log, such as a back end's fallback."""
    listener, loggers = _Listener(), [logging.getLogger(each) for each in _ENGINE_LOGS]
    for each in loggers:
        each.addHandler(listener)
    try:
        yield listener.said
    finally:
        for each in loggers:
            each.removeHandler(listener)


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
