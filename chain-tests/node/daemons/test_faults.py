"""The scenarios of `assay bench network`, on a lighter job."""

from contextlib import nullcontext

import pytest

from assay.bench.network import report
from assay.bench.network.scenarios import SCENARIOS
from assay.util.home import home
from helpers.command_line import User
from helpers.doc_examples import documented, results_of

COST_A_DEPOSIT = {"solver killed in mid-task", "half the solvers leave", "partition"}


@pytest.mark.full
@pytest.mark.parametrize("name", SCENARIOS)
@documented("bench network", lambda command: "--no-faults" not in command)
def test_the_job_finishes_and_nobody_honest_is_slashed(command, work, tmp_path, name, monkeypatch):
    monkeypatch.setattr(report, "_work_for_faults", lambda: work)
    monkeypatch.setattr(report, "scratch_folder", lambda _: nullcontext(tmp_path))
    reports = results_of(monkeypatch, report, "bench_network")
    done = User(tmp_path, ASSAY_HOME=home()).run(*command, "--scenario", name)
    assert done.status == 0, done.out + done.err
    if why := reports[0].unmeasured.get(name):
        pytest.skip(why)
    (result,) = reports[0].scenarios
    assert [each.strip() for each in done.out.splitlines()[-1].split("|")[1:3]] == [name, "yes"]
    assert result.finished
    assert result.disputes_won == 1
    assert result.honest_stake_lost == 0
    assert (result.deposits_lost > 0) == (name in COST_A_DEPOSIT)
    # A lane whose solver has gone with its optimiser state starts that afresh.
    assert result.same_model or name in COST_A_DEPOSIT
    assert not [each.name for each in tmp_path.glob("*.log") if "Traceback" in each.read_text(errors="replace")]
