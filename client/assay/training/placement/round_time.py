"""Forecasts a round's time. A grid has a machine's number for each lane and stage, and grids may come in batches."""

from typing import NamedTuple

import numpy as np

from assay.training.placement.links import Floats, LinkMatrix, Numbers
from assay.training.placement.stage_costs import RoundSchedule, StageCost


class RoundTiming(NamedTuple):
    training_s: Floats
    """For each lane, all its steps."""
    merging_s: Floats
    """For each lane and stage."""

    @property
    def round_s(self) -> Floats:
        round_s: Floats = self.training_s.max(-1) + self.merging_s.max((-2, -1))
        return round_s


class StageTimes(NamedTuple):
    """What each lane's stages and links take, before any waits for another. Passes and transfers are one wave's."""

    forward_s: Floats
    head_s: Floats
    backward_s: Floats
    update_s: Floats
    """These four include the task's fixed time."""
    sending_s: Floats
    returning_s: Floats
    latency_s: Floats
    """These three are for the link to the next stage, or from the last to the first."""
    squares_s: Floats
    """The latency of the squared norms from the first stage, which is the last to have its gradients."""
    fetching_s: Floats
    """The time to fetch the other lanes' updates in sequence."""
    merge_s: Floats


def times_of(stages: StageCost, network: LinkMatrix, grid: Numbers, loads: Numbers | int = 1) -> StageTimes:
    """`loads` is how many places each one's machine holds. It gives each an equal share of its time and its link."""
    cost, speeds = StageCost(*(each[..., None, :] for each in stages)), network.speeds[grid]
    work = cost.forward_work, cost.head_work, cost.backward_work, cost.update_work, cost.merge_work
    forward_s, head_s, backward_s, update_s, merge_s = ((each / speeds + network.task_s) * loads for each in work)
    after = np.roll(grid, -1, -1)
    byte_s = network.byte_s[grid, after] * (
        loads if isinstance(loads, int) else np.maximum(loads, np.roll(loads, -1, -1))
    )
    sending_s, returning_s = cost.sent_bytes * byte_s, np.roll(cost.returned_bytes, -1, -1) * byte_s
    mates = grid[..., None, :] * len(network) + grid[..., None, :, :]
    fetching_s = network.latency_s.take(mates).sum(-2) + network.byte_s.take(mates).sum(-2) * cost.update_bytes
    passes = forward_s, head_s, backward_s, update_s
    links = sending_s, returning_s, network.latency_s[grid, after], network.latency_s[grid[..., :1], grid]
    return StageTimes(*passes, *links, fetching_s * loads, merge_s if grid.shape[-2] > 1 else np.zeros_like(merge_s))


def timing_of(schedule: RoundSchedule, times: StageTimes) -> RoundTiming:
    """Every holder of a stage works out its merge, as a solver replays one before it builds on it."""
    step_s = _passes_s(schedule, times) + (times.squares_s + times.update_s).max(-1)
    return RoundTiming(schedule.steps * step_s, times.fetching_s + times.merge_s)


def _passes_s(schedule: RoundSchedule, times: StageTimes) -> Floats:
    last, flow = times.forward_s.shape[-1] - 1, _Flow(schedule.waves)
    for stage in range(last + schedule.is_tied):
        flow.run(stage, times.forward_s[..., stage])
        flow.cross(times.sending_s[..., stage], times.latency_s[..., stage])
    flow.run(*((0, times.head_s[..., 0]) if schedule.is_tied else (last, times.backward_s[..., last])))
    for stage in reversed(range(last + schedule.is_tied)):
        flow.cross(times.returning_s[..., stage], times.latency_s[..., stage])
        flow.run(stage, times.backward_s[..., stage])
    return flow.last_s


class _Flow:
    """When a step's first and last waves are through. Waves are alike, so none between them can hold anything up."""

    def __init__(self, waves: int) -> None:
        self._waves, self._free_s = waves, dict[int, Floats]()
        self.first_s: Floats = np.zeros(())
        self.last_s: Floats = np.zeros(())

    def run(self, stage: int, wave_s: Floats) -> None:
        """A stage ends one pass for all waves before it begins its next."""
        if stage in self._free_s:
            self.first_s = np.maximum(self.first_s, self._free_s[stage])
        self._queue(wave_s)
        self._free_s[stage] = self.last_s

    def cross(self, wave_s: Floats, latency_s: Floats) -> None:
        self._queue(wave_s)
        self.first_s, self.last_s = self.first_s + latency_s, self.last_s + latency_s

    def _queue(self, wave_s: Floats) -> None:
        self.last_s = np.maximum(self.last_s + wave_s, self.first_s + self._waves * wave_s)
        self.first_s = self.first_s + wave_s
