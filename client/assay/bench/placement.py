"""Simulated networks, and the planner's baselines: exhaustive and round-robin. Neither uses any part of its search."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations, pairwise, permutations

import numpy as np

from assay.training.placement.links import LinkMatrix, links_between
from assay.training.placement.machines_file import DEFAULT_TASK_S
from assay.training.placement.round_time import times_of, timing_of
from assay.training.placement.stage_costs import Estimates, StageCost


def uneven_network(seed: int, machines: int, sites: int, memory_bytes: tuple[float, float]) -> LinkMatrix:
    """Speeds are 50 to 1,600, links 20 to 1,000 Mbit/s, and routes 10 to 300 Mbit/s with 10 to 250 ms."""
    random = np.random.default_rng(seed)

    def spread(least: float, most: float, *shape: int) -> np.ndarray:
        return np.exp(random.uniform(math.log(least), math.log(most), shape))

    homes = random.integers(sites, size=machines)
    routes = []
    for least, most, within in ((10, 250, 1), (10, 300, math.inf)):
        between = np.triu(spread(least, most, sites, sites), 1)
        routes.append((between + between.T + np.diag([within] * sites))[np.ix_(homes, homes)])
    names, places = tuple(f"m{each}" for each in range(machines)), tuple(f"s{each}" for each in homes)
    links = links_between(spread(20, 1000, machines), *routes)
    return LinkMatrix(
        names, places, spread(*memory_bytes, machines), spread(50, 1600, machines), *links, DEFAULT_TASK_S
    )


def every_shape(estimates: Estimates, machines: int) -> list[tuple[int, int]]:
    stage_counts = range(2, min(estimates.pieces, machines) + 1)
    return [(lanes, stages) for stages in stage_counts for lanes in range(1, machines // stages + 1)]


def exhaustive(estimates: Estimates, network: LinkMatrix) -> float:
    """Finds the least time for a lane's round over all lanes, stages, cuts and grids. It is infinite if none fits."""
    best = math.inf
    for lanes, count in every_shape(estimates, len(network)):
        grids = np.array(list(permutations(range(len(network)), lanes * count))).reshape(-1, lanes, count)
        for cuts in combinations(range(1, estimates.pieces), count - 1):
            stages = _stages(estimates, lanes, cuts)
            fitting = grids[(network.memory_bytes[grids] >= stages.memory_bytes).all((1, 2))]
            round_s = timing_of(estimates.schedule, times_of(stages, network, fitting)).round_s
            best = min(best, round_s.min(initial=math.inf) / lanes)
    return best


def round_robin(estimates: Estimates, network: LinkMatrix, order: Sequence[int]) -> float:
    """Finds the least round time when machines are dealt out to stages in turn, over all lanes, stages and even cuts.

    A machine that is too small for a stage waits for one that it can hold.
    """
    best = math.inf
    for lanes, count in every_shape(estimates, len(network)):
        for cuts in set(_even_cuts(estimates, lanes, count)):
            stages, waiting, dealt = _stages(estimates, lanes, cuts), list(order), []
            for needed in [*stages.memory_bytes] * lanes:
                if (machine := next((x for x in waiting if network.memory_bytes[x] >= needed), None)) is not None:
                    waiting.remove(machine)
                    dealt.append(machine)
            if len(dealt) == lanes * count:
                times = times_of(stages, network, np.array(dealt).reshape(lanes, count))
                best = min(best, float(timing_of(estimates.schedule, times).round_s) / lanes)
    return best


def _even_cuts(estimates: Estimates, lanes: int, count: int) -> Iterator[tuple[int, ...]]:
    """Yields the cuts that make the stages most even in pieces, in work and in memory."""
    cost, pieces = StageCost(*estimates.table(lanes)), estimates.pieces
    yield tuple(pieces * each // count for each in range(1, count))
    for size in (cost.forward_work + cost.head_work + cost.backward_work, cost.memory_bytes):
        # For each end so far, the least that the largest stage before it can be, and the cuts that make it so.
        best: dict[int, tuple[float, tuple[int, ...]]] = {stop: (size[0, stop], ()) for stop in range(1, pieces + 1)}
        for done in range(1, count):
            best = {
                stop: min((max(best[cut][0], size[cut, stop]), (*best[cut][1], cut)) for cut in range(done, stop))
                for stop in range(done + 1, pieces + 1)
            }
        yield best[pieces][1]


def _stages(estimates: Estimates, lanes: int, cuts: Sequence[int]) -> StageCost:
    starts, stops = zip(*pairwise((0, *cuts, estimates.pieces)), strict=True)
    return StageCost(*estimates.table(lanes)[:, starts, stops])
