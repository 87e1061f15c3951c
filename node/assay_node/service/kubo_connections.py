"""Keeps kubo connected to the peers that a node wants. A peer that cannot be dialled dials this node instead."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from assay_node.service.peers import Peer
from assay_protocol.claims import Address
from assay_protocol.errors import UnavailableError
from assay_protocol.ipfs import Ipfs

_CHECK_S = 2.0
_FIRST_RETRY_S, _LAST_RETRY_S = 2.0, 30.0
# Any stranger can list an address that never answers. kubo itself makes 160 dials at once.
_DIALLERS = 128


class KuboConnections:
    def __init__(self, ipfs: Ipfs, wake: Callable[[], None]) -> None:
        self._ipfs, self._wake = ipfs, wake
        self._wanted: Sequence[Peer] = ()
        self._retries: dict[Peer, tuple[float, float]] = {}
        self._has_changed, self._is_closed = threading.Event(), False
        self.linked: frozenset[Address] = frozenset()
        self.count, self.peer_id = 0, ""
        self.fault: str | None = None
        self.answered_at = time.monotonic()
        threading.Thread(target=self._run, daemon=True).start()

    def want(self, peers: Sequence[Peer]) -> None:
        if peers != self._wanted:
            self._wanted = peers
            self._has_changed.set()

    def close(self) -> None:
        self._is_closed = True
        self._has_changed.set()

    def _run(self) -> None:
        while not self._is_closed:
            self._has_changed.clear()
            if not self._connect():
                self._has_changed.wait(_CHECK_S)

    def _connect(self) -> bool:
        """Returns whether it dialled anyone."""
        wanted, before = self._wanted, self.linked
        try:
            connected, self.peer_id = self._ipfs.peers(), self.peer_id or self._ipfs.peer_id()
        except UnavailableError as error:
            self.fault, self.linked, self.count = str(error), frozenset(), 0
            return False
        now = self.answered_at = time.monotonic()
        self.linked = frozenset(each.owner for each in wanted if each.id in connected)
        self.fault, self.count = None, len(connected)
        if self.linked != before:
            self._wake()

        missing = (each for each in wanted if each.id not in connected)
        self._retries = {each: self._retries.get(each, (now, _FIRST_RETRY_S)) for each in missing}
        due = sorted((each for each, (at, _) in self._retries.items() if at <= now), key=self._retries.__getitem__)
        with ThreadPoolExecutor(_DIALLERS) as diallers:
            diallers.map(self._dial, due[:_DIALLERS])
        return bool(due)

    def _dial(self, peer: Peer) -> None:
        with suppress(UnavailableError):
            self._ipfs.connect(peer.multiaddress)
        _, wait_s = self._retries[peer]
        self._retries[peer] = time.monotonic() + wait_s, min(2 * wait_s, _LAST_RETRY_S)
