"""The market's state, folded from its events. The chain is a node's only memory."""

from assay_protocol.chain import Chain, Event
from assay_protocol.folding import apply
from assay_protocol.snapshot import Snapshot

# Public endpoints refuse wider ranges.
_MAX_BLOCKS_PER_READ = 2000


class Ledger:
    def __init__(self, chain: Chain) -> None:
        self._chain = chain
        self.snapshot = self._empty()

    def sync(self) -> list[Event]:
        """Catches up, and returns the new events. After a reorganisation, that is all of them."""
        head, known = self._chain.block(), self.snapshot.block
        if head == known:
            return []
        starts = range(known.number + 1, head.number + 1, _MAX_BLOCKS_PER_READ)
        events = [
            event
            for start in starts
            for event in self._chain.events(start, min(start + _MAX_BLOCKS_PER_READ - 1, head.number))
        ]
        # Checked after reading, so that no events of two branches are mixed.
        if not starts or self._chain.block(known.number) != known or self._chain.block(head.number) != head:
            self.snapshot = self._empty()
            return self.sync()
        for event in events:
            apply(self.snapshot, event)
        self.snapshot.block = head
        return events

    def _empty(self) -> Snapshot:
        return Snapshot(self._chain.block(self._chain.deployment.first_block - 1))
