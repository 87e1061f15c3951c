"""The planner's search, its forecast and its repairs, on made-up costs and simulated networks."""

import math
from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from assay.bench.placement import every_shape, exhaustive, round_robin, uneven_network
from assay.config.job_file import MAX_LANE_TASKS, TrainingTable
from assay.training.placement.links import LinkMatrix, links_between
from assay.training.placement.planner import NoLayoutError, PipelineLayout, Planner, with_layout
from assay.training.placement.repair import MAX_MOVES, repair
from assay.training.placement.round_time import times_of, timing_of
from assay.training.placement.search import PipelineShape, search
from assay.training.placement.stage_costs import Estimates, RoundSchedule, StageCost, extended, stages_of

GB = 1e9
SWARM = TrainingTable(method="swarm")


def made_up(work, memory_bytes, schedule, signal_bytes=1e7, update_bytes=1e8):
    """Each piece has its own forward work and memory."""
    work, memory_bytes, tables = np.array(work, float), np.array(memory_bytes, float), []
    for lanes in (1, 2, 3):
        merges = lanes * (lanes > 1)
        passes = work, 0 * work, 3 * work, work / 20, merges * work / 50
        sizes = 0 * work, 0 * work, update_bytes * (lanes > 1) + 0 * work
        singles = np.array([*passes, *sizes, memory_bytes, memory_bytes / 2, merges * memory_bytes / 4]).T
        cost = StageCost(*(table := extended(singles, singles[:-1] + singles[1:], schedule.is_tied)))
        cost.sent_bytes[:] = cost.returned_bytes[:] = signal_bytes
        cost.head_work[0] = schedule.is_tied * 2 * work[0]
        tables.append(table)
    return Estimates(schedule, tuple(range(1, len(work))), np.array(tables))


def random_case(seed, machines, pieces):
    random = np.random.default_rng(seed)
    schedule = RoundSchedule(int(random.choice([1, 5, 40])), int(random.choice([1, 2, 8])), bool(seed % 2))
    sizes = 10 ** random.uniform(6, 8), 10 ** random.uniform(6, 9)
    estimates = made_up(random.uniform(300, 3000, pieces), random.uniform(0.5, 1.5, pieces) * GB, schedule, *sizes)
    return estimates, uneven_network(seed, machines, 3, (GB, max(1, pieces * random.uniform(0.4, 1)) * GB))


def network_of(memory_gb, speeds=None, sites=None):
    """Sites are 100 ms and 10 Mbit/s apart."""
    count = len(memory_gb)
    sites, names = sites or "a" * count, tuple(map(str, range(count)))
    is_apart = np.not_equal.outer(list(sites), list(sites))
    links = links_between(np.full(count, 1000.0), 100.0 * is_apart, np.where(is_apart, 10.0, math.inf))
    return LinkMatrix(
        names, tuple(sites), np.array(memory_gb) * GB, np.array(speeds or [100] * count, float), *links, 0
    )


def searched(estimates, network):
    return search(estimates, network, [PipelineShape(*each) for each in every_shape(estimates, len(network))])


def gaps_of(seeds, machines, pieces):
    for estimates, network in (random_case(seed, machines, pieces) for seed in seeds):
        found, best = searched(estimates, network), exhaustive(estimates, network)
        assert (found is None) == (best == math.inf)
        if found:
            stages = stages_of(estimates.table(len(found.grid)), estimates.sizes_at(found.cuts))
            assert len(set(found.grid.ravel())) == found.grid.size
            assert (stages.memory_bytes <= network.memory_bytes[found.grid]).all()
            yield (
                PipelineLayout(network, estimates.schedule, found.cuts, stages, found.grid).round_s
                / len(found.grid)
                / best
            )


@pytest.mark.parametrize(
    ("seeds", "machines", "pieces"),
    [(range(12), 6, 6), pytest.param(range(100, 130), 7, 8, marks=pytest.mark.full)],
)
def test_it_is_within_a_tenth_of_exhaustive_search(seeds, machines, pieces):
    ratios = list(gaps_of(seeds, machines, pieces))
    assert len(ratios) > 0.7 * len(seeds)
    assert 1 - 1e-9 < min(ratios) <= max(ratios) < 1.1


