"""Each warning is printed once, and is in the report."""

import json
import logging

import assay
from assay_engine.backends import BackendError
from helpers.command_line import User
from helpers.data_jobs import data_job, jsonl, write_model
from helpers.families import build


def lose_the_gpu(monkeypatch):
    def fail(*_):
        raise BackendError("its driver is too old")

    monkeypatch.setattr("assay_engine.backends._may_have_gpu", lambda: True)
    for name in ("_open_cuda", "_open_torch_on_gpu"):
        monkeypatch.setattr(f"assay_engine.backends.{name}", fail)


def test_a_run_reports_its_back_ends_fallback_and_prints_each_warning_once(tmp_path, monkeypatch):
    lose_the_gpu(monkeypatch)
    job = data_job(tmp_path, "a.jsonl", jsonl([{"text": "same"}] * 9), length=8, more="[training]\nrounds=1\nsteps=1")
    done = User(tmp_path).run("job", "run", job, "--backend", "auto", "--json")
    warnings = json.loads(done.out)["warnings"]
    for words in ("the cuda back end cannot run here", "Every row is the same"):
        assert sum(words in each for each in warnings) == (done.err + done.logs).count(words) == 1
    assert sorted(assay.run_job(job, backend="auto").warnings) == sorted(warnings)
    assert not logging.getLogger("assay_engine").handlers


def test_a_generation_reports_the_fallback_and_what_was_said_as_its_model_loaded(tmp_path, monkeypatch):
    lose_the_gpu(monkeypatch)
    write_model(tmp_path)
    build("llama", vocab_size=400).save_pretrained(tmp_path / "model")
    monkeypatch.setattr("assay.models.checkpoint.check_causal", lambda _: logging.getLogger("peft").warning("Odd"))
    *_, last = assay.run_inference(assay.Request(tmp_path / "model", "a", raw=True, max_tokens=1), "auto")
    assert "While model was loaded: Odd" in last.warnings
    assert any("the cuda back end cannot run here" in each for each in last.warnings)


def test_a_report_with_no_warnings_has_an_empty_list(tmp_path):
    assert User(tmp_path).with_keys().report("key", "show")["warnings"] == []
