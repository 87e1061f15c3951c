"""The benchmark scripts that the manual gives as commands, and the one that runs nodes, each at a small size."""

import csv
import re
import runpy

import pytest
import torch
import transformers

from assay_node.drift import MAX_DRIFT
from helpers.paths import ROOT
from helpers.tiny_writers import write_writer

pytestmark = pytest.mark.full


@pytest.fixture(autouse=True)
def _scripts_leave_the_process_as_it_was(monkeypatch):
    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)
    for name in ("set_verbosity_error", "disable_progress_bar"):
        monkeypatch.setattr(transformers.logging, name, lambda: None)


def script(name):
    return runpy.run_path(str(ROOT / "benchmarks" / f"{name}.py"))


def test_healing_convicts_the_poisoner_pays_all_honest_work_and_gives_the_clean_model(tmp_path, capsys):
    script("healing")["main"](-4, tmp_path, steps=2)
    printed = capsys.readouterr().out
    assert "100.0% was paid" in printed
    assert "has the clean run's bits" in printed
    clean, healed, unhealed = map(float, re.findall(r"Held-out loss, \w+: (\S+)", printed))
    assert clean == healed < unhealed


def test_a_flipped_bit_among_three_lanes_is_kept_and_each_other_cheat_is_redone(tmp_path, capsys):
    script("kept_work")["main"](tmp_path, rounds=2, lanes=[3])
    drifts = re.findall(r"(\w+): drift (\S+)", capsys.readouterr().out)
    assert [name for name, _ in drifts] == ["flip", "skip", "copy", "poison"]
    assert [float(each) > MAX_DRIFT for _, each in drifts] == [False, True, True, True]


def test_inference_agrees_with_stock(tmp_path, capsys):
    folder, *_ = write_writer(tmp_path, num_hidden_layers=1, max_position_embeddings=128)
    main = script("inference")["main"]
    main.__globals__["PROMPTS"] = main.__globals__["PROMPTS"][:2]
    assert main(str(folder), 4)
    assert "8 of 8 next tokens" in capsys.readouterr().out


def test_the_planner_is_near_the_best_and_beats_round_robin():
    planner = script("planner")
    planner["gap_row"].__globals__.update(SMALL_CASES=3, LARGE_CASES=1)
    config, keys = planner["MODELS"]["12 x 512, 4 waves"]
    estimates = planner["estimates_of"](config | {"num_hidden_layers": 6}, keys)
    assert 0 <= float(planner["gap_row"](estimates, 5)[-1].rstrip("%")) < 10
    assert float(planner["gain_row"](estimates)[0].partition("x")[0]) > 1


def test_federation_scores_all_five_models(tmp_path, capsys):
    path, topics = tmp_path / "rows.csv", ("lost_card", "exchange_rate", "pin_blocked")
    rows = [(f"question {number} on {each.replace('_', ' ')}", each) for each in topics for number in range(40)]
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("text", "category"), *rows])
    script("federation")["main"](path, path, rounds="1")
    scores = re.findall(r"(.+): (\S+)% of 120 rows", capsys.readouterr().out)
    assert [name for name, _ in scores] == ["Together", *(f"Holder {x} alone" for x in (1, 2, 3)), "No adapter"]
    assert float(scores[0][1]) > 50