def test_round_robin_is_not_and_never_beats_exhaustive_search():
    cases = [random_case(seed, 5, 5) for seed in range(8)]
    pairs = [(round_robin(*case, range(5)), exhaustive(*case)) for case in cases]
    ratios = [dealt / best for dealt, best in pairs if dealt < math.inf]
    assert min(ratios) > 1 - 1e-9
    assert np.median(ratios) > 1.1


def test_round_robin_is_as_good_as_any_among_equal_machines():
    case = made_up([1000] * 6, [GB] * 6, RoundSchedule(5, 4, False)), network_of([2] * 6)
    assert round_robin(*case, range(6)) == pytest.approx(exhaustive(*case))


def test_a_quicker_machine_gets_more_blocks():
    estimates = made_up([1000] * 8, [GB] * 8, RoundSchedule(1, 64, False), signal_bytes=0)
    found = searched(estimates, network_of([7, 7], speeds=[300, 100]))
    # A wave then takes 40 s and 70 s. Any other choice has a stage of 80 s or more.
    assert (found.grid.tolist(), found.cuts) == ([[1, 0]], [1])


@pytest.mark.parametrize(("signal_bytes", "update_bytes", "together"), [(1e8, 1e3, "lanes"), (1e3, 1e8, "stages")])
def test_whichever_sends_more_stays_within_a_site(signal_bytes, update_bytes, together):
    estimates = made_up([1e5] * 2, [GB] * 2, RoundSchedule(1, 1, False), signal_bytes, update_bytes)
    network = network_of([1.5] * 4, sites="abba")
    sites = np.array(network.sites)[searched(estimates, network).grid]
    assert sorted(map("".join, sites if together == "lanes" else sites.T)) == ["aa", "bb"]


@pytest.mark.parametrize(("stages", "waves", "is_tied"), list(product((2, 3, 5), (1, 2, 7), (False, True))))
def test_the_forecast_is_that_of_following_every_wave(stages, waves, is_tied):
    estimates, network = random_case(stages * waves, stages, stages)
    schedule, cost = RoundSchedule(3, waves, is_tied), stages_of(estimates.table(1), np.ones(stages, int))
    cost = cost._replace(forward_work=np.random.default_rng(waves).uniform(0, 9000, stages))
    works, spans = (cost.forward_work, cost.head_work, cost.backward_work), range(stages - 1 + is_tied)
    passes = [*((x, 0) for x in spans), (0, 1) if is_tied else (stages - 1, 2), *((x, 2) for x in reversed(spans))]
    free, arrivals = [0.0] * stages, [0.0] * waves
    for (stage, kind), (after, _) in zip(passes, [*passes[1:], passes[-1]], strict=True):
        link_free, size = 0.0, (cost.returned_bytes if kind else cost.sent_bytes)[stage]
        for wave in range(waves):
            free[stage] = max(free[stage], arrivals[wave]) + works[kind][stage] / network.speeds[stage] + network.task_s
            link_free = max(link_free, free[stage]) + size * network.byte_s[stage, after]
            arrivals[wave] = link_free + network.latency_s[stage, after]
    step_s = max(free) + max(network.latency_s[0] + cost.update_work / network.speeds + network.task_s)
    assert timing_of(schedule, times_of(cost, network, np.arange(stages)[None])).round_s == pytest.approx(3 * step_s)


def fewest_moves(needs, network, grid, lost):
    def fits(new):
        held = [{stage for (_, stage), holder in np.ndenumerate(new) if holder == x} for x in range(len(network))]
        return all(sum(needs[x] for x in own) <= room for own, room in zip(held, network.memory_bytes, strict=True))

    others = [each for each in range(len(network)) if each != lost]
    grids = [new for each in product(others, repeat=grid.size) if fits(new := np.reshape(each, grid.shape))]
    return min(((new != grid).sum() for new in grids), default=None), grids


