"""Explains what keeps a job's claims from settling, other than their challenge windows and open disputes."""

from collections.abc import Iterator
from functools import partial

from assay.chain.indexer import Indexer
from assay.market.claim_states import Fall, fall_of, unsettled_in
from assay.util.units import show_time
from assay_node.decision_inputs import Seeds
from assay_protocol import settlement
from assay_protocol.contract_records import NOBODY, Attempt, AuditStage, Job, Status
from assay_protocol.snapshot import Snapshot
from assay_protocol.standings import awaits_appeal, needed_by

# Nodes leave a draw to its solver for two minutes, so an earlier wait is no news.
_USUAL_DRAW_S = 300
_FALLS: dict[Fall, str] = {
    "convicted": "lost a dispute",
    "forfeited": "was forfeited with no dispute, as its solver had lost its collateral over another",
    "dropped": "was withheld, and no rerun has matched it",
}


def draw_round(indexer: Indexer, attempt: Attempt) -> int:
    """Returns the round of the beacon that decides on a claim's audit."""
    seeds = Seeds(indexer.deployment.beacon, seating_time_s=indexer.deployment.seating_time_s)
    return seeds.round_for(indexer.state.jobs[attempt.id.job], attempt.claim.time)


def is_spared(indexer: Indexer, attempt: Attempt) -> bool:
    """Whether a claim's round is on the chain, and spares it an audit. No event says so."""
    seed = indexer.seeds.get(draw_round(indexer, attempt), b"")
    return settlement.is_spared(seed, indexer.state.jobs[attempt.id.job], attempt.id)


def needs_no_draw(indexer: Indexer, attempt: Attempt) -> bool:
    return settlement.needs_no_draw(attempt, partial(is_spared, indexer))


def hold_on(indexer: Indexer, job: Job, is_trained: bool) -> str | None:
    """Returns the job's first hold, and any pause. Ordinary waits are news only once no work is left."""
    state, unsettled = indexer.state, unsettled_in(indexer.state, job)
    claims = [each for each in unsettled if each.status is Status.CLAIMED]

    def holds() -> Iterator[str | None]:
        if fallen := [each for each in state.convictions if each.job == job.id]:
            needed = needed_by(state, unsettled)
            yield from (_fall_and_appeal(state, needed[each]) for each in fallen if each in needed)
        yield from (_trouble_with(indexer, each) for each in claims)
        if is_trained:
            yield from (_wait_of(indexer, each) for each in claims if state.now > each.deadline)

    pause = _pause_of(job, state.now) if claims else None
    return ". ".join(filter(None, (next(filter(None, holds()), None), pause))) or None


def note_on(indexer: Indexer, attempt: Attempt) -> str | None:
    """Says how an attempt fell, or what it waits for."""
    state = indexer.state
    if attempt.status is Status.CLAIMED:
        return _trouble_with(indexer, attempt) or _wait_of(indexer, attempt)
    if attempt.status is not Status.CONVICTED:
        return None
    is_needed = attempt.id in needed_by(state, unsettled_in(state, state.jobs[attempt.id.job]))
    return _fall_and_appeal(state, attempt) if is_needed else _fall(state, attempt)


def _awaits_draw(indexer: Indexer, attempt: Attempt) -> bool:
    return attempt.claim.audit.stage is AuditStage.PENDING and not needs_no_draw(indexer, attempt)


def _pause_of(job: Job, now: int) -> str | None:
    if now > job.paused_until:
        return None
    pause = f"After a conviction, nothing settles until {show_time(job.paused_until)}"
    redo = ", so that a node which finds harm can have the newest work that was built on it run again"
    return pause + redo if job.is_open(now) else pause


def _fall(state: Snapshot, attempt: Attempt) -> str:
    subject = "An appeal for" if attempt.id.is_appeal else "A claim on"
    return f"{subject} task {attempt.id.task} {_FALLS[fall_of(state, attempt)]}"


def _fall_and_appeal(state: Snapshot, attempt: Attempt) -> str:
    """For a convicted claim that other work needs."""
    last = state.last_appeal(attempt.id)
    if not awaits_appeal(last):
        appeal = f"{last.solver} has appealed, and backs it with its own stake"
        return f"{_fall(state, attempt)}. {appeal}. The work that was built on it is kept if that appeal settles"
    if state.now > attempt.appealable_until:
        return f"{_fall(state, last)}. The time to appeal is up, so any node may now void the work that was built on it"
    until = show_time(attempt.appealable_until)
    return f"{_fall(state, last)}. The work that was built on it is void unless somebody appeals by {until}"


def _trouble_with(indexer: Indexer, attempt: Attempt) -> str | None:
    now, job = indexer.state.now, indexer.state.jobs[attempt.id.job]
    claim, audit, task = attempt.claim, attempt.claim.audit, f"task {attempt.id.task}"
    if job.is_convicted(attempt.solver):
        lost = f"The solver of {task} has lost its collateral over another claim"
        return f"{lost}, so this one is not paid. Any node may forfeit it, which opens the task again"
    if audit.stage is AuditStage.DRAWN and audit.verifier == NOBODY:
        who = "A verifier that it admits" if job.privacy else "Any verifier"
        return f"The audit of {task} waits for a verifier, as the job has none to draw. {who} may take a seat"
    if audit.stage is AuditStage.DRAWN and now > audit.deadline:
        return f"{audit.verifier} missed its audit of {task}. Any node may now pass that to another verifier"
    due_at = indexer.deployment.beacon.time_of(number := draw_round(indexer, attempt))
    if now > due_at + _USUAL_DRAW_S and _awaits_draw(indexer, attempt):
        waits = f"The audit of {task} waits for a node to draw it from round {number} of the beacon"
        late = f"If that round is not on the chain by {show_time(due_at + job.terms.audit_time_s)}"
        return waits if number in indexer.seeds else f"{waits}. {late}, the task is audited in full"
    if claim.reporters and now <= attempt.deadline:
        reports = f"{len(claim.reporters)} of its verifiers cannot fetch the data of {task}"
        return f"{reports}, which is run again if they come to hold over half of the verifiers' stake"
    return None


def _wait_of(indexer: Indexer, attempt: Attempt) -> str | None:
    state, task = indexer.state, attempt.id.task
    if _awaits_draw(indexer, attempt):
        due = show_time(indexer.deployment.beacon.time_of(draw_round(indexer, attempt)))
        return f"The draw that decides whether task {task} is audited is still to come, from {due}"
    earlier = state.jobs[attempt.id.job].collaterals[attempt.solver].uncleared.get(attempt.facts.sequence - 1)
    if earlier is None or state.now <= attempt.deadline:
        return None
    is_due = earlier.status is Status.CLAIMED and state.now > earlier.deadline
    if is_due and not settlement.is_contested(state, earlier, partial(is_spared, indexer)):
        return None
    waits = f"Task {task} waits for its solver's earlier claim on task {earlier.id.task}"
    return f"{waits}, as a solver is paid in the order of its claims"
