"""Collects the warnings and errors of transformers, peft and the hub's client as plain sentences."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import transformers

_MAX_REASON = 400
_KERNELS = "USE_HUB_KERNELS"
_LIBRARIES = ("transformers", "huggingface_hub", "peft")


class ModelRefusedError(Exception):
    """A model that is sound, but cannot be trained here. The message follows its name, and ends in a remedy."""


def reason_for(said: object) -> str:
    """On one line, and short, as a stranger's files may have chosen some of it."""
    words = "".join(each if each.isprintable() else " " for each in str(said)[: 8 * _MAX_REASON]).split()
    return " ".join(words)[:_MAX_REASON].rstrip(".") or type(said).__name__


class _Collector(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.said: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        # This table lists the tensors that do not fit. Any that matters is refused, by its name.
        if "LOAD REPORT" not in (message := record.getMessage()):
            self.said.append(reason_for(message))


@contextmanager
def without_hub_kernels() -> Iterator[None]:
    """Some architectures would fetch compiled kernels from the hub as they are built."""
    before, os.environ[_KERNELS] = os.environ.get(_KERNELS), "NO"
    try:
        yield
    finally:
        if before is None:
            os.environ.pop(_KERNELS, None)
        else:
            os.environ[_KERNELS] = before


@contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """The list is whole once the block has ended."""
    transformers.logging.disable_progress_bar()
    # What it says later concerns Assay's own calls, such as a text that is longer than one sequence.
    transformers.logging.set_verbosity_error()
    # It would otherwise warn only of the first model that a process loads.
    transformers.logging.warning_once.cache_clear()
    collector = _Collector()
    with ExitStack() as stack, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        for logger in map(logging.getLogger, _LIBRARIES):
            stack.callback(_configure, logger, logger.handlers, logger.level, logger.propagate)
            _configure(logger, [collector], logging.WARNING, False)
        yield collector.said
    # The other kinds are for the programmers who call the libraries.
    collector.said += [reason_for(each.message) for each in caught if issubclass(each.category, UserWarning)]


def _configure(logger: logging.Logger, handlers: list[logging.Handler], level: int, propagates: bool) -> None:
    logger.handlers, logger.propagate = handlers, propagates
    logger.setLevel(level)
