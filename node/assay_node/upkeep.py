"""The calls that anyone may make, and that keep a job and its money moving.

Each falls to the party that gains by it. If that party dawdles, anyone with a part in the job steps in, so no
payment waits on a counterparty.
"""

from collections.abc import Container, Iterator

from assay_protocol import calls
from assay_protocol.chain import Call
from assay_protocol.ledger import Snapshot
from assay_protocol.records import Attempt, AuditStage, Status
from assay_protocol.rules import can_settle, inherited_standing
from assay_protocol.statements import Address

GRACE_S = 120


def reviews(state: Snapshot, job: int) -> list[Call]:
    """Until these are made, work that rests on a fallen claim still looks fit to build on."""
    live = (each for each in state.unsettled() if each.id.job == job)
    return [calls.review(each) for each in live if inherited_standing(state, each) > each.standing]


def upkeep(state: Snapshot, me: Address, jobs: Container[int]) -> Iterator[Call]:
    for attempt in state.attempts.values():
        if attempt.id.job in jobs:
            for call, owner, since in _due(state, attempt):
                if owner == me or state.now > since + GRACE_S:
                    yield call
    for dispute in state.open_disputes():
        if dispute.claim.job in jobs and state.now > dispute.deadline + GRACE_S:
            yield calls.finish(dispute)


def withdrawal(state: Snapshot, me: Address, is_expecting_more: bool) -> Iterator[Call]:
    if state.credits.get(me) and not is_expecting_more:
        yield Call("Vault", "withdraw", (me,))


def _due(state: Snapshot, attempt: Attempt) -> Iterator[tuple[Call, Address, int]]:
    """Each call, who gains by it, and since when it has been possible."""
    if attempt.status is Status.LEASED and state.now > attempt.deadline:
        yield calls.expire(attempt), attempt.solver, attempt.deadline
    if not attempt.was_claimed:
        return
    audit, is_convicted = attempt.claim.audit, attempt.status is Status.CONVICTED
    is_over = state.now > audit.deadline
    if audit.stage in (AuditStage.PENDING, AuditStage.DRAWN) and is_convicted:
        yield calls.conclude(attempt.id), audit.verifier, attempt.claim.time
    elif audit.stage is AuditStage.PENDING and state.block.number > audit.seed_block:
        yield calls.draw(attempt.id), attempt.solver, max(attempt.claim.time, audit.deadline)
    elif audit.stage is AuditStage.DRAWN and is_over and not state.is_disputed(attempt.id):
        yield calls.redraw(attempt.id), attempt.solver, audit.deadline
    elif audit.stage is AuditStage.ATTESTED and is_over and not state.is_disputed(attempt.id, on_attestation=True):
        yield calls.conclude(attempt.id), audit.verifier, audit.deadline
    if can_settle(state, attempt):
        yield calls.settle(attempt), attempt.solver, attempt.deadline
