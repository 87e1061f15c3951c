"""Selects the tasks that a solver would take, and builds the worker requests for them."""

from collections.abc import Iterator

from assay_node.decision_inputs import View
from assay_node.lane_data import is_due_to_me
from assay_node.private_job_trust import admission_objection
from assay_node.profitability import CHEAP_SHARE, NO_VALUE, UNPAID, is_cheap, lease_pays, unit_worth
from assay_node.risk_policy import LEAST_STAKE_PER_WORK, is_barred
from assay_node.task_runner import TaskInputs
from assay_node.worker_requests import Prepare, Solve
from assay_protocol.claims import Subject
from assay_protocol.contract_records import NOBODY, Attempt, Job
from assay_protocol.lane_access import can_replay
from assay_protocol.market_rules import (
    Offer,
    deposit_for,
    is_retained,
    live_subjects,
    offer_of,
    open_tasks,
    stale_inputs,
)
from assay_protocol.plan import Plan
from assay_protocol.privacy import Roles
from assay_protocol.task import Need, Task


def offers_in(view: View, job: Job, plan: Plan) -> Iterator[Offer]:
    for task in map(plan.tasks.__getitem__, open_tasks(job, plan)):
        offer = offer_of(job, task, view.me)
        if offer is None or not would_take(view, job, plan, task) or not view.is_past(offer.opens_at - 1):
            continue
        yield offer
        # The lane restarts its carry only if that cannot be fetched.
        has_carry = any(each.need is Need.CARRY for each in task.inputs)
        if has_carry and view.replies.has_failed(prepare_request(job, offer)):
            fresh = offer_of(job, task, view.me, restart=True)
            if fresh and view.is_past(fresh.opens_at - 1):
                yield fresh


def in_hand(view: View, job: Job, task: Task) -> Offer | None:
    """The offer on which this node has begun the next task of its lane with no lease, if it has.

    It keeps to a merge that has gone stale meanwhile, unless a redo has reached that merge.
    """
    if not view.policy.skips_leases or not is_retained(job, task, view.me):
        return None
    stale = {index: each for index, each in stale_inputs(view.state, job, task).items() if index not in job.redone}
    current = offer_of(job, task, view.me)
    kept = offer_of(job, task, view.me, stale=stale) if stale else None
    # A rerun may give the same result, and then no redo could send the work back for having used the stale one.
    is_same = kept and current and solve_of(job, kept) == solve_of(job, current)
    offers = [current] if is_same else [kept, current]
    return next((each for each in offers if each and view.replies.was_requested(solve_of(job, each))), None)


