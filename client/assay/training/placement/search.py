"""Looks for the lanes, stages, cuts and machines that train the most in a given time.

It is hill climbing with successive halving. Each number of lanes and stages starts from a few plain layouts, and each
layout keeps the best of a batch of random changes. Then the worse half are dropped, and the rest get twice as long.
The leaders are also tried with a lane more and a lane fewer.
"""

import math
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from assay.training.placement.links import Floats, LinkMatrix, Numbers
from assay.training.placement.round_time import times_of, timing_of
from assay.training.placement.stage_costs import Estimates, StageCost, stages_of

_BATCH = 96
_FIRST_CLIMBERS, _RELATED_CLIMBERS = 32, 8
_FIRST_GENERATIONS, _MOST_GENERATIONS = 10, 100
# Each is the chance of one more change of its kind: two machines trade places, two lanes trade a run of stages, a
# stage gives pieces to another, or two stages trade all their machines.
_SWAPS, _CROSSINGS, _TRANSFERS, _REORDERINGS = (0.75, 0.3, 0.1), (0.15,), (0.3, 0.1), (0.1,)
_POWER = 8


class PipelineShape(NamedTuple):
    lanes: int
    stages: int


class Placement(NamedTuple):
    cuts: list[int]
    grid: Numbers
    round_s: float

    @property
    def lane_round_s(self) -> float:
        """What the search minimises. Each lane trains on batches of its own."""
        return self.round_s / len(self.grid)


class _Problem(NamedTuple):
    estimates: Estimates
    network: LinkMatrix
    tables: dict[int, Floats]
    """By the number of lanes."""
    random: np.random.Generator


def search(estimates: Estimates, network: LinkMatrix, shapes: Collection[PipelineShape]) -> Placement | None:
    """The best placement found that fits, with each machine in one place at most. The result is deterministic."""
    shapes = {each for each in shapes if each.lanes * each.stages <= len(network) and each.stages <= estimates.pieces}
    problem = _Problem(estimates, network, {x: estimates.table(x) for x, _ in shapes}, np.random.default_rng(0))
    everyone = [_Climber(problem, shape, order) for shape in sorted(shapes) for order in _first_orders(network, shape)]
    climbers, count, generations = list(everyone), _FIRST_CLIMBERS, _FIRST_GENERATIONS
    while count:
        climbers = sorted(climbers, key=lambda each: each.score)[:count]
        if count <= _RELATED_CLIMBERS:
            neighbours = [other for each in climbers[:2] for other in each.neighbours(shapes)]
            climbers, everyone = climbers + neighbours, everyone + neighbours
        for each in climbers:
            each.climb(generations)
        count, generations = count // 2, min(2 * generations, _MOST_GENERATIONS)
    return min(filter(None, (each.best for each in everyone)), key=lambda each: each.lane_round_s, default=None)


def _first_orders(network: LinkMatrix, shape: PipelineShape) -> Iterator[Numbers]:
    """Starting orders of all machines: the grid, lane after lane, and then the spare ones."""
    count = shape.lanes * shape.stages
    quickest = np.lexsort((-network.memory_bytes, -network.speeds))
    largest = np.lexsort((-network.speeds, -network.memory_bytes))
    nearest = np.argsort(network.byte_s.sum(0), kind="stable")
    # The embedding and the head make the two ends the largest stages.
    to_the_ends = np.roll(np.arange(shape.stages), -1)

    def by_stage(machines: Numbers) -> Numbers:
        return machines[:count].reshape(shape.stages, shape.lanes).T

    grids = [by_stage(quickest), by_stage(largest), by_stage(largest)[:, to_the_ends]]
    for chosen in (quickest, largest, nearest):
        tour = _tour(network, chosen[:count])
        grids += [tour.reshape(shape), by_stage(tour)]
    for grid in dict.fromkeys(tuple(each.ravel().tolist()) for each in grids):
        yield np.array([*grid, *sorted(set(range(len(network))).difference(grid))])


def _tour(network: LinkMatrix, machines: Numbers) -> Numbers:
    """A nearest-neighbour tour, which keeps each site's machines together."""
    order, left = [machines[0]], machines[1:].tolist()
    while left:
        order.append(left.pop(int(network.latency_s[order[-1], left].argmin())))
    return np.array(order)


