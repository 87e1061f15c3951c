"""Finds layouts for a job on a list of machines, and checks each one's memory against its real programs."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from pydantic import ValidationError

from assay.config.job_file import MAX_PIPELINE_STAGES, TrainingTable
from assay.config.method_defaults import MAX_FAN_IN, OUTER_KEYS
from assay.training.placement.links import LinkMatrix, Numbers
from assay.training.placement.repair import Repair, repair
from assay.training.placement.round_time import times_of, timing_of
from assay.training.placement.search import PipelineShape, search
from assay.training.placement.stage_costs import Estimates, RoundSchedule, StageCost, stages_of
from assay.util.errors import InputError
from assay.util.units import show_size

_ATTEMPTS, _SEARCHES_FOR_A_LOSS = 6, 3


class Costs(Protocol):
    def estimates(self) -> Estimates: ...

    def measure(self, lanes: int, cuts: list[int]) -> StageCost: ...


class NoLayoutError(InputError):
    """Nothing that fits was found."""


@dataclass(frozen=True)
class PipelineLayout:
    network: LinkMatrix
    schedule: RoundSchedule
    cuts: list[int]
    stages: StageCost
    """Measured, and not estimated."""
    grid: Numbers

    @property
    def round_s(self) -> float:
        return float(timing_of(self.schedule, times_of(self.stages, self.network, self.grid)).round_s)

    def repairs(self) -> dict[int, Repair | None]:
        """The repair for the loss of each machine that it uses."""
        used = self.grid.ravel().tolist()
        return {lost: repair(self.schedule, self.stages, self.network, self.grid, lost) for lost in used}

    def without_worst_loss(self) -> LinkMatrix:
        network, harms = self.network, {lost: x.round_s if x else math.inf for lost, x in self.repairs().items()}
        worst = max(harms, key=lambda each: (harms[each], network.memory_bytes[each], network.speeds[each]))
        return network.only([each for each in range(len(network)) if each != worst])

    def beats(self, other: "PipelineLayout") -> bool:
        return self.round_s / len(self.grid) < other.round_s / len(other.grid) * (1 - 1e-9)

    def among(self, network: LinkMatrix) -> "PipelineLayout":
        """The same, in a network that has its machines and more."""
        numbers = np.array([network.names.index(each) for each in self.network.names])
        return replace(self, network=network, grid=numbers[self.grid])


class Planner:
    def __init__(self, costs: Costs, training: TrainingTable, max_lanes: int = MAX_FAN_IN) -> None:
        self._costs, self._estimates = costs, costs.estimates()
        stage_counts = range(2, min(self._estimates.pieces, MAX_PIPELINE_STAGES) + 1)
        shapes = (
            PipelineShape(lanes, each) for lanes in range(1, min(max_lanes, MAX_FAN_IN) + 1) for each in stage_counts
        )
        self._shapes = [each for each in shapes if _is_allowed(training, each)]
        self._measured: dict[tuple[int, ...], StageCost] = {}

    def best(self, network: LinkMatrix) -> PipelineLayout:
        estimates, cautious = self._estimates, network
        for _ in range(_ATTEMPTS):
            if not (found := search(estimates, cautious, self._shapes)):
                break
            if (key := (len(found.grid), *found.cuts)) not in self._measured:
                self._measured[key] = self._costs.measure(len(found.grid), found.cuts)
            stages = self._measured[key]
            if (stages.memory_bytes <= network.memory_bytes[found.grid]).all():
                return PipelineLayout(network, estimates.schedule, found.cuts, stages, found.grid)
            # Other stages' estimates may be as far out as this one's.
            estimated = stages_of(estimates.table(len(found.grid)), estimates.sizes_at(found.cuts))
            cautious = replace(
                network, memory_bytes=network.memory_bytes * (estimated.memory_bytes / stages.memory_bytes).min()
            )
        raise NoLayoutError(self._shortage(network))

    def layouts(
        self, network: LinkMatrix, losses: int, say: Callable[[str], None]
    ) -> tuple[list[PipelineLayout], LinkMatrix | None]:
        """A layout for all machines, and then each next one without the machine that the last could least spare.

        If they end early, it also returns the machines that no layout fits.
        """
        say(f"Planning for {len(network)} machines")
        layouts, searches = [self.best(network)], 0
        while len(layouts) <= losses:
            left, searches = layouts[-1].without_worst_loss(), searches + 1
            say(f"Planning for {len(left)} of them")
            try:
                found = self.best(left)
            except NoLayoutError:
                return layouts, left
            # The search is not exact, and what it finds for fewer machines will do for more.
            while layouts and searches <= _SEARCHES_FOR_A_LOSS * losses and found.beats(layouts[-1]):
                found = found.among(layouts.pop().network)
            layouts.append(found)
        return layouts, None

    def _shortage(self, network: LinkMatrix) -> str:
        count = max((each.stages for each in self._shapes if each.stages <= len(network)), default=2)
        needed = StageCost(*self._estimates.table(1)).memory_bytes
        places = np.arange(len(needed))
        needed = np.where(places[:, None] < places, needed, math.inf)
        largest = needed[0]
        for _ in range(count - 1):
            largest = np.maximum(largest[:, None], needed).min(0)
        return (
            f"no layout was found that fits. Even in {count} stages, the largest needs about "
            f"{show_size(math.ceil(largest[-1]))}. Add machines or memory, or lower batch_size and raise accumulation"
        )


def with_layout(training: TrainingTable, lanes: int, stages: int, cuts: list[int] | None = None) -> TrainingTable:
    kept = {key: each for key, each in training.settings.items() if lanes > 1 or key not in OUTER_KEYS}
    return TrainingTable.model_validate(kept | {"lanes": lanes, "stages": stages, "cuts": cuts})


def _is_allowed(training: TrainingTable, shape: PipelineShape) -> bool:
    """More lanes and stages make more tasks, and a job has only so many."""
    try:
        with_layout(training, *shape)
    except ValidationError:
        return False
    return True
