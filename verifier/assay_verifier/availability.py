"""Fetches all that each claim must serve, and reports a claim that withholds it.

Every claim is checked, its carry included. One hidden carry would leave nobody able to replay the rest of its lane.
"""

from collections.abc import Iterator

from assay_node.decision_inputs import View
from assay_node.disputes import check_claim
from assay_node.recovery import is_withheld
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
        if not (seat and is_live and attempt.solver != view.me and _fails_each_try(view, attempt)):
            continue
        if seat.judges(attempt) and view.me not in attempt.claim.reporters:
            yield calls.report(attempt.id, view.me)
        # A conviction needs no majority.
        yield from check_claim(view, attempt)


def _fails_each_try(view: View, attempt: Attempt) -> bool:
    """A solver has a quarter of the window to serve its data, so a short outage costs it nothing."""
    window_s = view.state.jobs[attempt.id.job].terms.window_s
    waits = (0 if view.conditions.linked is None else _BULK_WAITS_S, window_s // 8, window_s // 4)
    return all(view.is_past(attempt.claim.time + each - 1) and is_withheld(view, attempt, each) for each in waits)
