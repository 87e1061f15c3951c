import json
import os
import signal
import subprocess

import numpy as np
import psutil
import pytest
import torch
import transformers

from assay.config.job_file import load_job
from assay.devnet.demo.behaviours import BEHAVIOURS
from assay.devnet.demo.run import run_demo
from assay.devnet.demo.sample_job import write_sample_job
from assay.util.errors import InputError
from helpers.tiny_jobs import assay, command, report_of, write_job


def processes_under(home):
    """Every process of a demo inherits its home, and so does nothing else."""
    found = psutil.process_iter(["environ", "status"])
    return [
        p for p in found if (p.info["environ"] or {}).get("ASSAY_HOME") == str(home) and p.info["status"] != "zombie"
    ]


def best_bigram_loss(train, held_out):
    counts = np.zeros((256, 256))
    np.add.at(counts, (train[:-1], train[1:]), 1)
    tables = ((counts + prior) / (counts + prior).sum(axis=1, keepdims=True) for prior in (1, 0.1, 0.03, 0.01, 0.001))
    return min(-np.log(table[held_out[:-1], held_out[1:]]).mean() for table in tables)


def check_the_cheat_paid(report, cheat="flip"):
    disputes, accounts = report["disputes"], report["accounts"]
    expected = set() if cheat == "withhold" else {(cheat, "challenger")}
    assert {(each["cheat"], each["winner"]) for each in disputes} == expected
    # A copied catalogue lacks the claim's own inputs.
    assert report["dropped_claims"] == (cheat in ("withhold", "copy"))
    assert all(each["gas"] < 3_000_000 for each in disputes)
    assert [account["net"] < 0 for account in accounts if not account["honest"]] == [True]
    assert all(account["net"] >= 0 for account in accounts if account["honest"] and account["role"] != "builder")
    assert any(account["net"] > 0 for account in accounts if account["honest"] and account["role"] == "solver")
    assert sum(account["net"] for account in accounts) == pytest.approx(-report["burned"])


def test_the_demo_convicts_the_cheat_and_trains_a_model_that_beats_a_bigram(tmp_path):
    done = assay("demo", "--out", tmp_path / "out", "--json", ASSAY_HOME=str(tmp_path / "home"))
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    check_the_cheat_paid(report)
    assert "The contract recomputes it" in done.stderr
    assert "The pause ends with no call for a redo" in done.stderr
    assert not processes_under(tmp_path / "home")
    assert not list((tmp_path / "home").glob("demo-*"))

    text = np.frombuffer((write_sample_job(tmp_path / "job").parent / "python.txt").read_bytes(), np.uint8)
    train, held_out = text[: -(1 << 15)], text[-(1 << 15) :]
    windows = torch.tensor(held_out).long().reshape(-1, 64)
    with torch.no_grad():
        loss = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "out")(windows, labels=windows).loss.item()
    print(f"model {loss:.3f}, bigram {best_bigram_loss(train, held_out):.3f}")
    assert loss == pytest.approx(report["eval_loss_end"], abs=0.01)
    assert loss < best_bigram_loss(train, held_out)


@pytest.mark.full
@pytest.mark.parametrize(
    "training",
    [
        {"method": "lofi"},
        {"lanes": 3, "rounds": 10},
        {"lanes": 1, "rounds": 1, "steps": 1},
        {"method": "streaming-diloco"},
    ],
    ids=str,
)
def test_the_demo_takes_any_job(tmp_path, training):
    check_the_cheat_paid(report_of("demo", write_job(tmp_path, **training)))


@pytest.fixture(scope="module")
def clean_loss(tmp_path_factory):
    return report_of("job", "run", write_sample_job(tmp_path_factory.mktemp("clean") / "job"))["eval_loss_end"]


@pytest.mark.full
@pytest.mark.parametrize("cheat", [name for name, each in BEHAVIOURS.items() if each.description])
def test_each_cheat_ends_poorer_and_the_model_is_as_good_as_a_clean_one(cheat, clean_loss):
    report = report_of("demo", "--cheat", cheat)
    check_the_cheat_paid(report, cheat)
    assert report["eval_loss_end"] == pytest.approx(clean_loss, rel=0.015)


