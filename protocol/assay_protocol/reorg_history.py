"""Keeps the events behind a snapshot, so that a reorganisation can be undone from memory."""

from bisect import bisect_left
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from assay_protocol.apply_events import apply, apply_to_accounts, job_of
from assay_protocol.chain_types import Block, Event
from assay_protocol.claims import Address
from assay_protocol.log_reader import EventRange
from assay_protocol.pruning import forget, last_seconds
from assay_protocol.snapshot import Accounts, Snapshot


@dataclass
class Final:
    """All that is known as of a block that will not be undone."""

    block: Block
    events: list[Event] = field(default_factory=list)
    accounts: Accounts = field(default_factory=Accounts)
    """The accounts' state after the events that were not kept."""
    count: int = 0
    """How many events there have been, kept or not."""
    quiet_since: dict[int, int] = field(default_factory=dict)
    """For each job, a time that is no earlier than its last event here."""


class _RecentBlock(NamedTuple):
    """A block that was read, and is not final. Its time is known only if a read ended there."""

    number: int
    hash: bytes
    time: int | None
    events: list[Event]


class History:
    def __init__(self, final: Final, forgets: bool, owner: Address | None = None) -> None:
        """With `forgets`, it prunes finished jobs, and ignores the events of any job whose posting it lacks."""
        self.final, self._forgets, self._owner = final, forgets, owner
        self.revision = 0
        """It rises whenever more than the block of `final` changes."""
        self._recent: list[_RecentBlock] = []
        self._rebuild(final.block)

    def events(self) -> list[Event]:
        """The events behind the snapshot, as far as they are kept."""
        return [*self.final.events, *filter(self._is_known, self._recent_events())]

    def extend(self, event_range: EventRange) -> list[Event]:
        """Returns the events that were not ignored."""
        applied = [event for event in event_range.events if self._apply(event)]
        for (number, digest), events in groupby(event_range.events, lambda each: (each.block, each.block_hash)):
            self._recent.append(_RecentBlock(number, digest, None, list(events)))
        last = self.snapshot.block = event_range.last
        self._recent.append(_RecentBlock(last.number, last.hash, last.time, []))
        return applied

    def rewind(self, head: int, block_at: Callable[[int], Block]) -> bool:
        """Goes back to the last block that it shares with the chain. False if not even the final one is shared."""
        kept = bisect_left(self._recent, True, key=lambda m: m.number > head or block_at(m.number).hash != m.hash)
        number, digest = self._recent[kept - 1][:2] if kept else (self.final.block.number, self.final.block.hash)
        if number > head or (block := block_at(number)).hash != digest:
            return False
        self._recent, orphans = self._recent[:kept], self._recent[kept:]
        if any(each.events for each in orphans):
            self._rebuild(block)
        self.snapshot.block = block
        return True

    def finalise(self, number: int) -> None:
        """Takes the blocks up to `number` as final, and forgets what that allows."""
        done = [at for at, each in enumerate(self._recent) if each.number <= number and each.time is not None]
        if not done:
            return
        finalised, self._recent = self._recent[: done[-1] + 1], self._recent[done[-1] + 1 :]
        self.final.block = Block(finalised[-1].number, finalised[-1].hash, finalised[-1].time or 0)
        for event in (event for recent in finalised for event in recent.events):
            self._keep(event)
        if self._forgets and (self._needs_pruning or self.final.block.time > self._next_end):
            self._forget()

    def _keep(self, event: Event) -> None:
        final, job = self.final, job_of(self.snapshot, event)
        final.count, self.revision = final.count + 1, self.revision + 1
        if job is None and self._forgets:
            apply_to_accounts(final.accounts, event)
        elif job is None:
            final.events.append(event)
        elif job in self.snapshot.jobs:
            final.events.append(event)
            final.quiet_since[job], self._needs_pruning = final.block.time, True

    def _forget(self) -> None:
        """Prunes finished jobs. A job with no later events is the same in the snapshot as in the final block."""
        state, final = self.snapshot, self.final
        active = {job_of(state, event) for event in self._recent_events()}
        quiet_since = {job: since for job, since in final.quiet_since.items() if job not in active}
        ends = last_seconds(state, quiet_since, self._owner)
        over = {job for job, end in ends.items() if final.block.time > end}
        self._next_end = min((end for job, end in ends.items() if job not in over), default=float("inf"))
        self._needs_pruning = False
        if over:
            final.events = [event for event in final.events if job_of(state, event) not in over]
            final.quiet_since = {job: since for job, since in final.quiet_since.items() if job not in over}
            forget(state, over)
            self.revision += 1

    def _rebuild(self, block: Block) -> None:
        final = self.final
        self.snapshot = Snapshot(block, accounts=deepcopy(final.accounts), events=final.count - len(final.events))
        for event in (*final.events, *self._recent_events()):
            self._apply(event)
        self._needs_pruning, self._next_end = True, float("inf")

    def _recent_events(self) -> list[Event]:
        return [event for recent in self._recent for event in recent.events]

    def _apply(self, event: Event) -> bool:
        if is_known := event.name == "Posted" or self._is_known(event):
            apply(self.snapshot, event)
        else:
            self.snapshot.events += 1
        return is_known

    def _is_known(self, event: Event) -> bool:
        return not self._forgets or (job := job_of(self.snapshot, event)) is None or job in self.snapshot.jobs
