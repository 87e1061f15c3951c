"""The market's state as of one block."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple, TypeVar, cast

from assay_protocol.chain_types import Block
from assay_protocol.claims import Address, ClaimId, Subject
from assay_protocol.contract_records import Attempt, Dispute, Job, Status
from assay_protocol.peer_addresses import Contact

T = TypeVar("T")


@dataclass
class Accounts:
    """The state that belongs to no job: stakes, credits, seals, workers and their addresses."""

    seals: set[tuple[Address, bytes]] = field(default_factory=set)
    credits: dict[Address, int] = field(default_factory=dict)
    staked: dict[Address, int] = field(default_factory=dict)
    """What each owner has put in and neither asked back nor had seized. Lost bonds leave no event, and stay in it."""
    paid: dict[Address, int] = field(default_factory=dict)
    """All that each has ever been credited from the pool."""
    seized: dict[Address, int] = field(default_factory=dict)
    workers: set[tuple[Address, Address]] = field(default_factory=set)
    """Each owner, with a key that it has authorised."""
    contacts: dict[Address, dict[Address, Contact]] = field(default_factory=dict)
    """By owner, and then by key. The latest comes last."""
    notices: dict[Address, bool] = field(default_factory=dict)
    """The sponsors' deals on which notice has been given, each with whether it has ended."""

    def employer_of(self, key: Address) -> Address | None:
        """The owner that named `key` as its worker. As anyone can name any key, None if `key` has stake or workers."""
        if self.staked.get(key) or any(owner == key for owner, _ in self.workers):
            return None
        return min((owner for owner, worker in self.workers if worker == key), default=None)


class _Scan(NamedTuple):
    """What was found among the first `seen` of `attempts`, at one `moment`: a count of events, and a time."""

    attempts: object
    seen: int
    moment: tuple[int, int] | None
    active: list[Attempt]
    unsettled: list[Attempt]
    derived: dict[Hashable, Any]


@dataclass
class Snapshot:
    block: Block
    jobs: dict[int, Job] = field(default_factory=dict)
    attempts: dict[ClaimId, Attempt] = field(default_factory=dict)
    disputes: dict[int, Dispute] = field(default_factory=dict)
    convicted: set[Subject] = field(default_factory=set)
    accounts: Accounts = field(default_factory=Accounts)
    events: int = 0
    """How many events there have been."""
    convictions: dict[ClaimId, None] = field(default_factory=dict)
    """The attempts that have been convicted or forfeited, in order."""
    _last_scan: _Scan = field(default=_Scan(None, 0, None, [], [], {}), compare=False, repr=False)

    @property
    def now(self) -> int:
        return self.block.time

    @property
    def seals(self) -> set[tuple[Address, bytes]]:
        return self.accounts.seals

    @property
    def credits(self) -> dict[Address, int]:
        return self.accounts.credits

    def open_disputes(self) -> list[Dispute]:
        return [dispute for dispute in self.disputes.values() if dispute.outcome is None]

    def active(self) -> list[Attempt]:
        """The attempts that are not over, in the order that they began. A long job's past costs it nothing."""
        return list(self._scan().active)

    def unsettled(self) -> list[Attempt]:
        """The attempts that a solver's collateral still backs."""
        return list(self._scan().unsettled)

    def derived(self, function: Callable[..., T], *arguments: Hashable) -> T:
        """`function(self, *arguments)`, worked out once for each block. The caller must not change it."""
        known = self._scan().derived
        if (key := (function, arguments)) not in known:
            known[key] = function(self, *arguments)
        return cast("T", known[key])

    def _scan(self) -> _Scan:
        """A node asks many times in a pass, and makes several passes in a block."""
        last, count, moment = self._last_scan, len(self.attempts), (self.events, self.now)
        if last.attempts is self.attempts and (last.seen, last.moment) == (count, moment):
            return last
        seen, found = (last.seen, last.active) if last.attempts is self.attempts else (0, [])
        added = list(islice(reversed(self.attempts.values()), count - seen))
        active = [each for each in (*found, *reversed(added)) if not each.is_over]
        self._last_scan = _Scan(self.attempts, count, moment, active, [x for x in active if x.is_unsettled], {})
        return self._last_scan

    def last_appeal(self, claim: ClaimId) -> Attempt:
        """The attempt itself, if it has had no appeal."""
        attempt = self.attempts[claim]
        return self.attempts[claim.on_appeal(attempt.appeals)] if attempt.appeals else attempt

    def is_convicted(self, subject: Subject) -> bool:
        """Whether any dispute over it is moot. A claim can be forfeited with no dispute of its own."""
        if subject.attestation:
            return subject in self.convicted
        return self.attempts[subject.claim].status is Status.CONVICTED

    def is_disputed(self, subject: Subject) -> bool:
        return any(each.subject == subject for each in self.open_disputes())
