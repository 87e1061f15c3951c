"""What a pipeline's middle stage computes and sends, at three widths.

Usage: python benchmarks/stages.py
"""

from itertools import pairwise
from math import log

from assay.bench.markdown import table
from assay.bench.measuring import Stopwatch
from assay.bench.network.jobs import llama
from assay.training.job_compiler import CompiledJob
from assay.training.methods.cost_forecast import HOME_MBIT
from assay.training.plans.local_runner import run_plan
from assay.util.home import compile_cache, scratch_folder
from assay_engine.backends import open_backend
from assay_engine.tensor import Bundles
from assay_engine.validation import signature_bytes
from assay_protocol.task import Task

WIDTHS, BLOCKS, BITS = (128, 384, 1024), 2, (32, 8)
TRAINING = {"method": "swarm", "lanes": 1, "rounds": 1, "steps": 1, "accumulation": 4, "batch_size": 8}


def job(width: int, bits: int) -> CompiledJob:
    with scratch_folder("stages") as folder:
        cuts, keys = [1, 1 + BLOCKS], {"activation_bits": bits, "outer_momentum": None}
        return llama(folder, width, 2 + BLOCKS, cuts=cuts, screened=False, **TRAINING | keys)


def is_middle_pass(compiled: CompiledJob, task: int) -> bool:
    return compiled.plan_builder.labels[task].endswith(("stage 2 forward", "stage 2 backward"))


def compute_s(compiled: CompiledJob) -> float:
    """Times the middle stage's passes. The update is left out, as it does not grow with the step."""
    machine, spent = Stopwatch(open_backend("cpu", cache=compile_cache())), []

    def on_task(task: Task, _: Bundles) -> None:
        if is_middle_pass(compiled, task.index):
            spent.append(sum(machine.seconds.values()))
        machine.seconds.clear()

    run_plan(compiled.plan_builder, machine, compiled.outcome.model, on_task)
    return sum(spent)


def sent_bytes(compiled: CompiledJob) -> int:
    """Counts what the middle stage sends. It receives as much."""
    sent = (each for each in compiled.outcome.updates if is_middle_pass(compiled, each.task))
    return signature_bytes(tuple(map(compiled.plan_builder.specs_of, sent)))


def break_even(ratios: list[float]) -> float:
    """Finds the width with a ratio of 1, on the log-log line through the two nearest measurements."""
    points = list(pairwise(zip(WIDTHS, ratios, strict=True)))
    (narrow, low), (wide, high) = next((each for each in points if each[1][1] >= 1), points[-1])
    return float(narrow * (wide / narrow) ** (log(1 / low) / log(high / low)))


if __name__ == "__main__":
    rows, ratios = [], {bits: list[float]() for bits in BITS}
    for width in WIDTHS:
        rows.append([f"{width:,}"])
        for bits in BITS:
            compiled = job(width, bits)
            seconds, size = compute_s(compiled), sent_bytes(compiled)
            ratios[bits].append(seconds / (size * 8 / (HOME_MBIT * 1e6)))
            rows[-1] += [f"{seconds:.3f}", f"{size / 1e6:.2f}", f"{ratios[bits][-1]:.2f}"]
    names = ("seconds", "MB", "ratio")
    print(table(["Width", *(f"{bits} bits: {name}" for bits in BITS for name in names)], rows))
    for bits in BITS:
        start = f"{WIDTHS[0]} or less" if ratios[bits][0] >= 1 else f"about {break_even(ratios[bits]):.0f}"
        print(f"In {bits} bits, computing takes longer than sending from a width of {start}")
