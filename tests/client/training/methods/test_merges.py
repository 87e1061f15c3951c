"""What a merge does with the updates that it is given, in one task or in a tree."""

import numpy as np
import pytest

from assay.config.job_file import load_job
from assay.config.method_defaults import MAX_FAN_IN
from assay.training.compile_job import compile_job
from assay.training.learning_rate_schedule import learning_rates
from assay.training.methods.parts.position import SCHEDULE_SPECS
from assay.training.plans.local_runner import run_plan
from assay.util.defaults import MAX_LANES
from assay.util.errors import InputError
from assay_engine.backends import open_backend
from assay_engine.commitments import bundle_root
from assay_protocol.computation import Computation, ExactMachine
from assay_protocol.plan import MAX_INPUTS, Plan
from assay_protocol.task import Need, Origin
from helpers.tiny_jobs import write_job

ABSENT = None
RATE, MOMENTUM = np.float32(0.7), np.float32(0.9)


@pytest.fixture(scope="module", params=["reference", "cpu"])
def machine(request):
    return ExactMachine(open_backend(request.param))


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    jobs = {}

    def compiled(lanes, fan_in=MAX_FAN_IN, **training):
        key = (lanes, fan_in, *training.items())
        if key not in jobs:
            outer = {"outer_learning_rate": 0.7, "outer_momentum": 0.9, "bits": 32}
            path = write_job(tmp_path_factory.mktemp("job"), lanes=lanes, **outer | training)
            jobs[key] = compile_job(load_job(path), fan_in=fan_in)
        return jobs[key]

    return compiled


def flat(bundle):
    return np.concatenate([each.ravel() for each in bundle])


def norm(vector):
    return np.linalg.norm(vector.astype(np.float64))


def least_median(compiled, merge, round_):
    """A merge's schedule holds the floor for a walk of length 1."""
    training, schedule = compiled.job.training, compiled.plan_builder.constants[merge.inputs[-2].root]
    return float(schedule[len(SCHEDULE_SPECS)]) * norm(learning_rates(training).reshape(training.rounds, -1)[round_])


class Round:
    """The first round's merges, on updates of the test's choosing. Each is one vector, or ABSENT."""

    def __init__(self, compiled, machine):
        self.compiled, self.machine, self.random = compiled, machine, np.random.default_rng(0)
        self.weights = flat(compiled.first_weights)
        self.velocity = self.update(1)
        after = list(compiled.plan_builder.labels).index("round 2, lane 1")
        self.tasks = [compiled.plan.tasks[each] for each in range(compiled.job.training.lanes, after)]
        self.least_median = least_median(compiled, self.tasks[0], 0)

    def update(self, length):
        direction = self.random.normal(size=self.weights.shape)
        return (direction * (length / norm(direction))).astype(np.float32)

    def bundle(self, vector):
        specs = self.compiled.lanes.weight_specs
        parts = np.split(vector, np.cumsum([spec.count for spec in specs])[:-1])
        return [part.reshape(spec.shape) for part, spec in zip(parts, specs, strict=True)]

    def merge(self, updates, velocity=None):
        """The new weights and the new momentum."""
        plan_builder = self.compiled.plan_builder
        made = {lane: [self.bundle(each)] for lane, each in enumerate(updates) if each is not ABSENT}
        for task in self.tasks:
            is_made = [each.origin is Origin.OUTPUT and each.source in made for each in task.inputs]
            pairs = list(zip(task.inputs, is_made, strict=True))
            inputs = [made[x.source][x.output] if found else plan_builder.given(task.index, x) for x, found in pairs]
            presence = sum((found or each.origin is not Origin.OUTPUT) << at for at, (each, found) in enumerate(pairs))
            if task is self.tasks[-1]:
                inputs[1] = self.bundle(self.velocity if velocity is None else velocity)
            computation = Computation.of(plan_builder.recipes[task.recipe].stages, inputs, presence)
            outputs = made[task.index] = self.machine.advance(computation, [], range(1))
        return [flat(each) for each in outputs]

    def mean(self, updates):
        """From rest, the new momentum is the mean that the merge took."""
        return self.merge(updates, np.zeros_like(self.velocity))[1]

    def plain(self, updates):
        """A merge with no guard, in single precision."""
        mean = sum(updates[1:], updates[0]) / np.float32(len(updates))
        velocity = self.velocity * MOMENTUM + mean
        return [self.weights - (mean + velocity * MOMENTUM) * RATE, velocity]


