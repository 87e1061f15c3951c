"""Deletes the files that a node no longer needs, and finds the claims that it should be serving and is not."""

import logging
import threading
import time
from collections.abc import Mapping, Set

from assay_node.logs import event
from assay_node.service.retention import FilesToKeep
from assay_protocol.claims import ClaimId
from assay_protocol.errors import UnavailableError
from assay_protocol.file_store import FileStore
from assay_protocol.ipfs import Ipfs
from assay_protocol.store import copies_of_each_value

_SWEEPS_PER_GRACE = 10
# A sweep looks at every file, so a large store is swept less often: a second apart for each so many.
_FILES_PER_SECOND = 50
# A collection reads every pin and holds up new ones, so it waits until it has this share of the store to free.
_GARBAGE_SHARE = 1 / 8
# Past this share of the limit, or with less than this share of it free, what is only useful goes too.
_CROWDED, _TIGHT_BYTES = 0.75, 1 << 28

log = logging.getLogger(__name__)


class GarbageCollector:
    """It works in a thread, as unpinning can take longer than a dispute may wait."""

    def __init__(self, file_store: FileStore, ipfs: Ipfs, limit_bytes: int, grace_s: float, is_embedded: bool) -> None:
        """A file stays for `grace_s` after its last use. kubo is told to delete blocks only if it `is_embedded`."""
        self._file_store, self._ipfs, self._limit_bytes = file_store, ipfs, limit_bytes
        self._grace_s, self._is_embedded, self._copies = grace_s, is_embedded, copies_of_each_value(is_embedded)
        self._interval_s, self._garbage_bytes, self._collected_at = grace_s / _SWEEPS_PER_GRACE, 0, time.time()
        self._started_at, self._next_at, self._rounds = time.time(), 0.0, 0
        self._thread: threading.Thread | None = None
        self._was_down = False
        self.used_bytes = 0
        self.unserved: Mapping[ClaimId, int] = {}
        """This node's claims that IPFS lacks, each with the sweep that last found so."""

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._next_at and not (self._thread and self._thread.is_alive())

    def note_ipfs(self, is_down: bool) -> None:
        """A kubo that comes back may have lost its pins, and seats may already be reporting its claims."""
        if self._was_down and not is_down:
            self._next_at = 0.0
        self._was_down = is_down

    def start(self, to_keep: FilesToKeep) -> None:
        self._next_at = time.monotonic() + self._interval_s
        self._thread = threading.Thread(target=self._try, args=(to_keep,), daemon=True)
        self._thread.start()

    def sweep(self, to_keep: FilesToKeep, now: float) -> None:
        file_store, self._rounds = self._file_store, self._rounds + 1
        noted = {prefix + root.hex() for note, prefix in to_keep.notes.items() for root in file_store.noted(note)}
        kept = {*to_keep.needed, *to_keep.notes, *noted}
        size_bytes = file_store.size_bytes()
        is_short = self._copies * size_bytes >= _CROWDED * self._limit_bytes or file_store.free_bytes() <= _TIGHT_BYTES
        if not is_short:
            kept |= to_keep.useful
        # Just after a start, nothing has had the time to show that it is in use.
        is_warm = now - self._started_at >= self._grace_s
        removed = file_store.sweep(kept, now - self._grace_s) if is_warm else {}
        self._garbage_bytes += sum(each.size_bytes for each in removed.values())
        self.used_bytes = self._copies * file_store.size_bytes()

        # A file is written before it is pinned, so the pins are listed first.
        pins, names = self._ipfs.pins(), file_store.names()
        loose = [cid for name, cid in pins.items() if is_warm and name not in names and name not in kept]
        self._ipfs.unpin(*loose)
        is_worth_it = loose and (is_short or self._garbage_bytes >= _GARBAGE_SHARE * self.used_bytes)
        if self._is_embedded and (is_worth_it or now >= self._collected_at + self._grace_s):
            self._ipfs.collect()
            self._garbage_bytes, self._collected_at = 0, now
        if removed or loose:
            log.info("removed %d files", len(removed), extra=event("collected", files=len(removed), pins=len(loose)))
        self._find_unserved(to_keep, pins.keys())
        scaled_s = 0 if is_short else min(len(names) / _FILES_PER_SECOND, self._grace_s)
        self._interval_s = max(self._grace_s / _SWEEPS_PER_GRACE, scaled_s)

    def _find_unserved(self, to_keep: FilesToKeep, pinned: Set[str]) -> None:
        if not all(names <= pinned for names in to_keep.served.values()):
            # On a shared kubo a pin has the name that its last user gave it.
            pinned = self._ipfs.pins(is_own=False).keys()
        self.unserved = {claim: self._rounds for claim, names in to_keep.served.items() if not names <= pinned}

    def _try(self, to_keep: FilesToKeep) -> None:
        try:
            self.sweep(to_keep, time.time())
        except (UnavailableError, OSError) as error:
            log.warning("the store was not tidied: %s", error)
