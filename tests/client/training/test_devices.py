"""A job on several devices."""

import psutil
import pytest
from typer.testing import CliRunner

from assay.cli import app
from assay.config.job_file import load_job
from assay.training.compile_job import compile_job
from assay.training.run_job import run_job
from assay_engine.backends import MAX_DEVICES
from assay_engine.sharded.processes import RankProcesses
from assay_engine.validation import signature_bytes
from helpers.tiny_jobs import CONFIG, write_job


@pytest.mark.full
def test_two_devices_give_the_root_of_one_and_each_is_sent_at_most_three_fifths_of_the_state(tmp_path, monkeypatch):
    job = write_job(tmp_path, CONFIG | {"num_hidden_layers": 2, "hidden_size": 64})
    sent, ask = {0: [], 1: []}, RankProcesses.ask

    def counting(crew, rank, kind, payload=(), /, **fields):
        if fields.get("steps", 1) > 1:
            sent[rank].append(sum(map(len, payload)))
        ask(crew, rank, kind, payload, **fields)

    monkeypatch.setattr(RankProcesses, "ask", counting)
    children = psutil.Process().children()
    done = CliRunner().invoke(app, ["job", "run", str(job), "--devices", "2", "--backend", "cpu", "--threads", "1"])
    assert done.exit_code == 0, done.output
    assert run_job(job).model_root in done.stdout
    assert psutil.Process().children() == children

    state_bytes = signature_bytes(compile_job(load_job(job)).lanes.recipe.stages[1][0].state)
    assert sent[0]
    for first, second in zip(sent[0], sent[1], strict=True):
        # The data is counted too.
        assert state_bytes <= first + second
        assert max(first, second) <= 0.6 * state_bytes


@pytest.mark.parametrize("command", [["job", "run", "job.toml"], ["doctor"]], ids=["run", "doctor"])
@pytest.mark.parametrize("devices", [0, MAX_DEVICES + 1])
def test_a_number_of_devices_out_of_range_is_refused(command, devices):
    done = CliRunner().invoke(app, [*command, "--devices", str(devices)])
    assert done.exit_code == 2
    assert "Invalid value for '--devices'" in done.output
