"""Times a job of many short rounds on a real devnet, with no clock skipped, against the time of its training.

Its two lanes each have a solver. Run nothing else meanwhile.

Usage: python benchmarks/long_job.py [ROUNDS [SECONDS]]
"""

import os
import subprocess
import sys
from collections import defaultdict
from datetime import datetime
from pathlib import Path

import psutil

import assay
from assay.bench.markdown import table
from assay.bench.network.jobs import step_seconds, write_llama
from assay.devnet.node_homes import ASSAY_COMMAND
from assay.util.home import scratch_folder
from assay_node.processes import supervised

ROUNDS, ROUND_S, SHAPE, TARGET = 200, 2, (128, 2), 1.5


def processor_seconds(devnet: psutil.Process) -> defaultdict[str, float]:
    """The time that the devnet's processes have used, by their kind."""
    used = defaultdict[str, float](float)
    for process in (devnet, *devnet.children(recursive=True)):
        role = next(
            (x for each in (process, *process.parents()) for x in ("solve", "verify") if x in each.cmdline()), ""
        )
        is_node = role in process.cmdline()
        kind = "node" if is_node else "workers" if "python" in process.name() and role else process.name()
        used[f"{role or 'devnet'}: {kind}"] += sum(process.cpu_times()[:2])
    return used


def main(folder: Path, rounds: int = ROUNDS, round_s: int = ROUND_S) -> int:
    os.environ["ASSAY_HOME"] = str(folder / "home")
    step_s = step_seconds(folder / "trial", *SHAPE)
    steps = round(round_s / step_s)
    job = write_llama(folder / "job", *SHAPE, rounds=rounds, steps=steps)
    with supervised([*ASSAY_COMMAND, "devnet", "--solvers", "2"], stdout=subprocess.PIPE) as devnet:
        assert devnet.stdout is not None
        devnet.stdout.readline()
        with assay.Client() as client:
            number, before = client.submit(job).job, processor_seconds(psutil.Process(devnet.pid))
            *_, last = client.watch(number, poll_s=10)
        used = {kind: x - before[kind] for kind, x in processor_seconds(psutil.Process(devnet.pid)).items()}
    posted, ended = (datetime.fromisoformat(each or "") for each in (last.posted_at, last.finishes_at))
    training_s, taken_s = rounds * steps * step_s, (ended - posted).total_seconds()
    print(f"{rounds} rounds of {steps} steps are {training_s:.0f} s of training on one idle core for each lane.")
    print(
        f"From posting to the last claim took {taken_s:.0f} s: {taken_s / training_s:.2f}x. The target is {TARGET}x.\n"
    )
    rows = [(kind, f"{seconds / rounds:.2f}") for kind, seconds in sorted(used.items())]
    print(table(("Processes", "Seconds of processor a round"), rows))
    return int(taken_s > TARGET * training_s)


if __name__ == "__main__":
    with scratch_folder("long-job") as scratch:
        sys.exit(main(scratch, *map(int, sys.argv[1:])))
