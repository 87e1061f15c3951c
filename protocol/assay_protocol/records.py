"""What the contracts hold of jobs, attempts, audits and disputes, under the same names."""

from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto
from typing import NamedTuple

from assay_engine.merkle import Root
from assay_protocol.ipfs import Cid
from assay_protocol.statements import Address, Assignment, ClaimId, Result

NOBODY = Address("0x" + "00" * 20)
BASIS_POINTS = 10_000


class Terms(NamedTuple):
    plan: Root
    referee: Address
    rate: int
    gate: Address
    tasks: int
    deadline: int
    audit_rate: int
    audit_segments: int
    min_verifiers: int
    verifier_stake: int
    window_s: int
    clock_s: int
    audit_time_s: int
    bond: int


class Status(Enum):
    LEASED = auto()
    CLAIMED = auto()
    SETTLED = auto()
    EXPIRED = auto()
    CONVICTED = auto()


class Standing(IntEnum):
    CURRENT = 0
    STALE = 1
    VOID = 2


class AuditStage(Enum):
    PENDING = auto()
    DRAWN = auto()
    ATTESTED = auto()
    CLOSED = auto()
    CONVICTED = auto()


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


@dataclass
class Audit:
    seed_block: int
    stage: AuditStage = AuditStage.PENDING
    verifier: Address = NOBODY
    seed: bytes = b""
    segments: tuple[int, ...] = ()
    deadline: int = 0
    witnesses: tuple[Root, ...] = ()


@dataclass
class Claim:
    time: int
    result: Result
    catalogue: Cid
    audit: Audit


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
    _claim: Claim | None = None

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


class Binding(NamedTuple):
    root: Root
    time: int
    catalogue: Cid


@dataclass
class Job:
    id: int
    builder: Address
    terms: Terms
    posted_at: int
    catalogue: Cid
    funded: int = 0
    closed: bool = False
    bindings: dict[int, Binding] = field(default_factory=dict)
    seats: set[Address] = field(default_factory=set)
    latest: dict[int, Attempt] = field(default_factory=dict)
    """Each task's last attempt."""
    claimed_presence: dict[int, int] = field(default_factory=dict)
    """The inputs that each task's last claim had. A rerun takes no other optional ones."""
    barred: set[Address] = field(default_factory=set)
    """Solvers who have lost stake or a deposit in it. The contracts would let them go on; their own nodes do not."""

    def is_open(self, now: int) -> bool:
        return not self.closed and now <= self.terms.deadline


@dataclass
class Dispute:
    id: int
    claim: ClaimId
    on_attestation: bool
    segment: int
    challenger: Address
    defender: Address
    turn: Turn = Turn.DEFENDER
    deadline: int = 0
    positions: list[bytes] = field(default_factory=list)
    transactions: list[bytes] = field(default_factory=list)
    outcome: Outcome | None = None
    finding: bytes = b""
