"""Sets the time that a quote gives against the time that the job takes, for three jobs on real devnets.

Each job has a fresh devnet, and is sized to take about a minute on this machine. No clock is skipped. Run nothing else
meanwhile. It exits 1 if a quote is more than 25% out.

Usage: python benchmarks/quote_time.py [JOB]...

The columns check the constants of client/assay/market/job_time.py. The first lease checks a job's start. In
`short-rounds`, the rest of the error is the time between tasks. In `long-rounds` it is the speed that the solver
announced, which node/assay_node/benchmark.py measures. The job `tiny` only tries this script out.
"""

import os
import subprocess
import sys
import time
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import assay
from assay.bench.markdown import table
from assay.devnet.demo.sample_job import write_sample_job
from assay.devnet.node_homes import ASSAY_COMMAND
from assay.util.home import scratch_folder
from assay_node.processes import supervised

TOLERANCE, TRIAL_STEPS, LONGEST_S = 0.25, 8, 300


class Shape(NamedTuple):
    width: int
    layers: int
    solvers: int
    training: dict[str, object]
    seconds: int = 60


class Times(NamedTuple):
    """In seconds. All but `training` count from the post."""

    quoted: int
    training: float
    """All the work, shared among the solvers at the speed that they announced."""
    first_lease: float
    watched: float
    """The finish that `watch` gave once half the tasks were done."""
    taken: float


JOBS = {
    "long-rounds": Shape(256, 4, 1, {"method": "lofi", "lanes": 1, "rounds": 2, "outer_momentum": None}),
    "short-rounds": Shape(64, 1, 2, {"lanes": 2, "rounds": 24}),
    "shared-solver": Shape(128, 2, 1, {"lanes": 3, "rounds": 4}),
}
TRIAL = {"tiny": Shape(32, 1, 1, {"lanes": 2, "rounds": 2}, seconds=0)}


def job_of(shape: Shape, steps: int, folder: Path) -> Path:
    model = {"hidden_size": shape.width, "intermediate_size": 3 * shape.width, "num_hidden_layers": shape.layers}
    return write_sample_job(folder / f"job-{steps}", model, shape.training | {"steps": steps})


def sized_job(client: assay.Client, shape: Shape, folder: Path) -> Path:
    """Two quotes give the time of a step. They are far apart, as a quote is in whole seconds."""
    short, long = (client.quote(job_of(shape, each * TRIAL_STEPS, folder / "trial")).seconds for each in (1, 26))
    step_s = max(long - short, 1) / (25 * TRIAL_STEPS)
    return job_of(shape, TRIAL_STEPS + max(round((shape.seconds - short) / step_s), 0), folder)


def watched_times(client: assay.Client, job: int) -> tuple[float, float, float]:
    """Returns the seconds to the first lease, to the finish that `watch` gave halfway, and to the last claim."""
    started, seen = time.monotonic(), []
    for status in client.watch(job):
        seen.append((time.monotonic() - started, status))
        if not status.is_trained and (status.has_ended or seen[-1][0] > LONGEST_S):
            sys.exit(f"The job stopped at {status.done} of {status.tasks} tasks: {status.reason}")
    leased = next(seconds for seconds, each in seen if each.money.reserved or each.done)
    halfway = next(each for _, each in seen if 2 * each.done >= each.tasks)
    posted, watched, ended = (
        datetime.fromisoformat(x or "") for x in (status.posted_at, halfway.finishes_at, status.finishes_at)
    )
    return leased, (watched - posted).total_seconds(), (ended - posted).total_seconds()


def times_of(shape: Shape, folder: Path) -> Times:
    os.environ["ASSAY_HOME"] = str(folder)
    with supervised([*ASSAY_COMMAND, "devnet", "--solvers", str(shape.solvers)], stdout=subprocess.PIPE) as devnet:
        assert devnet.stdout is not None
        devnet.stdout.readline()
        with assay.Client() as client:
            quote = client.quote(job := sized_job(client, shape, folder))
            if not quote.nodes or quote.nodes.solvers < shape.solvers:
                sys.exit("The devnet's solvers did not announce their speed in time. Run nothing else meanwhile")
            training_s = quote.work / quote.solver_speed / shape.solvers
            return Times(quote.seconds, training_s, *watched_times(client, client.submit(job).job))


def main(names: list[str]) -> int:
    shapes, rows, errors = JOBS | TRIAL, [], []
    if not set(names) <= shapes.keys():
        sys.exit(f"The jobs are {', '.join(shapes)}")
    with scratch_folder("quote-time") as folder:
        for name in dict.fromkeys(names) or JOBS:
            times = times_of(shapes[name], folder / name)
            errors.append(times.quoted / times.taken - 1)
            rows.append([name, *(f"{each:.0f} s" for each in times), f"{errors[-1]:+.0%}"])
            print(*rows[-1], file=sys.stderr)
    print(table(["Job", "Quoted", "Its training", "First lease", "`watch`, halfway", "Taken", "Error"], rows))
    return int(max(map(abs, errors)) > TOLERANCE)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
