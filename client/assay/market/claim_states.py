"""Says which of a job's claims stand, and how the others fell. A long job's settled past costs it nothing."""

from collections.abc import Iterable
from typing import Literal

from assay_protocol.claims import ClaimId, Subject
from assay_protocol.contract_records import NOBODY, Attempt, AuditStage, Job, Standing
from assay_protocol.snapshot import Snapshot
from assay_protocol.standings import awaits_appeal, inherited_standing

Fall = Literal["convicted", "forfeited", "dropped"]


def unsettled_in(state: Snapshot, job: Job) -> list[Attempt]:
    return [each for each in state.unsettled() if each.id.job == job.id]


def in_doubt(state: Snapshot, job: Job) -> set[ClaimId]:
    """Returns the attempts that lose their places unless a conviction is appealed, or that only a review spares."""
    appeals = (state.last_appeal(each) for each in state.convictions if each.job == job.id)
    standings = {each.id: Standing.VOID for each in appeals if awaits_appeal(each)}
    unsettled = sorted(unsettled_in(state, job), key=lambda each: each.id)
    for attempt in unsettled:
        standings[attempt.id] = inherited_standing(state, attempt, standings)
    return {each.id for each in unsettled if standings[each.id] > each.standing}


def standing_claims(state: Snapshot, job: Job, tasks: Iterable[int] | None = None) -> list[Attempt]:
    """Returns the claims of these tasks, or of all, that stand and are not in doubt."""
    doubted = in_doubt(state, job)
    latest = job.latest.values() if tasks is None else (job.latest[each] for each in tasks if each in job.latest)
    return [each for each in latest if each.stands and each.id not in doubted]


def fall_of(state: Snapshot, attempt: Attempt) -> Fall:
    """The market counts all three as convicted, but only the first has lost a dispute."""
    if Subject(attempt.id) in state.convicted:
        return "convicted"
    return "dropped" if attempt.lost_deposit else "forfeited"


def is_attested(state: Snapshot, attempt: Attempt) -> bool:
    """Whether a verifier's word stands for it. One stake backs all that a verifier has open, so those fall together."""
    audit = attempt.claim.audit
    if audit.stage is AuditStage.ATTESTED:
        return audit.verifier not in state.jobs[attempt.id.job].convicted_attesters
    is_refuted = Subject(attempt.id, audit.attestation) in state.convicted
    return audit.stage is AuditStage.CLOSED and audit.attestation > 0 and audit.verifier != NOBODY and not is_refuted
