"""Decides what a verifier does: it takes seats, audits claims, attests or challenges, and makes spot checks."""

from collections.abc import Iterator
from fractions import Fraction

from assay_node.decision_inputs import View
from assay_node.disputes import defend, pursue_challenges, seal_or_challenge
from assay_node.lane_data import read_lane_data
from assay_node.permissionless_calls import upkeep, withdrawal
from assay_node.private_job_trust import admission_objection
from assay_node.profitability import UNPAID, seat_pays
from assay_node.recovery import get_or_recover
from assay_node.replay_requests import Replay
from assay_node.risk_policy import MAX_MISSES, seat_commitment
from assay_protocol import calls
from assay_protocol.chain import Call
from assay_protocol.claims import Subject
from assay_protocol.contract_records import LONGEST_STAY_S, MAX_SEATS, NOBODY, Attempt, AuditStage, Job, Status
from assay_protocol.plan import Plan
from assay_protocol.privacy import Roles
from assay_verifier.availability import check_serving
from assay_verifier.mirror import mirror
from assay_verifier.spot_checks import watch

WORKER = ("assay_verifier.worker_main",)


def decide(view: View) -> Iterator[Call]:
    state = view.state
    claims = [attempt for attempt in state.attempts.values() if attempt.was_claimed]
    mine = [
        attempt
        for attempt in claims
        if attempt.claim.audit.verifier == view.me
        and attempt.claim.audit.stage in (AuditStage.DRAWN, AuditStage.ATTESTED)
    ]
    seated = [job for job in state.jobs.values() if view.me in job.seats]
    yield from defend(view)
    yield from pursue_challenges(view)
    for attempt in sorted(mine, key=lambda each: each.claim.audit.deadline):
        is_due = attempt.claim.audit.stage is AuditStage.DRAWN and attempt.status is Status.CLAIMED
        if is_due and not _is_excused(view, attempt, seated):
            yield from _audit(view, attempt)
    yield from check_serving(view)
    for job in seated:
        if plan := view.acceptable_plan(job):
            yield from read_lane_data(view, job, plan)
            yield from watch(view, job, plan, Fraction(0), view.policy.spot_checks)
            mirror(view, job, plan)

    yield from _enlist(view, seated)
    yield from upkeep(view, {job.id for job in seated})
    yield from _leave(view, seated)
    yield from withdrawal(view, is_expecting_more=bool(mine))


def _audit(view: View, attempt: Attempt) -> Iterator[Call]:
    found = get_or_recover(view, attempt, Replay.audit(view.state, attempt))
    if found and found.wrong_segment is None:
        yield calls.attest(attempt.id, found.witnesses)
    elif found and found.wrong_segment is not None:
        yield from seal_or_challenge(view, Subject(attempt.id), found.wrong_segment)


def _commitments(view: View, seated: list[Job]) -> tuple[int, set[int]]:
    """Returns the stake that its seats may need, and the jobs whose present rate that stake covers."""
    held = [(job, plan) for job in seated if (plan := view.plan_of(job))]
    needs = {job.id: _agreed_need(view, job, plan) for job, plan in held}
    allowed = {job.id for job, _ in held if job.seats[view.me].terms == job.terms}
    for job, plan in held:
        elsewhere = sum(needs.values()) - needs[job.id]
        is_candidate = job.id not in allowed and view.acceptable_plan(job)
        if is_candidate and view.policy.can_audit(job, plan, view.stake(), elsewhere):
            needs[job.id] = seat_commitment(job.terms, plan)
            allowed.add(job.id)
    return sum(needs.values()), allowed


def _agreed_need(view: View, job: Job, plan: Plan) -> int:
    """Returns a seat's need at the rate that it agreed to, plus the stake of what it attested at higher rates."""
    agreed = job.seats[view.me].terms
    raised = (each for each in view.state.unsettled() if each.id.job == job.id and each.raises > agreed.raises)
    audits = ((each, each.claim.audit) for each in (raised if agreed != job.terms else ()) if each.was_claimed)
    attested = (each for each, audit in audits if (audit.stage, audit.verifier) == (AuditStage.ATTESTED, view.me))
    return seat_commitment(agreed, plan) + sum(each.amounts.stake for each in attested)


def _is_excused(view: View, attempt: Attempt, seated: list[Job]) -> bool:
    """A builder's raise must not take the stake that other jobs' audits need. Such an absence is not fined."""
    seat = view.state.jobs[attempt.id.job].seats.get(view.me)
    is_raised = seat is not None and attempt.raises > seat.terms.raises
    return is_raised and attempt.id.job not in _commitments(view, seated)[1]


def _enlist(view: View, seated: list[Job]) -> Iterator[Call]:
    plans = [view.plan_of(job) for job in seated]
    if not view.conditions.is_taking_work or not all(plans):
        return
    committed, allowed = _commitments(view, seated)
    for job, plan in view.open_jobs():
        seat = job.seats.get(view.me)
        if objection := admission_objection(job, view.me, Roles.VERIFIER):
            view.declined[job.id] = objection
        elif not (job.id in allowed if seat else view.policy.can_audit(job, plan, view.stake(), committed)):
            view.declined[job.id] = "a seat and its attestations would lock too much of this stake"
        elif seat is None and not seat_pays(job, plan, view.conditions.gas_price):
            view.declined[job.id] = UNPAID
        elif seat is None and not _has_room(job, view.stake()):
            view.declined[job.id] = "all its seats are taken"
        elif seat is None:
            yield calls.enlist(job, view.me)
        elif _may_resume(view, job):
            yield calls.resume(job, view.me)
    # A closed job's last claims still wait for their audits.
    for job in (each for each in seated if not each.is_open(view.state.now) and each.id in view.running_jobs):
        if job.id in allowed and _may_resume(view, job):
            yield calls.resume(job, view.me)


def _has_room(job: Job, stake: int) -> bool:
    """In a full job with no gate, the lightest seat gives way to twice its weight."""
    if len(job.seats) < MAX_SEATS:
        return True
    return job.terms.gate == NOBODY and any(2 * seat.weight <= stake for seat in job.seats.values())


def _may_resume(view: View, job: Job) -> bool:
    seat = job.seats[view.me]
    return not seat.is_active and seat.retirements < MAX_MISSES and view.me not in job.convicted


def _leave(view: View, seated: list[Job]) -> Iterator[Call]:
    for job in seated:
        if not job.closed and view.is_past(job.terms.deadline):
            yield Call("Market", "close", (job.id,))
        elif job.closed and (job.id not in view.running_jobs or view.is_past(job.terms.deadline + LONGEST_STAY_S)):
            yield Call("Audits", "vacate", (job.id, view.me))