@pytest.mark.full
@pytest.mark.parametrize("equity", [0.5, 1])
def test_the_demo_leaves_honest_solvers_with_their_part_of_the_shares(tmp_path, equity):
    job = write_job(tmp_path)
    job.write_text(job.read_text() + f"[payment]\nequity = {equity}\n")
    accounts = report_of("demo", job)["accounts"]
    earned = sum(each["shares"] for each in accounts if each["role"] == "solver")
    assert earned == pytest.approx(equity * sum(each["shares"] for each in accounts))
    assert any(each["shares"] > 0 for each in accounts if each["role"] == "solver" and each["honest"])
    assert [each["net"] < 0 for each in accounts if not each["honest"]] == [True]
    assert [(each["shares"], each["net"] > 0) for each in accounts if each["role"] == "verifier"] == [(0, True)]


@pytest.mark.full
def test_the_demo_samples_its_audits_if_the_job_file_asks(tmp_path):
    job = write_job(tmp_path)
    job.write_text(job.read_text() + "[verification]\nshare = 0.1\nverifiers = 2\n")
    report = report_of("demo", job, "--cheat", "none")
    assert [each["role"] for each in report["accounts"]].count("verifier") == 2
    assert report["model_root"] == report_of("job", "run", job)["model_root"]


@pytest.mark.parametrize(("cheat", "key"), [("copy", "training.lanes"), ("bad-merge", "training.method")])
def test_a_cheat_that_the_job_has_no_room_for_is_refused(tmp_path, cheat, key):
    with pytest.raises(InputError, match=key):
        run_demo(load_job(write_job(tmp_path, method="lofi")), None, cheat, print)


@pytest.mark.parametrize(
    ("number", "cue"),
    [
        (signal.SIGINT, "leases"),
        pytest.param(signal.SIGINT, "anvil is at", marks=pytest.mark.full),
        pytest.param(signal.SIGTERM, "challenges", marks=pytest.mark.full),
        pytest.param(signal.SIGKILL, "leases", marks=pytest.mark.full),
    ],
)
def test_an_interrupted_demo_leaves_no_process_behind(tmp_path, number, cue):
    environment = os.environ | {"ASSAY_HOME": str(tmp_path / "home")}
    with subprocess.Popen(
        command("demo", write_job(tmp_path)), env=environment, stderr=subprocess.PIPE, text=True
    ) as demo:
        assert any(cue in line for line in demo.stderr)
        running = processes_under(tmp_path / "home")
        demo.send_signal(number)
        assert "Traceback" not in demo.stderr.read()
    assert len(running) >= 3
    assert demo.returncode == (-number if number == signal.SIGKILL else 128 + number)
    if number == signal.SIGKILL:
        psutil.wait_procs(running, timeout=10)
    assert not processes_under(tmp_path / "home")


@pytest.mark.full
def test_a_demo_whose_ipfs_dies_stops_and_says_so(tmp_path):
    environment = os.environ | {"ASSAY_HOME": str(tmp_path / "home")}
    arguments = command("demo", write_job(tmp_path))
    with subprocess.Popen(arguments, env=environment, stderr=subprocess.PIPE, text=True) as demo:
        assert any("stakes" in line for line in demo.stderr)
        next(child for child in psutil.Process(demo.pid).children() if child.name() == "ipfs").kill()
        assert "error: kubo stopped" in demo.stderr.read()
    assert demo.returncode == 1
    assert not processes_under(tmp_path / "home")


@pytest.mark.parametrize("verb", [("demo",), ("job", "run")])
def test_bad_input_exits_2_with_one_message(tmp_path, verb):
    done = assay(*verb, write_job(tmp_path, lernin_rate=1))
    assert (done.returncode, done.stdout) == (2, "")
    assert (
        done.stderr
        == f"error: {tmp_path}/job.toml: training.lernin_rate: there is no such key. Did you mean learning_rate?\n"
    )
