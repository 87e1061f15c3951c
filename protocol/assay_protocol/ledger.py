"""Follows the chain and builds the market's state from its events. The chain is the record, and the journal a cache."""

import logging
import time
from collections.abc import Callable
from copy import deepcopy
from pathlib import Path

from assay_protocol.chain import Chain
from assay_protocol.chain_types import Block, Event, Header
from assay_protocol.claims import Address
from assay_protocol.errors import ChainError, RefusalError, RevertError
from assay_protocol.journal import Journal
from assay_protocol.log_reader import FINAL_DEPTH, LogReader
from assay_protocol.reorg_history import Final, History
from assay_protocol.rpc import MALFORMED, LagError
from assay_protocol.scan_start import StartSearch
from assay_protocol.snapshot import Accounts, Snapshot

# A catch-up of fewer reads ends about as soon as the search for a later start would.
_LONG_READS = 16
_MAX_REWINDS = 8

log = logging.getLogger(__name__)


class Ledger:
    def __init__(
        self,
        chain: Chain,
        journal: Path | None = None,
        *,
        forgets: bool = False,
        owner: Address | None = None,
        is_read_only: bool = False,
        stale_patience_s: float = 0,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """Nothing is read before the first `sync`. With `forgets`, finished jobs are pruned, in the journal too.

        With an `owner` as well, so are those that have only seats and leases which others have abandoned.
        """
        self._owner = owner
        self._chain, self._reader, self._clock = chain, LogReader(chain), clock
        self._forgets, self._is_read_only, self._stale_patience_s = forgets, is_read_only, stale_patience_s
        self._journal = Journal(journal, chain.deployment, forgets, owner) if journal else None
        self._full, self._has_begun = self._blank(), False
        self._recent: History | None = None
        """The recent jobs alone. It stands in for the full history while that is being read."""
        self._start_search: StartSearch | None = None
        self._may_skip, self._head, self._rewinds = True, -1, 0
        self._stale_since: float | None = None
        self._reported_snapshot, self._new_events = self._full.snapshot, list[Event]()
        self.is_current = False
        """Whether the last `sync` reached the head, so that the snapshot is safe to act on."""

    @property
    def snapshot(self) -> Snapshot:
        return (self._recent or self._full).snapshot

    @property
    def is_whole(self) -> bool:
        """False while the snapshot leaves out older history: finished jobs, idle ones, and most of the accounts."""
        return self._recent is None

    def sync(self, budget_s: float | None = None) -> list[Event]:
        """Catches up, or reads for about `budget_s`. Returns the new events, with any that an error held back.

        When `snapshot` has become another object, it returns all the events that are kept of it. That follows a
        reorganisation that orphans an event, the loading of a journal, and each change of `is_whole`.
        """
        ends_at = None if budget_s is None else self._clock() + budget_s
        self.is_current, self._rewinds = False, 0
        if not self._has_begun:
            self._load()
        head = self._fresh_head()
        try:
            while not self._step(head, may_skip=ends_at is not None):
                if ends_at is not None and self._clock() >= ends_at:
                    break
        except ChainError as error:
            if not self.is_current:
                raise
            log.warning("older history must wait: %s", error)
        finally:
            if self._journal and not self._is_read_only and self._full.final.block.hash:
                self._journal.save(self._full.final, self._full.revision)
        events = self._new_events if self.snapshot is self._reported_snapshot else (self._recent or self._full).events()
        self._reported_snapshot, self._new_events = self.snapshot, []
        return events

    def _load(self) -> None:
        self._has_begun = True
        if self._journal and (final := self._journal.load()):
            try:
                self._full, self._head = History(final, self._forgets, self._owner), final.block.number
            except (*MALFORMED, AssertionError):
                log.warning("the chain will be read afresh, as the journal's events do not fit together")

    def _fresh_head(self) -> Header:
        head = self._chain.rpc.head()
        if head.block.number < self._head:
            self._stale_since = self._clock() if self._stale_since is None else self._stale_since
            if self._clock() - self._stale_since < self._stale_patience_s:
                raise ChainError(f"the endpoint is at block {head.block.number}, but {self._head} has been seen")
        self._head, self._stale_since = head.block.number, None
        return head

    def _step(self, head: Header, may_skip: bool) -> bool:
        """Makes the most urgent read. Returns whether the full history has reached the head."""
        if self._recent and not self.is_current:
            self.is_current = self._advance(self._recent, head)
            # The older history gets a read in each sync, however small the budget.
            if not self.is_current:
                return False
        if self._start_search and may_skip:
            self._advance_search(self._start_search, head)
            return False
        if self._advance(self._full, head):
            self._recent, self._start_search, self._may_skip, self.is_current = None, None, True, True
            return True
        known = self._full.snapshot
        is_long = head.block.number - FINAL_DEPTH - known.block.number > _LONG_READS * self._reader.width
        if may_skip and self._may_skip and is_long:
            self._start_search = StartSearch(self._chain, min(known.jobs, default=1), known.block, head.block.number)
            self._may_skip = False
        return False

    def _advance_search(self, search: StartSearch, head: Header) -> None:
        known = self._full.snapshot
        try:
            start = search.step(head.block.number)
        except LagError:
            raise
        except (RefusalError, RevertError):
            start = known.block
        if start:
            self._start_search = None
        if start and start.number > known.block.number:
            # Peers' addresses stay useful when they are a little old, as balances do not.
            accounts = deepcopy(Accounts(workers=known.accounts.workers, contacts=known.accounts.contacts))
            self._recent = History(Final(start, accounts=accounts), forgets=True, owner=self._owner)

    def _advance(self, history: History, head: Header) -> bool:
        """Returns whether it has reached the head."""
        if not history.snapshot.block.hash:
            history.final.block = history.snapshot.block = self._chain.block(history.final.block.number)
        known = history.snapshot.block
        if known == head.block:
            return True
        event_range = self._reader.read(known, head) if known.number < head.block.number else None
        if event_range is None:
            self._rewind(history, head)
            return history.snapshot.block == head.block
        try:
            events = history.extend(event_range)
        except (*MALFORMED, AssertionError):
            self._discard(history)
            raise ChainError("the endpoint has left out events, so the chain will be read afresh") from None
        if history.snapshot is self._reported_snapshot:
            self._new_events += events
        history.finalise(head.block.number - FINAL_DEPTH)
        return event_range.last.number == head.block.number

    def _rewind(self, history: History, head: Header) -> None:
        self._rewinds += 1
        if self._rewinds > _MAX_REWINDS:
            raise ChainError("the endpoint keeps changing between branches")
        if not history.rewind(head.block.number, self._chain.block):
            self._discard(history)
        elif history.snapshot.block.number == head.block.number and history.snapshot.block != head.block:
            raise ChainError(f"the endpoint has shown two blocks at height {head.block.number}")

    def _discard(self, history: History) -> None:
        if history is self._full:
            self._full = self._blank()
        self._recent, self._start_search, self._may_skip, self.is_current = None, None, True, False

    def _blank(self) -> History:
        """An empty history. Its block has no hash until the chain has been asked."""
        return History(Final(Block(self._chain.deployment.first_block - 1, b"", 0)), self._forgets, self._owner)
