"""Samples a job's training losses, at a cost that does not grow with its length."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from statistics import fmean

from assay.market.ipfs_cache import IpfsCache
from assay.market.manifest import Manifest
from assay_protocol.contract_records import Attempt, Job

_CURVE_ROUNDS, _CURVE_LANES = 128, 8


@dataclass(frozen=True)
class Loss:
    round: int
    loss: float | None
    """The mean over its lanes, up to eight of them. None if that is not finite."""


def losses_of(cache: IpfsCache, job: Job, manifest: Manifest) -> list[Loss]:
    """Returns the loss curve. For a long job, it has rounds at even steps, and the newest."""
    spots, claims = manifest.spots, defaultdict[int, list[tuple[Attempt, int]]](list)
    for task in _sampled_tasks(job):
        if (attempt := job.latest.get(task)) and attempt.stands and (spot := spots[task]).loss is not None:
            claims[spot.round].append((attempt, spot.loss))
    curve = []
    for round_ in _thinned(sorted(claims)):
        asked = (cache.loss(job, *each) for each in claims[round_][:_CURVE_LANES])
        if found := [each for each in asked if each is not None]:
            curve.append(Loss(round_ + 1, fmean(found) if all(map(math.isfinite, found)) else None))
    return curve


def _sampled_tasks(job: Job) -> chain[int]:
    """Up to the furthest task that has begun: the plan's head, some of its repeats, and its tail."""
    rule = job.terms.rule
    reach = min([job.terms.tasks, *(gap.start for gap in job.unbegun[-1:])])
    head, tail = range(min(rule.head, reach)), range(rule.head + rule.period + rule.added, reach)
    repeats = range(rule.repeat_of(max(reach - 1, 0)) + 1)
    # The newest repeat may have no claim yet.
    starts = (rule.head + each * rule.period for each in sorted({*_thinned(repeats), *repeats[-2:]}))
    return chain(head, *(range(start, start + rule.period) for start in starts), tail)


def _thinned(numbers: Sequence[int]) -> list[int]:
    """The step is a power of two, so a growing curve keeps to the losses that were fetched while they were served."""
    step = 1
    while len(numbers) > step * _CURVE_ROUNDS:
        step *= 2
    return list(dict.fromkeys((*numbers[::step], *numbers[-1:])))
