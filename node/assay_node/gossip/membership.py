"""Tracks which peers are present, from the messages that passed the filter. Time arrives as an argument."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from assay_node.gossip.messages import SILENCE_S, GossipMessage, MessageKind, Solved
from assay_protocol.claims import Address
from assay_protocol.peer_addresses import Contact, is_dialable


@dataclass(frozen=True)
class Member:
    """A staked worker and what it announced on chain. Several may claim one gossip key."""

    worker: Address
    contact: Contact


@dataclass(frozen=True)
class PeerStatus:
    present: Mapping[Address, Contact] = field(default_factory=dict)
    """With the addresses in each one's latest message. One that may not be dialled is left empty."""
    absent: frozenset[Address] = frozenset()
    """Heard once, and since then silent for too long, or gone with a goodbye."""
    solved: Mapping[Address, Solved] = field(default_factory=dict)


class _LastMessage(NamedTuple):
    at: float
    contact: Contact
    solved: Solved | None
    has_left: bool


class PeerTable:
    def __init__(self, allows_private: bool) -> None:
        self._allows_private = allows_private
        self._heard: dict[Address, _LastMessage] = {}

    def record(self, key: bytes, message: GossipMessage, now: float) -> bool:
        """Returns whether it is news: a goodbye, or an announcement that had not been heard."""
        before = self._heard.get(message.worker)
        ipfs, gossip = (
            each if is_dialable(each, self._allows_private) else "" for each in (message.ipfs, message.gossip)
        )
        heard = _LastMessage(now, Contact(key, ipfs, gossip), message.solved, message.kind is MessageKind.GOODBYE)
        self._heard[message.worker] = heard
        return heard.has_left or (heard.solved is not None and (before is None or before.solved != heard.solved))

    def keep(self, members: Iterable[Member]) -> None:
        workers = {member.worker for member in members}
        self._heard = {worker: each for worker, each in self._heard.items() if worker in workers}

    def peer_status(self, now: float, listening_since: float) -> PeerStatus:
        """Silence counts only from `listening_since`, as a node that was not listening has learnt nothing of others."""
        heard = self._heard.items()
        return PeerStatus(
            {worker: each.contact for worker, each in heard if not each.has_left and now - each.at < SILENCE_S},
            frozenset(w for w, each in heard if each.has_left or now - max(each.at, listening_since) >= SILENCE_S),
            {worker: each.solved for worker, each in heard if each.solved is not None},
        )
