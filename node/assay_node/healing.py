"""Decides, in the pause after a conviction, whether the work that tolerated the false result must be run again."""

from collections.abc import Iterator
from enum import IntEnum

from assay_node.decision_inputs import View
from assay_node.drift import MeasureDrift
from assay_node.risk_policy import MARGIN_S, OUTAGE_S
from assay_node.task_runner import ReplayInputs
from assay_protocol import calls
from assay_protocol.chain import Call
from assay_protocol.claims import ClaimId
from assay_protocol.contract_records import Attempt, Job, Standing, Status
from assay_protocol.plan import Plan
from assay_protocol.snapshot import Snapshot
from assay_protocol.standings import true_standings
from assay_protocol.task import Origin


class Verdict(IntEnum):
    """A job's verdict is the greatest of those on the values that its kept work started from."""

    HARMLESS = 0
    AWAITING_RERUNS = 1
    MEASURING = 2
    HARMFUL = 3


def judge(view: View, job: Job, plan: Plan) -> Verdict:
    """Outside a pause nothing can be redone, so all is taken as harmless."""
    state = view.state
    if state.now > job.paused_until or not job.is_open(state.now):
        return Verdict.HARMLESS
    verdicts = [_compare(view, job, state.attempts[claim], output) for claim, output in _tolerated(state, job, plan)]
    # A cheat could repeat its false result in a rerun, and spin that dispute out until the kept work has settled.
    if verdicts and any(each.claim.job == job.id for each in state.open_disputes()):
        verdicts.append(Verdict.AWAITING_RERUNS)
    return max(verdicts, default=Verdict.HARMLESS)


def redo(view: View, job: Job, verdict: Verdict) -> Iterator[Call]:
    """Calls for a redo on harm, and also when time runs short, as a cheat may be sitting on a rerun's lease."""
    if verdict is Verdict.HARMLESS:
        return
    if verdict is Verdict.HARMFUL or view.is_past(job.paused_until - OUTAGE_S - MARGIN_S):
        yield calls.redo(job)


def may_lease(job: Job, task: int, verdict: Verdict | None) -> bool:
    """While work may yet be redone, a solver takes only the reruns that the verdict waits for.

    A job that takes no new work has no verdict.
    """
    if verdict is not Verdict.AWAITING_RERUNS:
        return verdict in (None, Verdict.HARMLESS)
    return task in job.claimed_presence or (task in job.latest and job.latest[task].was_claimed)


def _tolerated(state: Snapshot, job: Job, plan: Plan) -> list[tuple[ClaimId, int]]:
    """Returns each fallen claim, with an output's number, that a task which is kept has started from."""
    live = [each for each in state.unsettled() if job.latest.get(each.id.task) is each and not each.has_fallen]
    standings = true_standings(state, [*live, *(state.attempts[edge.parent] for each in live for edge in each.edges)])
    found = set()
    for attempt in (each for each in live if standings.get(each.id, each.standing) is Standing.CURRENT):
        parents = {edge.parent.task: state.attempts[edge.parent] for edge in attempt.edges if edge.tolerant}
        for wanted in (each for each in plan.tasks[attempt.id.task].inputs if each.tolerant):
            parent = parents.get(wanted.source) if wanted.origin is Origin.OUTPUT else None
            if parent and (parent.status is Status.CONVICTED or standings.get(parent.id, parent.standing)):
                found.add((parent.id, wanted.output))
    return sorted(found)


def _compare(view: View, job: Job, fallen: Attempt, output: int) -> Verdict:
    rerun = job.latest[fallen.id.task]
    if rerun is fallen or not rerun.stands:
        return Verdict.AWAITING_RERUNS
    if rerun.claim.result.outputs[output] == fallen.claim.result.outputs[output]:
        return Verdict.HARMLESS
    request = MeasureDrift(ReplayInputs.of(view.state, rerun), ReplayInputs.of(view.state, fallen), output)
    if (is_too_far := view.replies.get(request)) is None:
        return Verdict.AWAITING_RERUNS if view.replies.has_failed(request) else Verdict.MEASURING
    return Verdict.HARMFUL if is_too_far else Verdict.HARMLESS
