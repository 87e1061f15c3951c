"""Prints the table of docs/scale.md. It is a forecast, and measures nothing.

Usage: python benchmarks/scale.py
"""

from assay.bench.markdown import table
from assay.config.job_file import TrainingTable
from assay.training.methods.cost_forecast import ForecastInputs, forecast
from assay_protocol.hardware import SPEED_CLASSES

STEPS, UNITS_PER_SECOND = 100, SPEED_CLASSES["fast-gpu"]
DILOCO = "`diloco`, 4 bits"
METHODS = {DILOCO: {"method": "diloco", "bits": 4}} | {
    f"`sparseloco`, top {each}": {"method": "sparseloco", "top_k": each} for each in (512, 64, 32)
}
HEADER = ["Weights, lanes, minutes and method", "Groups", "Shards", "Update, MB", "A lane receives, MB"]
HEADER += ["A merger, MB", "A seat, Mbit/s", "Gas for each lane", "Training"]
CASES = [
    *((1, lanes, 10, "`sparseloco`, top 64") for lanes in (8, 64, 256, 1000)),
    *((1, 1000, 10, name) for name in ("`sparseloco`, top 32", "`sparseloco`, top 512", DILOCO)),
    (1, 1000, 30, "`sparseloco`, top 512"),
    (10, 1000, 100, "`sparseloco`, top 64"),
]


def row(billions: int, lanes: int, minutes: int, name: str) -> list[str]:
    training = TrainingTable.model_validate({"lanes": lanes, "rounds": 1, "steps": STEPS} | METHODS[name])
    step_work = 60 * minutes * UNITS_PER_SECOND / STEPS
    found = forecast(ForecastInputs(billions * 10**9, step_work, units_per_second=UNITS_PER_SECOND), training)
    return [
        f"{billions}B, {lanes:,} lanes, {minutes} min, {name}",
        f"{found.layout.groups}",
        f"{found.layout.shards}",
        *(f"{each / 1e6:,.0f}" for each in (found.update_bytes, found.received_bytes, found.merger_bytes)),
        f"{8 * found.seat_bytes / found.seconds / 1e6:,.0f}",
        f"{round(found.gas / lanes, -3):,.0f}",
        f"{found.utilisation:.1%}",
    ]


if __name__ == "__main__":
    print(table(HEADER, [row(*each) for each in CASES]))