def test_a_repair_fits_and_moves_as_few_stages_as_any():
    counts = set()
    for seed in range(40):
        random, shape = np.random.default_rng(seed), (2, 2) if seed < 4 else (1, 4)
        needs, grid = random.uniform(1, 3, shape[1]), np.arange(4).reshape(shape)
        network = network_of([*(needs * random.uniform(1, 1.8, shape)).ravel(), random.uniform(0.5, 2.5)])
        estimates = made_up([1000] * shape[1], needs * GB, RoundSchedule(2, 2, False))
        stages, lost = stages_of(estimates.table(shape[0]), np.ones(shape[1], int)), seed % 4
        found = repair(estimates.schedule, stages, network, grid, lost)
        least, fitting = fewest_moves(needs * GB, network, grid, lost)
        counts.add(least)
        if least is None or least > MAX_MOVES:
            assert found is None
        else:
            assert (found.grid != grid).sum() == least
            assert any((found.grid == each).all() for each in fitting)
    assert {None, 1, 2, 3} <= counts


@pytest.mark.parametrize(("spare_speed", "taker", "slowdown"), [(100, 4, 1), (10, 2, 2)])
def test_a_spare_steps_in_unless_sharing_a_machine_is_quicker(spare_speed, taker, slowdown):
    estimates = made_up([1000, 1], [GB] * 2, RoundSchedule(9, 1, False), 0, 0)
    network, grid = network_of([1] * 5, speeds=[100] * 4 + [spare_speed]), np.arange(4).reshape(2, 2)
    layout = PipelineLayout(network, estimates.schedule, [1], stages_of(estimates.table(2), np.ones(2, int)), grid)
    found = layout.repairs()[0]
    assert found.grid.tolist() == [[taker, 1], [2, 3]]
    assert found.round_s == pytest.approx(slowdown * layout.round_s, rel=0.01)


class Underestimated:
    def __init__(self, factor):
        self._factor, self._estimates = factor, made_up([1000] * 4, [GB] * 4, RoundSchedule(5, 1, False))

    def estimates(self):
        return self._estimates

    def measure(self, lanes, cuts):
        cost = stages_of(self._estimates.table(lanes), self._estimates.sizes_at(cuts))
        return cost._replace(pass_memory_bytes=cost.pass_memory_bytes * self._factor)


def test_a_layout_that_only_seemed_to_fit_is_not_offered():
    network = network_of([2.1] * 4)
    assert Planner(Underestimated(1), SWARM).best(network).grid.shape == (2, 2)
    assert Planner(Underestimated(1.1), SWARM).best(network).grid.shape == (1, 4)
    with pytest.raises(NoLayoutError, match="no layout was found that fits"):
        Planner(Underestimated(2.2), SWARM).best(network)


def test_it_offers_no_more_lanes_than_a_job_may_have_tasks_for():
    training, network = TrainingTable(method="swarm", steps=5, rounds=MAX_LANE_TASKS // (2 * 35)), network_of([9] * 6)
    assert Planner(Underestimated(1), SWARM).best(network).grid.shape == (3, 2)
    assert Planner(Underestimated(1), training).best(network).grid.shape == (2, 2)
    assert Planner(Underestimated(1), SWARM, max_lanes=1).best(network).grid.shape == (1, 2)
    with pytest.raises(ValueError, match="tasks"):
        with_layout(training, 3, 2)


def test_fresh_layouts_lose_the_machines_that_matter_most_until_none_fits():
    network = replace(network_of([1, 3, 1, 2, 1]), names=tuple("abcde"))
    layouts, left = Planner(Underestimated(1), SWARM).layouts(network, 8, lambda line: None)
    assert [each.network.names for each in layouts] == [tuple("abcde"), tuple("acde")]
    assert left.names == tuple("ace")


def test_a_better_layout_that_turns_up_for_fewer_machines_is_used_for_all():
    class Unlucky(Planner):
        def best(self, network):
            return super().best(network.only([0, 1]) if len(network) == 5 else network).among(network)

    layouts, _ = Unlucky(Underestimated(1), SWARM).layouts(network_of([2] * 5), 1, lambda line: None)
    assert [(len(each.network), each.grid.shape) for each in layouts] == [(5, (2, 2)), (4, (2, 2))]
    assert {layouts[0].network.names[each] for each in layouts[0].grid.ravel()} - set(layouts[1].network.names)
