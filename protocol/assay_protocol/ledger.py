"""The market's state, folded from its events. The chain is a node's only memory, and the journal only a cache."""

import logging
import time
from collections.abc import Callable
from copy import deepcopy
from pathlib import Path

from assay_protocol.chain import Chain
from assay_protocol.chain_types import Block, Event, Header
from assay_protocol.errors import ChainError, RefusalError, RevertError
from assay_protocol.journal import Journal
from assay_protocol.log_reader import FINAL_DEPTH, LogReader
from assay_protocol.reorg_history import Final, History
from assay_protocol.rpc import MALFORMED, LagError
from assay_protocol.scan_start import Shortcut
from assay_protocol.snapshot import Accounts, Snapshot

# A catch-up of fewer reads ends about as soon as the search for a shortcut would.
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
        is_read_only: bool = False,
        stale_patience_s: float = 0,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """Nothing is read before the first `sync`. A journal serves only ledgers that agree on `forgets`."""
        self._chain, self._reader, self._clock = chain, LogReader(chain), clock
        self._forgets, self._is_read_only, self._stale_patience_s = forgets, is_read_only, stale_patience_s
        self._journal = Journal(journal, chain.deployment, forgets) if journal else None
        self._whole, self._has_begun = self._blank(), False
        self._front: History | None = None
        """Only the recent jobs, while the whole history is being read."""
        self._shortcut: Shortcut | None = None
        self._may_cut, self._head, self._rewinds = True, -1, 0
        self._stale_since: float | None = None
        self._told, self._news = self._whole.snapshot, list[Event]()
        self.is_current = False
        """Whether the last `sync` reached the head, so that the snapshot is safe to act on."""

    @property
    def snapshot(self) -> Snapshot:
        return (self._front or self._whole).snapshot

    @property
    def is_whole(self) -> bool:
        """False while the snapshot leaves out older history: finished jobs, idle ones, and most of the accounts."""
        return self._front is None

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
            while not self._step(head, may_cut=ends_at is not None):
                if ends_at is not None and self._clock() >= ends_at:
                    break
        except ChainError as error:
            if not self.is_current:
                raise
            log.warning("older history must wait: %s", error)
        finally:
            if self._journal and not self._is_read_only and self._whole.final.block.hash:
                self._journal.save(self._whole.final, self._whole.revision)
        news = self._news if self.snapshot is self._told else (self._front or self._whole).events()
        self._told, self._news = self.snapshot, []
        return news

    def _load(self) -> None:
        self._has_begun = True
        if self._journal and (final := self._journal.load()):
            try:
                self._whole, self._head = History(final, self._forgets), final.block.number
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

    def _step(self, head: Header, may_cut: bool) -> bool:
        """One read, of whatever is most pressing. Returns whether all is done."""
        if self._front and not self.is_current:
            self.is_current = self._advance(self._front, head)
            # The older history gets a read in each sync, however small the budget.
            if not self.is_current:
                return False
        if self._shortcut and may_cut:
            self._search(self._shortcut, head)
            return False
        if self._advance(self._whole, head):
            self._front, self._shortcut, self._may_cut, self.is_current = None, None, True, True
            return True
        known = self._whole.snapshot
        is_long = head.block.number - FINAL_DEPTH - known.block.number > _LONG_READS * self._reader.width
        if may_cut and self._may_cut and is_long:
            self._shortcut = Shortcut(self._chain, min(known.jobs, default=1), known.block, head.block.number)
            self._may_cut = False
        return False

    def _search(self, shortcut: Shortcut, head: Header) -> None:
        known = self._whole.snapshot
        try:
            start = shortcut.step(head.block.number)
        except LagError:
            raise
        except (RefusalError, RevertError):
            start = known.block
        if start:
            self._shortcut = None
        if start and start.number > known.block.number:
            # Peers' addresses stay useful when they are a little old, as balances do not.
            accounts = deepcopy(Accounts(workers=known.accounts.workers, contacts=known.accounts.contacts))
            self._front = History(Final(start, accounts=accounts), forgets=True)

    def _advance(self, history: History, head: Header) -> bool:
        """Returns whether it has reached the head."""
        if not history.snapshot.block.hash:
            history.final.block = history.snapshot.block = self._chain.block(history.final.block.number)
        known = history.snapshot.block
        if known == head.block:
            return True
        stretch = self._reader.read(known, head) if known.number < head.block.number else None
        if stretch is None:
            self._rewind(history, head)
            return history.snapshot.block == head.block
        try:
            events = history.extend(stretch)
        except (*MALFORMED, AssertionError):
            self._discard(history)
            raise ChainError("the endpoint has left out events, so the chain will be read afresh") from None
        if history.snapshot is self._told:
            self._news += events
        history.finalise(head.block.number - FINAL_DEPTH)
        return stretch.last.number == head.block.number

    def _rewind(self, history: History, head: Header) -> None:
        self._rewinds += 1
        if self._rewinds > _MAX_REWINDS:
            raise ChainError("the endpoint keeps changing between branches")
        if not history.rewind(head.block.number, self._chain.block):
            self._discard(history)
        elif history.snapshot.block.number == head.block.number and history.snapshot.block != head.block:
            raise ChainError(f"the endpoint has shown two blocks at height {head.block.number}")

    def _discard(self, history: History) -> None:
        if history is self._whole:
            self._whole = self._blank()
        self._front, self._shortcut, self._may_cut, self.is_current = None, None, True, False

    def _blank(self) -> History:
        """Its block has no hash until the chain has been asked."""
        return History(Final(Block(self._chain.deployment.first_block - 1, b"", 0)), self._forgets)
