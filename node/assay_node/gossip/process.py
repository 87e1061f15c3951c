"""Runs gossip: sends heartbeats however busy the daemon is, reads commands on stdin and reports on stdout."""

import logging
import os
import time
from collections import Counter
from collections.abc import AsyncIterator
from random import Random

import trio
from trio.lowlevel import FdStream

from assay_node.gossip.address_book import AddressBook
from assay_node.gossip.connections import PeerConnections
from assay_node.gossip.identity import public_key
from assay_node.gossip.ipc import REPORT_S, GossipCommands, GossipReport, GossipSettings, line_of
from assay_node.gossip.messages import (
    HEARTBEAT_S,
    DroppedError,
    GossipMessage,
    MessageKind,
    network_id,
    sign,
    signer_of,
)
from assay_node.gossip.packet_filter import MESSAGES_PER_S, PacketFilter
from assay_node.gossip.topic import Topic, joined
from assay_protocol.claims import Address
from assay_protocol.peer_addresses import Contact

_LEAST_GAP_S = 1.25 / MESSAGES_PER_S
_REPORT_GAP_S = 0.05
"""Each report takes a little of the daemon's time."""
_LINGER_S = 0.3
"""How long the process waits for its goodbye to be sent."""


class GossipProcess:
    def __init__(self, settings: GossipSettings, commands: GossipCommands) -> None:
        self._settings, self._commands = settings, commands
        self._filter = PacketFilter(settings.network, time.time())
        self._book = AddressBook(public_key(settings.seed), settings.allows_private, Random())
        self._sequence = 0
        # Only each member's latest, so that a daemon that stops reading costs no memory.
        self._heard: dict[Address, tuple[bytes, GossipMessage]] = {}
        self._dropped: Counter[str] = Counter()
        self._has_news, self._has_solved = trio.Event(), trio.Event()
        self._apply(commands)

    async def run(self, commands: AsyncIterator[bytes], reports: FdStream) -> None:
        settings = self._settings
        async with joined(settings.seed, settings.network, self._admit) as (swarm, topic), trio.open_nursery() as tasks:
            connections = PeerConnections(swarm, topic, self._book, self._filter.knows, self._count_drop)
            tasks.start_soon(connections.dial)
            tasks.start_soon(self._report, reports, connections)
            if settings.listen is not None:
                tasks.start_soon(connections.listen, settings.listen)
            async with trio.open_nursery() as heartbeats:
                heartbeats.start_soon(self._send_heartbeats, topic)
                async for line in commands:
                    self._apply(GossipCommands.model_validate_json(line))
                heartbeats.cancel_scope.cancel()
            await self._send(topic, MessageKind.GOODBYE)
            await trio.sleep(_LINGER_S)
            # Nothing needs saving, and libp2p takes its time over each link.
            os._exit(0)

    def _apply(self, commands: GossipCommands) -> None:
        if commands.solved not in (None, self._commands.solved):
            self._has_solved.set()
        self._commands = commands
        self._filter.allow(commands.members, time.time())
        self._book.allow(commands.members)

    def _count_drop(self, reason: str) -> None:
        self._dropped[reason] += 1

    def _admit(self, packet: bytes) -> bool:
        try:
            message = self._filter.admit(packet, time.time())
        except DroppedError as reason:
            self._count_drop(str(reason))
            return False
        key = signer_of(packet)
        self._book.learn(message.worker, Contact(key, message.ipfs, message.gossip))
        self._heard[message.worker] = (key, message)
        self._has_news.set()
        return True

    async def _send_heartbeats(self, topic: Topic) -> None:
        while True:
            kind = MessageKind.ANNOUNCEMENT if self._has_solved.is_set() else MessageKind.HEARTBEAT
            self._has_solved = trio.Event()
            with trio.move_on_after(HEARTBEAT_S):
                await self._send(topic, kind)
                if kind is MessageKind.ANNOUNCEMENT:
                    await trio.sleep(_LEAST_GAP_S)
                await self._has_solved.wait()

    async def _send(self, topic: Topic, kind: MessageKind) -> None:
        # Numbering from the clock carries on across a restart with nothing stored.
        self._sequence = max(self._sequence + 1, time.time_ns() // 1000)
        message = GossipMessage(
            network=network_id(self._settings.network),
            worker=self._settings.worker,
            kind=kind,
            sequence=self._sequence,
            time_ms=time.time_ns() // 1_000_000,
            ipfs=self._commands.me.ipfs,
            gossip=self._commands.me.gossip,
            solved=self._commands.solved,
        )
        await topic.broadcast(sign(message, self._settings.seed))

    async def _report(self, reports: FdStream, connections: PeerConnections) -> None:
        while True:
            with trio.move_on_after(REPORT_S):
                await self._has_news.wait()
            report = GossipReport(heard=list(self._heard.values()), dropped=self._dropped, fault=connections.fault)
            self._heard, self._dropped, self._has_news = {}, Counter(), trio.Event()
            await reports.send_all(line_of(report))
            await trio.sleep(_REPORT_GAP_S)


async def _lines(stream: FdStream) -> AsyncIterator[bytes]:
    rest = b""
    async for chunk in stream:
        *lines, rest = (rest + chunk).split(b"\n")
        for line in lines:
            yield line


async def _serve() -> None:
    # Whatever a library prints must not land among the reports.
    reports = FdStream(os.dup(1))
    os.dup2(2, 1)
    # libp2p logs each stranger's failed handshake, in the stranger's words.
    logging.disable()
    lines = _lines(FdStream(0))
    settings, commands = await anext(lines, None), await anext(lines, None)
    if settings and commands:
        first = GossipSettings.model_validate_json(settings), GossipCommands.model_validate_json(commands)
        await GossipProcess(*first).run(lines, reports)


if __name__ == "__main__":
    trio.run(_serve)
