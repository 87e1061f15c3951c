"""How a program learns where its task is in the job, and works out its rows, learning rates and random keys.

A task that repeats can take no constant that depends on its round. So it reads its leaf's position and the counter.
"""

from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from assay.training.learning_rate_schedule import rate_at
from assay.training.row_order import RowOrder, mixed, places_at
from assay_engine.compiler.graph import Value
from assay_engine.compiler.reductions import total_of_all
from assay_engine.tensor import Array, DType, Spec

T = TypeVar("T", int, Value)

LANES_IN_BLOCK = 32
"""A lane's number comes in two constants, so that a thousand lanes need a few dozen and not one each."""
BLOCK_SPECS = (Spec(DType.I64, ()),)
"""The first lane of the task's block."""


class Position(NamedTuple, Generic[T]):
    interval: T
    """The leaf's sync interval. Its task's is later by `period` in each repeat."""
    lane: T
    """Within its block."""
    taken: T
    """The steps that the task takes. If they are fewer than its interval's, it skips evenly through their rates."""
    first_batch: T
    """The batches of its interval that come before the task's."""
    period: T
    parts: T
    """The sync intervals in a round."""
    steps: T
    accumulation: T
    lanes: T
    warmup: T
    total_steps: T
    seed: T
    rows: T
    spacing: T
    slack: T


SCHEDULE_SPECS = (Spec(DType.I64, (len(Position._fields),)), Spec(DType.F32, ()))
"""A position and the peak learning rate. The bundle that holds them may have more tensors."""


def schedule_bundle(position: Position[int], peak_rate: Array) -> list[Array]:
    return [np.array(position, np.int64), peak_rate]


class Schedule:
    def __init__(self, bundle: Sequence[Value], counter: Sequence[Value], block: Sequence[Value] = ()) -> None:
        numbers, self._peak, *self.rest = bundle
        at = self._at = Position(*(numbers.at(0, each) for each in range(numbers.shape[0])))
        interval = at.interval + counter[0].to(DType.I64) * at.period
        self._first, self._end = interval * at.steps / at.parts, (interval + 1) * at.steps / at.parts
        self._lane = at.lane + block[0] if block else at.lane

    @property
    def first_rate(self) -> Value:
        return self._rate_at(self._first)

    def rate(self, step: Value) -> Value:
        """The learning rate of the step that follows this many others in the task."""
        return self._rate_at(self._first + step * (self._end - self._first) / self._at.taken)

    def walk(self, steps: int) -> Value:
        """The root of the summed squares of the rates of this many steps, up to the end of the interval."""
        numbers = self._end - 1 - self._end.graph.iota(steps, DType.I64)
        shares = (numbers < 0).where(0.0, rate_at(numbers, self._peak.like(1.0), self._at.warmup, self._at.total_steps))
        return total_of_all(shares * shares).sqrt() * self._peak

    def places(self, done: Value, batch_size: int, lanes: Value | None = None) -> Value:
        """The rows of the batch that follows `done` others in the task, along a new last axis.

        They are those of the task's own lane, or of these `lanes`. If the bundle lists rows, they are those.
        """
        if self.rest and lanes is None:
            return self.rest[0].take(done)
        at = self._at
        first = (self._batch(done) * at.lanes + (self._lane if lanes is None else lanes)) * batch_size
        indices = first.unsqueeze(-1) + first.graph.iota(batch_size, DType.I64)
        return places_at(RowOrder(at.rows, at.spacing, at.slack), at.seed, indices)

    def key(self, done: Value) -> Value:
        """The key of that batch's random numbers."""
        words = mixed(mixed(self._at.seed + 1) + self._lane) + self._batch(done) * 2 + done.graph.iota(2, DType.I64)
        return mixed(words).to(DType.I32)

    def _batch(self, done: Value) -> Value:
        return self._first * self._at.accumulation + self._at.first_batch + done

    def _rate_at(self, steps: Value) -> Value:
        return rate_at(steps, self._peak, self._at.warmup, self._at.total_steps)
