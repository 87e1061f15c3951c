"""Computes the learning rate of each training step. Programs compute it, so that no table has an entry for each."""

import math
from typing import TYPE_CHECKING

import numpy as np

from assay.training.row_order import evaluated
from assay_engine.compiler.graph import Value
from assay_engine.tensor import Array, DType

if TYPE_CHECKING:
    # The check of a GPU runs where pydantic is not installed.
    from assay.config.job_file import TrainingTable

_FINAL_RATE_SHARE = 0.1
_MAX_WARMUP_STEPS = 1000
_COSINE_TERMS = 7


def warmup_of(training: "TrainingTable") -> int:
    usual = min(training.rounds * training.steps // 10, _MAX_WARMUP_STEPS)
    return usual if training.warmup_steps is None else training.warmup_steps


def peak_rate(training: "TrainingTable") -> Array:
    with np.errstate(over="ignore"):
        return np.array(training.learning_rate, np.float64).astype(np.float32)


def rate_at(steps: Value, peak: Value, warmup: Value, total: Value) -> Value:
    """Warms up linearly, and then decays along half a cosine to a tenth of the peak rate."""
    angle = (steps - warmup).to(DType.F32) / (total - warmup).at_least(1).to(DType.F32) * (math.pi / 2)
    # Half of one plus the cosine is the square of the half angle's, whose series is short.
    cosine = angle.like(0.0)
    for term in reversed(range(_COSINE_TERMS)):
        cosine = cosine * (angle * angle) + (-1) ** term / math.factorial(2 * term)
    decay = cosine * cosine * (1 - _FINAL_RATE_SHARE) + _FINAL_RATE_SHARE
    return (steps < warmup).where((steps + 1).to(DType.F32) / warmup.at_least(1).to(DType.F32), decay) * peak


def learning_rates(training: "TrainingTable", every: int = 1) -> Array:
    """The rates of a job's steps, or of one step in `every`, as programs compute them."""
    total = training.rounds * training.steps
    terms = [peak_rate(training), np.array(warmup_of(training), np.int64), np.array(total, np.int64)]
    return evaluated(rate_at, np.arange(0, total, every, dtype=np.int64), terms)
