"""The learning rate follows the kind of training, and a run that goes wrong says so."""

import json
import re

import pytest
import torch

import assay
from assay.config.job_file import load_job
from assay.data.sources import check_sources
from assay.market import job_terms
from assay.market.prepared_job import prepare_job
from assay.models.loading import load_model
from assay.training.compile_job import compile_job
from assay.training.default_rates import FULL, LORA
from assay.training.loss_warnings import curve_warnings
from helpers.command_line import User
from helpers.tiny_jobs import write_job

ADAPTERS = {"lora": {"lora_rank": 2}, "large lora": {"lora_rank": 2, "lora_alpha": 64}}


def job_of(folder, kind, **training):
    """With no learning rate, unless one is given."""
    if kind != "scratch":
        load_model(load_job(write_job(folder))).module.save_pretrained(folder / "model")
    path = write_job(folder, model=ADAPTERS.get(kind), **training)
    if "learning_rate" not in training:
        path.write_text(re.sub("learning_rate.*\n", "", path.read_text()))
    return load_job(path)


@pytest.mark.parametrize(
    ("kind", "keys", "rate"),
    [
        ("scratch", {}, 3e-4),
        ("scratch", {"optimiser": "sgd"}, 0.1),
        ("full", {}, 2e-5),
        ("full", {"method": "sparseloco"}, 2e-5),
        ("full", {"optimiser": "sgd"}, 0.1),
        ("full", {"learning_rate": 3e-4}, 3e-4),
        ("lora", {}, 1e-3),
        ("large lora", {}, 3e-4),
    ],
)
def test_the_manifest_has_the_rate_that_the_plan_uses(tmp_path, kind, keys, rate):
    job = job_of(tmp_path / "default", kind, **keys)
    order = prepare_job(job, check_sources(job), job_terms.FULL_REPLAY, lambda _: None)
    assert order.manifest.settings["learning_rate"] == rate
    stated = compile_job(job_of(tmp_path / "stated", kind, **keys | {"learning_rate": rate}))
    assert order.compiled.plan.root == stated.plan.root


@pytest.mark.parametrize(
    ("kind", "keys", "is_warned"),
    [
        ("full", {"learning_rate": 1e-3}, True),
        ("full", {"learning_rate": 3e-4}, True),
        ("full", {"learning_rate": 1e-4}, False),
        ("full", {}, False),
        ("full", {"optimiser": "sgd"}, False),
        ("lora", {"learning_rate": 1e-3}, False),
        ("lora", {"learning_rate": 1e-2}, True),
        ("scratch", {"learning_rate": 1e-2}, False),
    ],
)
def test_a_rate_that_is_far_too_high_is_pointed_out_before_training(tmp_path, kind, keys, is_warned):
    warnings = assay.check_job(job_of(tmp_path, kind, **keys)).warnings
    assert any("learning_rate" in each and "too high" in each for each in warnings) == is_warned


def test_following_the_comment_that_init_writes_gives_the_rate_for_every_weight(tmp_path):
    job_of(tmp_path, "full")
    path = assay.init_job(tmp_path / "text.txt", tmp_path / "new.toml", str(tmp_path / "model")).path
    assert compile_job(load_job(path)).job.training.learning_rate == LORA.default
    path.write_text(re.sub("(?m)^lora_rank.*\n", "", path.read_text()))
    assert compile_job(load_job(path)).job.training.learning_rate == FULL.default


@pytest.mark.parametrize(("rate", "words"), [(0.01, None), (3, "worse"), (1e38, "diverged")])
def test_a_run_that_goes_wrong_says_so(tmp_path, rate, words):
    path, user = write_job(tmp_path, learning_rate=rate, method="lofi"), User(tmp_path)
    warnings, text = assay.run_job(path).warnings, user.run("job", "run", path, "--backend", "cpu")
    assert json.loads(user.run("job", "run", path, "--backend", "cpu", "--json").out)["warnings"] == warnings
    if words is None:
        assert not any("learning_rate" in each for each in warnings)
        assert not re.search("worse|diverged", text.out.lower())
    else:
        assert words in warnings[-1]
        assert words in text.out.lower()
        assert text.err.splitlines()[-1] == f"warning: {warnings[-1]}"


def test_a_run_that_diverges_says_so_with_no_held_out_loss(tmp_path, monkeypatch):
    monkeypatch.setattr("assay.training.job_compiler.CompiledJob.held_out_loss", lambda *_: float("nan"))
    assert "diverged" in assay.run_job(write_job(tmp_path, learning_rate=1e38, method="lofi")).warnings[-1]


@pytest.mark.parametrize(("rate", "words"), [(0.01, []), (100, ["worse"])])
def test_a_module_that_is_made_worse_in_its_only_task_says_so(rate, words):
    with assay.ExactInit(0):
        module = torch.nn.Linear(4, 1)
    rows = torch.linspace(-1, 1, 64).reshape(16, 4)
    training = assay.Training(method="lofi", rounds=1, steps=4, learning_rate=rate)
    run = assay.compile_module(module, lambda each, x: (each(x) - 1).square().mean(), [rows], training).run()
    assert re.findall("worse|diverged", " ".join(run.warnings)) == words


@pytest.mark.parametrize(
    ("losses", "words"),
    [
        ([], []),
        ([2.0], []),
        ([2.0, 1.5, 1.6, 1.4], []),
        ([2.0, 2.1], []),
        ([2.0, 1.9, 1.8, 1.7, 1.6, 1.5, 1.4, 2.4], []),
        ([2.0, None, 1.5], []),
        ([1.5, 2.0, 2.4, 2.6], ["worse"]),
        ([2.0, None], ["diverged"]),
    ],
)
def test_a_networks_training_losses_tell_a_rise_from_noise(losses, words):
    assert re.findall("worse|diverged", " ".join(curve_warnings(losses))) == words
