"""Dials and accepts gossip's sockets: at most one to each member, and none past the handshake to anyone else."""

import errno
import os
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import trio
from libp2p.abc import ISecureConn
from libp2p.io.trio import TrioTCPStream
from libp2p.network.connection.raw_connection import RawConnection
from libp2p.network.swarm import Swarm
from libp2p.peer.id import ID

from assay_node.gossip.address_book import AddressBook, DialTarget
from assay_node.gossip.identity import key_of, peer_id_of
from assay_node.gossip.topic import Topic
from assay_protocol.peer_addresses import HostPort

DIALS = 4
"""The links that a node makes itself. Each carries every message, so more would cost more."""
MAX_INBOUND = 64
MAX_HANDSHAKES, MAX_HANDSHAKES_PER_HOST = 64, 8
LINK_BYTES_PER_S = 1 << 18

_HANDSHAKE_S = 10.0
_IDLE_S = 12.0
_ROTATE_S = 60.0
_TICK_S = 0.25
_LISTEN_RETRY_S = 2.0


class _ThrottledStream(TrioTCPStream):
    """Reads no faster than the limit, after a second's worth. That bounds whatever a peer sends, messages or not."""

    _paid_until = 0.0

    async def read(self, n: int | None = None) -> bytes:
        data = await super().read(n)
        now = trio.current_time()
        self._paid_until = max(self._paid_until, now - 1) + len(data) / LINK_BYTES_PER_S
        if self._paid_until > now:
            await trio.sleep_until(self._paid_until)
        return data


@dataclass
class _Link:
    is_outbound: bool
    scope: trio.CancelScope
    opened_at: float
    has_carried: bool = False
    closed: trio.Event = field(default_factory=trio.Event)


class PeerConnections:
    def __init__(
        self,
        swarm: Swarm,
        topic: Topic,
        book: AddressBook,
        is_member: Callable[[bytes], bool],
        count_drop: Callable[[str], None],
    ) -> None:
        self._swarm, self._topic, self._book, self._is_member = swarm, topic, book, is_member
        self._count_drop = count_drop
        self._links: dict[bytes, _Link] = {}
        self._dialled: set[bytes] = set()
        self._handshakes: Counter[str] = Counter()
        self.fault: str | None = None
        topic.on_traffic = self._keep_alive

    async def dial(self) -> None:
        rotate_at = trio.current_time() + _ROTATE_S
        async with trio.open_nursery() as nursery:
            while True:
                self._trim()
                wanted = DIALS - sum(link.is_outbound for link in self._links.values())
                # Now and then a new link replaces the oldest. That joins two groups that have each filled their own.
                if trio.current_time() >= rotate_at:
                    wanted, rotate_at = wanted + 1, trio.current_time() + _ROTATE_S
                # Spare dials, so that a few addresses that never answer do not hold up the rest.
                count = min(wanted, 4 * DIALS - len(self._dialled))
                for target in self._book.pick(count, [*self._dialled, *self._links], trio.current_time()):
                    self._dialled.add(target.key)
                    nursery.start_soon(self._dial, target)
                await trio.sleep(_TICK_S)

    async def listen(self, endpoint: HostPort) -> None:
        """A node that cannot have its port still dials out, and keeps trying for it."""
        while True:
            try:
                listeners = await trio.open_tcp_listeners(endpoint.port, host=str(endpoint.host))
            except OSError as error:
                why = "the port is in use" if error.errno == errno.EADDRINUSE else os.strerror(error.errno or 0)
                self.fault = f"gossip cannot listen on {endpoint.multiaddress}: {why}"
                await trio.sleep(_LISTEN_RETRY_S)
            else:
                self.fault = None
                await trio.serve_listeners(self._accept, listeners)

    # A stranger's bytes make libp2p raise all sorts. In the next two, any of them just ends that socket.

    async def _dial(self, target: DialTarget) -> None:
        was_of_use = False
        with suppress(Exception):
            with trio.fail_after(_HANDSHAKE_S):
                socket = await trio.open_tcp_stream(str(target.endpoint.host), target.endpoint.port)
            async with socket:
                was_of_use = await self._carry(socket, await self._secure(socket, ID(peer_id_of(target.key))), True)
        self._dialled.remove(target.key)
        self._book.ended(target, was_of_use, trio.current_time())

    async def _accept(self, socket: trio.SocketStream) -> None:
        with suppress(Exception):
            host = socket.socket.getpeername()[0]
            if self._handshakes.total() >= MAX_HANDSHAKES or self._handshakes[host] >= MAX_HANDSHAKES_PER_HOST:
                return
            self._handshakes[host] += 1
            try:
                secured = await self._secure(socket, None)
            finally:
                self._handshakes -= Counter([host])
            await self._carry(socket, secured, False)

    async def _secure(self, socket: trio.SocketStream, expected: ID | None) -> ISecureConn:
        is_outbound = expected is not None
        with trio.fail_after(_HANDSHAKE_S):
            raw = RawConnection(_ThrottledStream(socket), is_outbound)
            return await self._swarm.upgrader.upgrade_security(raw, is_outbound, expected)

    async def _carry(self, socket: trio.SocketStream, secured: ISecureConn, is_outbound: bool) -> bool:
        """Lasts as long as the link, and returns whether any message came over it."""
        peer = secured.get_remote_peer()
        key = key_of(peer.to_bytes())
        if key is None or not self._is_member(key):
            # A newcomer whose stake this node has yet to see will dial again.
            self._count_drop("non-member link")
            return False
        if not await self._make_room(key, is_outbound):
            return False
        now = trio.current_time()
        link = self._links[key] = _Link(is_outbound, trio.CancelScope(deadline=now + _IDLE_S), now)
        try:
            with link.scope:
                muxed = await self._swarm.upgrader.upgrade_connection(secured, peer)
                connection = await self._swarm.add_conn(muxed, "outbound" if is_outbound else "inbound")
                await connection.event_closed.wait()
        finally:
            with trio.CancelScope(deadline=trio.current_time() + _HANDSHAKE_S, shield=True):
                await socket.aclose()
                # Gossipsub keeps its state by peer, so the end of this link would undo the start of the next.
                while peer in self._topic.peers or self._swarm.get_connections(peer):
                    await trio.sleep(0.05)
            del self._links[key]
            link.closed.set()
        return link.has_carried

    async def _make_room(self, key: bytes, is_outbound: bool) -> bool:
        while (old := self._links.get(key)) is not None:
            # Two nodes that dial each other at once both keep the lower key's link. Otherwise the peer has restarted.
            have_crossed = old.is_outbound != is_outbound and trio.current_time() - old.opened_at < _HANDSHAKE_S
            if have_crossed and old.is_outbound == (self._topic.my_id.to_bytes() < peer_id_of(key)):
                return False
            old.scope.cancel()
            await old.closed.wait()
        return is_outbound or sum(not link.is_outbound for link in self._links.values()) < MAX_INBOUND

    def _trim(self) -> None:
        made = [link for link in self._links.values() if link.is_outbound and link.has_carried]
        for link in [*made[:-DIALS], *(link for key, link in self._links.items() if not self._is_member(key))]:
            link.scope.cancel()

    def _keep_alive(self, peer: ID) -> None:
        if (link := self._links.get(key_of(peer.to_bytes()) or b"")) is not None:
            link.has_carried, link.scope.deadline = True, trio.current_time() + _IDLE_S
