"""Computes the learning rate of each training step."""

import math

import numpy as np

from assay.config.job_file import TrainingTable
from assay_engine.tensor import Array

_FINAL_RATE_SHARE = 0.1
_MAX_WARMUP_STEPS = 1000


def learning_rates(training: TrainingTable) -> Array:
    """Warms up linearly, and then decays along half a cosine to a tenth of the peak rate."""
    total = training.rounds * training.steps
    warmup = min(total // 10, _MAX_WARMUP_STEPS) if training.warmup_steps is None else training.warmup_steps
    steps = np.arange(total, dtype=np.float64)
    angle = np.pi * np.maximum(steps - warmup, 0) / max(total - warmup, 1)
    # A series, because each mathematics library rounds its cosine in its own way.
    cosine = np.polynomial.polynomial.polyval(angle * angle, [(-1) ** k / math.factorial(2 * k) for k in range(14)])
    decay = _FINAL_RATE_SHARE + (1 - _FINAL_RATE_SHARE) * (1 + cosine) / 2
    rates: Array = training.learning_rate * np.where(steps < warmup, (steps + 1) / max(warmup, 1), decay)
    with np.errstate(over="ignore"):
        return rates.astype(np.float32)
