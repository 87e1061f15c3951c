"""What a claim puts at stake, and how much work that pays to have done again."""

import pytest

from assay.config.job_file import DEFAULT_REPLAYED_SHARE, load_job
from assay.config.method_defaults import MAX_FAN_IN, UNSPLIT
from assay.market.job_terms import AuditSettings, draft_terms
from assay.training.compile_job import compile_job
from assay.training.methods.parts.sync_intervals import MAX_REDONE_LANES
from assay.training.plans.stakes import STAKE_PER_WORK
from assay_protocol.hardware import Hardware
from assay_protocol.task import Need, Origin
from helpers.tiny_jobs import CONFIG, write_job
from helpers.toy_problem import Toy, toy_plan

ROUND_S, SHAPES = 600, [(16, 16)] * 3
LAYERS = CONFIG | {"num_hidden_layers": 4}


@pytest.fixture
def fine_units(monkeypatch):
    """Tasks of different kinds then differ in work."""
    monkeypatch.setattr("assay_protocol.pricing.OPERATIONS_PER_UNIT", 10**6)


def terms_of(plan_builder):
    """At a price of 1, amounts are units of work."""
    return draft_terms(plan_builder, plan_builder.plan(), 1, AuditSettings(), 0)


def hours_locked(method, lanes, rounds):
    """The most that a lane, any task and a seat lock, in hours of a solver's pay, with ten-minute rounds."""
    options = {"method": method, "lanes": lanes, "steps": 20, "accumulation": 1000}
    one = toy_plan(Toy(SHAPES), **options | {"lanes": 1, "rounds": 1})[0]
    speed = sum(task.work for task, (_, lane) in zip(one.tasks, one.places, strict=True) if lane == 0) / ROUND_S
    hardware = Hardware(speed)
    assert hardware.paced.speed == speed
    plan_builder = toy_plan(Toy(SHAPES), hardware=hardware, rounds=rounds, **options)[0]
    plan = plan_builder.plan()
    own = max(
        x.exposure for x, (_, lane) in zip(plan.leaves, plan_builder.leaf_places, strict=True) if lane is not None
    )
    return [each / speed / 3600 for each in (own, plan.peak.exposure, terms_of(plan_builder).verifier_stake)]


@pytest.mark.parametrize("method", UNSPLIT)
def test_stakes_are_a_few_hours_pay_and_grow_with_neither_rounds_nor_lanes(method, fine_units):
    lane, merger, seat = found = hours_locked(method, MAX_FAN_IN, 2000)
    assert lane <= 10
    assert max(merger, seat) <= 24
    assert hours_locked(method, 2, 50) == found


@pytest.mark.full
def test_nor_do_they_with_a_tree_of_merges(fine_units):
    assert hours_locked("diloco", 1000, 5000) == hours_locked("diloco", 2, 1)


@pytest.mark.full
@pytest.mark.parametrize("stages", [2, 4])
def test_nor_do_a_pipelines_with_its_stages(tmp_path, stages):
    job = write_job(tmp_path, LAYERS, method="swarm", lanes=1, stages=stages, rounds=5000, steps=5, accumulation=32000)
    speed = compile_job(load_job(job)).plan.work // 5000 // stages // ROUND_S
    job.write_text(f"{job.read_text()}[hardware]\nspeed = {speed}\n")
    compiled = compile_job(load_job(job))
    assert compiled.plan_builder.hardware.paced.speed == speed
    assert 8 <= compiled.plan.peak.exposure / speed / 3600 <= 10


def test_the_burned_half_of_a_stake_deters_a_cheat_who_has_a_third_of_the_verifiers():
    assert STAKE_PER_WORK / 2 * DEFAULT_REPLAYED_SHARE * 2 / 3 > 1
    plan = toy_plan()[0].plan()
    assert min(each.exposure for each in plan.leaves) == STAKE_PER_WORK * plan.peak.work


