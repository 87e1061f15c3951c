"""Demands hearings about claims whose data cannot be fetched, and votes in them."""

from collections.abc import Iterator

from assay_node.decision_inputs import View
from assay_node.replay_requests import IsServed
from assay_node.task_runner import ReplayInputs
from assay_protocol import calls
from assay_protocol.chain import Call
from assay_protocol.contract_records import MAX_HEARINGS, Attempt, Status

SERVING_S = 300
"""How long new data may take to be found on IPFS."""

# At the shipped stakes, a claim that a verifier can back has a deposit of under half of this share.
_STAKE_PER_DEPOSIT = 128
_BEFORE, _AT_START, _HALF_WAY = range(3)


def demand_hearing(view: View, attempt: Attempt) -> Iterator[Call]:
    """Demands a hearing, once, if the claim's data cannot be fetched."""
    claim = attempt.claim
    if attempt.status is not Status.CLAIMED or view.state.now > attempt.deadline or attempt.solver == view.me:
        return
    if claim.open_hearing or len(claim.hearings) == MAX_HEARINGS:
        return
    if any(hearing.complainant == view.me for hearing in claim.hearings):
        return
    if _is_deposit_too_large(view, attempt):
        return
    if view.is_past(claim.time + SERVING_S) and _is_served(view, attempt, _BEFORE) is False:
        yield calls.demand(attempt.id, view.me)


def vote(view: View) -> Iterator[Call]:
    """Votes in hearings. A solver has half of one to bring its data back, so a short outage costs it nothing."""
    for attempt in view.state.unsettled():
        hearing = attempt.claim.open_hearing if attempt.status is Status.CLAIMED else None
        if hearing is None or view.me not in hearing.committee or view.me in hearing.voters:
            continue
        is_served = _is_served(view, attempt, _AT_START)
        if not is_served:
            half_way = hearing.deadline - view.state.jobs[attempt.id.job].terms.audit_time_s // 2
            is_served = _is_served(view, attempt, _HALF_WAY) if view.is_past(half_way) else None
        if is_served is not None and view.state.now <= hearing.deadline:
            yield calls.vote(attempt.id, hearing, view.me, is_withheld=not is_served)


def _is_deposit_too_large(view: View, attempt: Attempt) -> bool:
    """A builder could raise its rate until a hearing's deposit is a seat's whole stake, and then serve late."""
    seat = view.state.jobs[attempt.id.job].seats.get(view.me)
    is_raised = seat is not None and attempt.raises > seat.terms.raises
    return is_raised and attempt.amounts.deposit << len(attempt.claim.hearings) > view.stake() // _STAKE_PER_DEPOSIT


def _is_served(view: View, attempt: Attempt, moment: int) -> bool | None:
    occasion = *attempt.id, len(attempt.claim.hearings), moment
    return view.replies.get(IsServed(ReplayInputs.of(view.state, attempt), occasion))
