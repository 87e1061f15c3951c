"""Plays disputes (fraud proofs by bisection), as the defender or as the challenger.

A challenger first posts a seal, which is a commitment to its challenge, so that nobody can copy it for the bounty.
"""

from collections.abc import Iterator
from typing import Any, TypeVar

from assay_node.decision_inputs import View
from assay_node.recovery import get_or_recover
from assay_node.replay_requests import Pick, Replay
from assay_node.risk_policy import MARGIN_S, OUTAGE_S, seat_commitment
from assay_node.task_runner import ReplayInputs
from assay_node.worker_requests import Move, Open
from assay_protocol import calls
from assay_protocol.chain import Call
from assay_protocol.claims import Address, Subject, seal_digest
from assay_protocol.contract_records import Attempt, AuditStage, Dispute, Standing, Status, Turn
from assay_protocol.lane_access import can_replay
from assay_protocol.market_rules import bond_for, live_subjects

A = TypeVar("A")

_MINOR_SHARE = 8


def defend(view: View) -> Iterator[Call]:
    """Makes the next move in each dispute against this node, and ends those that it has won."""
    state = view.state
    disputes = [each for each in _by_urgency(view) if not state.is_convicted(each.subject)]
    # Workers take requests in the order of asking, and a move in this node's own challenge is as pressing.
    for dispute in (each for each in disputes if state.now <= each.deadline):
        if view.me == (dispute.defender if dispute.turn is Turn.DEFENDER else dispute.challenger):
            kind: type[Move[Any]] = Open if dispute.turn is Turn.DEFENDER else Pick
            view.replies.get(_move(view, dispute, kind))
    for dispute in disputes:
        if dispute.defender != view.me:
            continue
        if dispute.turn is Turn.CHALLENGER and view.is_past(dispute.deadline):
            yield calls.finish(dispute)
        elif dispute.turn is Turn.DEFENDER and state.now <= dispute.deadline:
            opening = get_or_recover(view, state.attempts[dispute.claim], _move(view, dispute, Open))
            if opening:
                yield calls.open_node(dispute, opening)


def pursue_challenges(view: View) -> Iterator[Call]:
    """Makes the next move in each dispute that this node began, and reveals the challenges that it has sealed."""
    state = view.state
    for dispute in sorted(state.open_disputes(), key=lambda each: each.deadline):
        if dispute.challenger != view.me:
            continue
        is_waiting = dispute.turn is Turn.DEFENDER
        if state.is_convicted(dispute.subject) or (is_waiting and view.is_past(dispute.deadline)):
            yield calls.finish(dispute)
        elif not is_waiting and state.now <= dispute.deadline:
            child = get_or_recover(view, state.attempts[dispute.claim], _move(view, dispute, Pick))
            if child is not None:
                yield calls.pick(dispute, child)

    if any(owner == view.me for owner, _ in state.seals):
        for subject in (each for attempt in state.active() for each in live_subjects(state, attempt)):
            yield from (_challenge(view, subject, segment) for segment in _sealed_segments(view, subject))
        claims = (x.on_appeal(n) for x in state.convictions for n in range(state.attempts[x].appeals + 1))
        released = (x for x in state.attempts.values() if (x.status, x.standing) == (Status.RELEASED, Standing.VOID))
        convicted = filter(state.is_convicted, {*state.convicted, *map(Subject, claims)})
        for subject in sorted({*convicted, *(Subject(each.id) for each in released)}):
            salts = (_salt(view, subject, segment) for segment in _sealed_segments(view, subject))
            yield from (calls.unseal(subject, view.me, salt) for salt in salts)


def answer_audit(view: View, attempt: Attempt) -> Iterator[Call]:
    """Replays the sample that this node is drawn for, and attests to it or challenges it."""
    found = get_or_recover(view, attempt, Replay.audit(view.state, attempt))
    is_barred = view.me in view.state.jobs[attempt.id.job].convicted_attesters
    if found and found.wrong_segment is None and not is_barred:
        yield calls.attest(attempt.id, found.witnesses)
    elif found and found.wrong_segment is not None and attempt.solver != view.me:
        yield from seal_or_challenge(view, Subject(attempt.id), found.wrong_segment)


def check_claim(view: View, attempt: Attempt) -> Iterator[Call]:
    """Replays a whole claim. Challenges it if it is false."""
    if not can_replay(view.state, attempt):
        return
    found = get_or_recover(view, attempt, Replay.whole(view.state, attempt))
    if found and found.wrong_segment is not None:
        yield from seal_or_challenge(view, Subject(attempt.id), found.wrong_segment)


def check_attestation(view: View, attempt: Attempt, subject: Subject) -> Iterator[Call]:
    """Replays an audit. Challenges the attestation if its witnesses or its claim are false, and that claim too."""
    audit = attempt.claim.audit
    found = get_or_recover(view, attempt, Replay.audit(view.state, attempt).without_speed_check())
    if found is None:
        return
    if found.wrong_segment is None:
        compared = zip(audit.segments, found.witnesses, audit.witnesses, strict=True)
        wrong = next((segment for segment, ours, theirs in compared if ours != theirs), None)
    else:
        yield from seal_or_challenge(view, Subject(attempt.id), found.wrong_segment)
        wrong = found.wrong_segment if found.wrong_segment in audit.segments else None
    if wrong is not None:
        yield from seal_or_challenge(view, subject, wrong)


