"""Replaces a lost machine in a posted plan, whose lanes and cuts can no longer change."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from assay.training.placement.links import Floats, LinkMatrix, Numbers
from assay.training.placement.round_time import times_of, timing_of
from assay.training.placement.stage_costs import RoundSchedule, StageCost

MAX_MOVES = 3


class Repair(NamedTuple):
    grid: Numbers
    round_s: float


def repair(schedule: RoundSchedule, stages: StageCost, network: LinkMatrix, grid: Numbers, lost: int) -> Repair | None:
    """The quickest of the grids that change the fewest places.

    A machine may hold several. For one stage in several lanes it needs no more memory, and for two stages it needs
    the sum, as it runs a solver for each. So with two lanes or more, one move is always enough.
    """
    hole = int(np.flatnonzero(grid == lost)[0])
    needs = np.broadcast_to(stages.memory_bytes, grid.shape).ravel()
    room = np.where(np.arange(len(network)) == lost, 0, network.memory_bytes)
    for moves in range(1, MAX_MOVES + 1):
        if found := list(_fillings(grid.ravel(), grid.shape[1], needs, room, [hole], moves)):
            grids = np.array(found).reshape(-1, *grid.shape)
            loads = np.array([np.bincount(each)[each] for each in found]).reshape(grids.shape)
            round_s = timing_of(schedule, times_of(stages, network, grids, loads)).round_s
            best = np.lexsort((loads.sum((1, 2)), round_s))[0]
            return Repair(grids[best], float(round_s[best]))
    return None


def _fillings(
    holders: Numbers, stages: int, needs: Floats, room: Floats, changed: list[int], moves: int
) -> Iterator[Numbers]:
    """The last of the `changed` places is empty. Whoever fills it keeps all that it has, or leaves the next one."""
    hole, places = changed[-1], np.arange(len(holders))
    is_held = np.zeros((len(room), stages), bool)
    is_held[holders[places != hole], places[places != hole] % stages] = True
    is_held[:, hole % stages] = True
    used = is_held @ needs[:stages]
    if moves == 1:
        yield from (np.where(places == hole, machine, holders) for machine in np.flatnonzero(used <= room))
        return
    for left in np.flatnonzero(used[holders] - needs <= room[holders]).tolist():
        if left not in changed:
            filled = np.where(places == hole, holders[left], holders)
            yield from _fillings(filled, stages, needs, room, [*changed, left], moves - 1)
