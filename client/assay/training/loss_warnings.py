"""Warns when a run has diverged, or has ended with a higher loss than it began with."""

import math
from collections.abc import Sequence
from statistics import fmean

_REMEDY = "Lower training.learning_rate"
# Each round trains on other rows, so a smaller rise may be chance.
_LEAST_RISE = 0.25


def divergence(subject: str) -> str:
    return f"The training diverged: {subject} is not finite, and the model is unusable. {_REMEDY}"


def outcome_warnings(name: str, start: float, end: float) -> list[str]:
    """`start` and `end` are the loss called `name`, on the same rows, before and after. With no rows both are NaN."""
    if math.isnan(start) and math.isnan(end):
        return []
    if not math.isfinite(end):
        return [divergence(f"its {name}")]
    if end > start:
        rise = f"its {name} rose from {start:.4g} to {end:.4g}"
        return [f"The training made the model worse: {rise}. {_REMEDY}, or train for fewer steps or on more data"]
    return []


def curve_warnings(losses: Sequence[float | None]) -> list[str]:
    """Compares the first and the last quarter of the rounds' training losses. A loss that is not finite is None."""
    if losses and losses[-1] is None:
        return [divergence("its training loss")]
    if not (finite := [each for each in losses if each is not None]):
        return []
    count = math.ceil(len(finite) / 4)
    first, last = fmean(finite[:count]), fmean(finite[-count:])
    if last - first <= _LEAST_RISE * abs(first):
        return []
    rise = f"its training loss rose from {first:.4g} to {last:.4g}"
    return [f"The model seems to be getting worse: {rise}. {_REMEDY}, unless a round has too few rows to tell"]
