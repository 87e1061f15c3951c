"""Makes the upkeep calls that anyone may make, and that keep a job and its money moving.

Each is left to the party that gains by it. If that party is late, anyone with a part in the job steps in, so no
payment waits on a counterparty.
"""

from collections.abc import Container, Iterator
from typing import NamedTuple

from assay_node.decision_inputs import View
from assay_protocol import calls
from assay_protocol.chain import Call
from assay_protocol.claims import Address, Subject
from assay_protocol.contract_records import LONGEST_STAY_S, NOBODY, Attempt, AuditStage, Status
from assay_protocol.lane_access import is_staffed
from assay_protocol.market_rules import inherited_standing, is_held, last_held_second
from assay_protocol.snapshot import Snapshot

GRACE_S = 120
_BEACON_RETRY_S = 30


class UpkeepCall(NamedTuple):
    call: Call
    owner: Address
    after: int
    awaits_seed: Attempt | None = None
    """For a draw, its claim. The call must wait for that claim's round of the beacon."""


def reviews(state: Snapshot, job: int) -> list[Call]:
    """Returns the review calls that would reopen a task of the job."""
    live = (each for each in state.unsettled() if each.id.job == job)
    return [calls.review(each) for each in live if inherited_standing(state, each) > each.standing]


def upkeep(view: View, jobs: Container[int]) -> Iterator[Call]:
    """Yields this node's own upkeep calls, and those that others have left undone in `jobs`."""
    for job, (call, owner, after, awaits_seed) in upkeep_calls(view.state):
        if owner != view.me and (job not in jobs or view.conditions.is_short_of_gas):
            continue
        grace_s = 0 if owner == view.me else GRACE_S
        if awaits_seed:
            yield from _once_seeded(view, call, awaits_seed, grace_s)
        elif view.is_past(after + grace_s):
            yield call


def _once_seeded(view: View, draw: Call, attempt: Attempt, grace_s: int) -> Iterator[Call]:
    """Brings the claim's round to the chain, and then draws. If the beacon has stopped, it draws without."""
    job = view.state.jobs[attempt.id.job]
    number = view.seeds.round_for(job, attempt.claim.time)
    due_at = view.seeds.schedule.time_of(number)
    if not view.is_past(due_at + grace_s - 1):
        return
    if view.seeds.is_published(number):
        yield draw
    elif submission := _submission(view, number):
        yield submission
    elif not view.seeds.signatures.is_fetching(number) and view.is_past(due_at + job.terms.audit_time_s):
        yield draw
    else:
        view.alarms.append(view.state.now + _BEACON_RETRY_S)


def bring_round(view: View, number: int) -> Iterator[Call]:
    """Submits a round that is due, unless the chain has it. While no relay has it either, it waits."""
    if view.seeds.is_published(number):
        return
    if submission := _submission(view, number):
        yield submission
    else:
        view.alarms.append(view.state.now + _BEACON_RETRY_S)


def _submission(view: View, number: int) -> Call | None:
    signature = view.seeds.signatures.get(number)
    call = calls.submit_round(number, signature) if signature else None
    return None if call in view.refused else call


def withdrawal(view: View, is_expecting_more: bool) -> Iterator[Call]:
    """Withdraws the owner's credit, which only the owner's own key can do."""
    if view.worker == view.me and view.state.credits.get(view.me, 0) >= view.token_unit and not is_expecting_more:
        yield Call("Vault", "withdraw", (view.me,))


def upkeep_calls(state: Snapshot) -> Iterator[tuple[int, UpkeepCall]]:
    for attempt in state.attempts.values():
        if attempt.status is Status.LEASED:
            yield attempt.id.job, UpkeepCall(calls.expire(attempt), attempt.solver, attempt.deadline)
        elif attempt.was_claimed and attempt.status is not Status.SETTLED:
            yield from ((attempt.id.job, each) for each in _of_claim(state, attempt))
    for dispute in state.open_disputes():
        is_moot = dispute.subject in state.convicted
        after = dispute.moved_at if is_moot else dispute.deadline
        # The winner makes this call as a part of its dispute.
        yield dispute.claim.job, UpkeepCall(calls.finish(dispute), NOBODY, after)


def _of_claim(state: Snapshot, attempt: Attempt) -> Iterator[UpkeepCall]:
    audit = attempt.claim.audit
    if audit.stage in (AuditStage.PENDING, AuditStage.DRAWN) and attempt.has_fallen:
        yield UpkeepCall(calls.conclude(attempt.id), audit.verifier, attempt.claim.time - 1)
    elif audit.stage is AuditStage.PENDING:
        yield UpkeepCall(calls.draw(attempt.id), attempt.solver, attempt.claim.time, awaits_seed=attempt)
    elif audit.stage is AuditStage.DRAWN and audit.verifier == NOBODY:
        job = state.jobs[attempt.id.job]
        has_seat = is_staffed(job, lane) if (lane := job.lane_of(attempt.id.task)) else job.active_seats > 0
        after = attempt.claim.time - 1 if has_seat else job.terms.deadline + LONGEST_STAY_S
        yield UpkeepCall(calls.redraw(attempt.id), attempt.solver, after)
    elif audit.stage is AuditStage.DRAWN and not state.is_disputed(Subject(attempt.id)):
        yield UpkeepCall(calls.redraw(attempt.id), attempt.solver, audit.deadline)
    elif audit.stage is AuditStage.ATTESTED and not state.is_disputed(Subject(attempt.id, audit.attestation)):
        yield UpkeepCall(calls.conclude(attempt.id), audit.verifier, audit.deadline)
    elif attempt.status in (Status.CLAIMED, Status.DROPPED) and not is_held(state, attempt):
        call = calls.settle(attempt) if attempt.status is Status.CLAIMED else calls.release(attempt)
        yield UpkeepCall(call, attempt.solver, last_held_second(state, attempt))
