"""Which claims can settle, in what order and when, as in contracts/Settlement.sol."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from assay_protocol.claims import Address, ClaimId, Subject, seed_of
from assay_protocol.contract_records import BASIS_POINTS, NOBODY, Attempt, AuditStage, Form, Job, Status
from assay_protocol.snapshot import Snapshot
from assay_protocol.standings import can_fall, maker_of

Spared = Callable[[Attempt], bool]
"""Whether a claim's round is on the chain, and spares it an audit."""


class Due(NamedTuple):
    after: int
    attempt: Attempt


def is_spared(published: bytes, job: Job, claim: ClaimId) -> bool:
    return any(published) and int.from_bytes(seed_of(published, claim)) % BASIS_POINTS >= job.terms.audit_rate


def needs_no_draw(attempt: Attempt, spared: Spared) -> bool:
    """Whether it is a task's first claim, has had no draw, and is spared by its seed."""
    is_undrawn = attempt.status is Status.CLAIMED and attempt.claim.audit.stage is AuditStage.PENDING
    return is_undrawn and attempt.id.attempt == 1 and spared(attempt)


def is_contested(state: Snapshot, attempt: Attempt, spared: Spared) -> bool:
    """Whether its own audit or a dispute keeps a claim open, however much time passes."""
    is_audited = attempt.claim.audit.stage is not AuditStage.CLOSED and not needs_no_draw(attempt, spared)
    return is_audited or (attempt.form is not Form.PACKED and state.is_disputed(Subject(attempt.id)))


def last_open_second(state: Snapshot, attempt: Attempt) -> int:
    return max(attempt.deadline, state.jobs[attempt.id.job].paused_until)


def releasable_after(state: Snapshot, attempt: Attempt) -> int | None:
    """The last second before a dropped claim can be released, or None while something other than time holds it."""
    job = state.jobs[attempt.id.job]
    rerun = job.latest[attempt.id.task].status
    lacks_rerun = job.is_open(state.now) and rerun is not Status.SETTLED
    is_coming = job.terms.gate == NOBODY or rerun in (Status.LEASED, Status.CLAIMED)
    if is_contested(state, attempt, lambda _: False) or (lacks_rerun and is_coming):
        return None
    if any(can_fall(state, edge) for edge in attempt.edges):
        return None
    # A gated job waits one more window for a rerun to begin.
    return max(attempt.deadline + (job.terms.window_s if lacks_rerun else 0), job.paused_until)


def settlement_order(state: Snapshot, job: Job, claims: list[Attempt], spared: Spared) -> list[Due]:
    """Of a job's claims, in the order that they were made, those that only time keeps from settling. Each comes after
    all that it waits for."""
    times: dict[ClaimId, int] = {}
    for attempt in claims:
        awaited = [maker_of(state, edge).id for edge in attempt.edges if can_fall(state, edge)]
        if earlier := _just_before(job, attempt):
            awaited.append(earlier.id)
        if all(each in times for each in awaited) and not is_contested(state, attempt, spared):
            times[attempt.id] = max([last_open_second(state, attempt), *(times[each] for each in awaited)])
    return sorted((Due(after, state.attempts[claim]) for claim, after in times.items()), key=lambda each: each.after)


def clearings(state: Snapshot, job: Job, claims: list[Attempt], spared: Spared) -> Iterator[tuple[int, list[Attempt]]]:
    """Yields each run of one solver's attempts that alone keeps its next claim from settling, with the last second
    before the run can be cleared."""
    seen: set[Address] = set()
    for attempt in claims:
        if attempt.solver in seen or any(can_fall(state, edge) for edge in attempt.edges):
            continue
        seen.add(attempt.solver)
        if not _just_before(job, attempt) or is_contested(state, attempt, spared):
            continue
        uncleared = job.collaterals[attempt.solver].uncleared
        run = [each for sequence, each in uncleared.items() if sequence < attempt.facts.sequence]
        live = [each for each in run if each.is_unsettled]
        waits = [_compared_after(state, job, each) for each in live if each.status is Status.DROPPED]
        if None not in waits and not any(is_contested(state, each, spared) for each in live):
            yield max([*filter(None, waits), *(last_open_second(state, each) for each in (*live, attempt))]), run


def _compared_after(state: Snapshot, job: Job, dropped: Attempt) -> int | None:
    """The last second in which a dropped claim waits to be compared with its rerun, or None while it has none."""
    rerun = job.latest[dropped.id.task]
    if rerun.status is Status.SETTLED or not job.is_open(state.now):
        return 0
    if rerun.status is Status.CLAIMED:
        return None if is_contested(state, rerun, lambda _: False) else rerun.deadline
    is_coming = job.terms.gate == NOBODY or rerun.status is Status.LEASED
    return None if is_coming else dropped.deadline + job.terms.window_s


def _just_before(job: Job, attempt: Attempt) -> Attempt | None:
    """Its solver's previous attempt, unless that is cleared, or no order holds any more."""
    collateral = job.collaterals[attempt.solver]
    return None if collateral.is_convicted else collateral.uncleared.get(attempt.facts.sequence - 1)
