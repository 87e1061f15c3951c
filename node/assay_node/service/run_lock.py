"""A file lock that a process holds for as long as it runs, and that other processes can test."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

# `is_held` takes the lock for a moment, which must not turn a starting process away.
_TRIES, _PAUSE_S = 20, 0.05


@dataclass(frozen=True)
class RunLock:
    """filelock has no shared lock, so two processes that tested one at once would take each other for its holder."""

    path: Path

    @contextmanager
    def held(self, refusal: Exception) -> Iterator[None]:
        """Holds the lock, at most until the process ends. Nothing is written, as the disk may be full."""
        with open(self.path, "a", opener=partial(os.open, mode=0o600)) as file:
            for _ in range(_TRIES):
                if _takes(file, fcntl.LOCK_EX):
                    break
                time.sleep(_PAUSE_S)
            else:
                raise refusal
            yield

    @property
    def is_held(self) -> bool:
        with suppress(FileNotFoundError, NotADirectoryError), self.path.open() as file:
            return not _takes(file, fcntl.LOCK_SH)
        return False


def _takes(file: IO[str], kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
