"""Defines a workload, which is what a method trains: a model with a loss, and the data for its batches."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from assay.training.row_order import RowOrder
from assay_engine.compiler.graph import Value
from assay_engine.compiler.learner import Learner
from assay_engine.tensor import Array, Bundle, DType, Spec


class Workload(Protocol):
    @property
    def learner(self) -> Learner: ...

    @property
    def data(self) -> Bundle: ...

    @property
    def place_count(self) -> int:
        """How many places a row can start at. A place is a row's index, or its offset in a stream of tokens."""

    @property
    def description(self) -> object:
        """Plain data that decides how the model and its batches are traced, or None if only their code does."""

    def check(self) -> None:
        """Raises UnsupportedModelError if a program would not mean what the model does."""

    @property
    def order(self) -> RowOrder[int]:
        """The rows that each epoch reads."""

    def batch(self, data: Sequence[Value], places: Value) -> Sequence[Value]: ...

    def share(self, batch: Sequence[Value]) -> Value:
        """How many terms a batch's loss is the mean of, as an f32."""

    def counts(self, places: Array) -> Array:
        """How many of those terms the row at each place has."""


def weight_specs(workload: Workload) -> tuple[Spec, ...]:
    return tuple(Spec(DType.F32, tuple(each.shape)) for each in workload.learner.weights.values())


def frozen_bundle(model: Learner) -> Bundle:
    """Returns the model's constants and one more byte, as no bundle may be empty."""
    return [*model.constant_arrays(), np.zeros(1, np.int8)]
