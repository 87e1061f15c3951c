"""One job gives one model, wherever and however it runs."""

import pytest

from assay.config.job_file import load_job
from assay.training.run_job import run_job
from helpers.cpu_settings import each_setting
from helpers.gpus import GPU_BACKENDS
from helpers.simulated_driver import SimulatedDriver
from helpers.tiny_jobs import report_of, write_job

# Big enough for threads to share, with more rounds than may be unsettled at once.
SHAPE = {"rounds": 9, "steps": 2, "batch_size": 16}


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return write_job(tmp_path_factory.mktemp("job"), **SHAPE)


@pytest.fixture(scope="module")
def expected(job):
    return run_job(load_job(job), backend="reference")


@each_setting
def test_every_processor_gives_the_interpreters_root(job, expected, threads, environment):
    report = report_of("job", "run", job, "--threads", threads, OMP_NUM_THREADS=str(threads), **environment)
    assert (report["model_root"], report["eval_loss_end"]) == (expected.model_root, expected.eval_loss_end)


def test_the_network_gives_the_same_root(job, expected):
    report = report_of("demo", job, "--cheat", "none")
    assert (report["model_root"], report["disputes"], report["burned"]) == (expected.model_root, [], 0)
    assert all(account["honest"] for account in report["accounts"])


@pytest.mark.full
def test_the_gpus_kernels_give_the_same_root_in_tritons_interpreter(tmp_path, monkeypatch):
    job, simulated = load_job(write_job(tmp_path, steps=1)), SimulatedDriver().install(monkeypatch)
    ours, theirs = (run_job(job, backend=name) for name in ("cuda", "cpu"))
    assert (ours.model_root, ours.eval_loss_end) == (theirs.model_root, theirs.eval_loss_end)
    assert simulated.calls["cuGraphLaunch"] > 12


@pytest.mark.full
@pytest.mark.parametrize("backend", GPU_BACKENDS)
@pytest.mark.parametrize("method", ["lofi", "diloco", "demo", "sparseloco"])
def test_a_gpu_gives_the_same_root(method, backend, tmp_path):
    job = load_job(write_job(tmp_path, method=method, lanes=2))
    assert run_job(job, backend=backend).model_root == run_job(job, backend="reference").model_root


def test_another_seed_gives_another_root(tmp_path, expected):
    assert run_job(load_job(write_job(tmp_path, seed=1, **SHAPE))).model_root != expected.model_root
