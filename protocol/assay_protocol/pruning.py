"""Decides when a finished job can be dropped from a snapshot, and drops it."""

from collections.abc import Mapping, Set

from assay_protocol.claims import Address
from assay_protocol.contract_records import Status
from assay_protocol.plan import MAX_PERIOD_S
from assay_protocol.snapshot import Snapshot

SEAL_LIFE_S = 7 * 24 * 3600
# For a keeping's last check, and then the call that refunds its builder.
_ENDING_S = 7 * 24 * 3600


def last_seconds(state: Snapshot, quiet_since: Mapping[int, int], owner: Address | None = None) -> dict[int, int]:
    """For each job in `quiet_since` that has nothing left open, the last second for which it must be kept.

    Given an `owner`, another's seat does not keep a job, nor does another's lease once it has run out. Their holders
    need never end them.
    """
    ends = {
        number: 0 if job.closed else job.terms.deadline
        for number in quiet_since
        if not (job := state.jobs[number]).seats or (owner and owner not in job.seats)
    }
    for attempt in (each for each in state.active() if each.id.job in ends):
        number = attempt.id.job
        if attempt.status is Status.LEASED and owner not in (None, attempt.solver):
            ends[number] = max(ends[number], attempt.deadline)
        else:
            del ends[number]
    for number in ends:
        if (keeping := state.jobs[number].keeping) and not keeping.has_ended:
            ends[number] = max(ends[number], keeping.start + min(keeping.period_s, MAX_PERIOD_S) + _ENDING_S)
    for dispute in state.open_disputes():
        ends.pop(dispute.claim.job, None)
    for number in ends.keys() & {each.job for each in (*state.convictions, *(x.claim for x in state.convicted))}:
        # Whoever else sealed the subject needs its attempt to take that seal back.
        ends[number] = max(ends[number], quiet_since[number] + SEAL_LIFE_S)
    return ends


def forget(state: Snapshot, jobs: Set[int]) -> None:
    """Removes these jobs. It builds new dicts, as a dict keeps its memory when entries are deleted."""
    state.jobs = {number: job for number, job in state.jobs.items() if number not in jobs}
    state.attempts = {claim: attempt for claim, attempt in state.attempts.items() if claim.job not in jobs}
    state.disputes = {number: each for number, each in state.disputes.items() if each.claim.job not in jobs}
    state.convictions = {claim: None for claim in state.convictions if claim.job not in jobs}
    state.convicted = {subject for subject in state.convicted if subject.claim.job not in jobs}
