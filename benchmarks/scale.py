"""Prints the tables of docs/scale.md. They are projections from the forecast's model, and measure nothing.

Usage: python benchmarks/scale.py
"""

import math

from assay.bench.markdown import table
from assay.config.job_file import TrainingTable
from assay.config.method_defaults import MAX_FAN_IN
from assay.training.methods.cost_forecast import MOST_TASK_WORK, ForecastInputs, forecast
from assay_protocol.pricing import OPERATIONS_PER_UNIT

SOLVERS, STEP_TOKENS, STEPS = 1000, 1 << 16, 100
# Assumed: no GPU has been measured.
UNITS_PER_SECOND, OPERATIONS_PER_WEIGHT_AND_TOKEN = 100_000, 6
METHODS = {
    "`ddp`": {"method": "ddp", "steps": 1},
    "`diloco`, 4 bits": {"method": "diloco", "bits": 4},
    "`sparseloco`, top 64": {"method": "sparseloco", "top_k": 64},
}


def row(weights: int, lanes: int, name: str) -> list[str]:
    step_work = weights * STEP_TOKENS * OPERATIONS_PER_WEIGHT_AND_TOKEN / OPERATIONS_PER_UNIT
    training = TrainingTable.model_validate({"lanes": lanes, "rounds": 1, "steps": STEPS} | METHODS[name])
    found = forecast(ForecastInputs(weights, step_work, units_per_second=UNITS_PER_SECOND), training)
    seconds, hour = found.seconds, 3600 * UNITS_PER_SECOND
    for_ninety = math.ceil(found.transfer_s / (1 / 0.9 - 1.035) * UNITS_PER_SECOND / step_work)
    return [
        f"{weights // 10**9}B",
        f"{lanes:,}",
        name,
        f"{found.update_bytes / 1e6:,.0f} MB",
        f"{found.received_bytes / 1e9:,.1f} GB",
        f"{seconds / 60:,.0f} min",
        f"{found.training_s / seconds:.1%}",
        f"{for_ninety:,}" if training.steps > 1 else "",
        f"{found.gas * SOLVERS / lanes * 86400 / seconds / 1e6:,.0f}M",
        f"{found.lane_stake / hour:,.0f} h",
        f"{found.merge_stake / hour:,.0f} h",
    ]


if __name__ == "__main__":
    header = ["Model", "Lanes", "Method", "Update", "Received", "Round", "Training", "Steps for 90%", "Gas a day"]
    sizes = [(weights, lanes) for weights in (10**9, 10**10) for lanes in (SOLVERS, MAX_FAN_IN)]
    print(table([*header, "Lane's stake", "Merge's stake"], [row(*size, name) for size in sizes for name in METHODS]))
    for weights in (10**9, 10**10):
        tokens = MOST_TASK_WORK * OPERATIONS_PER_UNIT / weights / OPERATIONS_PER_WEIGHT_AND_TOKEN
        print(f"With today's deadlines, a task of the {weights // 10**9}B model holds {tokens:,.0f} tokens at most")
