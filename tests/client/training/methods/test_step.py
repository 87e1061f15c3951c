"""Dropout, accumulation and recomputation, through job files."""

import numpy as np
import pytest

from assay.config.job_file import load_job
from assay.training.compile_job import compile_job
from assay_engine.commitments import state_root
from assay_engine.reference import ReferenceBackend
from assay_engine.validation import cost_of
from assay_protocol.computation import Computation, ExactMachine
from helpers.tiny_jobs import CONFIG, write_job

BACKEND = ReferenceBackend()
DROPPING = CONFIG | {"attention_dropout": 0.3}


def job(folder, config=CONFIG, **options):
    return compile_job(load_job(write_job(folder, config, **options)))


def step_of(compiled):
    return compiled.lanes.recipe.stages[1][0]


def first_task(compiled, steps=None, placed_as=0):
    """It may take the position in the job of another task."""
    own, placed = (compiled.plan.tasks[each].inputs for each in (0, placed_as))
    inputs = [compiled.plan_builder.given(placed_as, each) for each in (*own[:2], *placed[2:])]
    computation = Computation.of(compiled.lanes.recipe.stages, inputs, presence=-1)
    return ExactMachine(BACKEND).advance(computation, [], range(steps or computation.steps))


def test_dropout_changes_training_and_not_evaluation(tmp_path):
    plain, dropping = job(tmp_path), job(tmp_path, DROPPING)
    assert state_root(first_task(plain)) != state_root(first_task(dropping))
    assert plain.held_out_loss(BACKEND, plain.first_weights) == dropping.held_out_loss(BACKEND, plain.first_weights)


def test_adapters_have_their_own_dropout(tmp_path):
    plain, dropping = (job(tmp_path, model={"lora_rank": 2, "lora_dropout": chance}) for chance in (0, 0.5))
    assert state_root(first_task(plain)) != state_root(first_task(dropping))


def test_every_seed_lane_round_and_step_draws_its_own_masks(tmp_path):
    # The batches are all alike and the weights all but still, so only the masks can move the loss.
    jobs = [job(tmp_path, DROPPING, text="a" * 20, learning_rate=1e-30, rounds=4, seed=seed) for seed in (0, 1)]
    assert jobs[0].plan.rule.repeats
    tasks = [(each, task.index) for each in jobs for task in each.plan.tasks if not task.quorum]
    assert len({float(first_task(each, 2, task)[2][1]) for each, task in tasks}) == len(tasks) == 16
    losses = np.diff([first_task(jobs[0], steps)[2][1] for steps in (1, 2, 3, 4)])
    assert np.diff(np.sort(losses)).min() > 1e-5


def test_accumulation_weighs_batches_by_their_counted_targets(tmp_path):
    options = {"text": "abcde", "data": {"train": ["text.txt"] * 9 + ["more.txt"]}, "steps": 1, "method": "lofi"}
    (tmp_path / "more.txt").write_text("xyz" * 25)
    whole, parts = job(tmp_path, batch_size=6, **options), job(tmp_path, batch_size=1, accumulation=6, **options)
    # The first moments are a tenth of the clipped gradient.
    expected, actual = (np.concatenate([x.ravel() for x in first_task(each)[1][:12]]) for each in (whole, parts))
    assert np.linalg.norm(actual - expected) < 1e-3 * np.linalg.norm(expected)


def test_accumulation_needs_the_memory_of_about_one_batch(tmp_path):
    one, many = (step_of(job(tmp_path, batch_size=64, accumulation=count)) for count in (1, 100))
    assert cost_of(many).peak_bytes < 1.1 * cost_of(one).peak_bytes


@pytest.mark.parametrize("model", [{}, {"lora_rank": 2}], ids=["full", "lora"])
def test_recomputation_gives_the_same_bits_in_less_memory(tmp_path, model):
    config = DROPPING | {"num_hidden_layers": 4, "vocab_size": 256}
    options = {"model": model, "data": {"sequence_length": 64}, "steps": 1, "batch_size": 8}
    keeping, recomputing = (job(tmp_path, config, recompute=choice, **options) for choice in (False, True))
    assert state_root(first_task(keeping)) == state_root(first_task(recomputing))
    before, after = cost_of(step_of(keeping)), cost_of(step_of(recomputing))
    assert after.peak_bytes < 0.7 * before.peak_bytes
    assert after.products < 1.6 * before.products
    specs = [[step_of(x).body[index].spec for index in x.lanes.gradient_indices] for x in (keeping, recomputing)]
    assert specs[0] == specs[1]


@pytest.mark.parametrize("optimiser", ["adamw", "muon"])
def test_no_false_carry_makes_a_task_independent_of_its_gradients(tmp_path, optimiser):
    compiled = job(tmp_path, optimiser=optimiser)

    def moments_after(task):
        inputs = [compiled.plan_builder.given(task, each) for each in compiled.plan.tasks[task].inputs]
        inputs[1] = [np.full_like(each, 1e38) for each in inputs[1]]
        computation = Computation.of(compiled.lanes.recipe.stages, inputs, presence=-1)
        return ExactMachine(BACKEND).advance(computation, [], range(2))[1]

    # The first two lanes differ only in their rows.
    assert state_root([moments_after(0)]) != state_root([moments_after(1)])
