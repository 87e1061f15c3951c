"""An objective with no language model, tokenizer or corpus can be checked, trained and prepared for posting."""

import numpy as np
import pytest
import safetensors.numpy
import torch

import assay
from assay.config.job_file import load_job
from assay.data.sources import check_sources
from assay.market import job_terms
from assay.market.prepared_job import prepare_job
from assay.models.export import Package
from assay.training.custom_module import TensorWorkload
from assay.training.data_report import DataReport
from assay.training.objectives.registry import DEFAULT_OBJECTIVE, OBJECTIVES
from assay.training.objectives.training_setup import ModelOrigin, TrainingSetup
from assay_engine.commitments import bundle_root
from assay_engine.compiler.learner import Learner
from helpers.tiny_jobs import write_job

INPUTS = np.random.default_rng(0).standard_normal((32, 3), np.float32)
TARGETS = INPUTS.sum(1, keepdims=True)
DATA_ROOT = bundle_root([INPUTS, TARGETS])


class Regression(TrainingSetup):
    def __init__(self, job, _sources, _shown):
        report = DataReport(f"0x{DATA_ROOT.hex()}", 32, 96, 32, 0, 0, 0, 1.0, [], True, [])
        super().__init__(job, ModelOrigin("line", "scratch"), "points", report)

    @property
    def workload(self):
        line = torch.nn.Linear(3, 1, bias=False)
        torch.nn.init.zeros_(line.weight)
        return TensorWorkload(Learner(line, lambda model, x, y: (model(x) - y).square().mean()), [INPUTS, TARGETS])

    def package(self):
        return Package({"config.json": b"{}", "model.safetensors": safetensors.numpy.save({})}, ["weight"])

    def held_out_loss(self, _backend, weights):
        return float(np.square(INPUTS @ weights[0].T - TARGETS).mean())


@pytest.fixture
def job(tmp_path, monkeypatch):
    monkeypatch.setitem(OBJECTIVES, DEFAULT_OBJECTIVE, Regression)
    return load_job(write_job(tmp_path, rounds=2, steps=8, learning_rate=0.05))


def test_another_objective_is_prepared_for_posting(job):
    prepared = prepare_job(job, check_sources(job), job_terms.FULL_REPLAY, lambda _: None)
    manifest = prepared.manifest
    assert (manifest.name, manifest.tensors, manifest.rows) == ("line on points", {"weight": (1, 3)}, 32)
    assert len(manifest.spots) == len(prepared.plan.tasks)
    assert DATA_ROOT in [each.root for each in prepared.plan.tasks[0].inputs]


def test_another_objective_is_checked_trained_and_saved(job, tmp_path):
    assert assay.check_job(job).rows == 32
    report = assay.run_job(job, tmp_path / "out")
    assert report.eval_loss_end < 0.7 * report.eval_loss_start
    assert safetensors.numpy.load_file(tmp_path / "out/model.safetensors")["weight"].min() > 0
