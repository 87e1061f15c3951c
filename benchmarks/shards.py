"""Runs one training task on one device and on several, and measures each process's resident memory. Linux only.

Usage: python benchmarks/shards.py [DEVICES...]
"""

import json
import subprocess
import sys
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import psutil

from assay.util.home import scratch_folder
from assay_engine.backends import open_backend
from assay_engine.commitments import state_root
from assay_engine.encoding import decode_program, encode_program
from assay_engine.sharded.dataflow import Dataflow
from assay_engine.sharded.strategy import divide, ranks_bytes, sent_bytes
from assay_engine.validation import signature_bytes
from assay_protocol.computation import Computation, ExactMachine

SIZES = {"hidden_size": 768, "intermediate_size": 2048, "num_attention_heads": 12, "num_hidden_layers": 8}
STEPS = 4


def write_task(folder: Path) -> None:
    """The first task's programs and inputs, so that those who are measured need no model."""
    from assay.config.job_file import load_job
    from assay.training.compile_job import compile_job

    (folder / "config.json").write_text(json.dumps({"model_type": "llama", "vocab_size": 256, **SIZES}))
    (folder / "text.txt").write_text("".join(topics.values()), encoding="utf-8")
    (folder / "job.toml").write_text(
        '[model]\nbase = "."\n[data]\ntrain = "text.txt"\nsequence_length = 128\n'
        f'[training]\nmethod = "lofi"\nrounds = 1\nsteps = {STEPS}\nbatch_size = 2\n'
    )
    compiled = compile_job(load_job(folder / "job.toml"))
    for number, (program, _) in enumerate(compiled.lanes.recipe.stages):
        (folder / f"{number}.program").write_bytes(encode_program(program))
    for number, each in enumerate(compiled.plan.tasks[0].inputs):
        np.savez(folder / f"{number}.npz", *compiled.plan_builder.given(0, each))


def megabytes(process: psutil.Process, field: str) -> float:
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 / 1e6 for line in lines if line.startswith(field))


def measure(folder: Path, devices: int) -> None:
    machine = ExactMachine(open_backend("cpu", devices=devices))
    processes = [psutil.Process(), *sorted(psutil.Process().children(), key=lambda each: each.pid)]
    idle = [megabytes(each, "VmRSS") for each in processes]
    programs = [decode_program((folder / f"{number}.program").read_bytes()) for number in range(3)]
    inputs = [list(np.load(folder / f"{number}.npz").values()) for number in range(len(programs[0].inputs) - 1)]
    task = Computation.of(list(zip(programs, (1, STEPS, 1), strict=True)), inputs, presence=-1)
    machine.prepare(task)
    state = machine.advance(task, [], range(1))
    started_s = sum(sum(each.cpu_times()[:2]) for each in processes)
    state = machine.advance(task, state, range(1, 1 + STEPS), spend=True)
    step_s = (sum(sum(each.cpu_times()[:2]) for each in processes) - started_s) / STEPS
    root = state_root(machine.advance(task, state, range(1 + STEPS, task.steps), spend=True))

    step = programs[1]
    state_bytes, sizes = signature_bytes(step.state), Dataflow(step).sizes
    print(f"{devices} device(s): root {root.hex()[:16]}, {state_bytes / 1e6:,.0f} MB of state, {step_s:.2f} s a step")
    parts = divide(step, devices) if devices > 1 else []
    for number, (process, before) in enumerate(zip(processes, idle, strict=True)):
        peak = megabytes(process, "VmHWM")
        line = f"peak {peak:,.0f} MB, which is {peak - before:,.0f} MB over idle"
        if number:
            share = sum(sizes[each] for each, _ in parts[number - 1].renewed) / state_bytes
            line += f"; {share:.1%} of the state; sends {sent_bytes(parts[number - 1]) / 1e6:.2f} MB a step"
        print(f"  {f'rank {number}' if number else 'caller'}: {line}")
    if parts:
        print(f"  a node allows {ranks_bytes(programs, devices) / 1e6:,.0f} MB for these ranks")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        measure(Path(sys.argv[2]), int(sys.argv[3]))
    else:
        with scratch_folder("shards") as scratch:
            write_task(scratch)
            for count in ("1", *(sys.argv[1:] or ["2", "4"])):
                subprocess.run([sys.executable, __file__, "--measure", scratch, count], check=True)
