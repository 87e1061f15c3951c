"""Decides which jobs a verifier takes a seat in, and when it gives one up."""

from collections.abc import Iterator
from fractions import Fraction

from assay_node.decision_inputs import View
from assay_node.private_job_trust import admission_objection
from assay_node.profitability import UNPAID, seat_pays
from assay_node.risk_policy import MAX_MISSES, seat_commitment
from assay_protocol import calls
from assay_protocol.chain import Call
from assay_protocol.contract_records import (
    BASIS_POINTS,
    LONGEST_STAY_S,
    MAX_SEATS,
    NOBODY,
    Attempt,
    AuditStage,
    Job,
    Status,
)
from assay_protocol.plan import Plan
from assay_protocol.privacy import Roles
from assay_protocol.settlement import needs_no_draw

SHORT_OF_STAKE = "a seat and its attestations would lock too much of this stake"
CONVICTED = "this stake has been convicted in it"

# A seat is idle if a window's fees, to all of its job's seats, came to less than this share of what it commits.
_LEAST_YIELD = Fraction(1, 10_000)


def enlist(view: View, seated: list[Job]) -> Iterator[Call]:
    if not view.conditions.is_taking_work or not all(view.plan_of(job) for job in seated):
        return
    needs, allowed = _commitments(view, seated)
    is_crowded_out = False
    for job, plan in [*view.open_jobs(), *_short_of_auditors(view)]:
        seat = job.seats.get(view.me)
        if objection := admission_objection(job, view.me, Roles.VERIFIER):
            view.declined[job.id] = objection
        elif view.me in job.convicted:
            view.declined[job.id] = CONVICTED
        elif not (job.id in allowed if seat else view.policy.can_audit(job, plan, view.stake(), sum(needs.values()))):
            view.declined[job.id] = SHORT_OF_STAKE
            is_crowded_out |= not seat and view.policy.can_audit(job, plan, view.stake(), 0)
        elif seat is None and job.is_open(view.state.now) and not seat_pays(job, plan, view.conditions.gas_price):
            view.declined[job.id] = UNPAID
        elif seat is None and not _has_room(view, job):
            view.declined[job.id] = "all its seats are taken"
        elif seat is None and view.me in job.resigned:
            view.declined[job.id] = "this stake has given up its seat, which earned too little"
        elif seat is None:
            yield calls.enlist(job, view.me)
        elif _may_resume(view, job):
            yield calls.resume(job, view.me)
    # A closed job's last claims still wait for their audits.
    for job in (each for each in seated if not each.is_open(view.state.now) and each.id in view.running_jobs):
        if job.id in allowed and _may_resume(view, job):
            yield calls.resume(job, view.me)
    if is_crowded_out:
        yield from (calls.resign(job, view.me) for job in seated if _is_idle(view, job, needs[job.id]))


def leave(view: View, seated: list[Job]) -> Iterator[Call]:
    for job in seated:
        seat = job.seats[view.me]
        if not job.closed and view.is_past(job.terms.deadline):
            yield Call("Market", "close", (job.id,))
        elif _has_served_notice(view, job) or (job.closed and _has_ended(view, job)):
            yield Call("Audits", "vacate", (job.id, view.me))
        elif seat.replaced_at and not seat.leaves_at and not _has_work_to_judge(view, job):
            yield calls.resign(job, view.me)


def is_excused(view: View, attempt: Attempt, seated: list[Job]) -> bool:
    """A builder's raise must not take the stake that other jobs' audits need. Such an absence is not fined."""
    seat = view.state.jobs[attempt.id.job].seats.get(view.me)
    is_raised = seat is not None and attempt.raises > seat.terms.raises
    return is_raised and attempt.id.job not in _commitments(view, seated)[1]


def _short_of_auditors(view: View) -> list[tuple[Job, Plan]]:
    """The jobs that take no more leases, and in which an audit waits for a seat."""
    audits = ((each.id.job, each.claim.audit) for each in view.state.unsettled() if each.status is Status.CLAIMED)
    waiting = {job for job, audit in audits if (audit.stage, audit.verifier) == (AuditStage.DRAWN, NOBODY)}
    jobs = (view.state.jobs[each] for each in sorted(waiting) if not view.state.jobs[each].is_open(view.state.now))
    return [(job, plan) for job in jobs if job.id not in view.unwanted and (plan := view.acceptable_plan(job))]


