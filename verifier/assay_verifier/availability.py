"""Fetches all that each claim must serve, and reports a claim that withholds it.

Every claim is checked, its carry included. One hidden carry would leave nobody able to replay the rest of its lane.
"""

from collections.abc import Iterator

from assay_node.decision_inputs import View
from assay_node.disputes import check_claim
from assay_node.recovery import serves
from assay_protocol import calls
from assay_protocol.chain import Call
from assay_protocol.contract_records import Attempt, Status

# A carry is large and is needed only for a replay, so the updates that lanes wait for get the link for this long.
_BULK_WAITS_S = 15


def check_serving(view: View) -> Iterator[Call]:
    state = view.state
    for attempt in state.unsettled():
        seat = state.jobs[attempt.id.job].seats.get(view.me)
        is_live = attempt.status is Status.CLAIMED and state.now <= attempt.deadline
        if not seat or not is_live or attempt.solver == view.me or (is_served := _is_served(view, attempt)):
            continue
        if is_served is False and seat.judges(attempt) and view.me not in attempt.claim.reporters:
            yield calls.once_unpacked(attempt, calls.report(attempt.id, view.me))
        # A conviction needs no majority. Data that only trickles in may be this node's own fault, so is not reported.
        if is_served is False or view.is_past(attempt.claim.time + state.jobs[attempt.id.job].terms.window_s // 4):
            yield from check_claim(view, attempt)


def _is_served(view: View, attempt: Attempt) -> bool | None:
    """None until a try has succeeded, or all have failed. So a solver's short outage costs it nothing."""
    window_s = view.state.jobs[attempt.id.job].terms.window_s
    for wait_s in (0 if view.conditions.linked is None else _BULK_WAITS_S, window_s // 8, window_s // 4):
        is_served = serves(view, attempt, wait_s) if view.is_past(attempt.claim.time + wait_s - 1) else None
        if is_served is not False:
            return is_served
    return False