def needs_no_lease(view: View, job: Job, plan: Plan, offer: Offer, is_solved: bool) -> bool:
    """Whether to do the task first, and then claim it in one call.

    A lane's holder does so while its first refusal is far from over, and anyone for a merge, which pays too little to
    steal. A gate could shut a solver out once it had done the work.
    """
    task = offer.task
    if not view.policy.skips_leases or job.terms.gate != NOBODY or task.index in job.latest:
        return False
    if task.carrier is None:
        return is_cheap(plan, task)
    ready_at = max((each.claim.time for each in parents_of(offer)), default=0)
    # Its pay is set aside only until its last claim settles.
    leases_after = min(ready_at + task.patience_s // 2, job.latest[task.carrier].deadline - task.duration_s)
    is_in_time = is_solved or not job.is_open(view.state.now) or not view.is_past(leases_after)
    return is_retained(job, task, view.me) and is_in_time


def would_take(view: View, job: Job, plan: Plan, task: Task) -> bool:
    if not plan.is_for(view.policy.stage, task.index):
        return False
    if objection := _objection(view, job, plan, task):
        view.declined.setdefault(job.id, objection)
        return False
    if (lane := job.lane_of(task.index)) and not is_due_to_me(view, job, plan, lane, task):
        return False
    # After a miss of its own, it leaves the task to others for as long again.
    has_missed = (view.me, task.index) in job.forfeits
    return not has_missed or view.is_past(job.latest[task.index].deadline + task.duration_s)


def _objection(view: View, job: Job, plan: Plan, task: Task) -> str | None:
    linked = view.conditions.linked
    if objection := admission_objection(job, view.me, Roles.SOLVER):
        return objection
    if (worth := unit_worth(job, view.policy.share_values)) is None:
        return NO_VALUE
    if worth < view.policy.least_rate:
        return "with its shares at --share-value, its price is under the minimum"
    if is_barred(job, view.me, task.index):
        return "this stake has failed in it too often"
    if job.terms.raises and (objection := _objection_after_raise(view, job, plan, task)):
        return objection
    if not view.policy.can_lease(job, task, view.stake()) or not _leaves_enough_to_attest(view, job, task):
        return "a task would lock too much of this stake"
    if not lease_pays(job, plan, task, view.me, view.conditions.gas_price, worth):
        return UNPAID
    if linked is not None and not any(seat.is_active and owner in linked for owner, seat in job.seats.items()):
        return "none of its verifiers can be reached"
    return None


def _objection_after_raise(view: View, job: Job, plan: Plan, task: Task) -> str | None:
    """A builder could have its friends claim at a rate of next to nothing, and only then raise that.

    Even a fall that is over marks its tasks and its job, so that later work that is displaced goes unpaid.
    """
    least = LEAST_STAKE_PER_WORK * plan.peak.work * job.terms.rate
    if job.least_fallen_stake is not None and job.least_fallen_stake < least:
        return "a claim from before a raise has fallen, with too little at stake to pay for what that may undo"
    others = (each for each in view.state.unsettled() if each.id.job == job.id and each.solver != view.me)
    # One may be waiting for the rerun of an earlier task.
    is_rerun = task.index in job.claimed_presence or (task.index in job.latest and job.latest[task.index].was_claimed)
    if any(each.amounts.stake < least and (each.id.task < task.index or not is_rerun) for each in others):
        return "attempts from before a raise have too little at stake to build on, until they have settled"
    return None


def _leaves_enough_to_attest(view: View, job: Job, task: Task) -> bool:
    """The rerun of a dropped claim locks its stake twice, and is lost if the second is not there when it is due."""
    locked, stake = view.locked, task.exposure * job.terms.rate
    reruns = locked.reruns | ({job.id} if task.index in job.dropped else set())
    if not reruns:
        return True
    stakes = {**locked.stakes, job.id: max(locked.stakes.get(job.id, 0), stake)}
    doublings = sum(index == task.index for _, index in job.forfeits)
    deposits = locked.deposits + (deposit_for(task.work * job.terms.rate, stake) << doublings)
    return sum(stakes[each] for each in reruns) + sum(stakes.values()) + deposits < view.stake()


def parents_of(offer: Offer) -> list[Attempt]:
    return list({parent.id: parent for parent in offer.parents if parent}.values())


def worth_replaying(view: View, plan: Plan, offer: Offer) -> list[Attempt]:
    """Returns the parents that are cheap to check. In the shipped methods they are merges, which each lane checks."""
    budget, chosen, stages = offer.task.work * CHEAP_SHARE, [], plan.pipeline_stages
    # To replay another stage's task, it would have to fetch that stage.
    near = [each for each in parents_of(offer) if stages[each.id.task] == stages[offer.task.index]]
    # The last merge comes first, so that smaller parents cannot use up the budget.
    last = max((each.id.task for each in near if each.id.task != offer.task.carrier), default=None)
    for parent in sorted(near, key=lambda each: (each.id.task != last, plan.tasks[each.id.task].work)):
        work = plan.tasks[parent.id.task].work
        is_anothers = parent.solver != view.me and can_replay(view.state, parent)
        if is_anothers and work <= budget and Subject(parent.id) in live_subjects(view.state, parent):
            budget -= work
            chosen.append(parent)
    return chosen


def prepare_request(job: Job, offer: Offer) -> Prepare:
    return Prepare(TaskInputs.in_job(job, offer.task.index, offer.assignment, parents_of(offer)), offer.task.segments)


def solve_of(job: Job, offer: Offer) -> Solve:
    return Solve(prepare_request(job, offer).task_inputs, offer.task.segments)


def solve_request(view: View, plan: Plan, attempt: Attempt) -> Solve:
    return Solve(TaskInputs.of(view.state, attempt), plan.tasks[attempt.id.task].segments)
