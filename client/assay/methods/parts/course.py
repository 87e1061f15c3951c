"""What any method's lanes train on, and a record of the tasks that do."""

import math
import struct
from abc import ABC, abstractmethod
from dataclasses import dataclass
from hashlib import sha256

import numpy as np

from assay.blueprint import Output, Recipe
from assay.jobfile import TrainingTable
from assay.methods.parts.timeline import Site, Timeline
from assay.mixtures.mixture import Weighted
from assay.pieces import Pieces
from assay_engine.compiler.noise import KEY
from assay_engine.tensor import Array

_FINAL_RATE_SHARE = 0.1
_MAX_WARMUP_STEPS = 1000


class Course(ABC):
    def __init__(self, site: Site, timeline: Timeline) -> None:
        training = self._training = site.training
        self.timeline, self.weight_specs = timeline, site.specs
        shape = (training.rounds, training.steps * training.accumulation, training.lanes, training.batch_size)
        self.places = site.workload.order(math.prod(shape), training.seed).reshape(shape)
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
class Outcome:
    """Where a plan leaves its results."""

    model: Output | Pieces
    updates: list[Output]
    """What lanes publish for others."""
    lanes: Course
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
