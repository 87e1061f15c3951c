"""The keeping of a finished job's results, as contracts/Keeping.sol records it, and that contract's rules."""

from dataclasses import dataclass, field
from typing import NamedTuple

from eth_utils.crypto import keccak

from assay_protocol.beacon import Schedule
from assay_protocol.claims import Address
from assay_protocol.ipfs import Cid

PLACES = 3
INTERVAL_S, ANSWER_S, CONTEST_S = 8 * 24 * 3600, 2 * 3600, 6 * 3600
_SEATED = 1 << 255
_FRACTION_BITS = 24


class SeatAtFinish(NamedTuple):
    number: int
    """One more than its index."""
    weight: int


@dataclass
class Place:
    owner: Address
    check: int
    """The check that its keeper must answer next."""
    contested_until: int
    score: int
    catalogue: Cid
    """Where its keeper lists the results. It is untrusted."""


@dataclass
class Keeping:
    pay: int
    start: int
    period_s: int
    seats: dict[Address, SeatAtFinish]
    places: dict[int, Place] = field(default_factory=dict)
    paid: int = 0
    has_ended: bool = False

    @property
    def until(self) -> int:
        return self.start + self.period_s

    @property
    def checks(self) -> int:
        return checks_in(self.period_s)

    def check_at(self, time: int) -> int:
        """The latest check to have begun by a time within the period."""
        return (time - self.start) * self.checks // self.period_s

    def time_of(self, check: int) -> int:
        return self.start + -(-self.period_s * check // self.checks)

    def round_of(self, check: int, beacon: Schedule) -> int:
        return beacon.round_after(self.time_of(check))

    def deadline_of(self, check: int, beacon: Schedule) -> int:
        return beacon.time_of(self.round_of(check, beacon)) + ANSWER_S

    def held(self, now: int, beacon: Schedule) -> dict[int, Place]:
        """The places whose keepers have a check to come, and have missed none."""
        waiting = {index: each for index, each in self.places.items() if each.check <= self.checks}
        return {index: each for index, each in waiting.items() if now <= self.deadline_of(each.check, beacon)}

    def is_over(self, now: int, beacon: Schedule) -> bool:
        return now >= self.until and not self.held(now, beacon)

    def score_of(self, owner: Address, stake: int, seed: bytes) -> int:
        """`seed` is the owner's own, in the latest check."""
        if (seat := self.seats.get(owner)) is None:
            return stake
        return _SEATED + _race_score(keccak(seed), min(seat.weight, stake))


def checks_in(period_s: int) -> int:
    """How many paid checks a period has."""
    return period_s // INTERVAL_S + 1


def seed_for(published: bytes, job: int, owner: Address) -> bytes:
    """A keeper's own seed in one check, which draws its chunk and its lot."""
    return keccak(published + job.to_bytes(32) + int(owner, 16).to_bytes(32))


def _race_score(lot: bytes, weight: int) -> int:
    """As in contracts/libraries/Race.sol."""
    value = int.from_bytes(lot[:8]) | 1
    logarithm = value.bit_length() - 1
    mantissa = (value << 64) >> logarithm
    for _ in range(_FRACTION_BITS):
        mantissa = mantissa * mantissa >> 64
        bit = mantissa >> 65
        logarithm, mantissa = logarithm << 1 | bit, mantissa >> bit
    return (weight << 64) // ((64 << _FRACTION_BITS) - logarithm)
