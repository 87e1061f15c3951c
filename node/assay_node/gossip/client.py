"""Runs the gossip process for a daemon. Nothing here waits for that process, whatever state it is in."""

import logging
import math
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import IO

from assay_node.gossip.ipc import GossipCommands, GossipReport, GossipSettings, line_of
from assay_node.gossip.membership import Member, PeerStatus, PeerTable
from assay_node.gossip.messages import Solved
from assay_node.processes import spawn
from assay_protocol.claims import Address
from assay_protocol.peer_addresses import NO_KEY, Contact, HostPort, host_port_of

_UNRESPONSIVE_S = 3.0
"""A child that has not reported for this long is not listening."""
_FROZEN_S = 60.0
_FIRST_RETRY_S, _LAST_RETRY_S = 1.0, 60.0
_GOODBYE_S = 1.0

log = logging.getLogger(__name__)


class Gossip:
    def __init__(
        self,
        seed: bytes,
        worker: Address,
        network: bytes,
        listen: HostPort | None,
        allows_private: bool,
        wake: Callable[[], None],
    ) -> None:
        """`network` identifies the deployment. Another thread calls `wake` for an announcement or a goodbye."""
        self._settings = GossipSettings(
            seed=seed, worker=worker, network=network, listen=listen, allows_private=allows_private
        )
        self._wake = wake
        self._child: _Child | None = None
        self._sent: tuple[Contact, tuple[Member, ...], Solved | None] | None = None
        self._retry_at, self._retry_s = -math.inf, _FIRST_RETRY_S
        self._lock = threading.Lock()
        self._peers = PeerTable(allows_private)
        self._reported_at = self._listening_since = -math.inf
        self.dropped: Mapping[str, int] = {}
        self.fault: str | None = None

    def update(self, me: Contact, members: Sequence[Member], solved: Solved | None) -> None:
        """Keeps the child running and up to date. Call it from a long-lived thread."""
        now = time.monotonic()
        if self._child is not None:
            self._check(self._child, now)
        if self._child is None and now >= self._retry_at:
            try:
                self._child, self._sent = _Child(self._settings, self._take), None
            except OSError as error:
                self._back_off(f"the gossip process could not start: {error}", now)
        if self._child is not None and self._sent != (state := (me, tuple(members), solved)):
            self._sent = state
            with self._lock:
                self._peers.keep(members)
            keyed = [Member(m.worker, _addresses_only(m.contact)) for m in members if m.contact.gossip_key != NO_KEY]
            self._child.send(GossipCommands(me=_addresses_only(me), members=tuple(keyed), solved=solved))

    def peer_status(self) -> PeerStatus:
        with self._lock:
            now = time.monotonic()
            listening_since = self._listening_since if now - self._reported_at < _UNRESPONSIVE_S else now
            return self._peers.peer_status(now, listening_since)

    def close(self) -> None:
        child, self._child, self._retry_at = self._child, None, math.inf
        if child is not None:
            child.close()

    def _check(self, child: "_Child", now: float) -> None:
        if (status := child.process.poll()) is not None:
            child.send(None)
            self._child = None
            if now - child.started_at > _LAST_RETRY_S:
                self._retry_s = _FIRST_RETRY_S
            self._back_off(f"the gossip process ended with status {status}", now)
        elif now - max(self._reported_at, child.started_at) > _FROZEN_S:
            child.process.kill()

    def _back_off(self, fault: str, now: float) -> None:
        self._set_fault(fault)
        self._retry_at, self._retry_s = now + self._retry_s, min(2 * self._retry_s, _LAST_RETRY_S)

    def _set_fault(self, fault: str | None) -> None:
        if fault is not None and fault != self.fault:
            log.warning("%s", fault)
        self.fault = fault

    def _take(self, report: GossipReport) -> None:
        with self._lock:
            now = time.monotonic()
            if now - self._reported_at >= _UNRESPONSIVE_S:
                self._listening_since = now
            self._reported_at = now
            news = [self._peers.record(key, message, now) for key, message in report.heard]
        # Replaced whole, as another thread may be reading it.
        self.dropped = dict(Counter(self.dropped) + Counter(report.dropped))
        self._set_fault(report.fault)
        if any(news):
            self._wake()


def _addresses_only(contact: Contact) -> Contact:
    """Strangers can announce any text, and only an address is of use."""
    ipfs, gossip = (each if host_port_of(each) else "" for each in (contact.ipfs, contact.gossip))
    return Contact(contact.gossip_key, ipfs, gossip)


class _Child:
    """A gossip process, with a thread on each of its pipes."""

    def __init__(self, settings: GossipSettings, take: Callable[[GossipReport], None]) -> None:
        command = [sys.executable, "-P", "-m", "assay_node.gossip.process"]
        self.process = spawn(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.started_at = time.monotonic()
        self._commands: GossipCommands | None = None
        self._has_changed = threading.Event()
        threading.Thread(target=self._write, args=(self.process.stdin, settings), daemon=True).start()
        threading.Thread(target=self._read, args=(self.process.stdout, take), daemon=True).start()

    def send(self, commands: GossipCommands | None) -> None:
        """Replaces any commands that have yet to be written. None closes the pipe."""
        self._commands = commands
        self._has_changed.set()

    def close(self) -> None:
        self.send(None)
        try:
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(_GOODBYE_S)
        finally:
            self.process.kill()
            self.process.wait()

    def _write(self, pipe: IO[bytes], settings: GossipSettings) -> None:
        with suppress(BrokenPipeError), pipe:
            pipe.write(line_of(settings))
            while self._has_changed.wait():
                self._has_changed.clear()
                if (commands := self._commands) is None:
                    return
                pipe.write(line_of(commands))
                pipe.flush()

    def _read(self, pipe: IO[bytes], take: Callable[[GossipReport], None]) -> None:
        with pipe:
            for line in pipe:
                # A process that is killed in mid-report leaves half a line.
                if line.endswith(b"\n"):
                    take(GossipReport.model_validate_json(line))
