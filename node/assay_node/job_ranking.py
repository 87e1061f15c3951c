"""Ranks the jobs that a node could fetch, and gives the best of them its places.

Anyone can post any number of jobs, and take each escrow back. So an escrow's size counts for nothing.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from assay_node.job_fetch import JobOutline
from assay_protocol.contract_records import BASIS_POINTS, Job
from assay_protocol.plan import MAX_LEAVES
from assay_protocol.task import Need, Origin

IDLE_S = 600
"""A job in which nothing has been claimed for this long is idle, as a lease can be held for nothing.
Idle jobs take turns of the same length."""
SMALL_TASKS, SMALL_PLACES = 512, 256
"""Each task that a plan lists costs time in every pass, and its repeats do not.
Small jobs have places of their own, and the others share MAX_LEAVES."""


class Rank(NamedTuple):
    """The least comes first."""

    is_doubtful: bool
    """Whether its first task, or its seats, seem beyond anyone's taking."""
    turn: bytes
    """Empty unless it is idle."""
    cheapness: int
    """Minus what it pays in tokens for a unit of work."""
    job: int


def rank_of(job: Job, is_doubtful: bool, now: int, salt: Callable[..., bytes]) -> Rank:
    is_idle = now > max(job.posted_at, job.claimed_at) + IDLE_S
    turn = salt("turn", job.id, now // IDLE_S) if is_idle else b""
    return Rank(is_doubtful, turn, -pay_rate(job), job.id)


def pay_rate(job: Job) -> int:
    """Shares cost a builder nothing to offer, so only tokens count."""
    return job.terms.rate * (BASIS_POINTS - job.terms.equity) // BASIS_POINTS


def awaits_binding(job: Job, outline: JobOutline) -> bool:
    """Whether nothing has begun, and its first task needs an input that its builder has yet to supply."""
    slots = (each.source for each in outline.first.inputs if each.origin is Origin.BOUND and each.need is Need.REQUIRED)
    return not job.latest and any(slot not in job.bindings for slot in slots)


def placed(ranked: Iterable[Job]) -> list[Job]:
    """Returns the jobs that there is room for, taking them in order."""
    chosen, small_places, large_tasks = [], SMALL_PLACES, MAX_LEAVES
    for job in ranked:
        leaves = max(job.terms.tasks - job.terms.rule.added, 1)
        if leaves <= SMALL_TASKS and small_places:
            small_places -= 1
            chosen.append(job)
        elif SMALL_TASKS < leaves <= large_tasks:
            large_tasks -= leaves
            chosen.append(job)
    return chosen
