"""Decides what a solver does about a disputed or convicted claim that work rests on.

It replays the claim. If that is false, it builds on nothing that the claim's fall will undo. If it is true and has been
convicted all the same, it backs the claim itself, or the work that it has built on it would be void.
"""

from collections.abc import Iterator

from assay_node.decision_inputs import View
from assay_node.profitability import CHEAP_SHARE
from assay_node.recovery import get_or_recover
from assay_node.replay_requests import Replay
from assay_node.task_runner import ReplayInputs
from assay_node.task_selection import parents_of
from assay_node.worker_requests import Solve
from assay_protocol import calls
from assay_protocol.chain import Call
from assay_protocol.claims import ClaimId
from assay_protocol.contract_records import Attempt, Edge, Job, Standing
from assay_protocol.lane_access import can_replay
from assay_protocol.market_rules import Offer
from assay_protocol.plan import Plan
from assay_protocol.standings import awaits_appeal, can_fall, inherited_standing, needed_by, true_standings
from assay_protocol.task import Need


def appeal(view: View) -> Iterator[Call]:
    state = view.state
    if not (pending := [each for each in state.convictions if awaits_appeal(state.last_appeal(each))]):
        return
    mine = (each for each in state.unsettled() if each.worker == view.worker and each.was_claimed)
    needed = needed_by(state, (each for each in mine if not state.jobs[each.id.job].is_convicted(view.me)))
    for attempt in (needed[each] for each in pending if each in needed):
        if _is_true(view, attempt):
            # It must serve and defend the claim as its own.
            replay_inputs = ReplayInputs.of(state, attempt)
            solved = view.replies.get(Solve(replay_inputs.task_inputs, replay_inputs.segments))
            if solved and solved[0] == attempt.claim.result:
                yield calls.appeal(attempt.id, view.me, solved[1])


def rests_on_falsehood(view: View, job: Job, plan: Plan, offer: Offer) -> bool:
    """Whether the task would rest on a claim in doubt that this node has not found true."""
    state = view.state
    disputed = {
        x.claim.on_appeal(0) for x in state.open_disputes() if x.claim.job == job.id and not x.subject.attestation
    }
    convicted = {each for each in state.convictions if each.job == job.id and awaits_appeal(state.last_appeal(each))}
    unsettled = state.unsettled() if state.convictions else ()
    appealed = {each.id.on_appeal(0) for each in unsettled if each.id.is_appeal and each.id.job == job.id}
    if not (in_doubt := disputed | convicted | appealed):
        return False
    pairs = zip(offer.task.inputs, offer.parents, strict=True)
    needed = [parent for wanted, parent in pairs if parent and wanted.need is not Need.OPTIONAL]
    ancestors = {**{each.id: each for each in needed}, **needed_by(state, needed)}
    if job.terms.redo_tasks:
        # A redo reaches only the newest tasks, so lanes do not run far ahead of a false update either.
        ancestors |= {each: state.attempts[each] for each in disputed if _is_above(view, each, offer)}
    for attempt in (ancestors[each] for each in sorted(in_doubt & ancestors.keys())):
        is_true = _is_true(view, attempt)
        has_failed = not can_replay(state, attempt) or view.replies.has_failed(Replay.whole(state, attempt))
        # Anyone can open a dispute, so one that this node cannot judge does not stop it.
        if not is_true and (attempt.id not in disputed or attempt.appeals or not has_failed):
            return True
    # No appeal of this node's would save these. A merge goes ahead all the same, as lanes may tolerate its fall.
    doomed = (convicted | {each for each in appealed if not _is_true(view, state.attempts[each])}) - ancestors.keys()
    return bool(doomed) and offer.task.work > plan.peak.work * CHEAP_SHARE and _would_fall(view, job, offer, doomed)


def _would_fall(view: View, job: Job, offer: Offer, claims: set[ClaimId]) -> bool:
    """Whether the task would lose its place if the convictions of these claims were affirmed."""
    state, pairs = view.state, zip(offer.task.inputs, offer.parents, strict=True)
    edges = tuple(
        Edge(each.id, x.need is Need.OPTIONAL, x.tolerant and x.need is not Need.CARRY) for x, each in pairs if each
    )
    standings = true_standings(state, parents_of(offer), (state.last_appeal(each).id for each in claims))
    attempt = Attempt(ClaimId(job.id, offer.task.index, 0), view.me, offer.assignment, edges, 0)
    return inherited_standing(state, attempt, standings) is not Standing.CURRENT


def _is_above(view: View, claim: ClaimId, offer: Offer) -> bool:
    waiting, seen = [each for each in offer.parents if each], set()
    while waiting:
        attempt = waiting.pop()
        if attempt.id == claim:
            return True
        if attempt.id not in seen and attempt.id.task > claim.task:
            seen.add(attempt.id)
            waiting += [view.state.attempts[edge.parent] for edge in attempt.edges if can_fall(view.state, edge)]
    return False


def _is_true(view: View, attempt: Attempt) -> bool:
    if attempt.worker == view.worker:
        return True
    if not can_replay(view.state, attempt):
        return False
    found = get_or_recover(view, attempt, Replay.whole(view.state, attempt))
    return found is not None and found.wrong_segment is None