def assert_same_bits(actual, expected):
    assert bundle_root(actual) == bundle_root(expected)


def assert_near(actual, expected):
    assert norm(actual - expected) < 1e-5 * norm(expected)


@pytest.mark.parametrize("lengths", [[1e6], [1e-9], [10, 19.9], [10, 1, 19.9], [10, 19, 0, 11]])
def test_lone_and_ordinary_updates_keep_their_bits(job, machine, lengths):
    round_ = Round(job(4), machine)
    updates = [round_.update(each) for each in lengths]
    assert_same_bits(round_.merge([ABSENT] * (4 - len(updates)) + updates), round_.plain(updates))


def test_a_job_of_one_lane_clips_nothing(job, machine):
    round_ = Round(job(1), machine)
    update = round_.update(1e6)
    assert_same_bits(round_.merge([update]), round_.plain([update]))


@pytest.mark.parametrize("place", [0, 9000, -1])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 3e38, 2e19])
def test_an_update_with_no_finite_norm_is_as_if_absent(job, machine, value, place):
    round_ = Round(job(4), machine)
    first, bad, last, outlier = (round_.update(each) for each in (10, 10, 15, 1000))
    bad[place] = value
    assert_same_bits(round_.merge([first, bad, last, ABSENT]), round_.plain([first, last]))
    assert_same_bits(round_.merge([bad, bad, first, outlier]), round_.merge([ABSENT, ABSENT, first, outlier]))


@pytest.mark.parametrize("fan_in", [MAX_FAN_IN, 2])
@pytest.mark.parametrize("value", [np.nan, 3e38])
def test_with_every_update_dropped_nothing_moves(job, machine, fan_in, value):
    round_ = Round(job(4, fan_in), machine)
    bad = np.full_like(round_.weights, value)
    assert_same_bits(round_.merge([bad, bad, ABSENT, bad]), [round_.weights, round_.velocity])


@pytest.mark.parametrize(
    ("lengths", "clipped"),
    [
        ([10, 1000], [10, 20]),
        ([20.1, 10], [20, 10]),
        ([1e19, 10], [20, 10]),
        ([10, 1000, 12], [10, 24, 12]),
        ([10, 0, 12], [10, 0, 12]),
        ([500, 11, 10, 12], [22, 11, 10, 12]),
        ([1000, 10, 1000, 12, 11], [24, 10, 24, 12, 11]),
        ([10, 10, 10, 1000, 10], [10, 10, 10, 20, 10]),
        ([0, 10, 0, 12, 11], [0, 10, 0, 12, 11]),
    ],
    ids=str,
)
def test_an_outlier_is_cut_to_twice_the_median_of_the_others(job, machine, lengths, clipped):
    round_ = Round(job(5), machine)
    units = [round_.update(1) for _ in lengths]
    updates = [unit * np.float32(each) for unit, each in zip(units, lengths, strict=True)]
    expected = sum(unit * each for unit, each in zip(units, clipped, strict=True)) / len(units)
    assert_near(round_.mean(updates + [ABSENT] * (5 - len(updates))), expected)


@pytest.mark.parametrize("length", [0, 1e-30, 1e-4])
def test_one_of_two_lanes_cannot_shrink_the_other_to_nothing(job, machine, length):
    round_ = Round(job(2), machine)
    tiny, within, beyond = (round_.update(each) for each in (length, 1.9 * round_.least_median, 1000))
    assert_same_bits(round_.merge([tiny, within]), round_.plain([tiny, within]))
    assert_near(round_.mean([tiny, beyond]), (tiny + beyond * (2 * round_.least_median / 1000)) / 2)


