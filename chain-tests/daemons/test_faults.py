"""The scenarios of `assay bench network`, on a lighter job."""

import pytest

from assay.bench.network.scenarios import SCENARIOS, run_scenario
from assay.faults.disk import NoDiskError

COST_A_DEPOSIT = {"solver killed in mid-task", "half the solvers leave", "partition"}


@pytest.mark.full
@pytest.mark.parametrize("name", SCENARIOS)
def test_the_job_finishes_and_nobody_honest_is_slashed(work, tmp_path, name):
    try:
        result = run_scenario(name, work, tmp_path)
    except NoDiskError as error:
        pytest.skip(str(error))
    assert result.finished
    assert result.disputes_won == 1
    assert result.honest_stake_lost == 0
    assert (result.deposits_lost > 0) == (name in COST_A_DEPOSIT)
    # A lane whose solver has gone with its optimiser state starts that afresh.
    assert result.same_model or name in COST_A_DEPOSIT
    assert not [each.name for each in tmp_path.glob("*.log") if "Traceback" in each.read_text(errors="replace")]
