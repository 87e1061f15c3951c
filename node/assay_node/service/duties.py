"""Lists a stake's duties: what it must still do or defend, and until when."""

from collections.abc import Container, Iterator
from typing import Literal, NamedTuple

from assay_protocol.beacon import Schedule
from assay_protocol.claims import Address
from assay_protocol.contract_records import Attempt, AuditStage, Status, Turn
from assay_protocol.snapshot import Snapshot

DutyKind = Literal["lease", "claim", "audit", "attestation", "dispute", "seat", "seal"]


class Duty(NamedTuple):
    kind: DutyKind
    job: int | None
    task: int | None
    due: int | None
    """The last second for this node's next step, if it has one to make."""
    until: int
    """When it should be over, if nobody challenges."""


def duties_of(state: Snapshot, owner: Address, elsewhere: Container[Address] = ()) -> list[Duty]:
    """Returns the duties, soonest first. The leases and claims of workers that run `elsewhere` are left to those."""
    found = [duty for each in state.active() for duty in _of_attempt(state, each, owner, elsewhere)]
    for dispute in (each for each in state.open_disputes() if owner in (each.defender, each.challenger)):
        deadline = dispute.deadline
        is_my_turn = owner == (dispute.defender if dispute.turn is Turn.DEFENDER else dispute.challenger)
        found.append(Duty("dispute", dispute.claim.job, dispute.claim.task, deadline if is_my_turn else None, deadline))
    running = {each.id.job for each in state.unsettled()}
    for job in (each for each in state.jobs.values() if owner in each.seats and not each.seats[owner].retired_at):
        if job.id in running or (job.is_open(state.now) and not job.is_complete):
            found.append(Duty("seat", job.id, None, None, job.terms.deadline))
    if running or state.convicted or state.convictions:
        found += [Duty("seal", None, None, None, state.now) for holder, _ in state.seals if holder == owner]
    return sorted(found, key=lambda each: (each.due is None, each.due or each.until))


def guardian_notes(state: Snapshot, duties: list[Duty]) -> dict[int, str]:
    """Returns a note for the operator about the guardian of each job that it has duties in."""
    jobs = (state.jobs[number] for number in sorted({each.job for each in duties if each.job}))
    return {
        job.id: f"{guardian} {'has halted' if job.halted_by else 'can halt'} new work. What is leased is still paid"
        for job in jobs
        if (guardian := job.terms.named_guardian)
    }


def proofs_due(state: Snapshot, owner: Address, beacon: Schedule) -> dict[int, int]:
    """For each job that the owner keeps, the last second for its next proof. A miss costs pay, and never stake."""
    return {
        job.id: job.keeping.deadline_of(place.check, beacon)
        for job in state.jobs.values()
        if job.keeping
        for place in job.keeping.held(state.now, beacon).values()
        if place.owner == owner
    }


def _of_attempt(state: Snapshot, attempt: Attempt, owner: Address, elsewhere: Container[Address]) -> Iterator[Duty]:
    job, task, _ = attempt.id
    window_s = state.jobs[job].terms.window_s
    if attempt.solver == owner and attempt.worker not in elsewhere:
        if attempt.status is Status.LEASED:
            yield Duty("lease", job, task, attempt.deadline, attempt.deadline + window_s)
        elif attempt.status in (Status.CLAIMED, Status.DROPPED):
            yield Duty("claim", job, task, None, attempt.deadline)
    if not attempt.was_claimed:
        return
    audit = attempt.claim.audit
    if audit.verifier == owner and audit.stage is AuditStage.DRAWN and attempt.status is Status.CLAIMED:
        yield Duty("audit", job, task, audit.deadline, audit.deadline + window_s)
    elif audit.verifier == owner and audit.stage is AuditStage.ATTESTED:
        yield Duty("attestation", job, task, None, audit.deadline)
