"""Makes the upkeep calls that anyone may make, and that keep a job and its money moving.

Each is left to the party that gains by it. If that party is late, anyone with a part in the job steps in, so no
payment waits on a counterparty.
"""

from collections import defaultdict
from collections.abc import Container, Iterator
from typing import NamedTuple

from assay_node.decision_inputs import View
from assay_protocol import calls
from assay_protocol.chain import Call
from assay_protocol.claims import Address, ClaimId, Subject
from assay_protocol.contract_records import LONGEST_STAY_S, NOBODY, Attempt, AuditStage, Form, Job, Status
from assay_protocol.lane_access import is_staffed
from assay_protocol.settlement import Spared, clearings, needs_no_draw, releasable_after, settlement_order
from assay_protocol.snapshot import Snapshot
from assay_protocol.standings import awaits_appeal, needed_by, to_forfeit, to_review

GRACE_S = 120
BATCH = 64
"""How many claims one call takes. Packed claims wait for that many, or for a window, as a call's own gas is shared."""
_BEACON_RETRY_S = 30


class UpkeepCall(NamedTuple):
    call: Call
    owner: Address
    after: int
    awaits_seed: Attempt | None = None
    """For a draw, its claim. The call must wait for that claim's round of the beacon."""


def reviews(state: Snapshot, job: int) -> list[Call]:
    """Returns the calls that would reopen a task of the job."""
    due = (calls.forfeit, state.derived(to_forfeit, job)), (calls.review, state.derived(to_review, job))
    return [make(*attempts[:BATCH]) for make, attempts in due if attempts]


def upkeep(view: View, jobs: Container[int]) -> Iterator[Call]:
    """Yields this node's own upkeep calls, and those that others have left undone in `jobs`."""
    owners: dict[int, Address] = {}
    spared = frozenset(each.id for each in view.state.unsettled() if needs_no_draw(each, view.is_spared))
    for job, (call, owner, after, awaits_seed) in view.state.derived(_list_upkeep, spared):
        if awaits_seed:
            # Many claims share a round, and the solver of the first brings it.
            number = view.seeds.round_for(view.state.jobs[job], awaits_seed.claim.time)
            owner = owner if view.published(number) else owners.setdefault(number, owner)
        if owner != view.me and (job not in jobs or view.conditions.is_short_of_gas):
            continue
        grace_s = 0 if owner == view.me else GRACE_S
        if awaits_seed:
            yield from _once_seeded(view, call, awaits_seed, grace_s)
        elif view.is_past(after + grace_s):
            yield call


def _list_upkeep(state: Snapshot, spared: Container[ClaimId]) -> list[tuple[int, UpkeepCall]]:
    return list(upkeep_calls(state, lambda each: each.id in spared))


def _once_seeded(view: View, draw: Call, attempt: Attempt, grace_s: int) -> Iterator[Call]:
    """Brings the claim's round to the chain, and then draws. If the beacon has stopped, it draws without."""
    job = view.state.jobs[attempt.id.job]
    number = view.seeds.round_for(job, attempt.claim.time)
    due_at = view.seeds.schedule.time_of(number)
    if not view.is_past(due_at + grace_s - 1):
        return
    if view.seeds.is_published(number):
        yield draw
    elif submission := list(bring_round(view, number)):
        yield from submission
    elif not view.seeds.signatures.is_fetching(number) and view.is_past(due_at + job.terms.audit_time_s):
        yield draw


def bring_round(view: View, number: int) -> Iterator[Call]:
    """Submits a round that is due, unless the chain has it. While no relay has it either, it waits."""
    if view.seeds.is_published(number):
        return
    signature = view.seeds.signatures.get(number)
    if signature and (call := calls.submit_round(number, signature)) not in view.refused:
        yield call
    else:
        view.alarms.append(view.state.now + _BEACON_RETRY_S)


def withdrawal(view: View, is_expecting_more: bool) -> Iterator[Call]:
    """Withdraws the owner's credit, which only the owner's own key can do."""
    if view.worker == view.me and view.state.credits.get(view.me, 0) >= view.token_unit and not is_expecting_more:
        yield Call("Vault", "withdraw", (view.me,))


