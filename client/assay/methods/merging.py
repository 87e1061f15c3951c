"""The guard on a merge: the sum of the updates that can be used, with outliers clipped."""

import math
import operator
from collections.abc import Sequence
from functools import reduce

import numpy as np

from assay_engine.compiler.graph import Value, concatenate
from assay_engine.compiler.reductions import maximum, norm_of_all, total
from assay_engine.tensor import Array, DType, Spec

CLIP_FACTOR = 2.0
_LEAST_MEDIAN_SHARE = 0.5


def least_median(specs: Sequence[Spec], rates: Array) -> Array:
    """A norm of the size of an honest update's, which no lane can influence.

    An AdamW step moves each weight by about the learning rate, so this is a share of a random walk's length.
    """
    walk = math.sqrt(sum(spec.count for spec in specs) * math.fsum(rate * rate for rate in rates.tolist()))
    with np.errstate(over="ignore"):
        return np.array(_LEAST_MEDIAN_SHARE * walk).astype(np.float32)


def clipped_sum(updates: Sequence[Sequence[Value]], presence: Value, least: Value) -> list[Value]:
    """The sum of each tensor, and then how many updates are in it. `presence` has one flag for each update."""
    norms = concatenate([norm_of_all(update).reshape((1,)) for update in updates], 0)
    # What is left is under 2^64 in every element, so no sum of updates can overflow.
    is_kept = presence.where(norms < math.inf, 0)
    count = total(is_kept, [0])
    limit = _lower_median(is_kept.where(norms, math.inf), count).at_least(least) * CLIP_FACTOR
    scales = (norms > limit).where(limit / norms, 1.0)
    guards = [(is_kept.at(0, lane), scales.at(0, lane)) for lane in range(len(updates))]
    sums = [
        reduce(operator.add, (kept.where(part * scale, 0.0) for part, (kept, scale) in zip(parts, guards, strict=True)))
        for parts in zip(*updates, strict=True)
    ]
    return [*sums, count.reshape(()).to(DType.F32)]


def _lower_median(norms: Value, count: Value) -> Value:
    """Of the `count` least norms.

    For each norm above it, this is also the upper median of the others, so one limit serves every update and none
    can raise its own.
    """
    smaller = total(norms.unsqueeze(0) < norms.unsqueeze(1), [1]).reshape(norms.shape)
    return maximum((smaller * 2 < count).where(norms, 0.0), [0])
