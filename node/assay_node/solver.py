"""The solver's decisions: one lease at a time, and whatever follows from its claims."""

from collections.abc import Iterator

from assay_node.defence import defend
from assay_node.questions import Prepare, Solve
from assay_node.upkeep import reviews, upkeep, withdrawal
from assay_node.view import View
from assay_node.workbench import Brief
from assay_protocol import calls
from assay_protocol.chain import Call
from assay_protocol.plan import Need, Plan
from assay_protocol.records import Attempt, Job, Standing, Status
from assay_protocol.rules import Offer, offer_of, sources_of

WORKER = ("assay_node.worker",)


def decide(view: View) -> Iterator[Call]:
    state = view.state
    mine = [attempt for attempt in state.unsettled() if attempt.solver == view.me]
    leases = [attempt for attempt in mine if attempt.status is Status.LEASED]
    yield from defend(view)
    for lease in leases:
        yield from _fulfil(view, lease)

    # Whatever made this machine wrong or late on a job would do so again, and cost more each time.
    jobs = [(job, plan) for job, plan in view.open_jobs() if view.me not in job.barred]
    involved = {job.id for job, _ in jobs} | {attempt.id.job for attempt in mine}
    due = {job: reviews(state, job) for job in sorted(involved)}
    yield from (call for job_calls in due.values() for call in job_calls)
    if not leases:
        yield from _take_work(view, [(job, plan) for job, plan in jobs if not due[job.id]])
    yield from upkeep(state, view.me, involved)
    yield from withdrawal(state, view.me, is_expecting_more=bool(mine))


def _fulfil(view: View, lease: Attempt) -> Iterator[Call]:
    if lease.standing is not Standing.CURRENT:
        yield calls.expire(lease)
    elif view.state.now <= lease.deadline and (plan := view.plan_of(view.state.jobs[lease.id.job])):
        solved = view.answers.get(Solve(Brief.of(view.state, lease), plan.tasks[lease.id.task].segments))
        if solved:
            yield calls.claim(lease.id, *solved)


def _take_work(view: View, jobs: list[tuple[Job, Plan]]) -> Iterator[Call]:
    """Pursues the best offer that has not already failed."""
    offers = [(job, plan, offer) for job, plan in jobs for offer in _offers(view, job, plan)]
    for job, plan, offer in sorted(offers, key=lambda each: not _continues_my_lane(view, each[2])):
        preparation, call = _preparation(job, offer), calls.lease(job.id, plan, offer, view.me)
        is_ready = view.answers.get(preparation)
        if view.answers.has_failed(preparation) or call in view.refused:
            continue
        if offer.task.exposure * job.terms.rate > view.purse.stake * view.policy.greatest_share:
            continue
        if is_ready:
            yield call
        return


def _offers(view: View, job: Job, plan: Plan) -> Iterator[Offer]:
    for task in plan.tasks:
        offer = offer_of(job, task, view.me)
        if offer is None or offer.opens_at > view.state.now:
            continue
        yield offer
        # The lane restarts its carry only if that cannot be fetched.
        if any(each.need is Need.CARRY for each in task.inputs) and view.answers.has_failed(_preparation(job, offer)):
            fresh = offer_of(job, task, view.me, restart=True)
            if fresh and fresh.opens_at <= view.state.now:
                yield fresh


def _continues_my_lane(view: View, offer: Offer) -> bool:
    pairs = zip(offer.task.inputs, offer.parents, strict=True)
    return any(wanted.need is Need.CARRY and parent and parent.solver == view.me for wanted, parent in pairs)


def _preparation(job: Job, offer: Offer) -> Prepare:
    parents = [parent for parent in offer.parents if parent]
    return Prepare(Brief(offer.assignment, job.catalogue, sources_of(job, offer.assignment, parents)))
