"""Explains what keeps a job's claims from settling, other than their challenge windows and open disputes."""

from assay.util.units import show_time
from assay_node.decision_inputs import Seeds
from assay_protocol.contract_records import NOBODY, Attempt, AuditStage, Job, Status
from assay_protocol.deployment import Deployment

# Nodes leave a draw to its solver for two minutes, so an earlier wait is no news.
_USUAL_DRAW_S = 300


def draw_round(deployment: Deployment, job: Job, attempt: Attempt) -> int:
    """Returns the round of the beacon that decides on a claim's audit."""
    return Seeds(deployment.beacon, seating_time_s=deployment.seating_time_s).round_for(job, attempt.claim.time)


def hold_on(job: Job, now: int, deployment: Deployment) -> str | None:
    """Returns the job's pause, or else the first claim's hold, if there is one."""
    claims = [each for each in job.latest.values() if each.status is Status.CLAIMED]
    if claims and now <= job.paused_until:
        pause = f"After a conviction, nothing settles until {show_time(job.paused_until)}"
        redo = ", so that a node which finds harm can have the work that was built on it run again"
        return pause + redo if job.is_open(now) else pause
    return next(filter(None, (_hold_on_claim(job, each, now, deployment) for each in claims)), None)


def _hold_on_claim(job: Job, attempt: Attempt, now: int, deployment: Deployment) -> str | None:
    claim, audit, task = attempt.claim, attempt.claim.audit, f"task {attempt.id.task}"
    if audit.stage is AuditStage.DRAWN and audit.verifier == NOBODY:
        who = "A verifier that it admits" if job.privacy else "Any verifier"
        return f"The audit of {task} waits for a verifier, as the job has none to draw. {who} may take a seat"
    if audit.stage is AuditStage.DRAWN and now > audit.deadline:
        return f"{audit.verifier} missed its audit of {task}. Any node may now pass that to another verifier"
    due_at = deployment.beacon.time_of(number := draw_round(deployment, job, attempt))
    if audit.stage is AuditStage.PENDING and now > due_at + _USUAL_DRAW_S:
        late = show_time(due_at + job.terms.audit_time_s)
        waits = f"The audit of {task} waits for a node to draw it from round {number} of the beacon"
        return f"{waits}. If that round is not on the chain by {late}, the task is audited in full"
    if claim.reporters and now <= attempt.deadline:
        reports = f"{len(claim.reporters)} of its verifiers cannot fetch the data of {task}"
        return f"{reports}, which is run again if they come to hold over half of the verifiers' stake"
    return None
