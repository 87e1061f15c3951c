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
# That leaves five minutes between tries in the shortest window that nodes take.
_TRY_GAPS_IN_WINDOW = 24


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
    window_s, not_before = view.state.jobs[attempt.id.job].terms.window_s, 0
    for wait_s in (0 if view.conditions.linked is None else _BULK_WAITS_S, window_s // 8, window_s // 4):
        is_due = view.is_past(max(attempt.claim.time + wait_s, not_before) - 1)
        if (is_served := serves(view, attempt, wait_s) if is_due else None) is not False:
            return is_served
        # After a stop of the chain or of this node all the tries are due at once, and one outage would fail them all.
        not_before = view.since("unserved", attempt.id, wait_s) + window_s // _TRY_GAPS_IN_WINDOW
    return False
