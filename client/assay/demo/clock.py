"""When the demo may move the chain's clock: only if nothing but time stands between the job and its next event."""

from collections.abc import Sequence

from assay_node.upkeep import reviews, upkeep
from assay_protocol.ledger import Snapshot
from assay_protocol.plan import Plan
from assay_protocol.records import AuditStage, Job, Status
from assay_protocol.rules import offer_of
from assay_protocol.statements import Address


def idle_until(state: Snapshot, job: Job, plan: Plan, workers: Sequence[Address]) -> int | None:
    """None if somebody has something to do now."""
    unsettled = state.unsettled()
    audits = [attempt.claim.audit for attempt in state.attempts.values() if attempt.was_claimed]
    if (
        state.open_disputes()
        or reviews(state, job.id)
        or any(attempt.status is Status.LEASED for attempt in unsettled)
        or any(audit.stage in (AuditStage.PENDING, AuditStage.DRAWN) for audit in audits)
        or any(any(upkeep(state, worker, {job.id})) for worker in workers)
    ):
        return None

    solvers = [worker for worker in workers if worker not in job.seats | job.barred]
    offers = (offer_of(job, task, solver) for task in plan.tasks for solver in solvers)
    opens_at = min((offer.opens_at for offer in offers if offer), default=None)
    deadlines = [attempt.deadline for attempt in unsettled]
    deadlines += [audit.deadline for audit in audits if audit.stage is AuditStage.ATTESTED]
    until = opens_at or max(deadlines, default=0) + 1
    return until if until > state.now else None
