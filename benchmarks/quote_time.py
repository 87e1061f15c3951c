"""Sets the time that a quote gives against the time that the job takes, for three jobs on real devnets.

Each job has a fresh devnet, and is sized to take a minute or two on this machine. Run nothing else meanwhile.

Usage: python benchmarks/quote_time.py [JOB]...
"""

import os
import subprocess
import sys
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import assay
from assay.bench.markdown import table
from assay.devnet.demo.sample_job import write_sample_job
from assay.devnet.node_homes import ASSAY_COMMAND
from assay.util.home import scratch_folder
from assay_node.processes import supervised

TARGET_S, TOLERANCE, TRIAL_STEPS = 75, 0.25, 8


class Shape(NamedTuple):
    width: int
    layers: int
    solvers: int
    training: dict[str, object]


JOBS = {
    "long-rounds": Shape(256, 4, 1, {"method": "lofi", "lanes": 1, "rounds": 2, "outer_momentum": None}),
    "short-rounds": Shape(64, 1, 2, {"lanes": 2, "rounds": 24}),
    "shared-solver": Shape(128, 2, 1, {"lanes": 3, "rounds": 4}),
}


def job_of(shape: Shape, steps: int, folder: Path) -> Path:
    model = {"hidden_size": shape.width, "intermediate_size": 3 * shape.width, "num_hidden_layers": shape.layers}
    return write_sample_job(folder / f"job-{steps}", model, shape.training | {"steps": steps})


def sized_job(client: assay.Client, shape: Shape, folder: Path) -> Path:
    """Two quotes give the time of a step."""
    short, long = (client.quote(job_of(shape, each * TRIAL_STEPS, folder / "trial")).seconds for each in (1, 11))
    step_s = max(long - short, 1) / (10 * TRIAL_STEPS)
    return job_of(shape, TRIAL_STEPS + max(round((TARGET_S - short) / step_s), 0), folder)


def times_of(shape: Shape, folder: Path) -> tuple[int, float, float]:
    """Returns the seconds that were quoted, that `watch` gave once half the tasks were done, and that the job took."""
    os.environ["ASSAY_HOME"] = str(folder)
    with supervised([*ASSAY_COMMAND, "devnet", "--solvers", str(shape.solvers)], stdout=subprocess.PIPE) as devnet:
        assert devnet.stdout is not None
        devnet.stdout.readline()
        with assay.Client() as client:
            quote = client.quote(job := sized_job(client, shape, folder))
            statuses = list(client.watch(client.submit(job).job, poll_s=3))
    halfway, last = next(each for each in statuses if 2 * each.done >= each.tasks), statuses[-1]
    posted, watched, ended = (
        datetime.fromisoformat(x or "") for x in (last.posted_at, halfway.finishes_at, last.finishes_at)
    )
    return quote.seconds, (watched - posted).total_seconds(), (ended - posted).total_seconds()


def main(names: list[str]) -> int:
    rows, errors = [], []
    with scratch_folder("quote-time") as folder:
        for name in names or JOBS:
            quoted, watched, taken = times_of(JOBS[name], folder / name)
            errors.append(quoted / taken - 1)
            rows.append([name, f"{quoted} s", f"{watched:.0f} s", f"{taken:.0f} s", f"{errors[-1]:+.0%}"])
            print(*rows[-1], file=sys.stderr)
    print(table(["Job", "Quoted", "`watch`, halfway", "Taken", "The quote's error"], rows))
    return int(max(map(abs, errors)) > TOLERANCE)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
