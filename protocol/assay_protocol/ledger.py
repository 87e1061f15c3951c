"""The market's state, folded from its events. The chain is a node's only memory."""

from dataclasses import dataclass, field
from typing import Any

from assay_protocol.chain import Block, Chain, Event
from assay_protocol.ipfs import Cid
from assay_protocol.plan import MAX_SEGMENTS
from assay_protocol.records import (
    NOBODY,
    Attempt,
    Audit,
    AuditStage,
    Binding,
    Claim,
    Dispute,
    Edge,
    Finding,
    Hearing,
    Job,
    Outcome,
    Seat,
    Standing,
    Status,
    Terms,
    Turn,
)
from assay_protocol.statements import Address, Assignment, ClaimId, Result, Subject

# Public endpoints refuse wider ranges.
_MAX_BLOCKS_PER_READ = 2000


@dataclass
class Snapshot:
    """Everything as of one block."""

    block: Block
    jobs: dict[int, Job] = field(default_factory=dict)
    attempts: dict[ClaimId, Attempt] = field(default_factory=dict)
    disputes: dict[int, Dispute] = field(default_factory=dict)
    convicted: set[Subject] = field(default_factory=set)
    seals: set[tuple[Address, bytes]] = field(default_factory=set)
    credits: dict[Address, int] = field(default_factory=dict)
    events: int = 0
    """How many there have been."""

    @property
    def now(self) -> int:
        return self.block.time

    def open_disputes(self) -> list[Dispute]:
        return [dispute for dispute in self.disputes.values() if dispute.outcome is None]

    def unsettled(self) -> list[Attempt]:
        """Those that still have stake locked."""
        live = Status.LEASED, Status.CLAIMED, Status.DROPPED
        return [each for each in self.attempts.values() if each.status in live]

    def is_disputed(self, subject: Subject) -> bool:
        return any(each.subject == subject for each in self.open_disputes())


class Ledger:
    def __init__(self, chain: Chain) -> None:
        self._chain = chain
        self.snapshot = self._empty()

    def sync(self) -> list[Event]:
        """Catches up, and returns the new events. After a reorganisation, that is all of them."""
        head, known = self._chain.block(), self.snapshot.block
        if head == known:
            return []
        starts = range(known.number + 1, head.number + 1, _MAX_BLOCKS_PER_READ)
        events = [
            event
            for start in starts
            for event in self._chain.events(start, min(start + _MAX_BLOCKS_PER_READ - 1, head.number))
        ]
        # Checked after reading, so that no events of two branches are mixed.
        if not starts or self._chain.block(known.number) != known or self._chain.block(head.number) != head:
            self.snapshot = self._empty()
            return self.sync()
        for event in events:
            apply(self.snapshot, event)
        self.snapshot.block = head
        return events

    def _empty(self) -> Snapshot:
        return Snapshot(self._chain.block(self._chain.deployment.first_block - 1))


def apply(state: Snapshot, event: Event) -> None:
    state.events += 1
    if "dispute" in event.fields:
        _apply_to_dispute(state, event)
    elif "claim" in event.fields:
        _apply_to_attempt(state, event.name, event.fields)
    elif "job" in event.fields:
        _apply_to_job(state, event.name, event.fields)
    elif event.name in ("Credited", "Exited"):
        account = event.fields["account" if event.name == "Credited" else "owner"]
        state.credits[account] = state.credits.get(account, 0) + event.fields["amount"]
    elif event.name == "Sealed":
        state.seals.add((event.fields["owner"], event.fields["digest"]))
    elif event.name == "Unsealed":
        state.seals.remove((event.fields["owner"], event.fields["digest"]))
    elif event.name == "Withdrawn":
        state.credits.pop(event.fields["account"], None)


def _apply_to_job(state: Snapshot, name: str, fields: Any) -> None:
    if name == "Posted":
        terms = Terms(*fields["terms"])
        state.jobs[fields["job"]] = Job(fields["job"], fields["builder"], terms, fields["time"], _cid(fields))
    job = state.jobs[fields["job"]]
    match name:
        case "Bound":
            job.bindings[fields["slot"]] = Binding(fields["root"], fields["time"], _cid(fields))
        case "Funded":
            job.funded += fields["amount"]
        case "Fell":
            job.falls += 1
        case "Closed":
            job.closed = True
        case "Enlisted":
            job.seats[fields["verifier"]] = Seat()
        case "Retired":
            job.seats[fields["verifier"]].is_active = False
            job.seats[fields["verifier"]].retirements += 1
        case "Resumed":
            job.seats[fields["verifier"]].is_active = True
        case "Vacated":
            del job.seats[fields["verifier"]]


