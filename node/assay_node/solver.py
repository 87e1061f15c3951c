"""Decides what a solver does: it takes one task at a time, claims the result, and defends its claims."""

from collections import Counter
from collections.abc import Iterator

from assay_node.appeals import appeal, rests_on_falsehood
from assay_node.decision_inputs import View
from assay_node.disputes import answer_audit, check_attestation, check_claim, defend, pursue_challenges
from assay_node.healing import Verdict, judge, may_lease, redo
from assay_node.keeper import keep
from assay_node.lane_data import share_lane_data
from assay_node.permissionless_calls import reviews, upkeep, withdrawal
from assay_node.recovery import get_or_recover, recover, serves
from assay_node.replay_requests import Replay
from assay_node.speculation import prepare_takeover, speculate
from assay_node.task_selection import (
    needs_no_lease,
    offers_in,
    parents_of,
    prepare_request,
    solve_request,
    worth_replaying,
)
from assay_node.worker_requests import Solve
from assay_protocol import calls
from assay_protocol.chain import Call
from assay_protocol.contract_records import Attempt, AuditStage, Job, Standing, Status
from assay_protocol.market_rules import Offer, is_retained, live_subjects, offer_of
from assay_protocol.plan import Need, Plan

WORKER = ("assay_node.worker_main",)

# A job with thousands of tasks that all fail must not keep a solver from the next job.
_MAX_TRIED_OFFERS = 8
# Every lane has a merge ready at once, and all but one of their leases would revert.
_TURN_S = 20
_LONGEST_TURN_S = 300


def decide(view: View) -> Iterator[Call]:
    state = view.state
    mine = [attempt for attempt in state.unsettled() if attempt.solver == view.me]
    leases = [attempt for attempt in mine if attempt.status is Status.LEASED and attempt.worker == view.worker]
    yield from defend(view)
    yield from pursue_challenges(view)
    yield from appeal(view)
    for lease in leases:
        yield from _solve_lease(view, lease)
    for rerun in (each for each in mine if _awaits_my_attestation(view, each)):
        yield from answer_audit(view, rerun)
    yield from _compare_reruns(view)

    jobs = [(job, plan) for job, plan in view.open_jobs() if view.me not in job.convicted]
    verdicts = {job.id: judge(view, job, plan) for job, plan in jobs}
    for job, _ in jobs:
        yield from redo(view, job, verdicts[job.id])
        yield from share_lane_data(view, job)
    involved = {job.id for job, _ in jobs} | {attempt.id.job for attempt in mine}
    due = {job: [] if view.conditions.is_short_of_gas else reviews(state, job) for job in sorted(involved)}
    workable = [(job, plan) for job, plan in jobs if not due[job.id] and view.conditions.is_taking_work]
    sound = [(job, plan) for job, plan in workable if verdicts[job.id] is Verdict.HARMLESS]
    focus = speculate(view, sound) if view.policy.speculates else None
    upkeep_due = [*upkeep(view, involved), *(call for job_calls in due.values() for call in job_calls)]
    offers = [(job, plan, x) for job, plan in workable for x in ([] if leases else offers_in(view, job, plan))]
    offers = [(job, plan, offer) for job, plan, offer in offers if may_lease(job, offer.task.index, verdicts[job.id])]
    bids = list(_take_work(view, [*_in_hand(view, mine, {job.id for job, _ in workable}, due), *offers], focus))
    # Other lanes wait on a solver that speculates, and upkeep can wait a block.
    yield from [*bids, *upkeep_due] if focus else [*upkeep_due, *bids]
    if not leases and not focus:
        prepare_takeover(view, workable)
    yield from keep(view)
    yield from withdrawal(view, is_expecting_more=bool(mine))


def _solve_lease(view: View, lease: Attempt) -> Iterator[Call]:
    if lease.standing is not Standing.CURRENT:
        yield calls.expire(lease)
        return
    plan = view.plan_of(view.state.jobs[lease.id.job]) if view.state.now <= lease.deadline else None
    if plan and (solved := get_or_recover(view, lease, solve_request(view, plan, lease))):
        yield calls.claim(lease.id, *solved)
    elif view.conditions.is_leaving:
        yield calls.expire(lease)


def _awaits_my_attestation(view: View, attempt: Attempt) -> bool:
    """The solver of a dropped claim's rerun attests to it, which shows that it is no copy."""
    is_mine = attempt.status is Status.CLAIMED and attempt.worker == view.worker
    is_drawn = is_mine and (attempt.claim.audit.stage, attempt.claim.audit.verifier) == (AuditStage.DRAWN, view.me)
    return is_drawn and attempt.id.task in view.state.jobs[attempt.id.job].dropped


def _compare_reruns(view: View) -> Iterator[Call]:
    """Compares each dropped claim with its rerun, where this node made either.

    One may have been withheld to hide a fault, and the other copied by the seats that dropped it.
    """
    for dropped in (each for each in view.state.unsettled() if each.status is Status.DROPPED):
        rerun = view.state.jobs[dropped.id.job].latest[dropped.id.task]
        if not rerun.was_claimed:
            continue
        if rerun.worker == view.worker and rerun.claim.result != dropped.claim.result:
            yield from check_claim(view, dropped)
        elif dropped.worker == view.worker and rerun.solver != view.me:
            for subject in (each for each in live_subjects(view.state, rerun) if each.attestation):
                yield from check_attestation(view, rerun, subject)