def reopened_by(tasks, convicted):
    """The tasks that a conviction reopens, by the market's rules."""
    void, stale = {convicted}, set()
    for task in tasks[convicted + 1 :]:
        parents = [each for each in task.inputs if each.origin is Origin.OUTPUT]
        if any(each.source in void and each.need is not Need.OPTIONAL for each in parents):
            void.add(task.index)
        elif any(each.source in void | stale and not each.tolerant for each in parents):
            stale.add(task.index)
    return (void | stale) - {convicted}


def check_cover(plan_builder, holder_of):
    tasks, most = list(plan_builder.plan().tasks), 0
    fees = 2 * plan_builder.plan().peak.work
    for task in (each for each in tasks if holder_of(each.index) is not None):
        others = (x for x in reopened_by(tasks, task.index) if holder_of(x) not in (None, holder_of(task.index)))
        displaced = sum(tasks[each].work for each in others)
        assert task.exposure // 4 >= displaced + fees
        most = max(most, displaced)
    assert STAKE_PER_WORK * max(x.work for x in tasks) < max(x.exposure for x in tasks) < 4 * (1.2 * most + fees)


def test_where_no_edge_is_tolerant_a_stake_pays_for_the_others_work_in_a_short_job(fine_units):
    plan_builder = toy_plan(Toy(SHAPES), method="powersgd", rounds=6)[0]
    check_cover(plan_builder, lambda task: str(plan_builder.places[task][1]))


@pytest.mark.full
def test_so_does_that_of_a_pipelines_stage(tmp_path, fine_units):
    compiled = compile_job(load_job(write_job(tmp_path, LAYERS, method="swarm", lanes=1, rounds=8, steps=4)))
    stages, rule = compiled.outcome.lanes.leaf_stages, compiled.plan.rule
    check_cover(compiled.plan_builder, lambda task: stages[rule.leaf_index(task)])


@pytest.mark.parametrize(
    ("options", "redoes"),
    [
        *(({"method": each}, each not in ("lofi", "async-diloco", "powersgd")) for each in UNSPLIT),
        ({"method": "diloco", "lanes": 1}, False),
        ({"method": "diloco", "rounds": 1}, False),
        ({"method": "diloco", "lanes": MAX_REDONE_LANES}, True),
        ({"method": "diloco", "lanes": MAX_REDONE_LANES + 1}, False),
    ],
    ids=str,
)
def test_a_job_redoes_if_a_few_lanes_would_keep_work_from_spoiled_weights(options, redoes):
    assert bool(terms_of(toy_plan(Toy(SHAPES), **options)[0]).redo_tasks) == redoes


@pytest.mark.parametrize("lanes", [2, 3, MAX_REDONE_LANES])
@pytest.mark.parametrize("method", ["diloco", "streaming-diloco"])
def test_a_redo_reaches_as_far_as_a_stake_pays_for_the_other_lanes_and_two_audits(method, lanes, fine_units):
    plan_builder = toy_plan(Toy(SHAPES), method=method, lanes=lanes, rounds=20, steps=6)[0]
    plan, count = plan_builder.plan(), terms_of(plan_builder).redo_tasks
    tasks = [(task.work, lane) for task, (_, lane) in zip(plan.tasks, plan_builder.places, strict=True)]

    def dearest(count):
        spans = (tasks[first : first + count] for first in range(len(tasks)))
        return max(sum(work for work, lane in span if lane != cheat) for span in spans for cheat in range(lanes))

    compensation = min(each.exposure for each in plan.leaves) // 4
    assert compensation == 10 * plan.peak.work
    assert dearest(count) <= compensation - 2 * plan.peak.work < dearest(count + 1)


def test_a_private_job_does_not_redo(tmp_path):
    job = write_job(tmp_path, seed=6_150_273_948_816_305_427)
    assert compile_job(load_job(job)).plan_builder.redo_tasks
    job.write_text(job.read_text() + "[privacy]\n")
    assert not compile_job(load_job(job)).plan_builder.redo_tasks
