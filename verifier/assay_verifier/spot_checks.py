"""Spot-checks claims and attestations that this node was not drawn to audit. Only bounties pay for that."""

from collections.abc import Iterator
from fractions import Fraction

from assay_node.decision_inputs import View
from assay_node.disputes import check_attestation, check_claim
from assay_node.profitability import CHEAP_SHARE
from assay_node.replay_requests import Replay
from assay_node.task_runner import ReplayInputs
from assay_protocol.chain import Call
from assay_protocol.contract_records import Attempt, Job, Status
from assay_protocol.lane_access import can_replay
from assay_protocol.market_rules import live_subjects
from assay_protocol.plan import Plan
from assay_protocol.task import NO_SCREEN
from assay_verifier.screen import LooksHarmful

# A builder whose screen flags honest claims gets this many free replays in one challenge window, and no more.
_MAX_FALSE_ALARMS = 4
_MAX_SCREEN_SHARE = Fraction(1, 4)


def watch(view: View, job: Job, plan: Plan, claim_share: Fraction, attestation_share: Fraction) -> Iterator[Call]:
    """Checks these shares of a job's claims and attestations, chosen in secret, and any others that look suspect."""
    state, seat, false_alarms = view.state, job.seats.get(view.me), 0
    attempts = [each for each in state.active() if each.id.job == job.id]
    for attempt in attempts:
        for subject in live_subjects(state, attempt):
            if subject.attestation:
                has_cause = attempt.status is Status.CONVICTED or attempt.claim.audit.is_foreseeable
                # A solver may have waited for the honest seats to resign, so that its friend was sure to be drawn.
                has_cause |= seat is not None and bool(seat.leaves_at) and seat.judges(attempt)
                is_chosen = has_cause or view.is_chosen(attestation_share, attempt.id.packed, subject.attestation)
                if is_chosen and attempt.claim.audit.verifier != view.me and can_replay(state, attempt):
                    yield from check_attestation(view, attempt, subject)
            elif attempt.solver == view.me:
                continue
            elif _needs_replay(view, plan, attempt) or view.is_chosen(claim_share, attempt.id.packed):
                yield from check_claim(view, attempt)
            elif false_alarms < _MAX_FALSE_ALARMS and _looks_harmful(view, plan, attempt):
                yield from check_claim(view, attempt)
                found = view.replies.get(Replay.whole(state, attempt))
                if found is not None and found.wrong_segment is None:
                    false_alarms += 1
                    yield from _check_carry(view, plan, attempt)


def _check_carry(view: View, plan: Plan, attempt: Attempt) -> Iterator[Call]:
    """A false carry can make the rest of a lane harmful, and trivial to compute, with every later claim true."""
    for edge in (each for each in attempt.edges if each.parent.task == plan.tasks[attempt.id.task].carrier):
        if live_subjects(view.state, maker := view.state.attempts[edge.parent]) and maker.solver != view.me:
            yield from check_claim(view, maker)


def _needs_replay(view: View, plan: Plan, attempt: Attempt) -> bool:
    """A claim that is dropped, backdated, appealed or left by a convicted solver may hide a fault. And merges are
    cheap, while one false merge among friends would make all that follows trivial to compute."""
    job, task = view.state.jobs[attempt.id.job], plan.leaf_of(attempt.id.task)
    is_suspect = attempt.status is Status.DROPPED or attempt.id in view.conditions.backdated
    if is_suspect or attempt.id.is_appeal or job.is_convicted(attempt.solver):
        return True
    is_unchecked_rerun = attempt.id.task in job.dropped and not _repeats_true_claim(view, attempt)
    return is_unchecked_rerun or task.work <= plan.peak.work * CHEAP_SHARE


def _repeats_true_claim(view: View, attempt: Attempt) -> bool:
    """No seat is drawn for a dropped claim's rerun. It needs no replay of its own if it says just what that one did,
    and this node has found that one true."""
    earlier = (view.state.attempts[attempt.id._replace(attempt=each)] for each in range(1, attempt.id.attempt))
    dropped = (each for each in earlier if each.status is Status.DROPPED and each.assignment == attempt.assignment)
    found = (view.replies.peek(Replay.whole(view.state, x)) for x in dropped if x.claim.result == attempt.claim.result)
    return any(each is not None and each.wrong_segment is None for each in found)


def _looks_harmful(view: View, plan: Plan, attempt: Attempt) -> bool:
    task = plan.leaf_of(attempt.id.task)
    if task.screen == NO_SCREEN:
        return False
    key, most_work = view.salt("screen", attempt.id.packed), int(task.work * _MAX_SCREEN_SHARE) + 1
    return bool(view.replies.get(LooksHarmful(ReplayInputs.of(view.state, attempt), task.screen, key, most_work)))
