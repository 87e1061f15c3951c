"""Times training on an NVIDIA GPU beside stock PyTorch, and checks that it gives the bits of the `cpu` back end.

Usage: python benchmarks/gpu.py [SHAPE...]
"""

import os
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from assay.bench.engine import PRECISIONS, best_ms, first_task
from assay.bench.markdown import table
from assay.bench.shapes import SHAPES, Shape, llama_config
from assay.bench.stock import stock_step
from assay.compiled import compile_job
from assay.home import scratch_folder
from assay.jobfile import JobFile
from assay_engine.backends import open_backend
from assay_engine.commitments import state_root
from assay_protocol.computation import ExactMachine

GPU_SHAPES = {
    "256": SHAPES["256"],
    "768": SHAPES["768"],
    "1024": Shape("Llama 4 x 1024", rows=16, length=512, config=llama_config(1024, 2816, 4)),
}
STEPS, TURNS, THREADS = 16, 3, os.cpu_count() or 1


class Trainer:
    """Runs segments as a solver does: the state goes to the GPU, and comes back to be hashed."""

    def __init__(self, job: JobFile) -> None:
        self._task = first_task(compile_job(job))
        self._machine, started = ExactMachine(open_backend("cuda")), time.perf_counter()
        self._machine.prepare(self._task)
        self.compile_s = time.perf_counter() - started
        self._state = self._machine.advance(self._task, [], range(3))
        self.root = state_root(self._state, THREADS)

    def root_on_the_processor(self) -> bytes:
        return state_root(ExactMachine(open_backend("cpu", THREADS)).advance(self._task, [], range(3)), THREADS)

    def advance(self, steps: int) -> None:
        self._state = self._machine.advance(self._task, self._state, range(3, 3 + steps), spend=True)

    def segment(self) -> None:
        self.advance(STEPS)
        state_root(self._state, THREADS)


def stock_segment(job: JobFile, bfloat16: bool) -> Callable[[], None]:
    step = stock_step(job, bfloat16, device="cuda")

    def segment() -> None:
        for _ in range(STEPS):
            step()
        torch.cuda.synchronize()

    return segment


def measure(shape: Shape, folder: Path) -> dict[str, str]:
    jobs = {precision: shape.write(folder, precision) for precision in PRECISIONS}
    stock = {"f32": stock_segment(jobs["fast"], False), "bfloat16": stock_segment(jobs["fast"], True)}
    cells = {"Tokens a step": f"{shape.rows * shape.length:,}"}
    for name, job in jobs.items():
        trainer = Trainer(job)
        if trainer.root != trainer.root_on_the_processor():
            sys.exit(f"{shape.title}, {name}: the GPU and the processor give different bits")
        runs = {"one": partial(trainer.advance, 1), "more": partial(trainer.advance, 1 + STEPS)}
        ms = best_ms({**stock, **runs, "segment": trainer.segment}, TURNS)
        alone, quickest = ms["more"] - ms["one"], min(ms[each] for each in stock)
        cells |= {f"Stock {each}": f"{ms[each] / STEPS:,.1f} ms" for each in stock if f"Stock {each}" not in cells}
        cells[f"`{name}`, a step alone"] = f"{alone / STEPS:,.1f} ms"
        cells[f"`{name}`, with a checkpoint every {STEPS}"] = f"{ms['segment'] / STEPS:,.1f} ms"
        cells[f"`{name}`, speed over stock f32"] = f"{ms['f32'] / ms['segment']:.2f}x"
        cells[f"`{name}`, speed over the quickest stock"] = f"{quickest / ms['segment']:.2f}x"
        cells[f"`{name}`, compiling"] = f"{trainer.compile_s:.0f} s"
        print(f"{shape.title}, {name}: root {trainer.root.hex()[:16]} on both", cells, file=sys.stderr, flush=True)
    return cells


if __name__ == "__main__":
    with scratch_folder("gpu") as scratch:
        names = sys.argv[1:] or GPU_SHAPES
        columns = {GPU_SHAPES[name].title: measure(GPU_SHAPES[name], scratch / name) for name in names}
    titles = next(iter(columns.values()))
    print(table(["", *columns], [[title, *(cells[title] for cells in columns.values())] for title in titles]))
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, {THREADS} threads")
