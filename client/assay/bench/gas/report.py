"""Runs every gas measurement on a private chain, and sets the results beside their limits."""

from dataclasses import dataclass

from assay.bench.gas.dispute import MODEL, DisputeGas, dispute_gas
from assay.bench.gas.long_job import LANES, ROUNDS, LongJobGas, long_job_gas
from assay.bench.gas.referee import referee_gas
from assay.bench.gas.tasks import FEW_INPUTS, PLAN_TASKS, LifecycleGas, TaskGas, posting_gas, seat_gas, task_gas
from assay.bench.markdown import not_measured, table
from assay.devnet.local_network import localnet
from assay.training.run_job import Say
from assay.util.errors import InputError
from assay.util.home import scratch_folder

LANE_ROUND_LIMIT, INPUT_LIMIT, REFEREE_LIMIT, DISPUTE_LIMIT = 150_000, 10_000, 1_000_000, 3_000_000


@dataclass(frozen=True)
class GasReport:
    lane_round_gas: int
    """All of a long job's gas, audits and merges included, over its lanes and rounds."""
    long_job: LongJobGas
    task: TaskGas
    mean_task: int
    seat: int
    referee: dict[str, int]
    posting: dict[int, int]
    dispute: DisputeGas | None
    unmeasured: dict[str, str]


def bench_gas(with_dispute: bool, say: Say) -> GasReport:
    with scratch_folder("bench") as folder, localnet(folder, report=say) as network:
        say("Tasks, posting and the referee")
        task, posting = task_gas(network), posting_gas(network, (10, PLAN_TASKS))
        seat, referee, dispute, unmeasured = seat_gas(network), referee_gas(network.chain), None, {}
        say(f"A job of {LANES} lanes and {ROUNDS} rounds")
        long_job = long_job_gas(network, folder / "job", LANES, ROUNDS)
        if with_dispute:
            say(f"A dispute on {MODEL}, which takes a few minutes")
            try:
                dispute = dispute_gas(network, folder)
            except InputError as error:
                unmeasured["the dispute"] = str(error)
    return GasReport(long_job.lane_round, long_job, task, task.mean, seat, referee, posting, dispute, unmeasured)


def gas_table(report: GasReport) -> str:
    job, task, worst = report.long_job, report.task, max(report.referee, key=report.referee.__getitem__)
    whole = f"{job.lanes} lanes and {job.rounds} rounds"
    rows = [
        (f"All of a job of {whole}, for each lane and round", job.lane_round, LANE_ROUND_LIMIT),
        *(
            (f"Of that, `{name}`", share, None)
            for name, gas in job.by_call.items()
            if (share := job.share(gas)) >= 1000
        ),
        (f"A leased task with {FEW_INPUTS} inputs, not audited: {_parts(task.unaudited)}", task.unaudited.total, None),
        ("The same, as a solver's first in the job", task.first.total, None),
        (f"The same, audited: {_parts(task.audited)}", task.audited.total, None),
        (f"The mean, with {task.audit_rate:.0%} audited as by default", task.mean, None),
        ("Each further input", task.further_input, INPUT_LIMIT),
        ("A round of the beacon, which the claims of one draw period share", task.beacon_round, None),
        ("A seat's report of withheld data", task.report, None),
        ("A verifier's seat, taken and vacated", report.seat, None),
        (f"The referee's worst case, a {worst}", report.referee[worst], REFEREE_LIMIT),
        *((f"Posting a job of {tasks:,} tasks", gas, None) for tasks, gas in report.posting.items()),
    ]
    notes = not_measured(report.unmeasured)
    if dispute := report.dispute:
        rows.append((f"A dispute on {MODEL}: {dispute.moves} moves and a seal", dispute.gas, DISPUTE_LIMIT))
        notes.append(f"The challenger used {dispute.challenger_seconds:,.0f} s of its {dispute.clock_seconds:,} s.")
    cells = [(title, f"{gas:,}", _limit_cell(gas, limit)) for title, gas, limit in rows]
    return "\n".join([table(("", "Gas", "At most"), cells), "", *notes]).rstrip()


def _limit_cell(gas: int, limit: int | None) -> str:
    if limit is None:
        return ""
    return f"{limit:,}" if gas <= limit else f"{limit:,}, missed"


def _parts(lifecycle: LifecycleGas) -> str:
    return ", ".join(f"{name} {gas / 1000:.0f}k" for name, gas in vars(lifecycle).items() if gas)