def seal_or_challenge(view: View, subject: Subject, segment: int) -> Iterator[Call]:
    state, job = view.state, view.state.jobs[subject.claim.job]
    attempt = state.attempts[subject.claim]
    if not subject.attestation and attempt.status is Status.CLAIMED and job.is_convicted(attempt.solver):
        yield calls.forfeit(attempt)
        return
    if subject.attestation and attempt.claim.audit.verifier in job.convicted_attesters:
        # No stake is left behind it to pay a bounty, and its audit passes on by itself.
        return
    # One challenge for each subject: a second would lose its bond in the same way as the first.
    has_tried = any((each.subject, each.challenger) == (subject, view.me) for each in state.disputes.values())
    if has_tried or subject not in live_subjects(state, attempt):
        return
    bond = bond_for(job.terms, attempt.amounts.price, attempt.amounts.stake)
    if _sealed_segments(view, subject) or not _can_spare(view, subject, bond):
        return
    # A seal that could not be used, as the chain had stopped, would cost its bond.
    last_second = _last_second(view, subject) - OUTAGE_S
    # Another challenger may lose on purpose, so its dispute is relied on only while there is still time to seal.
    is_in_hand = state.is_disputed(subject) and not view.is_past(last_second - 2 * MARGIN_S)
    if view.is_past(last_second - MARGIN_S):
        yield _challenge(view, subject, segment)
    elif not is_in_hand:
        digest = seal_digest(view.me, subject, _salt(view, subject, segment))
        yield calls.seal(view.me, digest, bond)


def _can_spare(view: View, subject: Subject, bond: int) -> bool:
    """A flood of cheap false claims must not take the stake with which a seat attests and challenges in other jobs.

    So it dips into that only for its first bond in a job, or its first against a stake that is at least as large.
    """
    state, attempt = view.state, view.state.attempts[subject.claim]
    seats = ((each.seats[view.me], view.plan_of(each)) for each in state.jobs.values() if view.me in each.seats)
    committed = sum(seat_commitment(seat.terms, plan) for seat, plan in seats if plan)
    if not committed or view.stake() - bond >= committed:
        return True
    live = (x for each in state.active() if each.id.job == attempt.id.job for x in live_subjects(state, each))
    bonded = {_stake_behind(view, each) for each in live if _sealed_segments(view, each)}
    mine = (each for each in state.open_disputes() if (each.challenger, each.claim.job) == (view.me, attempt.id.job))
    bonded |= {(each.defender, bool(each.subject.attestation)) for each in mine}
    return not bonded or (_stake_behind(view, subject) not in bonded and bond <= attempt.amounts.stake)


def _stake_behind(view: View, subject: Subject) -> tuple[Address, bool]:
    """Its defender, and whether as an attester, which has a collateral of its own."""
    attempt = view.state.attempts[subject.claim]
    return (attempt.claim.audit.verifier, True) if subject.attestation else (attempt.solver, False)


def _by_urgency(view: View) -> list[Dispute]:
    """This node's disputes, by deadline. Those over a small part of the greatest stake come last, as they add little
    to that one's clock."""
    mine = [each for each in view.state.open_disputes() if view.me in (each.defender, each.challenger)]
    stakes = {each.id: view.state.attempts[each.claim].amounts.stake for each in mine}
    greatest = max((stakes[each.id] for each in mine if each.defender == view.me), default=0)
    return sorted(mine, key=lambda each: (stakes[each.id] * _MINOR_SHARE < greatest, each.deadline))


def _move(view: View, dispute: Dispute, kind: type[Move[A]]) -> Move[A]:
    replay_inputs = ReplayInputs.of(view.state, view.state.attempts[dispute.claim])
    return kind(replay_inputs, dispute.segment, tuple(dispute.positions))


def _last_second(view: View, subject: Subject) -> int:
    attempt = view.state.attempts[subject.claim]
    audit = attempt.claim.audit
    if subject.attestation:
        return audit.deadline
    if attempt.status is Status.DROPPED:
        rerun = view.state.jobs[attempt.id.job].latest[attempt.id.task]
        return max(attempt.deadline, rerun.deadline if rerun.status is Status.CLAIMED else 0)
    return audit.deadline if (audit.stage, audit.verifier) == (AuditStage.DRAWN, view.me) else attempt.deadline


def _salt(view: View, subject: Subject, segment: int) -> bytes:
    return view.salt("seal", subject.claim.packed, subject.attestation, segment)


def _sealed_segments(view: View, subject: Subject) -> list[int]:
    """The salt follows from the segment, so a node that restarts can read its own seals without a replay."""
    segments = range(len(view.state.attempts[subject.claim].claim.result.checkpoints) + 1)
    mine = {digest for owner, digest in view.state.seals if owner == view.me}
    return [each for each in segments if mine and seal_digest(view.me, subject, _salt(view, subject, each)) in mine]


def _challenge(view: View, subject: Subject, segment: int) -> Call:
    make = calls.challenge_attestation if subject.attestation else calls.challenge
    attempt = view.state.attempts[subject.claim]
    return calls.once_unpacked(attempt, make(attempt, segment, view.me, _salt(view, subject, segment)))