def _commitments(view: View, seated: list[Job]) -> tuple[dict[int, int], set[int]]:
    """Returns the stake that each of its seats may need, and the jobs whose present rate that stake covers."""
    held = [(job, plan) for job in seated if (plan := view.plan_of(job))]
    needs = {job.id: _agreed_need(view, job, plan) for job, plan in held}
    allowed = {job.id for job, _ in held if job.seats[view.me].terms == job.terms}
    for job, plan in held:
        elsewhere = sum(needs.values()) - needs[job.id]
        is_candidate = job.id not in allowed and view.acceptable_plan(job)
        if is_candidate and view.policy.can_audit(job, plan, view.stake(), elsewhere):
            needs[job.id] = seat_commitment(job.terms, plan)
            allowed.add(job.id)
    return needs, allowed


def _agreed_need(view: View, job: Job, plan: Plan) -> int:
    """Returns a seat's need at the rate that it agreed to, with its collateral grown for what it attested since."""
    agreed = job.seats[view.me].terms
    raised = (each for each in view.state.unsettled() if each.id.job == job.id and each.raises > agreed.raises)
    audits = ((each, each.claim.audit) for each in (raised if agreed != job.terms else ()) if each.was_claimed)
    attested = (each for each, audit in audits if (audit.stage, audit.verifier) == (AuditStage.ATTESTED, view.me))
    stake = agreed.rate * plan.peak.exposure
    return seat_commitment(agreed, plan) + max([stake, *(each.amounts.stake for each in attested)]) - stake


def _is_idle(view: View, job: Job, need: int) -> bool:
    """Whether its seat is worth giving up for another job. A job that never moves must not hold a stake for months."""
    terms = job.terms
    if terms.gate != NOBODY or job.seats[view.me].leaves_at or not view.is_past(job.posted_at + terms.window_s):
        return False
    claims = (each for each in view.state.active() if each.id.job == job.id and each.was_claimed)
    recent = (each for each in claims if each.claim.time > view.state.now - terms.window_s)
    return sum(each.amounts.audit_fee for each in recent) * terms.audit_rate < need * _LEAST_YIELD * BASIS_POINTS


def _has_room(view: View, job: Job) -> bool:
    """In a full job with no gate, the lightest seat gives way to twice its weight."""
    staked = view.state.accounts.staked
    weights = [min(seat.weight, staked.get(owner, 0)) for owner, seat in job.seats.items() if not seat.replaced_at]
    return len(weights) < MAX_SEATS or (job.terms.gate == NOBODY and 2 * min(weights) <= view.stake())


def _has_work_to_judge(view: View, job: Job) -> bool:
    """Whether work that was taken under its seat can still be claimed, drawn, reported or challenged."""
    judged = (x for x in view.state.unsettled() if x.id.job == job.id and job.seats[view.me].judges(x))
    return any(
        not view.is_past(each.deadline) or _awaits_draw(view, each)
        for each in judged
        if each.status is not Status.DROPPED
    )


def _awaits_draw(view: View, attempt: Attempt) -> bool:
    is_undrawn = attempt.status is Status.CLAIMED and attempt.claim.audit.stage is AuditStage.PENDING
    return is_undrawn and not needs_no_draw(attempt, view.is_spared)


def _has_served_notice(view: View, job: Job) -> bool:
    leaves_at = job.seats[view.me].leaves_at
    return bool(leaves_at) and view.is_past(leaves_at) and not _has_work_to_judge(view, job)


def _may_resume(view: View, job: Job) -> bool:
    seat = job.seats[view.me]
    is_out = bool(seat.retired_at) and not (seat.leaves_at or seat.replaced_at)
    return is_out and seat.retirements < MAX_MISSES and view.me not in job.convicted


def _has_ended(view: View, job: Job) -> bool:
    """A fallen claim's audit holds the builder's fee until it is concluded, and only seats may be left to do that."""
    is_active = any(each.id.job == job.id for each in view.state.active())
    return not is_active or view.is_past(job.terms.deadline + LONGEST_STAY_S)
