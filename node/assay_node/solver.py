"""The solver's decisions: one lease at a time, and whatever follows from its claims."""

from collections import Counter
from collections.abc import Iterator

from assay_node.checks import Replay
from assay_node.defence import defend
from assay_node.hearings import complain
from assay_node.policy import is_barred
from assay_node.prosecution import inspect, prosecute
from assay_node.questions import Prepare, Solve
from assay_node.recovery import ask_about, recover
from assay_node.upkeep import reviews, upkeep, withdrawal
from assay_node.view import View
from assay_node.workbench import Brief
from assay_protocol import calls
from assay_protocol.chain import Call
from assay_protocol.plan import Need, Plan
from assay_protocol.records import Attempt, Job, Standing, Status
from assay_protocol.rules import Offer, live_subjects, offer_of, reviews_before, sources_of
from assay_protocol.statements import Subject

WORKER = ("assay_node.worker",)

# A job with thousands of tasks that all fail must not keep a solver from the next job.
_MAX_TRIED_OFFERS = 8
_CHEAP_SHARE = 1 / 4
"""A solver replays a task's parents before it builds on them, if that costs no more than this share of the task."""


def decide(view: View) -> Iterator[Call]:
    state = view.state
    mine = [attempt for attempt in state.unsettled() if attempt.solver == view.me]
    leases = [attempt for attempt in mine if attempt.status is Status.LEASED and attempt.worker == view.worker]
    yield from defend(view)
    yield from prosecute(view)
    for lease in leases:
        yield from _fulfil(view, lease)
    yield from _compare_reruns(view)

    jobs = [(job, plan) for job, plan in view.open_jobs() if view.me not in job.convicted]
    involved = {job.id for job, _ in jobs} | {attempt.id.job for attempt in mine}
    due = {job: reviews(state, job) for job in sorted(involved)}
    yield from upkeep(view, involved)
    yield from (call for job_calls in due.values() for call in job_calls)
    if not leases:
        yield from _take_work(view, [(job, plan) for job, plan in jobs if not due[job.id]])
    yield from withdrawal(view, is_expecting_more=bool(mine))


def _fulfil(view: View, lease: Attempt) -> Iterator[Call]:
    if lease.standing is not Standing.CURRENT:
        yield calls.expire(lease)
    elif view.state.now <= lease.deadline and (plan := view.plan_of(view.state.jobs[lease.id.job])):
        solved = ask_about(view, lease, Solve(Brief.of(view.state, lease), plan.tasks[lease.id.task].segments))
        if solved:
            yield calls.claim(lease.id, *solved)


def _compare_reruns(view: View) -> Iterator[Call]:
    """A dropped claim whose roots are not those of this node's rerun may have been withheld to hide a fault."""
    for dropped in (each for each in view.state.unsettled() if each.status is Status.DROPPED):
        rerun = view.state.jobs[dropped.id.job].latest[dropped.id.task]
        if rerun.worker == view.worker and rerun.was_claimed and rerun.claim.result != dropped.claim.result:
            yield from inspect(view, dropped)


def _take_work(view: View, jobs: list[tuple[Job, Plan]]) -> Iterator[Call]:
    """Pursues the best offer that has not already failed."""
    offers = [(job, plan, offer) for job, plan in jobs for offer in _offers(view, job, plan)]
    tried: Counter[int] = Counter()
    for job, plan, offer in sorted(offers, key=lambda each: not _continues_my_lane(view, each[2])):
        if tried[job.id] == _MAX_TRIED_OFFERS or not view.policy.can_lease(job, offer.task, view.stake()):
            continue
        tried[job.id] += 1
        preparation, call = _preparation(job, offer), calls.lease(job.id, plan, offer, view.me)
        is_ready = view.answers.get(preparation)
        if view.answers.has_failed(preparation):
            for parent in _parents(offer):
                yield from complain(view, parent)
            # No hearing can drop a settled claim, and the job would wait for its data for ever.
            recover(view, (each for each in _parents(offer) if each.status is Status.SETTLED))
            continue
        replays = [(each, Replay.whole(view.state, each)) for each in _worth_replaying(view, plan, offer)]
        findings = [view.answers.get(replay) for _, replay in replays]
        for parent, _ in replays:
            yield from inspect(view, parent)
        if call in view.refused or any(each and each.wrong_segment is not None for each in findings):
            continue
        if is_ready and all(view.answers.get(each) or view.answers.has_failed(each) for _, each in replays):
            yield from [*map(calls.review, reviews_before(view.state, offer)), call][:1]
        return


def _offers(view: View, job: Job, plan: Plan) -> Iterator[Offer]:
    for task in plan.tasks:
        offer = offer_of(job, task, view.me)
        if offer is None or is_barred(job, view.me, task.index) or not view.is_past(offer.opens_at - 1):
            continue
        yield offer
        # The lane restarts its carry only if that cannot be fetched.
        if any(each.need is Need.CARRY for each in task.inputs) and view.answers.has_failed(_preparation(job, offer)):
            fresh = offer_of(job, task, view.me, restart=True)
            if fresh and view.is_past(fresh.opens_at - 1):
                yield fresh


def _parents(offer: Offer) -> list[Attempt]:
    return list({parent.id: parent for parent in offer.parents if parent}.values())


def _worth_replaying(view: View, plan: Plan, offer: Offer) -> list[Attempt]:
    """Merges, in the shipped methods. So each is checked by every lane that follows it."""
    budget, chosen = offer.task.work * _CHEAP_SHARE, []
    for parent in sorted(_parents(offer), key=lambda each: plan.tasks[each.id.task].work):
        if parent.solver != view.me and Subject(parent.id) in live_subjects(view.state, parent):
            budget -= plan.tasks[parent.id.task].work
            chosen += [parent] * (budget >= 0)
    return chosen


def _continues_my_lane(view: View, offer: Offer) -> bool:
    pairs = zip(offer.task.inputs, offer.parents, strict=True)
    return any(wanted.need is Need.CARRY and parent and parent.worker == view.worker for wanted, parent in pairs)


def _preparation(job: Job, offer: Offer) -> Prepare:
    return Prepare(Brief(offer.assignment, job.catalogue, sources_of(job, offer.assignment, _parents(offer))))
