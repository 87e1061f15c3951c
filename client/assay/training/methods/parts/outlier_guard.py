"""Protects a merge from bad updates: it drops those that are not finite, and clips outliers by the median norm."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from assay.training.methods.parts.tensor_stacks import concatenated
from assay_engine.compiler.graph import Value
from assay_engine.compiler.reductions import magnitude_bits, maximum, mean, total
from assay_engine.tensor import Array, Bundle

CLIP_FACTOR = 2.0
_LEAST_MEDIAN_SHARE = 0.5


@dataclass(frozen=True)
class NormLimits:
    """Bounds on honest updates' norms. The plan fixes them, so no lane can influence them."""

    least_median: float
    most_alone: float = math.inf
    """The limit on an update that has no others to be compared with."""
    sizes: Sequence[float] | None = None
    """The expected relative norm of each lane's update. Norms are compared in these units."""
    follows_rates: bool = False
    """Whether both limits are for a walk of length 1, which the learning rates of the last round's steps then scale."""
    row_weights: Array | None = None
    """The weight of the row at each place. A lane's weight in the mean is that of the rows that it trained on."""

    def bundle(self, lanes: Sequence[int]) -> Bundle:
        sizes, shares = [1.0 if self.sizes is None else self.sizes[lane] for lane in lanes], [1.0] * len(lanes)
        with np.errstate(over="ignore"):
            fields = (self.least_median, self.most_alone, sizes, shares)
            return [np.array(each, np.float64).astype(np.float32) for each in fields]


NO_FLOOR = NormLimits(least_median=0.0)


def walk_limits(step_norm: float) -> NormLimits:
    """Limits for updates of a round's steps. The median's floor is a share of a random walk's length."""
    return NormLimits(_LEAST_MEDIAN_SHARE * step_norm, follows_rates=True)


def clip_factors(norms: Value, presence: Value, limits: Sequence[Value]) -> tuple[Value, Value]:
    """What to multiply each update by, and its weight in the mean. Both are 0 for one that is dropped."""
    least, most_alone, sizes, shares = limits
    norms = norms / sizes
    # What is left is under 2^64 in every element, so no sum of updates can overflow.
    is_kept = presence.where(norms < math.inf, 0)
    count = total(is_kept, [0])
    limit = _lower_median(is_kept.where(norms, math.inf), count).at_least(least) * CLIP_FACTOR
    limit = (count < 2).where(most_alone, limit)
    return is_kept.where((norms > limit).where(limit / norms, 1.0) * shares, 0.0), is_kept.where(shares, 0.0)


def clipped_tiles(updates: Sequence[Value], is_kept: Value) -> list[Value]:
    """Clips the norm of each update's every tile, and then each value in it, by the medians for that tile.

    Each update has the shape [tensors, tiles, values]. Two updates have no majority, and are left as they are.
    """
    if len(updates) < 3:
        return list(updates)
    norms = [total(each * each, [2]).sqrt() for each in updates]
    most_norm = _tile_limits(norms, is_kept)
    most_value = _tile_limits([magnitude_bits(each).bitcast() for each in updates], is_kept)
    shortened = (x * (norm > most_norm).where(most_norm / norm, 1.0) for x, norm in zip(updates, norms, strict=True))
    return [each.at_most(most_value).at_least(-most_value) for each in shortened]


def _tile_limits(sizes: Sequence[Value], is_kept: Value) -> Value:
    by_lane = concatenated(sizes, 2)
    # A rare token gives one lane a gradient in a tile where the others have none.
    by_lane = by_lane.at_least(mean(by_lane, [1]))
    # One more makes it the upper median, so that zeros from one of two lanes do not clip the other.
    return _lower_median(is_kept.where(by_lane, math.inf), total(is_kept, [0]) + 1) * CLIP_FACTOR


def _lower_median(norms: Value, count: Value) -> Value:
    """The lower median of the `count` smallest norms along the last axis.

    For each norm above it, this is also the upper median of the others, so one limit serves every update and none
    can raise its own.
    """
    smaller = total(norms.unsqueeze(-2) < norms.unsqueeze(-1), [-1]).reshape(norms.shape)
    return maximum((smaller * 2 < count).where(norms, 0.0), [-1])
