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
from assay_protocol.contract_records import NOBODY, SEED_BLOCKS, Attempt, AuditStage, Status
from assay_protocol.market_rules import deadline_of, inherited_standing, is_held, last_held_second
from assay_protocol.snapshot import Snapshot

GRACE_S = 120
# On a quick chain, a seed lapses sooner than the grace.
_GRACE_BLOCKS = 64


class UpkeepCall(NamedTuple):
    call: Call
    owner: Address
    after: int
    seed_block: int | None = None


def reviews(state: Snapshot, job: int) -> list[Call]:
    """Returns the review calls that would reopen a task of the job."""
    live = (each for each in state.unsettled() if each.id.job == job)
    return [calls.review(each) for each in live if inherited_standing(state, each) > each.standing]


def upkeep(view: View, jobs: Container[int]) -> Iterator[Call]:
    """Yields this node's own upkeep calls, and those that others have left undone in `jobs`."""
    for job, (call, owner, after, seed_block) in upkeep_calls(view.state):
        if owner != view.me and (job not in jobs or view.conditions.is_short_of_gas):
            continue
        if seed_block is None:
            is_due = view.is_past(after + (0 if owner == view.me else GRACE_S))
        else:
            is_mine = owner == view.me or view.state.block.number > seed_block + _GRACE_BLOCKS
            is_due = (is_mine or view.is_past(after + GRACE_S)) and view.has_hash(seed_block)
        if is_due:
            yield call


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
        if attempt.was_claimed:
            yield from ((attempt.id.job, each) for each in _of_hearing(state, attempt))
    for dispute in state.open_disputes():
        is_moot = dispute.subject in state.convicted
        after = dispute.moved_at if is_moot else deadline_of(state, dispute)
        # The winner makes this call as a part of its dispute.
        yield dispute.claim.job, UpkeepCall(calls.finish(dispute), NOBODY, after)


def _of_claim(state: Snapshot, attempt: Attempt) -> Iterator[UpkeepCall]:
    audit = attempt.claim.audit
    if audit.stage in (AuditStage.PENDING, AuditStage.DRAWN) and attempt.has_fallen:
        yield UpkeepCall(calls.conclude(attempt.id), audit.verifier, attempt.claim.time - 1)
    elif audit.stage is AuditStage.PENDING:
        yield UpkeepCall(calls.draw(attempt.id), attempt.solver, attempt.claim.time, audit.seed_block)
    elif audit.stage is AuditStage.DRAWN and not state.is_disputed(Subject(attempt.id)):
        yield UpkeepCall(calls.redraw(attempt.id), attempt.solver, audit.deadline)
    elif audit.stage is AuditStage.ATTESTED and not state.is_disputed(Subject(attempt.id, audit.attestation)):
        yield UpkeepCall(calls.conclude(attempt.id), audit.verifier, audit.deadline)
    elif attempt.status in (Status.CLAIMED, Status.DROPPED) and not is_held(state, attempt):
        call = calls.settle(attempt) if attempt.status is Status.CLAIMED else calls.release(attempt)
        yield UpkeepCall(call, attempt.solver, last_held_second(state, attempt))
    elif _is_held_only_by_parents(state, attempt):
        patience_s = state.jobs[attempt.id.job].terms.window_s
        yield UpkeepCall(calls.free_stake(attempt), attempt.solver, attempt.deadline + patience_s)


def _is_held_only_by_parents(state: Snapshot, attempt: Attempt) -> bool:
    """Whether only its parents keep its stake locked, while a dispute that could be dragged out is open in its job."""
    if attempt.status is not Status.CLAIMED or attempt.is_stake_freed:
        return False
    disputed = {each.claim for each in state.open_disputes() if each.claim.job == attempt.id.job}
    return attempt.claim.audit.stage is AuditStage.CLOSED and bool(disputed) and attempt.id not in disputed


def _of_hearing(state: Snapshot, attempt: Attempt) -> Iterator[UpkeepCall]:
    if (hearing := attempt.claim.open_hearing) is None:
        return
    began = hearing.deadline - state.jobs[attempt.id.job].terms.audit_time_s
    is_moot = attempt.status is Status.CONVICTED
    yield UpkeepCall(calls.dismiss(attempt.id), hearing.complainant, began - 1 if is_moot else hearing.deadline)
    has_seed = state.block.number < hearing.seed_block + SEED_BLOCKS
    if not hearing.committee and not is_moot and has_seed and state.now <= hearing.deadline:
        yield UpkeepCall(calls.convene(attempt.id), hearing.complainant, began, hearing.seed_block)
