"""Prints the tables of docs/scale.md. The first two are forecasts, and the last is measured.

Usage: python benchmarks/scale.py
"""

import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path

from assay.bench.markdown import table
from assay.config.job_file import DEFAULT_VERIFIERS, TrainingTable
from assay.devnet.demo.sample_job import write_sample_job
from assay.devnet.node_homes import ASSAY_COMMAND
from assay.training.methods.cost_forecast import Forecast, ForecastInputs, forecast
from assay.util.home import scratch_folder
from assay_protocol.hardware import SPEED_CLASSES

# In a ten-minute round of a 1B model, a batch then has about 8,000 tokens.
STEPS, ACCUMULATION, UNITS_PER_SECOND = 100, 12, SPEED_CLASSES["fast-gpu"]
DILOCO, SPARSE = "`diloco`, 4 bits", "`sparseloco`, top 64"
METHODS = {DILOCO: {"method": "diloco", "bits": 4}} | {
    f"`sparseloco`, top {each}": {"method": "sparseloco", "top_k": each} for each in (512, 64)
}
CASES = [
    *((1, lanes, 10, SPARSE) for lanes in (8, 64, 1000)),
    *((1, 1000, 10, name) for name in ("`sparseloco`, top 512", DILOCO)),
    *((1, 1000, minutes, SPARSE) for minutes in (20, 30)),
    (10, 1000, 200, SPARSE),
]
HEADER = ["Weights, lanes, minutes and method", "Groups, shards", "Update, MB", "A lane receives, MB", "A merger, MB"]
HEADER += ["Gas for each lane", "A seat, Gbit/s", "A seat, machines", "Training, if seats do not share", "Training"]
PARTS = ["Training", "Checkpoints", "Loading and storing", "Merges' arithmetic", "Transfers", "Blocks", "The round"]
LONG_JOB = {"method": "sparseloco", "top_k": 64, "outer_momentum": None}
MOST_SECONDS, MOST_BYTES = 60, 2e9


def forecast_of(billions: int, lanes: int, minutes: int, name: str) -> Forecast:
    keys = {"lanes": lanes, "rounds": 1, "steps": STEPS, "accumulation": ACCUMULATION} | METHODS[name]
    step_work = 60 * minutes * UNITS_PER_SECOND / STEPS
    given = ForecastInputs(billions * 10**9, step_work, units_per_second=UNITS_PER_SECOND)
    return forecast(given, TrainingTable.model_validate(keys))


def row(billions: int, lanes: int, minutes: int, name: str) -> list[str]:
    found = forecast_of(billions, lanes, minutes, name)
    return [
        f"{billions}B, {lanes:,} lanes, {minutes} min, {name}",
        f"{found.layout.groups}, {found.layout.shards}",
        *(f"{each / 1e6:,.0f}" for each in (found.update_bytes, found.received_bytes, found.merger_bytes)),
        f"{round(found.gas / lanes, -3):,.0f}",
        f"{8 * found.seat_bytes / found.seconds / 1e9:,.1f}",
        f"{found.seat_s / found.seconds:,.0f}",
        f"{found.time.training / max(found.seconds, DEFAULT_VERIFIERS * found.serving_s):.1%}",
        f"{found.utilisation:.1%}",
    ]


def forecasts() -> str:
    found = forecast_of(1, 1000, 10, SPARSE)
    parts = ["Seconds", *(f"{each:,.1f}" for each in (*found.time, found.seconds))]
    return f"{table(HEADER, [row(*each) for each in CASES])}\n\n{table(['', *PARTS], [parts])}"


def quoting(folder: Path, lanes: int = 1000, rounds: int = 5000) -> tuple[int, float, float, int]:
    """Runs `job quote` with an empty cache and no network. Returns its tasks, processor time, time and peak bytes."""
    job = write_sample_job(folder / "job", {}, LONG_JOB | {"lanes": lanes, "rounds": rounds})
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("ASSAY_", "ETH_"))}
    environment["ASSAY_HOME"] = str(folder / "home")
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
    printed = subprocess.check_output([*ASSAY_COMMAND, "job", "quote", str(job), "--json"], env=environment)
    after, seconds = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic() - started
    processor_s = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return json.loads(printed)["tasks"], processor_s, seconds, after.ru_maxrss * 1024


def main() -> int:
    print(forecasts(), end="\n\n", flush=True)
    with scratch_folder("scale") as folder:
        tasks, processor_s, seconds, peak_bytes = quoting(folder)
    cells = [f"{tasks:,}", f"{processor_s:.1f} s", f"{seconds:.1f} s", f"{peak_bytes / 1e6:,.0f} MB"]
    print(table(["Tasks", "Processor time", "Time", "Peak memory"], [cells]))
    return int(processor_s > MOST_SECONDS or peak_bytes > MOST_BYTES)


if __name__ == "__main__":
    sys.exit(main())
