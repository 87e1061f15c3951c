"""The healing benchmark, with short rounds. Nothing else runs it, and it breaks if nodes come to refuse its job."""

import re
import runpy
from pathlib import Path

import pytest


@pytest.mark.full
def test_it_convicts_the_poisoner_pays_all_honest_work_and_gives_three_models(tmp_path, capsys):
    runpy.run_path(str(Path(__file__).parents[1] / "benchmarks/healing.py"))["main"](-4, tmp_path, steps=2)
    printed = capsys.readouterr().out
    assert "100.0% was paid" in printed
    assert len(set(re.findall(r"Held-out loss, \w+: (\S+)", printed))) == 3