def _in_hand(
    view: View, mine: list[Attempt], workable: set[int], due: dict[int, list[Call]]
) -> Iterator[tuple[Job, Plan, Offer]]:
    """Where it takes no new work, yields the tasks that it has begun with no lease. Their pay is set aside."""
    for attempt in (each for each in mine if view.policy.skips_leases and each.id.job not in workable):
        job = view.state.jobs[attempt.id.job]
        is_possible = attempt.worker == view.worker and job.collaterals[view.me].retained and not due[job.id]
        plan = view.plan_of(job) if is_possible else None
        task = plan.successors.get(attempt.id.task) if plan else None
        if plan and task and is_retained(job, task, view.me) and (offer := offer_of(job, task, view.me)):
            ready = prepare_request(job, offer)
            if view.replies.was_requested(Solve(ready.task_inputs, ready.segments)):
                yield job, plan, offer


def _take_work(view: View, offers: list[tuple[Job, Plan, Offer]], focus: tuple[int, set[int]] | None) -> Iterator[Call]:
    """Pursues the best offer that has not already failed. With a `focus`, only in those tasks of that job."""
    tried: Counter[int] = Counter()
    for job, plan, offer in sorted(offers, key=lambda each: not _continues_my_lane(view, each[2])):
        if tried[job.id] == _MAX_TRIED_OFFERS or (focus and (job.id != focus[0] or offer.task.index not in focus[1])):
            continue
        if (view.policy.speculates and _is_anothers_turn(view, offer)) or _is_anothers_stage(view, job, plan, offer):
            continue
        if rests_on_falsehood(view, job, offer):
            continue
        tried[job.id] += 1
        ready, call = prepare_request(job, offer), calls.lease(job.id, plan, offer, view.me)
        solve = Solve(ready.task_inputs, ready.segments)
        is_ready = view.replies.peek(solve) or view.replies.get(ready)
        if view.replies.has_failed(ready) and not is_ready:
            yield from _recover_parents(view, job, offer)
            continue
        is_checked, is_unsound = True, False
        for parent in (each for each in worth_replaying(view, plan, offer) if not _has_matched(view, plan, each)):
            yield from check_claim(view, parent)
            found = view.replies.peek(replay := Replay.whole(view.state, parent))
            is_checked &= found is not None
            # A merge that cannot be replayed may be false, and could not be convicted.
            is_unsound |= found.wrong_segment is not None if found else view.replies.has_failed(replay)
        if is_unsound or call in view.refused:
            continue
        if not is_ready or not is_checked:
            return
        if needs_no_lease(view, job, plan, offer, view.replies.peek(solve) is not None):
            solved = view.replies.get(solve)
            if view.replies.has_failed(solve):
                continue
            if solved is None:
                return
            call = calls.solve(job.id, plan, offer, view.me, *solved)
        if call not in view.refused:
            yield call
            return


def _recover_parents(view: View, job: Job, offer: Offer) -> Iterator[Call]:
    """Computes again what the seats have neither dropped nor passed on, or the job would wait for it for ever."""
    overdue = [each for each in parents_of(offer) if view.is_past(each.claim.time + job.terms.window_s // 2)]
    recover(view, overdue)
    for parent in (each for each in overdue if each.solver != view.me and live_subjects(view.state, each)):
        if serves(view, parent) is False:
            yield from check_claim(view, parent)


def _has_matched(view: View, plan: Plan, parent: Attempt) -> bool:
    """Whether this node has computed that very result for itself."""
    solved = view.replies.peek(solve_request(view, plan, parent))
    return solved is not None and solved[0] == parent.claim.result


def _is_anothers_turn(view: View, offer: Offer) -> bool:
    """A merge goes first to the lane that was claimed last, whose solver is surely there."""
    pairs = zip(offer.task.inputs, offer.parents, strict=True)
    lanes = [parent for wanted, parent in pairs if parent and wanted.need is Need.OPTIONAL]
    last = max(lanes, key=lambda each: (each.claim.time, each.id), default=None)
    if last is None or last.worker == view.worker or last.worker in view.conditions.absent:
        return False
    return not view.is_past(last.claim.time + _TURN_S)


def _is_anothers_stage(view: View, job: Job, plan: Plan, offer: Offer) -> bool:
    """A solver that has one stage of a pipeline moves to another only if that has been left waiting.

    The market sees to that for a task with a carry.
    """
    if not plan.is_pipeline or offer.task.carrier is not None:
        return False
    mine = (each for each in view.state.active() if each.id.job == job.id and each.worker == view.worker)
    held = {plan.pipeline_stages[each.id.task] for each in mine}
    if not held or plan.pipeline_stages[offer.task.index] in held:
        return False
    ready_at = max((each.claim.time for each in parents_of(offer)), default=job.posted_at)
    return not view.is_past(ready_at + min(offer.task.patience_s, _LONGEST_TURN_S))


def _continues_my_lane(view: View, offer: Offer) -> bool:
    pairs = zip(offer.task.inputs, offer.parents, strict=True)
    return any(wanted.need is Need.CARRY and parent and parent.worker == view.worker for wanted, parent in pairs)
