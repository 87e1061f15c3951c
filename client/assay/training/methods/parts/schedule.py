"""Each lane's rows, learning rates and random keys, and a record of the tasks that train on them."""

import math
import struct
from abc import ABC, abstractmethod
from dataclasses import dataclass
from hashlib import sha256

import numpy as np

from assay.models.mixtures.mixture import MixtureWeights
from assay.training.learning_rate_schedule import learning_rates
from assay.training.methods.parts.sync_intervals import MethodContext, Timeline
from assay.training.plans.model_shards import ModelShards
from assay.training.plans.plan_builder import Output, Recipe
from assay_engine.compiler.random_numbers import KEY
from assay_engine.tensor import Array


class TrainingSchedule(ABC):
    def __init__(self, context: MethodContext, timeline: Timeline) -> None:
        training = self._training = context.training
        self.timeline, self.weight_specs = timeline, context.specs
        shape = (training.rounds, training.steps * training.accumulation, training.lanes, training.batch_size)
        self.places = context.workload.order(math.prod(shape), training.seed).reshape(shape)
        self.rates = learning_rates(training).reshape(training.rounds, training.steps)
        self.tasks: list[int] = []
        """The tasks that do the work of training steps."""
        self.losses: list[Output] = []
        self.trained: list[Array] = []
        """The places of the rows behind each of those losses."""
        self.stages: dict[int, int] = {}
        """In a pipeline, the stage of each task but the merges."""

    @property
    @abstractmethod
    def recipe(self) -> Recipe:
        """A typical task's recipe. Its second stage is the step that it repeats."""

    def key(self, lane: int, number: int) -> Array:
        """The key of the random numbers in a lane's run of steps. Each batch adds its own number to it."""
        digest = sha256(struct.pack(">QQQ", self._training.seed, lane, number)).digest()
        return np.frombuffer(digest[: KEY.size_bytes], KEY.dtype.numpy).copy()


@dataclass(frozen=True)
class MethodResult:
    """Where a plan leaves its results."""

    model: Output | ModelShards
    updates: list[Output]
    """What lanes publish for others."""
    lanes: TrainingSchedule
    mixture: MixtureWeights | None = None
    """The untrained mixture, if the method trains a mixture of copies of the workload's model."""
