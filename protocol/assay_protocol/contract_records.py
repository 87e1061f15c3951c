"""Jobs, attempts, audits and disputes, as the contracts record them and under the same names."""

import math
from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from eth_utils.crypto import keccak

from assay_engine.merkle import Root
from assay_protocol.claims import Address, Assignment, ClaimId, Facts, Result, Subject, statement_hash
from assay_protocol.ipfs import Cid
from assay_protocol.keeping import Keeping
from assay_protocol.lanes import Lane
from assay_protocol.plan import MAX_TASKS
from assay_protocol.plan_rule import Rule
from assay_protocol.privacy import Privacy, Scope

NOBODY = Address("0x" + "00" * 20)
NO_LAYOUT = Root(bytes(32))
BASIS_POINTS = 10_000
MAX_RAISES = 255
MAX_SEATS = 64
LONGEST_STAY_S = 30 * 24 * 3600


class JobTerms(NamedTuple):
    plan: Root
    rate: int
    tasks: int
    deadline: int
    audit_rate: int
    audit_segments: int
    min_verifiers: int
    window_s: int
    raises: int
    equity: int
    referee: Address
    clock_s: int
    audit_time_s: int
    keep_s: int
    verifier_stake: int
    bond: int
    gate: Address
    head: int = 0
    period: int = 0
    repeats: int = 0
    draw_period_s: int = 0
    guardian: Address = NOBODY
    keep_pay: int = 0
    results: int = 0
    redo_tasks: int = 0
    speed: int = 0
    bandwidth: int = 0
    layout_root: Root = NO_LAYOUT

    @property
    def rule(self) -> Rule:
        return Rule(self.head, self.period, self.repeats)

    def draw_time(self, claimed_at: int) -> int:
        """The moment from which a claim's round of the beacon is counted."""
        return (claimed_at // self.draw_period_s + 1) * self.draw_period_s if self.draw_period_s else claimed_at

    @property
    def named_guardian(self) -> Address | None:
        return None if self.guardian == NOBODY else self.guardian


class Amounts(NamedTuple):
    price: int = 0
    stake: int = 0
    deposit: int = 0
    audit_fee: int = 0
    pay: int = 0
    """The part of the price that is paid in tokens."""


class Status(Enum):
    LEASED = auto()
    CLAIMED = auto()
    SETTLED = auto()
    EXPIRED = auto()
    CONVICTED = auto()
    DROPPED = auto()
    RELEASED = auto()


_UNSETTLED = Status.LEASED, Status.CLAIMED, Status.DROPPED


class Standing(IntEnum):
    CURRENT = 0
    STALE = 1
    VOID = 2


class Form(Enum):
    LEASED = auto()
    PACKED = auto()
    """Claimed with no lease. The market stores only its hash, so a call must show the rest."""
    UNPACKED = auto()


class AuditStage(Enum):
    PENDING = auto()
    DRAWN = auto()
    ATTESTED = auto()
    CLOSED = auto()


class Turn(IntEnum):
    NOBODY = 0
    DEFENDER = 1
    CHALLENGER = 2


class Outcome(IntEnum):
    DEFENDER_RIGHT = 0
    DEFENDER_WRONG = 1
    CHALLENGER_LATE = 2
    DEFENDER_LATE = 3
    MOOT = 4


class Edge(NamedTuple):
    parent: ClaimId
    optional: bool
    tolerant: bool

    @property
    def packed(self) -> int:
        return self.parent.packed << 2 | self.optional << 1 | self.tolerant

    @staticmethod
    def unpack(word: int) -> "Edge":
        return Edge(ClaimId.unpack(word >> 2), bool(word & 2), bool(word & 1))


@dataclass
class Audit:
    stage: AuditStage = AuditStage.PENDING
    verifier: Address = NOBODY
    seed: bytes = b""
    segments: tuple[int, ...] = ()
    deadline: int = 0
    attestation: int = 0
    """The number of the last attestation."""
    witnesses: tuple[Root, ...] = ()
    is_foreseeable: bool = False
    """Whether the beacon gave no seed, or a seat could be drawn that had enlisted with the seed in view."""


@dataclass
class Claim:
    time: int
    result: Result
    catalogue: Cid
    audit: Audit = field(default_factory=Audit)
    reporters: set[Address] = field(default_factory=set)
    """The verifiers who have reported its data as withheld."""
    order: int = field(default=0, compare=False)
    """It rises from each claim to the next, whoever makes them."""


@dataclass
class Attempt:
    id: ClaimId
    solver: Address
    assignment: Assignment
    edges: tuple[Edge, ...]
    deadline: int
    """While leased, the last second to claim. Then, the last second to challenge."""
    status: Status = Status.LEASED
    standing: Standing = Standing.CURRENT
    settled_at: int = 0
    worker: Address = NOBODY
    amounts: Amounts = field(default_factory=Amounts)
    facts: Facts = field(default_factory=Facts)
    form: Form = Form.LEASED
    lost_deposit: bool = False
    appeals: int = 0
    appealable_until: int = 0
    """Once it is convicted, the last second before that may be affirmed."""
    _claim: Claim | None = None

    @property
    def raises(self) -> int:
        """How often its job's rate had been raised when it began."""
        return self.facts.raises

    @property
    def roster(self) -> int:
        """Its job's `roster` when it began."""
        return self.facts.roster

    @cached_property
    def statement_hash(self) -> bytes:
        return statement_hash(self.assignment, self.claim.result)

    @cached_property
    def outputs_hash(self) -> bytes:
        return keccak(b"".join(self.claim.result.outputs))

    @cached_property
    def shown(self) -> tuple[bytes, ...]:
        """Its outputs, its solver and its details, from which the market works out the digest that it has stored."""
        edges = keccak(b"".join(edge.packed.to_bytes(32) for edge in self.edges))[:20]
        details = self.facts.packed.to_bytes(32) + self.statement_hash.ljust(32, b"\0") + edges.ljust(32, b"\0")
        last = bytes(32) if self.form is Form.LEASED else keccak(details)
        return *self.claim.result.outputs, int(self.solver, 16).to_bytes(32), last

    @property
    def claim(self) -> Claim:
        assert self._claim is not None
        return self._claim

    @claim.setter
    def claim(self, claim: Claim) -> None:
        self._claim = claim

    @property
    def was_claimed(self) -> bool:
        return self._claim is not None

    @property
    def stands(self) -> bool:
        """Whether other tasks may build on it."""
        return self.status in (Status.CLAIMED, Status.SETTLED) and self.standing is Standing.CURRENT

    @property
    def is_unsettled(self) -> bool:
        """Whether its solver's collateral still backs it."""
        return self.status in _UNSETTLED

    @property
    def is_over(self) -> bool:
        """Whether nothing more can happen to it or to its audit, but for an appeal."""
        return not self.is_unsettled and (self._claim is None or self._claim.audit.stage is AuditStage.CLOSED)

    @property
    def has_fallen(self) -> bool:
        return self.status in (Status.CONVICTED, Status.DROPPED, Status.RELEASED)


@dataclass
class Collateral:
    """One stake that backs all of a solver's attempts in one job."""

    stake: int = 0
    retained: int = 0
    """Escrow that is set aside for the next tasks of its lanes."""
    is_convicted: bool = False
    rate: int = 0
    """That of its last attempt. Its lanes may stay at it after a raise."""
    uncleared: dict[int, Attempt] = field(default_factory=dict)
    """By their sequence, the claims that its later ones cannot settle before."""


@dataclass
class Seat:
    terms: JobTerms
    """The terms that the verifier last agreed to. The job's rate may have been raised since."""
    weight: int = 0
    """Its owner's whole stake when it enlisted."""
    enlisted_at: int = 0
    retired_at: int = 0
    """The numbers of the roster's changes that seated it, and that retired it. See contracts/Seats.sol."""
    replaced_at: int = 0
    """Unless zero, the change from which a heavier seat has its place."""
    retirements: int = 0
    """How often it has been fined."""
    index: int = 0
    leaves_at: int = 0
    """Once it has resigned, the last second of its notice."""

    @property
    def is_active(self) -> bool:
        """Whether it would judge a lease that was taken now."""
        return not (self.retired_at or self.replaced_at)

    def judges(self, attempt: Attempt) -> bool:
        """Whether it was active at the lease, and so may report the claim as withheld."""
        return self.enlisted_at <= attempt.roster < min(self.retired_at or math.inf, self.replaced_at or math.inf)


class Binding(NamedTuple):
    root: Root
    time: int
    catalogue: Cid


class Shares(NamedTuple):
    address: Address
    royalty: int
    founder: int


@dataclass
class Job:
    id: int
    builder: Address
    terms: JobTerms
    posted_at: int
    catalogue: Cid
    funded: int = 0
    manifest: Root | None = None
    """The root of its description, which its catalogue lists."""
    closed: bool = False
    was_cancelled: bool = False
    """Whether it was closed before its deadline."""
    closed_by: Address = NOBODY
    is_finished: bool = False
    """Whether its results have settled, which closes it."""
    paused_until: int = 0
    """After a conviction, the last second to call `redo`. Nothing settles until then."""
    redone: range = range(0)
    """The tasks that the last `redo` reached. None of their edges is tolerant."""
    roster: int = 0
    """How often a seat has been taken or retired."""
    bindings: dict[int, Binding] = field(default_factory=dict)
    seats: dict[Address, Seat] = field(default_factory=dict)
    latest: dict[int, Attempt] = field(default_factory=dict)
    """Each task's last attempt."""
    unbegun: list[range] = field(default_factory=lambda: [range(MAX_TASKS)])
    """The runs of indices that have had no attempt, in order, but for federated lanes' whose merge has settled."""
    reopened: set[int] = field(default_factory=set)
    """The tasks whose last attempt has lost its place."""
    leased: set[int] = field(default_factory=set)
    """The tasks whose last attempt has its place, and no claim yet."""
    placed_work: int = 0
    placed_price: int = 0
    """The work of the attempts that have their places, and its price at the rates at which they began."""
    claimed_at: int = 0
    """The time of its last claim."""
    workers: dict[tuple[Address, Address], None] = field(default_factory=dict)
    """Each solver with a key that has begun an attempt for it. The latest comes last."""
    collaterals: dict[Address, Collateral] = field(default_factory=dict)
    claimed_presence: dict[int, int] = field(default_factory=dict)
    """The inputs that each task had in its last claim before `latest`. A rerun takes no other optional ones."""
    convicted: set[Address] = field(default_factory=set)
    """Those who have lost a dispute over a claim or an attestation."""
    convicted_attesters: set[Address] = field(default_factory=set)
    dropped: set[int] = field(default_factory=set)
    """The tasks that have had a claim dropped."""
    least_fallen_stake: int | None = None
    """The least stake behind any of its claims that has been dropped or convicted."""
    resigned: set[Address] = field(default_factory=set)
    forfeits: list[tuple[Address, int]] = field(default_factory=list)
    """Each solver who has lost a deposit, with the task."""
    privacy: Privacy | None = None
    """None for a public job. Its post decides which it is."""
    lanes: list[Lane] = field(default_factory=list)
    """A federated job's lanes. Each round has a task for each of them, in order, and then a merge."""
    shares: Shares | None = None
    keeping: Keeping | None = None
    """None until it has finished with pay for keepers."""

    @property
    def results(self) -> list[Attempt]:
        """The claims that stand, among the last tasks that finish the job."""
        last = range(self.terms.tasks - self.terms.results, self.terms.tasks)
        tasks = last if len(last) < len(self.latest) else self.latest
        return [self.latest[task] for task in tasks if task in last and self.has_result(task)]

    def has_result(self, task: int) -> bool:
        return task in self.latest and self.latest[task].stands

    @property
    def tasks_left(self) -> int:
        """How many of its tasks have no claim that stands."""
        return self.terms.tasks - len(self.latest) + len(self.reopened) + len(self.leased)

    @property
    def keepers_catalogues(self) -> tuple[Cid, ...]:
        """Where those who have, or last had, a keeper's place list the results."""
        return tuple(sorted({each.catalogue for each in self.keeping.places.values()})) if self.keeping else ()

    def lane_of(self, task: int) -> Lane | None:
        place = task % (len(self.lanes) + 1)
        return self.lanes[place] if place < len(self.lanes) else None

    def merge_after(self, task: int) -> int:
        return task - task % (len(self.lanes) + 1) + len(self.lanes)

    @property
    def forgone_tasks(self) -> int:
        """How many lanes' tasks have no result in a round that was merged without them. Nobody else could run them."""
        standing = {task for task, each in self.latest.items() if each.stands} if self.lanes else set()
        merges = (each for each in standing if self.lane_of(each) is None)
        return sum(task not in standing for each in merges for task in range(each - len(self.lanes), each))

    @property
    def scope(self) -> Scope | None:
        return self.privacy.scope if self.privacy else None

    @property
    def is_locked(self) -> bool:
        """Whether it is private, and this record lacks its key."""
        return self.privacy is not None and self.privacy.key is None

    @property
    def halted_by(self) -> Address | None:
        """Its guardian, if that closed it before its deadline."""
        return self.closed_by if self.was_cancelled and self.closed_by == self.terms.guardian else None

    @property
    def active_seats(self) -> int:
        return sum(seat.is_active for seat in self.seats.values())

    @property
    def is_complete(self) -> bool:
        # The last come first, as only a job that is all but done has begun those.
        gaps = (reversed(range(gap.start, min(gap.stop, self.terms.tasks))) for gap in reversed(self.unbegun))
        left = chain(self.leased, chain.from_iterable(gaps), self.reopened)
        return self.is_finished or all(self.lane_of(each) and self.has_result(self.merge_after(each)) for each in left)

    def is_convicted(self, solver: Address) -> bool:
        """Whether its collateral has been seized, so that it is paid for nothing more."""
        return solver in self.collaterals and self.collaterals[solver].is_convicted

    def is_open(self, now: int) -> bool:
        return not self.closed and now <= self.terms.deadline


@dataclass
class Dispute:
    id: int
    subject: Subject
    segment: int
    challenger: Address
    defender: Address
    turn: Turn = Turn.DEFENDER
    moved_at: int = 0
    deadline: int = 0
    positions: list[bytes] = field(default_factory=list)
    transactions: list[bytes] = field(default_factory=list)
    outcome: Outcome | None = None
    finding: bytes = b""

    @property
    def claim(self) -> ClaimId:
        return self.subject.claim

    @property
    def has_convicted(self) -> bool:
        return self.outcome in (Outcome.DEFENDER_WRONG, Outcome.DEFENDER_LATE)
