"""Follows the chain's events, and keeps the market's state and totals. Other threads may read them meanwhile."""

import threading
from pathlib import Path

from assay.chain.accounting import Accounting
from assay.util.errors import InputError
from assay_protocol.apply_events import apply
from assay_protocol.chain import Chain
from assay_protocol.chain_types import Event
from assay_protocol.contract_records import Job
from assay_protocol.ledger import Ledger
from assay_protocol.snapshot import Snapshot


class NotFoundError(InputError):
    """A job, task, dispute or account that the chain does not have."""


class Indexer:
    def __init__(self, chain: Chain, journal: Path | None = None) -> None:
        self._ledger, self.deployment = Ledger(chain, journal), chain.deployment
        self._followed = self._ledger.snapshot
        self.state, self.accounting = Snapshot(self._followed.block), Accounting()
        self.seeds: dict[int, bytes] = {}
        """The rounds of the beacon that the chain has."""
        self.lock = threading.RLock()

    def sync(self) -> None:
        events = self._ledger.sync()
        with self.lock:
            if self._ledger.snapshot is not self._followed:
                self._followed = self._ledger.snapshot
                self.state, self.accounting, self.seeds = Snapshot(self._followed.block), Accounting(), {}
            for event in events:
                self.take(event)
            self.state.block = self._followed.block

    def take(self, event: Event) -> None:
        apply(self.state, event)
        self.accounting.note(self.state, event)
        if event.name == "Published":
            self.seeds[event.fields["round"]] = event.fields["seed"]

    def job(self, number: int) -> Job:
        if number not in self.state.jobs:
            known = f"it has jobs 1 to {max(self.state.jobs)}" if self.state.jobs else "it has none yet"
            raise NotFoundError(f"this network has no job {number}: {known}. See `assay job list`")
        return self.state.jobs[number]
