"""Estimates the work, bytes and memory of every run of blocks that could be a stage."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from assay.training.placement.links import Floats, Numbers


class StageCost(NamedTuple):
    """One stage's costs, or arrays whose last axis is a lane's stages. Passes and their bytes are for one wave."""

    forward_work: Floats
    head_work: Floats
    """The loss, where tied embeddings send it back to the first stage."""
    backward_work: Floats
    update_work: Floats
    merge_work: Floats
    sent_bytes: Floats
    returned_bytes: Floats
    """The gradient that it sends to the stage before, or for a tied head to the last."""
    update_bytes: Floats
    pass_memory_bytes: Floats
    update_memory_bytes: Floats
    merge_memory_bytes: Floats

    @property
    def memory_bytes(self) -> Floats:
        """A solver runs one task at a time."""
        return np.maximum(np.maximum(self.pass_memory_bytes, self.update_memory_bytes), self.merge_memory_bytes)


class RoundSchedule(NamedTuple):
    steps: int
    waves: int
    is_tied: bool


@dataclass(frozen=True)
class Estimates:
    """A piece is what lies between two neighbouring places for a cut. A stage is a run of pieces."""

    schedule: RoundSchedule
    cuts: tuple[int, ...]
    """The places, each as the number of blocks before it."""
    tables: Floats
    """Indexed by lanes (one to three), `StageCost` field, first piece, and the piece after the last."""

    @property
    def pieces(self) -> int:
        return len(self.cuts) + 1

    def table(self, lanes: int) -> Floats:
        """Each lane after the second adds as much to a merge as the third."""
        one, two, three = self.tables
        table: Floats = one if lanes == 1 else two + (lanes - 2) * (three - two)
        return table

    def cuts_at(self, sizes: Numbers) -> list[int]:
        return [self.cuts[stop - 1] for stop in np.cumsum(sizes)[:-1]]

    def sizes_at(self, cuts: Sequence[int]) -> Numbers:
        return np.diff([0, *(self.cuts.index(each) + 1 for each in cuts), self.pieces])


def stages_of(table: Floats, sizes: Numbers) -> StageCost:
    """The last axis of `sizes` has the number of pieces in each stage."""
    stops = sizes.cumsum(-1)
    return StageCost(*table[:, stops - sizes, stops])


def extended(singles: Floats, pairs: Floats, is_tied: bool) -> Floats:
    """A table from the fields of each piece alone, and of each with the next.

    A piece adds to a longer stage what it adds to the piece before it. So what stages share counts once.
    """
    count, fields = singles.shape
    table = np.zeros((fields, count + 1, count + 1))
    for start in range(count):
        added = pairs[start:] - singles[start:-1]
        table[:, start, start + 1 :] = np.cumsum([singles[start], *added], axis=0).T
    if not is_tied:
        # The last stage has no separate forward pass.
        StageCost(*table).forward_work[:, count] = 0
    return table
