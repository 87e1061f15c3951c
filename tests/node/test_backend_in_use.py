"""What `doctor` and the daemon say of the back end, when `auto` has had to choose."""

import json
from unittest.mock import Mock

import pytest

from assay.operator import doctor
from assay_engine import backends
from assay_engine.backends import Choice, choose_backend
from assay_engine.errors import BackendError
from assay_engine.sharded import backend as sharded
from assay_node.benchmark import Benchmark
from assay_node.service.data_dir import DataDir
from assay_node.service.status_report import StatusReport
from assay_node.worker_main import WorkerSettings
from assay_node.worker_pool import SubprocessPool
from helpers.command_line import User
from helpers.simulated_driver import SimulatedDriver

FALLEN_BACK = Choice("cpu", "the processor", ("the GPU is too old",))


@pytest.fixture
def gpu(monkeypatch, tmp_path):
    """Returns a function that installs a simulated one. Torch finds none."""
    monkeypatch.setattr(backends, "_GPU_DRIVERS", (tmp_path,))
    monkeypatch.setattr(backends, "_open_torch_on_gpu", Mock(side_effect=BackendError("torch finds no GPU")))
    # The self-test and the benchmark would take minutes in the simulator.
    monkeypatch.setattr(backends, "failures", lambda _: [])
    monkeypatch.setattr(doctor, "run_benchmark", lambda *_: Benchmark(1000, 1))
    monkeypatch.setattr(doctor.Doctor, "_ipfs", lambda _: "it is not under test")
    return lambda **options: SimulatedDriver(**options).install(monkeypatch)


def check(folder, name, *options):
    """As JSON. The text must say the same."""
    user = User(folder)
    (found,) = (x for x in json.loads(user.run("doctor", "--json", *options).out)["checks"] if x["name"] == name)
    assert f"{'ok' if found['passed'] else 'FAILED':7} {name:11} {found['detail']}" in user.run("doctor", *options).out
    return found["passed"], found["detail"]


def test_doctor_names_the_back_end_and_the_gpu(gpu, tmp_path):
    gpu()
    passed, detail = check(tmp_path, "back end")
    assert passed
    assert detail.startswith("cuda on Simulated GPU passed its self-test")


def test_doctor_fails_with_the_cause_and_a_remedy_if_auto_takes_the_processor(gpu, tmp_path):
    gpu(architecture=75)
    passed, detail = check(tmp_path, "back end")
    assert not passed
    assert all(each in detail for each in ("uses the processor", "sm_75", "torch finds no GPU", "give --backend cpu"))


def test_the_processor_is_no_fault_if_it_was_asked_for_or_there_is_no_gpu(gpu, tmp_path, monkeypatch):
    gpu(architecture=75)
    asked_for = check(tmp_path, "back end", "--backend", "cpu")
    monkeypatch.setattr(backends, "_may_have_gpu", lambda: False)
    for passed, detail in (asked_for, check(tmp_path, "back end")):
        assert passed
        assert detail.startswith("cpu on the processor passed")


def test_doctor_fails_a_running_node_that_has_fallen_back_where_it_would_not(gpu, tmp_path, monkeypatch):
    gpu()
    report = StatusReport(role="solver", owner="0x" + "11" * 20, worker="0x" + "11" * 20, backends=[FALLEN_BACK])
    monkeypatch.setattr(DataDir, "report", lambda _: report)
    passed, detail = check(tmp_path, "node")
    assert not passed
    assert "the GPU is too old" in detail


@pytest.mark.parametrize(("architecture", "name"), [(90, "cuda"), (75, "cpu")])
def test_ranks_are_given_the_back_end_that_auto_chose(gpu, monkeypatch, architecture, name):
    gpu(architecture=architecture)
    monkeypatch.setattr(sharded, "ShardedBackend", ranks := Mock())
    _, choice = choose_backend("auto", devices=2)
    assert ranks.call_args.args[0] == choice.name == name
    assert (choice.fallback is not None) == (name == "cpu")


def test_one_worker_that_falls_back_shows_for_as_long_as_it_lives(tmp_path):
    workers = SubprocessPool((), WorkerSettings(folder=tmp_path, cache=tmp_path, ipfs_address="", memory_bytes=1))
    first, second, third, *_ = workers._all_workers()
    first.choice = second.choice = on_gpu = Choice("cuda", "Simulated GPU")
    third.choice = FALLEN_BACK
    assert workers.backends() == [on_gpu, FALLEN_BACK]
    third.close()
    assert workers.backends() == [on_gpu]
    workers.close()
    assert workers.backends() == [on_gpu]