def test_the_least_median_is_of_the_size_of_each_rounds_honest_updates(job):
    compiled, norms = job(2, rounds=4, steps=16), {}
    machine = ExactMachine(open_backend("cpu"))
    run_plan(
        compiled.plan_builder, machine, compiled.outcome.model, lambda t, x: norms.update({t.index: norm(flat(x[0]))})
    )
    for round_, merge in enumerate(list(compiled.plan.tasks)[2::3]):
        least = least_median(compiled, merge, round_)
        assert all(0.7 * least < norms[each.source] < 4 * least for each in merge.inputs[2:4])


def test_a_tree_weighs_each_group_by_the_updates_that_it_kept(job, machine):
    round_ = Round(job(8, fan_in=3), machine)
    a, b, c, d, outlier = (round_.update(each) for each in (10, 11, 12, 13, 2600))
    bad = a * np.float32(np.nan)
    assert_near(round_.mean([bad, bad, a, ABSENT, b, c, outlier, d]), (a + b + c + d + outlier / 100) / 5)
    for actual, expected in zip(round_.merge([a, b, c, d] * 2), round_.plain([a, b, c, d]), strict=True):
        assert_near(actual, expected)


def test_lanes_that_are_most_of_one_group_gain_no_more_than_twice_the_other_groups_norm(job, machine):
    round_ = Round(job(9, fan_in=3), machine)
    a, b, false = (round_.update(each) for each in (10, 12, 1e6))
    assert_near(round_.mean([false] * 3 + [a] * 3 + [b] * 3), (a + b + false * np.float32(24e-6)) / 3)


def test_groups_take_a_quorum_of_updates_and_what_follows_needs_every_group(job):
    compiled = job(8, fan_in=3)
    *groups, shard, last = (compiled.plan.tasks[each] for each in range(8, 13))
    names = [*(f"group {n} merge" for n in (1, 2, 3)), "shard 1 merge", "merge"]
    assert list(compiled.plan_builder.labels)[8:13] == [f"round 1, {each}" for each in names]
    offered = [[each.source for each in task.inputs if each.need is Need.OPTIONAL] for task in groups]
    assert (offered, [task.quorum for task in groups]) == ([[0, 1], [2, 3, 4], [5, 6, 7]], [2, 2, 2])
    edges = [(x.source, x.need, x.tolerant) for x in (*shard.inputs, *last.inputs) if x.origin is Origin.OUTPUT]
    assert edges == [(n, Need.REQUIRED, False) for n in (8, 9, 10, 11)]


def test_more_lanes_than_a_task_has_inputs_train_to_their_mean(job, machine):
    compiled, updates = job(MAX_INPUTS + 1, rounds=1, steps=1), []
    labels = list(compiled.plan_builder.labels)
    assert [label.endswith("merge") for label in labels] == [False] * 65 + [True] * 8
    assert sum("shard" in label for label in labels) > 1
    run = run_plan(compiled.plan_builder, machine, compiled.outcome.model, lambda _, x: updates.append(flat(x[0])))
    moved = flat(compiled.first_weights) - flat(run.bundle)
    assert_near(moved, np.mean(updates[:65], axis=0) * (1 + MOMENTUM) * RATE)


@pytest.mark.parametrize(("lanes", "merges"), [(MAX_FAN_IN, 1), (MAX_FAN_IN + 1, 7), (MAX_LANES, 73)])
def test_any_number_of_lanes_gives_a_valid_plan(job, lanes, merges):
    assert len(Plan.decode(job(lanes, rounds=1, steps=1).plan.encode()).tasks) == lanes + merges


@pytest.mark.parametrize(("lanes", "fan_in"), [(2, 0), (2, MAX_FAN_IN + 1), (60, 1)])
def test_a_fan_in_that_no_task_can_have_is_refused(job, lanes, fan_in):
    with pytest.raises(InputError, match=f"fan_in: with {lanes} lanes it must be from"):
        job(lanes, fan_in)
