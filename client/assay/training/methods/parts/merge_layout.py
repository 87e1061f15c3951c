"""Chooses between one merge and a tree of groups and shards, and sizes the tree."""

import math
from typing import NamedTuple

from assay.config.method_defaults import MAX_FAN_IN
from assay.util.errors import InputError
from assay_protocol.plan import MAX_OUTPUTS

LANES_PER_MERGE = 8
"""A tree has one task for this many lanes at most, so its gas for each lane is about that of a job of eight."""
# A tree's two more levels each wait for a block. This is what a home link would fetch meanwhile.
_LEAST_SAVED_BYTES = 1e8


class MergeLayout(NamedTuple):
    """A round's merges. With no groups, one task takes every update."""

    lanes: int
    groups: int = 0
    shards: int = 0

    @property
    def tasks(self) -> int:
        return self.groups + self.shards + 1

    @property
    def members(self) -> list[range]:
        """Each group's lanes. Sizes are even, as a few lanes left over would have a weak median."""
        return [range(x * self.lanes // self.groups, (x + 1) * self.lanes // self.groups) for x in range(self.groups)]

    def fetched_bytes(self, update_bytes: float, step_bytes: float) -> tuple[float, ...]:
        """What a task of each level fetches, in order. A group's or a shard's solver made one of its inputs."""
        if not self.groups:
            return ((self.lanes - 1) * update_bytes,)
        largest = math.ceil(self.lanes / self.groups)
        return (largest - 1) * update_bytes, (self.groups - 1) * step_bytes / self.shards, step_bytes


def layout_for(
    lanes: int,
    update_bytes: float,
    step_bytes: float,
    fan_in: int = MAX_FAN_IN,
    room: int = MAX_FAN_IN,
    most_shards: int = MAX_OUTPUTS,
) -> MergeLayout:
    """Returns the layout in which a round waits for the fewest bytes.

    `step_bytes` is the size of a mean in the form that a tree passes on. A lone merge has `room` for so many updates
    beside its other inputs.
    """
    least = math.ceil(lanes / MAX_FAN_IN)
    if not least <= fan_in <= MAX_FAN_IN:
        raise InputError(f"fan_in: with {lanes:,} lanes it must be from {least} to {MAX_FAN_IN}, not {fan_in}")

    def waited(layout: MergeLayout) -> float:
        return sum(layout.fetched_bytes(update_bytes, step_bytes)) + (_LEAST_SAVED_BYTES if layout.groups else 0)

    fewest = math.ceil(lanes / min(fan_in, room))
    simplest = MergeLayout(lanes, fewest, 1) if fewest > 1 else MergeLayout(lanes)
    # Each shard goes to the solver of another group, so there are no more shards than groups.
    trees = (
        MergeLayout(lanes, groups, shards)
        for groups in range(max(fewest, 2), MAX_FAN_IN + 1)
        for shards in range(1, min(groups, most_shards, lanes // LANES_PER_MERGE - groups - 1) + 1)
    )
    return min([simplest, *trees], key=waited)
