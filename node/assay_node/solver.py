"""Decides what a solver does: it takes one task at a time, claims the result, and defends its claims."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from assay_node.appeals import appeal, rests_on_falsehood
from assay_node.decision_inputs import View
from assay_node.disputes import answer_audit, check_attestation, check_claim, defend, pursue_challenges
from assay_node.healing import Verdict, judge, may_lease, redo
from assay_node.keeper import keep
from assay_node.lane_data import share_lane_data
from assay_node.merge_turns import LONGEST_TURN_S, is_anothers_turn, turns_ahead
from assay_node.permissionless_calls import reviews, upkeep, withdrawal
from assay_node.recovery import get_or_recover, recover, serves
from assay_node.replay_requests import Replay
from assay_node.speculation import prepare_takeover, speculate
from assay_node.task_selection import (
    in_hand,
    needs_no_lease,
    offers_in,
    parents_of,
    prepare_request,
    solve_of,
    solve_request,
    worth_replaying,
    would_take,
)
from assay_protocol import calls
from assay_protocol.chain import Call
from assay_protocol.contract_records import Attempt, AuditStage, Job, Standing, Status
from assay_protocol.market_rules import Offer, live_subjects, open_tasks
from assay_protocol.plan import Plan
from assay_protocol.task import Need

WORKER = ("assay_node.worker_main",)

# A job with thousands of tasks that all fail must not keep a solver from the next job.
_MAX_TRIED_OFFERS = 8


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
    upkeep_due = [*(call for job_calls in due.values() for call in job_calls), *upkeep(view, involved)]
    offers = [(job, plan, x) for job, plan in workable for x in ([] if leases else offers_in(view, job, plan))]
    begun = list(_in_hand(view, mine))
    offers = [*(each for each in begun if not due[each[0].id]), *offers]
    offers = [(job, plan, x) for job, plan, x in offers if may_lease(job, x.task.index, verdicts.get(job.id))]
    bids = list(_take_work(view, offers, focus))
    for job, _, offer in begun:
        # Its work goes on, and its files are kept, while its claim must wait.
        view.replies.get(solve_of(job, offer))
    # Other lanes wait on a solver that is ahead of the chain, and upkeep can wait a block.
    yield from [*bids, *upkeep_due] if focus or begun else [*upkeep_due, *bids]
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


def _in_hand(view: View, mine: list[Attempt]) -> Iterator[tuple[Job, Plan, Offer]]:
    """Yields the tasks that it has begun with no lease. Their pay is set aside, so it sees them through.

    After a raise each comes twice. The earlier rate is for when the escrow or the stake cannot meet the new one.
    """
    for job in (view.state.jobs[x] for x in sorted({each.id.job for each in mine}) if view.policy.skips_leases):
        collateral = job.collaterals[view.me]
        if not collateral.retained or (plan := view.plan_of(job)) is None:
            continue
        # The lane's last claim may have settled, while another of this node's keeps the pay set aside.
        for task in map(plan.tasks.__getitem__, open_tasks(job, plan)):
            carrier = None if task.carrier is None else job.latest.get(task.carrier)
            if carrier and carrier.worker == view.worker and (offer := in_hand(view, job, task)):
                if offer.rate != collateral.rate and job.is_open(view.state.now) and would_take(view, job, plan, task):
                    yield job, plan, offer
                yield job, plan, replace(offer, rate=collateral.rate)


def _take_work(view: View, offers: list[tuple[Job, Plan, Offer]], focus: tuple[int, set[int]] | None) -> Iterator[Call]:
    """Pursues the best offer that has not already failed. With a `focus`, only in those tasks of that job."""
    tried: Counter[int] = Counter()
    offers = sorted(offers, key=lambda x: (not _continues_my_lane(view, x[2]), turns_ahead(view, x[1], x[2])))
    for job, plan, offer in offers:
        if tried[job.id] == _MAX_TRIED_OFFERS or (focus and (job.id != focus[0] or offer.task.index not in focus[1])):
            continue
        if view.policy.speculates and is_anothers_turn(view, job, plan, offer):
            continue
        if _is_anothers_stage(view, job, plan, offer) or rests_on_falsehood(view, job, plan, offer):
            continue
        tried[job.id] += 1
        ready, call = prepare_request(job, offer), calls.lease(job.id, plan, offer, view.me)
        solve = solve_of(job, offer)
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
    return not view.is_past(ready_at + min(offer.task.patience_s, LONGEST_TURN_S))


def _continues_my_lane(view: View, offer: Offer) -> bool:
    pairs = zip(offer.task.inputs, offer.parents, strict=True)
    return any(wanted.need is Need.CARRY and parent and parent.worker == view.worker for wanted, parent in pairs)
