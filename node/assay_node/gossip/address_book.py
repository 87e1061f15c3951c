"""Chooses which peers to dial next. Every address passes `is_dialable` here. Time and randomness are arguments."""

from collections.abc import Collection, Iterable
from random import Random
from typing import NamedTuple

from assay_node.gossip.membership import Member
from assay_protocol.claims import Address
from assay_protocol.peer_addresses import Contact, HostPort, host_port_of, is_dialable

FIRST_RETRY_S, LAST_RETRY_S = 0.5, 20.0


class DialTarget(NamedTuple):
    key: bytes
    endpoint: HostPort


class AddressBook:
    """Holds at most two addresses for a member: the one on chain, and the one in its latest message."""

    def __init__(self, own_key: bytes, allows_private: bool, random: Random) -> None:
        self._own_key, self._allows_private, self._random = own_key, allows_private, random
        self._announced: set[DialTarget] = set()
        self._learnt: dict[Address, DialTarget] = {}
        self._retries: dict[DialTarget, tuple[float, float]] = {}
        """When each may be dialled again, and the wait after that."""

    def allow(self, members: Collection[Member]) -> None:
        # Keyed by address too, so that a squatter's address for a key cannot hide the holder's.
        self._announced = set(filter(None, (self._target(member.contact) for member in members)))
        keys = {(member.worker, member.contact.gossip_key) for member in members}
        self._learnt = {worker: each for worker, each in self._learnt.items() if (worker, each.key) in keys}

    def learn(self, worker: Address, contact: Contact) -> None:
        self._learnt.pop(worker, None)
        if (target := self._target(contact)) is not None:
            self._learnt[worker] = target

    def pick(self, count: int, busy_keys: Iterable[bytes], now: float) -> list[DialTarget]:
        """Returns up to `count` targets at random, with no key twice."""
        known, busy = self._announced | set(self._learnt.values()), set(busy_keys)
        self._retries = {target: retry for target, retry in self._retries.items() if target in known}
        due = [each for each in known if each.key not in busy and self._retries.get(each, (now,))[0] <= now]
        self._random.shuffle(due)
        return list({each.key: each for each in due}.values())[: max(count, 0)]

    def ended(self, target: DialTarget, was_of_use: bool, now: float) -> None:
        """Schedules the next try, after a dial has failed or its link has closed."""
        wait_s = FIRST_RETRY_S if was_of_use else self._retries.get(target, (now, FIRST_RETRY_S))[1]
        # Uneven, so that two nodes do not keep dialling each other at the same moment.
        self._retries[target] = (now + wait_s * self._random.uniform(0.5, 1), min(2 * wait_s, LAST_RETRY_S))

    def _target(self, contact: Contact) -> DialTarget | None:
        endpoint = host_port_of(contact.gossip) if is_dialable(contact.gossip, self._allows_private) else None
        if endpoint is None or contact.gossip_key == self._own_key:
            return None
        return DialTarget(contact.gossip_key, endpoint)