def upkeep_calls(state: Snapshot, spared: Spared = lambda _: False) -> Iterator[tuple[int, UpkeepCall]]:
    """A claim that is not known to be `spared` gets a draw."""
    claims: defaultdict[int, list[Attempt]] = defaultdict(list)
    for attempt in state.active():
        if attempt.status is Status.LEASED:
            is_barred = state.jobs[attempt.id.job].is_convicted(attempt.solver)
            after = 0 if is_barred else attempt.deadline
            yield attempt.id.job, UpkeepCall(calls.expire(attempt), attempt.solver, after)
        elif not needs_no_draw(attempt, spared):
            yield from ((attempt.id.job, each) for each in _of_claim(state, attempt))
        if attempt.status is Status.CLAIMED:
            claims[attempt.id.job].append(attempt)
    for job, its in claims.items():
        its.sort(key=lambda each: each.claim.order)
        yield from ((job, each) for each in _of_job(state, state.jobs[job], its, spared))
    if pending := [each for each in state.convictions if awaits_appeal(state.last_appeal(each))]:
        needed = needed_by(state, state.unsettled())
        for each in (needed[claim] for claim in pending if claim in needed):
            yield each.id.job, UpkeepCall(calls.affirm(each.id), NOBODY, each.appealable_until)
    for dispute in state.open_disputes():
        after = dispute.moved_at if state.is_convicted(dispute.subject) else dispute.deadline
        # The winner makes this call as a part of its dispute.
        yield dispute.claim.job, UpkeepCall(calls.finish(dispute), NOBODY, after)


def _of_claim(state: Snapshot, attempt: Attempt) -> Iterator[UpkeepCall]:
    audit = attempt.claim.audit
    if audit.stage in (AuditStage.PENDING, AuditStage.DRAWN) and attempt.has_fallen:
        yield UpkeepCall(calls.conclude(attempt.id), audit.verifier, attempt.claim.time - 1)
    elif audit.stage is AuditStage.PENDING:
        yield UpkeepCall(calls.draw(attempt), attempt.solver, attempt.claim.time, awaits_seed=attempt)
    elif audit.stage is AuditStage.DRAWN and audit.verifier == NOBODY:
        job = state.jobs[attempt.id.job]
        has_seat = is_staffed(job, lane) if (lane := job.lane_of(attempt.id.task)) else job.active_seats > 0
        after = attempt.claim.time - 1 if has_seat else job.terms.deadline + LONGEST_STAY_S
        yield UpkeepCall(calls.redraw(attempt.id), attempt.solver, after)
    elif audit.stage is AuditStage.DRAWN and not state.is_disputed(Subject(attempt.id)):
        yield UpkeepCall(calls.redraw(attempt.id), attempt.solver, audit.deadline)
    elif audit.stage is AuditStage.ATTESTED and not _has_attestation_disputed(state, attempt.id.job, audit.verifier):
        yield UpkeepCall(calls.conclude(attempt.id), audit.verifier, audit.deadline)
    elif attempt.status is Status.DROPPED and (last := releasable_after(state, attempt)) is not None:
        yield UpkeepCall(calls.release(attempt), attempt.solver, last)


def _has_attestation_disputed(state: Snapshot, job: int, verifier: Address) -> bool:
    disputes = (each for each in state.open_disputes() if each.subject.attestation)
    return any((each.claim.job, each.defender) == (job, verifier) for each in disputes)


def _of_job(state: Snapshot, job: Job, claims: list[Attempt], spared: Spared) -> Iterator[UpkeepCall]:
    """One call settles many solvers' claims, as each waits for its parents. It falls to the solver of the last."""
    for after, run in clearings(state, job, claims, spared):
        yield UpkeepCall(calls.clear(*run[:BATCH]), run[0].solver, after)
    if not (order := settlement_order(state, job, claims, spared)[:BATCH]):
        return
    last = next((each for each in order if each.attempt.form is Form.LEASED), order[-1])
    is_whole = last.attempt.form is Form.LEASED or len(order) in (BATCH, len(claims))
    latest = order[0].after + job.terms.window_s
    after = min(last.after, latest) if is_whole else latest
    batch = [each.attempt for each in order if each.after <= after]
    yield UpkeepCall(calls.settle(*batch), batch[-1].solver, after)
