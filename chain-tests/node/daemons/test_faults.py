"""The scenarios of `assay bench network`, on a lighter job. The long job is the benchmark's own."""

from contextlib import nullcontext

import pytest

from assay.bench.network import report, testbed
from assay.bench.network.scenarios import LONG_JOB, SCENARIOS
from assay.training.plans.absent_inputs import absences_in
from assay.training.plans.local_runner import run_plan
from assay.util.home import home
from helpers.command_line import User
from helpers.doc_examples import documented, results_of
from helpers.in_process_market import honest

COST_A_DEPOSIT = {"solver killed in mid-task", "half the solvers leave", "partition"}
# The input that holds a lane's optimiser state, in `slow_lanes`.
CARRY = 1


@pytest.fixture
def finished_jobs(monkeypatch):
    """Collects each scenario's job as the chain has it at the end."""
    jobs, outcome_of = [], testbed.Testbed.outcome_of

    def recorded(self, market, *arguments):
        jobs.append(self.state.jobs[market.number])
        return outcome_of(self, market, *arguments)

    monkeypatch.setattr(testbed.Testbed, "outcome_of", recorded)
    return jobs


@pytest.mark.full
@pytest.mark.parametrize("name", SCENARIOS)
@documented("bench network", lambda command: "--no-faults" not in command)
def test_the_job_finishes_with_one_machines_bits_and_nobody_honest_is_slashed(
    command, work, tmp_path, name, monkeypatch, finished_jobs
):
    if name == LONG_JOB:
        work = report._long_job()
        assert work.plan_builder.rule.repeats > 8
    monkeypatch.setattr(report, "_long_job" if name == LONG_JOB else "_job_for_faults", lambda: work)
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
    assert (result.first_lease_s is not None) == (name == "junk jobs")
    assert result.honest_stake_lost == 0
    assert (result.deposits_lost > 0) == (name in COST_A_DEPOSIT)

    # One machine gets the same bits from the chain's record of absent inputs, as `job run --order` does.
    (job,) = finished_jobs
    absences, ((task, output),) = absences_in(job), work.model.outputs
    repeated = run_plan(work.plan_builder, honest(work.backend), work.model, absences=absences)
    assert job.latest[task].claim.result.outputs[output] == repeated.root
    assert result.same_model == (not absences)
    # A solver that goes may take its lane's optimiser state with it. No other input is ever absent.
    if name in COST_A_DEPOSIT:
        assert all(places == [CARRY] and not work.plan_builder.tasks[task].quorum for task, places in absences.items())
    else:
        assert not absences

    assert not [each.name for each in tmp_path.glob("*.log") if "Traceback" in each.read_text(errors="replace")]
