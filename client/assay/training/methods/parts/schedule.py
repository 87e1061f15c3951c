"""What any method's lanes train on, and a record of the tasks that do."""

import math
import struct
from abc import ABC, abstractmethod
from dataclasses import dataclass
from hashlib import sha256

import numpy as np

from assay.config.job_file import TrainingTable
from assay.models.mixtures.mixture import Weighted
from assay.training.methods.parts.sync_intervals import MethodContext, Timeline
from assay.training.plans.model_shards import ModelShards
from assay.training.plans.plan_builder import Output, Recipe
from assay_engine.compiler.random_numbers import KEY
from assay_engine.tensor import Array

_FINAL_RATE_SHARE = 0.1
_MAX_WARMUP_STEPS = 1000


class TrainingSchedule(ABC):
    def __init__(self, context: MethodContext, timeline: Timeline) -> None:
        training = self._training = context.training
        self.timeline, self.weight_specs = timeline, context.specs
        shape = (training.rounds, training.steps * training.accumulation, training.lanes, training.batch_size)
        self.places = context.workload.order(math.prod(shape), training.seed).reshape(shape)
        self.rates = learning_rates(training).reshape(training.rounds, training.steps)
        self.tasks: list[int] = []
        """Those that do the work of training steps."""
        self.losses: list[Output] = []
        self.trained: list[Array] = []
        """The places of the rows behind each of those losses."""
        self.stages: dict[int, int] = {}
        """In a pipeline, the stage of each task but the merges."""

    @property
    @abstractmethod
    def recipe(self) -> Recipe:
        """That of a typical task. Its second stage is the step that it repeats."""

    def key(self, lane: int, number: int) -> Array:
        """Of the random numbers in a lane's run of steps. Each batch adds its own number to it."""
        digest = sha256(struct.pack(">QQQ", self._training.seed, lane, number)).digest()
        return np.frombuffer(digest[: KEY.size_bytes], KEY.dtype.numpy).copy()


@dataclass(frozen=True)
class MethodResult:
    """Where a plan leaves its results."""

    model: Output | ModelShards
    updates: list[Output]
    """What lanes publish for others."""
    lanes: TrainingSchedule
    mixture: Weighted | None = None
    """If the model is a mixture of the workload's and not that one itself: the mixture, as it is before training."""


def learning_rates(training: TrainingTable) -> Array:
    """A linear warm-up, then half a cosine down to a tenth."""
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
