"""Decides what a verifier does: it takes seats, audits claims, attests or challenges, and makes spot checks."""

from collections.abc import Iterator
from fractions import Fraction

from assay_node.decision_inputs import View
from assay_node.disputes import answer_audit, defend, pursue_challenges
from assay_node.healing import judge, redo
from assay_node.keeper import keep
from assay_node.lane_data import read_lane_data
from assay_node.permissionless_calls import reviews, upkeep, withdrawal
from assay_protocol.chain import Call
from assay_protocol.contract_records import AuditStage, Status
from assay_verifier.availability import check_serving
from assay_verifier.mirror import mirror
from assay_verifier.seats import enlist, is_excused, leave
from assay_verifier.spot_checks import watch

WORKER = ("assay_verifier.worker_main",)


def decide(view: View) -> Iterator[Call]:
    state = view.state
    claims = [attempt for attempt in state.active() if attempt.was_claimed]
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
        if is_due and not is_excused(view, attempt, seated):
            yield from answer_audit(view, attempt)
    yield from check_serving(view)
    for job in seated:
        # A convicted solver's other claims must not settle into the model, even if no solver is left to see to that.
        yield from (each for each in reviews(state, job.id) if each.function == "forfeit")
        if plan := view.acceptable_plan(job):
            yield from redo(view, job, judge(view, job, plan))
            yield from read_lane_data(view, job, plan)
            yield from watch(view, job, plan, Fraction(0), view.policy.spot_checks)
            mirror(view, job, plan)

    yield from enlist(view, seated)
    yield from upkeep(view, {job.id for job in seated})
    yield from leave(view, seated)
    yield from keep(view)
    yield from withdrawal(view, is_expecting_more=bool(mine))