class _Climber:
    def __init__(self, problem: _Problem, shape: PipelineShape, order: Numbers, sizes: Numbers | None = None) -> None:
        self._problem, self._shape, self._count, self._stalled = problem, shape, shape.lanes * shape.stages, 0
        self.score = math.inf, math.inf
        self.best: Placement | None = None
        if sizes is None:
            sizes = _balanced(problem.tables[shape.lanes], problem.network, order[: self._count].reshape(shape))
        self._consider(order[None], sizes[None])

    def climb(self, generations: int) -> None:
        # More machines have more changes to try.
        patience = 2 + len(self._problem.network)
        for _ in range(generations):
            if self._stalled < patience:
                self._consider(*self._changed())

    def neighbours(self, shapes: Collection[PipelineShape]) -> Iterator["_Climber"]:
        """Without its slowest lane, and with one more from the spare machines."""
        lanes, stages = self._shape
        if (fewer := PipelineShape(lanes - 1, stages)) in shapes:
            slowest = self._bottlenecks[:stages]
            yield _Climber(
                self._problem, fewer, np.r_[np.delete(self._order, slowest), self._order[slowest]], self._sizes
            )
        if (more := PipelineShape(lanes + 1, stages)) in shapes:
            yield _Climber(self._problem, more, self._order, self._sizes)

    def _consider(self, orders: Numbers, sizes: Numbers) -> None:
        (estimates, network, tables, _), lanes = self._problem, self._shape.lanes
        grids, stages = orders[:, : self._count].reshape(-1, *self._shape), stages_of(tables[lanes], sizes)
        timing = timing_of(estimates.schedule, times_of(stages, network, grids))
        shortages = np.maximum(stages.memory_bytes[:, None] / network.memory_bytes[grids] - 1, 0)

        fitting_s = np.where(shortages.any((1, 2)), math.inf, timing.round_s)
        if fitting_s[at := fitting_s.argmin()] < (self.best.round_s if self.best else math.inf):
            self.best = Placement(estimates.cuts_at(sizes[at]), grids[at].copy(), float(fitting_s[at]))

        scores = (_soft_max(timing.training_s) + _soft_max(timing.merging_s.reshape(len(grids), -1))) / lanes
        # Whatever fits comes before all that does not.
        shortage = shortages.sum((1, 2))
        at, self._stalled = np.lexsort((scores, shortage))[0], self._stalled + 1
        if (score := (float(shortage[at]), float(scores[at]))) < self.score:
            self.score, self._order, self._sizes, self._stalled = score, orders[at], sizes[at], 0
            slowest = timing.training_s[at].argmax() * self._shape.stages + np.arange(self._shape.stages)
            self._bottlenecks = np.array([*slowest, timing.merging_s[at].argmax(), *np.flatnonzero(shortages[at])])

    def _changed(self) -> tuple[Numbers, Numbers]:
        orders, sizes = np.tile(self._order, (_BATCH, 1)), np.tile(self._sizes, (_BATCH, 1))
        random, stages = self._problem.random, self._shape.stages

        def some(chance: float) -> Numbers:
            return np.flatnonzero(random.random(_BATCH) < chance)

        def two_stages(rows: Numbers) -> tuple[Numbers, Numbers]:
            first = random.integers(stages, size=len(rows))
            return first, (first + random.integers(1, stages, len(rows))) % stages

        for rows in map(some, _SWAPS):
            bottlenecks, anyone = (
                random.choice(self._bottlenecks, len(rows)),
                random.integers(self._count, size=len(rows)),
            )
            first = np.where(random.random(len(rows)) < 0.5, bottlenecks, anyone)
            _swap(orders, rows, first, random.integers(len(self._order), size=len(rows)))
        for rows in map(some, _CROSSINGS):
            first, second = random.integers(self._shape.lanes, size=(2, len(rows))) * stages
            start, stop = np.sort(random.integers(stages, size=(2, len(rows))), 0)
            run = np.arange(stages)[:, None].clip(start, stop)
            _swap(orders, rows, first + run, second + run)
        for rows in map(some, _TRANSFERS):
            giver, taker = two_stages(rows)
            given = np.minimum(random.geometric(0.5, len(rows)), sizes[rows, giver] - 1)
            sizes[rows, giver] -= given
            sizes[rows, taker] += given
        for rows in map(some, _REORDERINGS):
            (first, second), lanes = two_stages(rows), np.arange(0, self._count, stages)[:, None]
            _swap(orders, rows, lanes + first, lanes + second)
            _swap(sizes, rows, first, second)
        return orders, sizes


def _soft_max(seconds: Floats) -> Floats:
    """A round waits for the slowest, but where several are as slow, only a mean shows that one got quicker."""
    mean: Floats = (seconds**_POWER).mean(-1) ** (1 / _POWER)
    return mean


def _swap(batch: Numbers, rows: Numbers, first: Numbers, second: Numbers) -> None:
    batch[rows, first], batch[rows, second] = batch[rows, second], batch[rows, first]


def _balanced(table: Floats, network: LinkMatrix, grid: Numbers) -> Numbers:
    """The stages' sizes that make the slowest as quick as it can be, among those that lack the least memory."""
    cost, places = StageCost(*table), np.arange(table.shape[-1])
    work, needed = cost.forward_work + cost.head_work + cost.backward_work, cost.memory_bytes
    work = np.where(places[:, None] < places, work, math.inf)
    longest_s = work[np.isfinite(work)].max() / network.speeds.min()
    worst_s, starts = np.where(places == 0, 0, math.inf), []
    for speed, memory_bytes in zip(network.speeds[grid].min(0), network.memory_bytes[grid].min(0), strict=True):
        stage_s = np.where(needed > memory_bytes, longest_s * (1 + needed / memory_bytes), work / speed)
        options = np.where(np.isfinite(work), np.maximum(worst_s[:, None], stage_s), math.inf)
        worst_s = options.min(0)
        starts.append(options.argmin(0))
    ends = [places[-1]]
    for start in reversed(starts):
        ends.append(start[ends[-1]])
    return np.diff(ends[::-1])
