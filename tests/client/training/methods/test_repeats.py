"""A plan lists a few rounds and repeats them by a rule. That changes neither its tasks nor what they compute."""

from functools import partialmethod

import pytest

from assay.config.job_file import MAX_LANE_TASKS, TrainingTable, load_job
from assay.config.method_defaults import METHODS, UNSPLIT
from assay.data.sources import check_sources
from assay.market.job_terms import FULL_REPLAY
from assay.market.manifest import Manifest
from assay.market.prepared_job import prepare_job
from assay.training.compile_job import compile_job
from assay.training.methods.parts.sync_intervals import Timeline
from assay.training.plans.local_runner import run_plan
from assay_engine.commitments import state_root
from assay_protocol.plan import Plan
from helpers.in_process_market import honest
from helpers.tiny_jobs import CONFIG, write_job
from helpers.toy_problem import Toy, toy_plan

LAYERS = CONFIG | {"num_hidden_layers": 2}


def list_every_round(monkeypatch):
    monkeypatch.setattr(Timeline, "__init__", partialmethod(Timeline.__init__, lists_all=True))


def account_of(plan_builder, outcome):
    """Each task's label, place, edges and terms, the roots of all that the tasks output, and where the results are."""
    roots, lanes = [], outcome.lanes
    run = run_plan(plan_builder, honest(), outcome.model, lambda _, outputs: roots.append(state_root(outputs)))
    tasks = [(x.reads, x.work, x.exposure, x.continues, x.quorum) for x in plan_builder.plan().tasks]
    listed = plan_builder.labels, plan_builder.places, outcome.updates, lanes.tasks, lanes.losses
    return tasks, roots, run.root, outcome.model, *map(list, listed)


@pytest.mark.parametrize(
    "options",
    [
        *({"method": each} for each in UNSPLIT if each != "powersgd"),
        {"method": "lofi", "lanes": 1},
        {"method": "diloco", "lanes": 4, "fan_in": 2, "accumulation": 2},
        {"method": "streaming-diloco", "steps": 3, "fragments": 2},
    ],
    ids=str,
)
def test_a_rule_gives_the_tasks_and_the_roots_of_the_plan_written_out(options, monkeypatch):
    options = {"lanes": 2, "rounds": 6, "steps": 1 if options["method"] in ("ddp", "demo") else 2} | options
    ruled = toy_plan(Toy([(16, 16)]), **options)[:2]
    list_every_round(monkeypatch)
    written = toy_plan(Toy([(16, 16)]), **options)[:2]
    assert ruled[0].rule.repeats >= 2
    assert not written[0].rule.repeats
    assert account_of(*ruled) == account_of(*written)


def check_covered_plans(ruled, written):
    """A leaf's stake covers the work after its first task, so that of a later one may be more than it needs."""
    assert ruled[0].rule.repeats >= 1
    (tasks, *rest), (written_tasks, *written_rest) = account_of(*ruled), account_of(*written)
    assert rest == written_rest
    for (*ours, exposure, continues, quorum), theirs in zip(tasks, written_tasks, strict=True):
        assert (*ours, continues, quorum) == (*theirs[:2], *theirs[3:])
        assert exposure >= theirs[2]


def test_so_does_that_of_powersgd(monkeypatch):
    ruled = toy_plan(Toy([(16, 16)]), method="powersgd", lanes=2, rounds=2, steps=3)[:2]
    list_every_round(monkeypatch)
    check_covered_plans(ruled, toy_plan(Toy([(16, 16)]), method="powersgd", lanes=2, rounds=2, steps=3)[:2])


@pytest.mark.parametrize(("lanes", "rounds"), [(1, 3), pytest.param(2, 5, marks=pytest.mark.full)])
def test_so_does_that_of_a_pipeline(tmp_path, monkeypatch, lanes, rounds):
    job = write_job(tmp_path, LAYERS, method="swarm", lanes=lanes, rounds=rounds, steps=2, accumulation=2, waves=2)
    ruled = compile_job(load_job(job))
    list_every_round(monkeypatch)
    written = compile_job(load_job(job))
    check_covered_plans(*((each.plan_builder, each.outcome) for each in (ruled, written)))


@pytest.mark.parametrize("method", UNSPLIT)
def test_what_a_job_publishes_does_not_grow_with_its_rounds(method):
    def published(rounds):
        plan_builder = toy_plan(Toy([(16, 16)]), method=method, rounds=rounds, steps=2)[0]
        plan = plan_builder.plan()
        assert Plan.decode(plan.encode()).with_rule(plan.rule, len(plan.tasks)) == plan
        assert len(plan.tasks) >= 3 * rounds
        constants = sum(each.nbytes for bundle in plan_builder.constants.values() for each in bundle)
        return len(plan.encode()), len(plan_builder.programs), constants

    assert published(10) == published(100_000)


def test_a_manifest_lists_the_leaves_and_places_every_task(tmp_path, monkeypatch):
    def manifest():
        job = load_job(write_job(tmp_path, method="streaming-diloco", fragments=2, rounds=7))
        written = prepare_job(job, check_sources(job), FULL_REPLAY, lambda _: None).manifest.model_dump_json()
        return Manifest.model_validate_json(written)

    ruled = manifest()
    list_every_round(monkeypatch)
    written = manifest()
    assert (len(ruled.leaf_spots), len(written.leaf_spots)) == (3 * 2 * 3, 7 * 2 * 3)
    assert list(ruled.spots) == written.leaf_spots
    assert (ruled.rounds, ruled.model) == (written.rounds, written.model)
    assert ruled.rounds == 14
    for rule in ([0, 19, 1], [6, 6, 1 << 23]):
        with pytest.raises(ValueError, match="its rule"):
            Manifest.model_validate(ruled.model_dump() | {"rule": rule})


@pytest.mark.parametrize("lanes", [1, 2, 1000])
@pytest.mark.parametrize("method", UNSPLIT)
def test_the_longest_job_that_a_file_may_ask_for_has_a_valid_plan(method, lanes):
    options = {"method": method, "lanes": lanes, "steps": 2}
    rounds = MAX_LANE_TASKS // lanes // METHODS[method].tasks(TrainingTable(**options))
    assert len(toy_plan(Toy([(4, 4)]), rounds=rounds, **options)[0].plan().tasks) > 0.99 * MAX_LANE_TASKS
    with pytest.raises(ValueError, match=r"5,?500,?000"):
        TrainingTable(rounds=rounds + 1, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "dmoe", "rounds": 20_000}, "80,000 tasks, and may have 65,536"),
        ({"method": "dipaco", "rounds": 1000, "steps": 20_000}, "268,435,456 rows"),
        ({"method": "swarm", "lanes": 200, "steps": 10, "rounds": 100}, "112,000 tasks up to round 8"),
    ],
)
def test_what_a_plan_must_list_has_lower_limits(options, message):
    with pytest.raises(ValueError, match=message):
        TrainingTable(**options)
