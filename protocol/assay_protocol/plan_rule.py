"""The rule by which a short list of leaves stands for a long plan, and the counter that tells its repeats apart."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

import numpy as np

from assay_engine.commitments import bundle_root
from assay_engine.merkle import Root
from assay_engine.tensor import Bundle, DType, Spec

T = TypeVar("T")

COUNTER_SPECS = (Spec(DType.I32, ()),)


class Rule(NamedTuple):
    """The `period` leaves after the first `head` stand for `1 + repeats` tasks each. The leaves after them follow."""

    head: int = 0
    period: int = 0
    repeats: int = 0

    @property
    def added(self) -> int:
        """How many more tasks there are than leaves."""
        return self.repeats * self.period

    def repeat_of(self, index: int) -> int:
        """The task's counter: 0 in the head, and `repeats` in the tail."""
        return min(max(index - self.head, 0) // self.period, self.repeats) if self.period else 0

    def leaf_index(self, index: int) -> int:
        return index - self.repeat_of(index) * self.period

    def tasks_of(self, leaf: int) -> range:
        """The indices of the tasks that a leaf stands for."""
        if leaf < self.head:
            return range(leaf, leaf + 1)
        if leaf < self.head + self.period:
            return range(leaf, leaf + self.added + 1, self.period)
        return range(leaf + self.added, leaf + self.added + 1)


NO_RULE = Rule()


def counter_bundle(repeat: int) -> Bundle:
    return [np.array(repeat, np.int32)]


@lru_cache(maxsize=1024)
def counter_root(repeat: int) -> Root:
    return bundle_root(counter_bundle(repeat))


class Computed(Sequence[T]):
    """A sequence whose entries are computed when they are read. A slice of it is one too."""

    def __init__(self, length: int, entry: Callable[[int], T]) -> None:
        self._indices, self._entry = range(length), entry

    def __len__(self) -> int:
        return len(self._indices)

    def __iter__(self) -> Iterator[T]:
        return map(self._entry, self._indices)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            chosen = self._indices[index]
            return Computed(len(chosen), lambda place: self._entry(chosen[place]))
        return self._entry(self._indices[index])
