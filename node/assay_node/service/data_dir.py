"""The node's data directory, and the files there that other commands read or write."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import requests
from pydantic import ValidationError

from assay_engine.errors import AssayError
from assay_node.service.run_lock import RunLock
from assay_node.service.status_report import StatusReport

_PORT_DIGITS, _ASK_S = 5, 10


class OccupiedError(AssayError):
    """Another node is running from this folder."""


@dataclass(frozen=True)
class DataDir:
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
    def measurements(self) -> Path:
        return self.folder / "measurements"

    @property
    def journal(self) -> Path:
        return self.folder / "journal"

    @property
    def is_draining(self) -> bool:
        return (self.folder / "draining").exists()

    def set_draining(self, is_draining: bool) -> None:
        """The setting lasts across restarts."""
        self.folder.mkdir(mode=0o700, exist_ok=True)
        if is_draining:
            (self.folder / "draining").touch()
        else:
            (self.folder / "draining").unlink(missing_ok=True)

    @contextmanager
    def occupied(self) -> Iterator[None]:
        self.folder.mkdir(mode=0o700, exist_ok=True)
        with self._lock.held(OccupiedError(f"another node is running from {self.folder}")):
            yield

    @property
    def is_occupied(self) -> bool:
        """Whether a node runs here, even one that does not answer because it is starting, frozen or overloaded."""
        return self._lock.is_held

    @property
    def _lock(self) -> RunLock:
        return RunLock(self.folder / "lock")

    def write_port(self, port: int) -> None:
        """Overwrites the last port in place, which takes no new room on a full disk."""
        (self.folder / "port").touch()
        with (self.folder / "port").open("r+") as file:
            file.write(f"{port:0{_PORT_DIGITS}}")

    def url(self) -> str | None:
        """Returns the status URL of the last node that ran here."""
        with suppress(OSError, ValueError):
            return f"http://127.0.0.1:{int((self.folder / 'port').read_text()[:_PORT_DIGITS])}"
        return None

    def report(self) -> StatusReport | None:
        """Returns the node's status, or None unless a node is running here and answers."""
        with suppress(requests.RequestException, ValidationError), requests.Session() as session:
            session.trust_env = False
            # Another home's node may have the port of the last one here.
            if self.is_occupied and (url := self.url()):
                return StatusReport.model_validate_json(session.get(f"{url}/status", timeout=_ASK_S).content)
        return None
