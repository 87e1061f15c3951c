"""Spot-checks claims and attestations that this node was not drawn to audit. Only bounties pay for that."""

from collections.abc import Iterator
from fractions import Fraction

from assay_node.decision_inputs import View
from assay_node.disputes import check_attestation, check_claim
from assay_node.replay_requests import Replay
from assay_node.task_runner import ReplayInputs
from assay_node.task_selection import CHEAP_SHARE
from assay_protocol.chain import Call
from assay_protocol.contract_records import Attempt, Job, Status
from assay_protocol.lane_access import can_replay
from assay_protocol.market_rules import live_subjects
from assay_protocol.plan import NO_SCREEN, Plan
from assay_verifier.screen import LooksHarmful

# A builder whose screen flags honest claims gets this many free replays in one challenge window, and no more.
_MAX_FALSE_ALARMS = 4
_MAX_SCREEN_SHARE = Fraction(1, 4)


def watch(view: View, job: Job, plan: Plan, claim_share: Fraction, attestation_share: Fraction) -> Iterator[Call]:
    """Checks these shares of a job's claims and attestations, chosen in secret, and any others that look suspect."""
    state, false_alarms = view.state, 0
    attempts = [each for each in state.attempts.values() if each.id.job == job.id]
    for attempt in attempts:
        for subject in live_subjects(state, attempt):
            if subject.attestation:
                has_cause = attempt.status is Status.CONVICTED or attempt.claim.audit.is_foreseeable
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
                false_alarms += found is not None and found.wrong_segment is None


def _needs_replay(view: View, plan: Plan, attempt: Attempt) -> bool:
    """A dropped or a backdated claim may hide a fault. And no lane need replay a job's last merge, or a rerun."""
    task = plan.tasks[attempt.id.task]
    may_go_unread = task.index in plan.results or attempt.id.attempt > 1
    is_suspect = attempt.status is Status.DROPPED or attempt.id in view.conditions.backdated
    is_suspect |= task.index in view.state.jobs[attempt.id.job].dropped and not _repeats_dropped(view, attempt)
    return is_suspect or (may_go_unread and task.work <= plan.peak.work * CHEAP_SHARE)


def _repeats_dropped(view: View, attempt: Attempt) -> bool:
    """No seat is drawn for a dropped claim's rerun. It needs no replay of its own if it says just what that one did."""
    earlier = (view.state.attempts[attempt.id._replace(attempt=each)] for each in range(1, attempt.id.attempt))
    said = ((each.assignment, each.claim.result) for each in earlier if each.status is Status.DROPPED)
    return (attempt.assignment, attempt.claim.result) in said


def _looks_harmful(view: View, plan: Plan, attempt: Attempt) -> bool:
    task = plan.tasks[attempt.id.task]
    if task.screen == NO_SCREEN:
        return False
    key, most_work = view.salt("screen", attempt.id.packed), int(task.work * _MAX_SCREEN_SHARE) + 1
    return bool(view.replies.get(LooksHarmful(ReplayInputs.of(view.state, attempt), task.screen, key, most_work)))
