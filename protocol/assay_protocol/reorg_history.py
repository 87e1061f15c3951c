"""The events behind a snapshot, kept so that a reorganisation can be undone from memory."""

from bisect import bisect_left
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from assay_protocol.apply_events import apply, apply_to_accounts, job_of
from assay_protocol.chain_types import Block, Event
from assay_protocol.log_reader import Stretch
from assay_protocol.pruning import forget, last_seconds
from assay_protocol.snapshot import Accounts, Snapshot


@dataclass
class Final:
    """All that is known as of a block that will not be undone."""

    block: Block
    events: list[Event] = field(default_factory=list)
    accounts: Accounts = field(default_factory=Accounts)
    """What the events that were not kept have come to."""
    count: int = 0
    """Of the events that there have been, kept or not."""
    quiet_since: dict[int, int] = field(default_factory=dict)
    """For each job, a time that is no earlier than its last event here."""


class _Mark(NamedTuple):
    """A block that was read, and is not final. Its time is known only if a read ended there."""

    number: int
    hash: bytes
    time: int | None
    events: list[Event]


class History:
    def __init__(self, final: Final, forgets: bool) -> None:
        """One that `forgets` also ignores the events of any job whose posting it does not hold."""
        self.final, self._forgets = final, forgets
        self.revision = 0
        """It rises whenever more than the block of `final` changes."""
        self._marks: list[_Mark] = []
        self._refold(final.block)

    def events(self) -> list[Event]:
        """All that it holds of what went into the snapshot."""
        recent = (event for mark in self._marks for event in mark.events)
        return [*self.final.events, *(event for event in recent if self._is_known(event))]

    def extend(self, stretch: Stretch) -> list[Event]:
        """Returns the events that were not ignored."""
        applied = [event for event in stretch.events if self._apply(event)]
        for (number, digest), events in groupby(stretch.events, lambda each: (each.block, each.block_hash)):
            self._marks.append(_Mark(number, digest, None, list(events)))
        last = self.snapshot.block = stretch.last
        self._marks.append(_Mark(last.number, last.hash, last.time, []))
        return applied

    def rewind(self, head: int, block_at: Callable[[int], Block]) -> bool:
        """Goes back to the last block that it shares with the chain. False if not even the final one is shared."""
        kept = bisect_left(self._marks, True, key=lambda m: m.number > head or block_at(m.number).hash != m.hash)
        number, digest = self._marks[kept - 1][:2] if kept else (self.final.block.number, self.final.block.hash)
        if number > head or (block := block_at(number)).hash != digest:
            return False
        self._marks, orphans = self._marks[:kept], self._marks[kept:]
        if any(each.events for each in orphans):
            self._refold(block)
        self.snapshot.block = block
        return True

    def finalise(self, number: int) -> None:
        """Takes the blocks up to `number` as final, and forgets what that allows."""
        done = [at for at, mark in enumerate(self._marks) if mark.number <= number and mark.time is not None]
        if not done:
            return
        marks, self._marks = self._marks[: done[-1] + 1], self._marks[done[-1] + 1 :]
        self.final.block = Block(marks[-1].number, marks[-1].hash, marks[-1].time or 0)
        for event in (event for mark in marks for event in mark.events):
            self._keep(event)
        if self._forgets and (self._is_touched or self.final.block.time > self._next_end):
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
            final.quiet_since[job], self._is_touched = final.block.time, True

    def _forget(self) -> None:
        """A job with no later events stands in the snapshot just as it did in the final block."""
        state, final = self.snapshot, self.final
        stirring = {job_of(state, event) for mark in self._marks for event in mark.events}
        ends = last_seconds(state, {job: since for job, since in final.quiet_since.items() if job not in stirring})
        over = {job for job, end in ends.items() if final.block.time > end}
        self._next_end = min((end for job, end in ends.items() if job not in over), default=float("inf"))
        self._is_touched = False
        if over:
            final.events = [event for event in final.events if job_of(state, event) not in over]
            final.quiet_since = {job: since for job, since in final.quiet_since.items() if job not in over}
            forget(state, over)
            self.revision += 1

    def _refold(self, block: Block) -> None:
        final = self.final
        self.snapshot = Snapshot(block, accounts=deepcopy(final.accounts), events=final.count - len(final.events))
        for event in (*final.events, *(event for mark in self._marks for event in mark.events)):
            self._apply(event)
        self._is_touched, self._next_end = True, float("inf")

    def _apply(self, event: Event) -> bool:
        if is_known := event.name == "Posted" or self._is_known(event):
            apply(self.snapshot, event)
        else:
            self.snapshot.events += 1
        return is_known

    def _is_known(self, event: Event) -> bool:
        return not self._forgets or (job := job_of(self.snapshot, event)) is None or job in self.snapshot.jobs
