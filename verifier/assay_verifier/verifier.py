"""The verifier's decisions: take a seat, replay what it is drawn for, and attest or challenge."""

from collections.abc import Iterator

from assay_node.defence import defend, is_moot
from assay_node.policy import seat_commitment
from assay_node.upkeep import upkeep, withdrawal
from assay_node.view import View
from assay_node.workbench import Exhibit
from assay_protocol import calls
from assay_protocol.chain import Call
from assay_protocol.records import Attempt, AuditStage, Status, Turn
from assay_protocol.statements import witness_seed
from assay_verifier.questions import Pick, Replay

WORKER = ("assay_verifier.worker",)


def decide(view: View) -> Iterator[Call]:
    state = view.state
    claims = [attempt for attempt in state.attempts.values() if attempt.was_claimed]
    mine = [
        attempt
        for attempt in claims
        if attempt.claim.audit.verifier == view.me
        and attempt.claim.audit.stage in (AuditStage.DRAWN, AuditStage.ATTESTED)
    ]
    yield from defend(view)
    yield from _prosecute(view)
    for attempt in sorted(mine, key=lambda each: each.claim.audit.deadline):
        if attempt.claim.audit.stage is AuditStage.DRAWN and attempt.status is Status.CLAIMED:
            yield from _audit(view, attempt)

    yield from _enlist(view)
    seated = {job.id for job in state.jobs.values() if view.me in job.seats}
    yield from upkeep(state, view.me, seated | {attempt.id.job for attempt in mine})
    yield from _leave(view, seated)
    yield from withdrawal(state, view.me, is_expecting_more=bool(mine))


def _prosecute(view: View) -> Iterator[Call]:
    state = view.state
    for dispute in state.open_disputes():
        if dispute.challenger != view.me:
            continue
        if is_moot(state, dispute) or (dispute.turn is Turn.DEFENDER and state.now > dispute.deadline):
            yield calls.finish(dispute)
        elif dispute.turn is Turn.CHALLENGER and state.now <= dispute.deadline:
            exhibit = Exhibit.of(state, state.attempts[dispute.claim])
            child = view.answers.get(Pick(exhibit, dispute.segment, tuple(dispute.positions)))
            if child is not None:
                yield calls.pick(dispute, child)


def _audit(view: View, attempt: Attempt) -> Iterator[Call]:
    # One challenge for each claim: a second would lose its bond in the same way as the first.
    if any((each.claim, each.challenger) == (attempt.id, view.me) for each in view.state.disputes.values()):
        return
    audit = attempt.claim.audit
    sample = tuple((segment, witness_seed(audit.seed, view.me, segment)) for segment in audit.segments)
    finding = view.answers.get(Replay(Exhibit.of(view.state, attempt), sample))
    if finding and finding.wrong_segment is None:
        yield calls.attest(attempt.id, finding.witnesses)
    elif finding and finding.wrong_segment is not None:
        yield calls.challenge(attempt, finding.wrong_segment)


def _enlist(view: View) -> Iterator[Call]:
    held = [(job, view.plan_of(job)) for job in view.state.jobs.values() if view.me in job.seats]
    if not all(plan for _, plan in held):
        return
    committed = sum(seat_commitment(job, plan) for job, plan in held if plan)
    for job, plan in view.open_jobs():
        if view.me not in job.seats and view.policy.can_audit(job, plan, view.purse, committed):
            yield Call("Audits", "enlist", (job.id, view.me, job.terms.verifier_stake))


def _leave(view: View, seated: set[int]) -> Iterator[Call]:
    running = {attempt.id.job for attempt in view.state.unsettled()}
    for job in (view.state.jobs[number] for number in sorted(seated)):
        if not job.closed and view.state.now > job.terms.deadline:
            yield Call("Market", "close", (job.id,))
        elif job.closed and job.id not in running:
            yield Call("Audits", "vacate", (job.id, view.me))
