"""Decides which gossip packets are accepted and relayed. Time arrives as an argument."""

from collections.abc import Iterable
from dataclasses import dataclass

from assay_node.gossip.membership import Member
from assay_node.gossip.messages import MAX_PACKET_BYTES, DroppedError, GossipMessage, network_id, signer_of, verify
from assay_protocol.claims import Address

MAX_SKEW_S = 10.0
"""How far a message's time may be from the receiver's, its time on the way included."""
MESSAGES_PER_S, BURST = 4, 12
"""The rate limit for each member's messages, whoever relays them."""


@dataclass
class _Sender:
    sequence: int
    allowance: float
    admitted_at: float


class PacketFilter:
    def __init__(self, network: bytes, now: float) -> None:
        """`now` is Unix time, here and below."""
        self._network, self._opened_at = network_id(network), now
        self._workers_of: dict[bytes, set[Address]] = {}
        self._senders: dict[Address, _Sender] = {}

    def allow(self, members: Iterable[Member], now: float) -> None:
        # Anyone can announce another's key, but only its holder can sign a worker's address with it.
        self._workers_of = {}
        for member in members:
            self._workers_of.setdefault(member.contact.gossip_key, set()).add(member.worker)
        self._senders = {worker: each for worker, each in self._senders.items() if _is_recent(each, now)}

    def knows(self, key: bytes) -> bool:
        return key in self._workers_of

    def admit(self, packet: bytes, now: float) -> GossipMessage:
        """Raises DroppedError. A dropped packet changes nothing, so nobody can spend another's allowance."""
        if len(packet) > MAX_PACKET_BYTES:
            raise DroppedError("oversized")
        if not self.knows(signer_of(packet)):
            raise DroppedError("non-member")
        message = verify(packet)
        if message.network != self._network:
            raise DroppedError("other network")
        if message.worker not in self._workers_of[signer_of(packet)]:
            raise DroppedError("forged")
        sent_at = message.time_ms / 1000
        # What was said before this process began may have been heard by the one before it.
        if abs(now - sent_at) > MAX_SKEW_S or sent_at < self._opened_at <= now:
            raise DroppedError("stale")
        self._count(message, now)
        return message

    def _count(self, message: GossipMessage, now: float) -> None:
        sender, allowance = self._senders.get(message.worker), float(BURST)
        if sender is not None and _is_recent(sender, now):
            if message.sequence <= sender.sequence:
                raise DroppedError("replayed")
            allowance = min(allowance, sender.allowance + max(now - sender.admitted_at, 0) * MESSAGES_PER_S)
        if allowance < 1:
            raise DroppedError("too frequent")
        self._senders[message.worker] = _Sender(message.sequence, allowance - 1, now)


def _is_recent(sender: _Sender, now: float) -> bool:
    """After this all that it has said is stale, so a sender whose numbers have gone back can be heard again."""
    return now - sender.admitted_at <= 2 * MAX_SKEW_S
