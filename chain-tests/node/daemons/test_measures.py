"""The manual's `assay bench network --no-faults` commands, made short."""

import re

import pytest

from assay.bench.network import report, soak, utilisation
from assay.util.home import home
from helpers.command_line import User
from helpers.doc_examples import documented, results_of


@pytest.mark.full
@documented("bench network", lambda command: "--no-faults" in command)
def test_it_measures_just_what_it_is_asked_for(command, tmp_path, monkeypatch):
    monkeypatch.setattr(report, "SHAPES", [(32, 1)])
    monkeypatch.setattr(utilisation, "_EARLY_ROUNDS", 1)
    monkeypatch.setattr(utilisation, "_ROUNDS", 2)
    monkeypatch.setattr(soak, "_IDLE_S", 3)
    monkeypatch.setattr(soak, "_PARTS", 1)
    # It runs one job for each part, however little time it has.
    monkeypatch.setattr(report, "soak", lambda folder, _, say: soak.soak(folder, 0, say))
    reports = results_of(monkeypatch, report, "bench_network")
    shorter = ("--utilisation", 1) if "--utilisation" in command else ()
    done = User(tmp_path, ASSAY_HOME=home()).run(*command, *shorter)
    assert done.status == 0, done.err

    (found,) = reports
    assert not found.scenarios
    assert (bool(found.utilisation), bool(found.soak)) == ("--utilisation" in command, "--soak" in command)
    for run in found.utilisation:
        assert 0 < run.training_share < 1
        assert re.search(r"training +\| (\S+)", done.out)[1] == f"{run.training_share:.1%}"
    if found.soak:
        assert "1 jobs and 1 disputes" in done.out
        assert "0 tokens slashed and 0 lost in deposits" in done.out
        assert [min(map(min, each.values())) > 0 for each in found.soak.nodes.values()] == [True] * 3
        assert [each.calls_per_minute > 0 for each in found.soak.idle] == [True] * 2
