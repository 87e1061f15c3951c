"""The folder that a node runs from, and what other commands may read or leave there."""

import fcntl
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import requests
from pydantic import ValidationError

from assay_engine.errors import AssayError
from assay_node.service.report import Report

_PORT_DIGITS, _ASK_S = 5, 10
# `is_occupied` holds the lock for a moment, which must not turn a starting node away.
_CLAIM_TRIES, _CLAIM_PAUSE_S = 20, 0.05


class OccupiedError(AssayError):
    """Another node is running from this folder."""


@dataclass(frozen=True)
class Quarters:
    folder: Path

    @property
    def store(self) -> Path:
        return self.folder / "store"

    @property
    def ipfs(self) -> Path:
        return self.folder / "ipfs"

    @property
    def lanes(self) -> Path:
        """The data of each federated lane that has been joined from here, named by what its holder agreed to."""
        return self.folder / "lanes"

    @property
    def journal(self) -> Path:
        return self.folder / "journal"

    @property
    def is_draining(self) -> bool:
        return (self.folder / "draining").exists()

    def set_draining(self, is_draining: bool) -> None:
        """It lasts across restarts."""
        self.folder.mkdir(mode=0o700, exist_ok=True)
        if is_draining:
            (self.folder / "draining").touch()
        else:
            (self.folder / "draining").unlink(missing_ok=True)

    @contextmanager
    def occupied(self) -> Iterator[None]:
        """The lock ends with the process, however that ends."""
        self.folder.mkdir(mode=0o700, exist_ok=True)
        with (self.folder / "lock").open("a") as lock:
            for _ in range(_CLAIM_TRIES):
                if _takes(lock, fcntl.LOCK_EX):
                    break
                time.sleep(_CLAIM_PAUSE_S)
            else:
                raise OccupiedError(f"another node is running from {self.folder}")
            yield

    @property
    def is_occupied(self) -> bool:
        """Also by a node that does not answer, as it is starting, frozen or overloaded."""
        with suppress(FileNotFoundError), (self.folder / "lock").open() as lock:
            return not _takes(lock, fcntl.LOCK_SH)
        return False

    def post_port(self, port: int) -> None:
        """It is written over the last one, which takes no new room on a full disk."""
        (self.folder / "port").touch()
        with (self.folder / "port").open("r+") as file:
            file.write(f"{port:0{_PORT_DIGITS}}")

    def url(self) -> str | None:
        """Of the last node that ran here."""
        with suppress(OSError, ValueError):
            return f"http://127.0.0.1:{int((self.folder / 'port').read_text()[:_PORT_DIGITS])}"
        return None

    def report(self) -> Report | None:
        """None unless a node is running here, and answers."""
        with suppress(requests.RequestException, ValidationError), requests.Session() as session:
            session.trust_env = False
            # Another home's node may have the port of the last one here.
            if self.is_occupied and (url := self.url()):
                return Report.model_validate_json(session.get(f"{url}/status", timeout=_ASK_S).content)
        return None


def _takes(lock: IO[str], kind: int) -> bool:
    try:
        fcntl.flock(lock, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