def _apply_to_attempt(state: Snapshot, name: str, fields: Any) -> None:
    claim = ClaimId.unpack(fields["claim"])
    job = state.jobs[claim.job]
    if name == "Leased":
        if (last := job.latest.get(claim.task)) and last.was_claimed:
            job.claimed_presence[claim.task] = last.assignment.presence
        assignment = Assignment(fields["recipe"], fields["inputs"], fields["presence"])
        edges = tuple(map(Edge.unpack, fields["edges"]))
        attempt = Attempt(claim, fields["solver"], assignment, edges, fields["deadline"], worker=fields["worker"])
        attempt.reviewed = job.falls
        state.attempts[claim] = job.latest[claim.task] = attempt
    attempt = state.attempts[claim]
    match name:
        case "Claimed":
            result = Result(fields["checkpoints"], fields["outputs"])
            attempt.claim = Claim(fields["time"], result, _cid(fields), Audit(fields["seedBlock"]))
            attempt.status, attempt.deadline = Status.CLAIMED, fields["deadline"]
        case "Extended":
            attempt.deadline = fields["deadline"]
        case "Forfeited":
            job.forfeits.append((attempt.solver, claim.task))
        case "Demoted":
            attempt.standing = Standing(fields["standing"])
        case "Settled":
            attempt.status, attempt.settled_at = Status.SETTLED, fields["time"]
        case "Expired" | "Dropped" | "Released" | "Convicted":
            attempt.status = Status[name.upper()]
        case "Reviewed":
            attempt.reviewed = job.falls
        case "Demanded" | "Convened" | "Voted" | "Decided":
            _apply_to_hearing(attempt.claim.hearings, name, fields)
        case _ if attempt.was_claimed:
            _apply_to_audit(attempt.claim.audit, name, fields)


def _apply_to_audit(audit: Audit, name: str, fields: Any) -> None:
    match name:
        case "Seeded":
            audit.stage, audit.verifier, audit.seed_block = AuditStage.PENDING, NOBODY, fields["seedBlock"]
        case "Drawn":
            audit.stage, audit.verifier, audit.seed = AuditStage.DRAWN, fields["verifier"], fields["seed"]
            audit.segments = tuple(each for each in range(MAX_SEGMENTS) if fields["sample"] >> each & 1)
            audit.deadline = fields["deadline"]
        case "Adjourned":
            audit.deadline = fields["deadline"]
        case "Attested":
            audit.stage, audit.deadline = AuditStage.ATTESTED, fields["deadline"]
            audit.attestation, audit.witnesses = fields["attestation"], fields["witnesses"]
        case "AuditClosed":
            audit.stage = AuditStage.CLOSED


def _apply_to_hearing(hearings: list[Hearing], name: str, fields: Any) -> None:
    match name:
        case "Demanded":
            hearings.append(Hearing(fields["complainant"], fields["seedBlock"], fields["deadline"]))
        case "Convened":
            hearings[-1].committee = fields["committee"]
        case "Voted":
            hearings[-1].voters.add(fields["member"])
        case "Decided":
            hearings[-1].finding = Finding(fields["finding"])


def _apply_to_dispute(state: Snapshot, event: Event) -> None:
    fields, number = event.fields, event.fields["dispute"]
    if event.name == "Challenged":
        subject = Subject(ClaimId.unpack(fields["claim"]), fields["attestation"])
        state.disputes[number] = Dispute(number, subject, fields["segment"], fields["challenger"], fields["defender"])
    dispute = state.disputes[number]
    if event.name == "Moved":
        dispute.turn, dispute.moved_at, dispute.deadline = Turn(fields["turn"]), fields["time"], fields["deadline"]
        dispute.positions.append(fields["position"])
        dispute.transactions.append(event.transaction)
    elif event.name == "Ended":
        dispute.turn, dispute.outcome, dispute.finding = Turn.NOBODY, Outcome(fields["outcome"]), fields["finding"]
        dispute.transactions.append(event.transaction)
        if dispute.has_convicted:
            state.convicted.add(dispute.subject)
            state.jobs[dispute.claim.job].convicted.add(dispute.defender)


def _cid(fields: Any) -> Cid:
    """Whatever a stranger wrote. It is checked when it is fetched."""
    return Cid(fields["cid"][:256].decode("ascii", "replace"))
