"""The whole market's state and books. Other threads may read them while the chain is being asked."""

import threading
from pathlib import Path

from assay.errors import InputError
from assay.jobs.books import Books
from assay_protocol.chain import Chain
from assay_protocol.folding import apply
from assay_protocol.ledger import Ledger
from assay_protocol.messages import Event
from assay_protocol.records import Job
from assay_protocol.snapshot import Snapshot


class UnknownError(InputError):
    """A job, task, dispute or account that the chain does not have."""


class Chronicle:
    def __init__(self, chain: Chain, journal: Path | None = None) -> None:
        self._ledger = Ledger(chain, journal)
        self._followed = self._ledger.snapshot
        self.state, self.books = Snapshot(self._followed.block), Books()
        self.lock = threading.RLock()

    def sync(self) -> None:
        events = self._ledger.sync()
        with self.lock:
            if self._ledger.snapshot is not self._followed:
                self._followed = self._ledger.snapshot
                self.state, self.books = Snapshot(self._followed.block), Books()
            for event in events:
                self.take(event)
            self.state.block = self._followed.block

    def take(self, event: Event) -> None:
        apply(self.state, event)
        self.books.note(self.state, event)

    def job(self, number: int) -> Job:
        if number not in self.state.jobs:
            known = f"it has jobs 1 to {max(self.state.jobs)}" if self.state.jobs else "it has none yet"
            raise UnknownError(f"this network has no job {number}: {known}. See `assay job list`")
        return self.state.jobs[number]
