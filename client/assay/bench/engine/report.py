"""Times whole optimiser steps beside stock PyTorch, and formats the results as a table."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import psutil
import torch

from assay.bench.engine.shapes import SHAPES, EngineShape
from assay.bench.markdown import not_measured, table
from assay.bench.measuring import stock_step, times_ms
from assay.config.job_file import JobFile
from assay.models.loading import load_model
from assay.training.compile_job import compile_job
from assay.training.job_compiler import CompiledJob
from assay.training.run_job import Say
from assay.util.errors import InputError
from assay.util.home import scratch_folder
from assay_engine.backends import open_backend
from assay_engine.commitments import state_root
from assay_engine.cpu.peak import peak_operations_per_second
from assay_engine.cpu.target import host_targets
from assay_engine.errors import AssayError
from assay_engine.validation import cost_of
from assay_protocol.computation import Computation, ExactMachine

PRECISIONS = ("fast", "precise")


@dataclass(frozen=True)
class ExactFigures:
    step_ms: float
    """One step on one thread, with its share of a segment's commitment."""
    two_threads_ms: float
    segment_steps: int
    commitment_share: float
    int8_gops: float
    units_per_second: float
    peak_mb: float
    predicted_mb: float
    compile_cold_s: float
    compile_cached_s: float


@dataclass(frozen=True)
class ShapeFigures:
    shape: str
    tokens: int
    stock_ms: dict[str, float]
    stock_two_threads_ms: float
    stock_peak_mb: float
    exact: dict[str, ExactFigures]


@dataclass(frozen=True)
class EngineReport:
    kernels: str
    cores: int
    int8_peak_gops: dict[int, float]
    """The peak for each number of threads."""
    shapes: list[ShapeFigures]
    unmeasured: dict[str, str]


def bench_engine(names: Sequence[str], turns: int, with_compile: bool, say: Say) -> EngineReport:
    target, figures, unmeasured = host_targets()[0], [], dict[str, str]()
    with scratch_folder("bench") as folder:
        for name in names:
            try:
                figures.append(_measure(SHAPES[name], folder / name, turns, with_compile, say, unmeasured))
            except InputError as error:
                unmeasured[SHAPES[name].title] = str(error)
    peaks = {threads: peak_operations_per_second(target, threads) / 1e9 for threads in (1, 2)}
    return EngineReport(target.name, psutil.cpu_count() or 1, peaks, figures, unmeasured)


def first_task(compiled: CompiledJob) -> Computation:
    inputs = [compiled.plan_builder.constants[each.root] for each in compiled.plan.tasks[0].inputs]
    return Computation.of(compiled.lanes.recipe.stages, inputs, presence=-1)


def stock_step_of(job: JobFile, bfloat16: bool = False, compiled: bool = False) -> Callable[[], None]:
    return stock_step(load_model(job).module, (job.training.batch_size, job.data.sequence_length), bfloat16, compiled)


class _Trainer:
    def __init__(self, job: JobFile) -> None:
        compiled = compile_job(job)
        self._computation, self._steps = first_task(compiled), 1
        self._machines = {threads: ExactMachine(open_backend("cpu", threads)) for threads in (1, 2)}
        self._state = self._machines[1].advance(self._computation, [], range(1))
        self.segment_steps = self._computation.steps // compiled.plan.tasks[0].segments
        self.demand = compiled.lanes.recipe.demand
        self.step_work = self.demand.work / self._computation.steps
        self.operations = 2 * cost_of(self._computation.program_at(1)).products

    def step(self, threads: int = 1) -> None:
        steps, self._steps = range(self._steps, self._steps + 1), self._steps + 1
        self._state = self._machines[threads].advance(self._computation, self._state, steps, spend=True)

    def commit(self, threads: int = 1) -> None:
        state_root(self._state, threads)


def _measure(
    shape: EngineShape, folder: Path, turns: int, with_compile: bool, say: Say, unmeasured: dict[str, str]
) -> ShapeFigures:
    jobs = {precision: shape.write(folder, precision) for precision in PRECISIONS}
    say(f"{shape.title}: compiling")
    torch.set_num_threads(1)
    stock = {"f32": stock_step_of(jobs["fast"]), "bfloat16": stock_step_of(jobs["fast"], bfloat16=True)}
    if with_compile:
        eager_ms = best_ms(stock, turns=1)
        try:
            stock |= _compiled(jobs["fast"], eager_ms)
        except RuntimeError as error:
            # It is often the quickest rival, so the report must show that it is missing.
            unmeasured[f"{shape.title}, with torch.compile"] = _compile_failure(error)
    trainers = {precision: _Trainer(job) for precision, job in jobs.items()}
    contenders = {**stock, "f32 two": _on_two_threads(stock["f32"])}
    for name, trainer in trainers.items():
        contenders |= {name: trainer.step, f"{name} two": partial(trainer.step, 2)}
        contenders |= {f"{name} commit": trainer.commit, f"{name} commit two": partial(trainer.commit, 2)}
    say(f"{shape.title}: timing")
    ms = best_ms(contenders, turns)

    say(f"{shape.title}: compile time and memory")
    exact = {}
    for name, trainer in trainers.items():
        commit, commit_two = (ms[f"{name} {each}"] / trainer.segment_steps for each in ("commit", "commit two"))
        cold, cached, peak = (_in_subprocess(each, jobs[name]) for each in ("compile_seconds",) * 2 + ("solver_bytes",))
        exact[name] = ExactFigures(
            step_ms=ms[name] + commit,
            two_threads_ms=ms[f"{name} two"] + commit_two,
            segment_steps=trainer.segment_steps,
            commitment_share=commit / (ms[name] + commit),
            int8_gops=trainer.operations / ms[name] / 1e6,
            units_per_second=1e3 * trainer.step_work / ms[name],
            peak_mb=peak / 1e6,
            predicted_mb=trainer.demand.memory_bytes / 1e6,
            compile_cold_s=cold,
            compile_cached_s=cached,
        )
    stock_ms, stock_peak = {name: ms[name] for name in stock}, _in_subprocess("stock_bytes", jobs["fast"])
    return ShapeFigures(shape.title, shape.rows * shape.length, stock_ms, ms["f32 two"], stock_peak / 1e6, exact)


def _compiled(job: JobFile, eager_ms: Mapping[str, float]) -> dict[str, Callable[[], None]]:
    """Returns a step under torch.compile, in whichever type is quicker on this processor."""
    quicker = min(eager_ms, key=eager_ms.__getitem__)
    step = stock_step_of(job, bfloat16=quicker == "bfloat16", compiled=True)
    step()
    return {f"compiled {quicker}": step}


def _compile_failure(error: RuntimeError) -> str:
    # A wrapper's first line may name only the compiler.
    cause = str(getattr(error, "inner_exception", error)).partition("\n")[0]
    if "C++ compile error" in cause and " " in torch.__file__:
        # PyTorch passes its own folder to the linker unquoted.
        return f"{cause}. PyTorch cannot link under a path with a space: install Assay elsewhere to time it"
    return cause


def _on_two_threads(step: Callable[[], None]) -> Callable[[], None]:
    def wrapped() -> None:
        torch.set_num_threads(2)
        step()
        torch.set_num_threads(1)

    return wrapped


def best_ms(contenders: Mapping[str, Callable[[], None]], turns: int) -> dict[str, float]:
    """Other programs only ever add time, so the least time is the truest."""
    return {name: min(each) for name, each in times_ms(contenders, turns).items()}


def _in_subprocess(measure: str, job: JobFile) -> float:
    """Each job has a home of its own, so its first compile finds an empty cache."""
    command = [sys.executable, "-P", "-m", "assay.bench.engine.isolated", measure, str(job.path)]
    environment = {**os.environ, "ASSAY_HOME": str(job.path.with_suffix(".home")), "OMP_NUM_THREADS": "1"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        raise AssayError(f"the measure {measure} failed:\n{done.stderr.strip()}")
    return float(done.stdout.split()[-1])


_Row = tuple[str, Callable[[ShapeFigures], str]]


def engine_table(report: EngineReport) -> str:
    rows = [[title, *map(cell, report.shapes)] for title, cell in _rows(report)]
    lines = [table(["", *(shape.shape for shape in report.shapes)], rows)] if report.shapes else []
    one, two = report.int8_peak_gops.values()
    lines += ["", f"{report.kernels} kernels. The int8 peak is {one:,.0f} Gop/s on one thread, and {two:,.0f} on two."]
    return "\n".join([*lines, *not_measured(report.unmeasured)])


def _rows(report: EngineReport) -> Iterator[_Row]:
    yield "Tokens a step", lambda shape: f"{shape.tokens:,}"
    yield from map(_stock_row, dict.fromkeys(mode for shape in report.shapes for mode in shape.stock_ms))
    yield "Stock f32, two threads", lambda shape: f"{shape.stock_ms['f32'] / shape.stock_two_threads_ms:.2f}x"
    yield "Stock f32, peak memory", lambda shape: f"{shape.stock_peak_mb:,.0f} MB"
    for precision in PRECISIONS:
        yield from (_exact_row(precision, *each) for each in _EXACT_CELLS.items())


def _stock_row(mode: str) -> _Row:
    return f"Stock {mode}", lambda shape: f"{shape.stock_ms[mode]:,.0f} ms" if mode in shape.stock_ms else "-"


def _exact_row(precision: str, title: str, cell: Callable[[ShapeFigures, ExactFigures], str]) -> _Row:
    return f"`{precision}`{title}", lambda shape: cell(shape, shape.exact[precision])


_EXACT_CELLS: dict[str, Callable[[ShapeFigures, ExactFigures], str]] = {
    "": lambda _, ours: f"{ours.step_ms:,.0f} ms",
    ", speed over stock f32": lambda shape, ours: f"{shape.stock_ms['f32'] / ours.step_ms:.2f}x",
    ", speed over the quickest stock": lambda shape, ours: f"{min(shape.stock_ms.values()) / ours.step_ms:.2f}x",
    ", two threads": lambda _, ours: f"{ours.step_ms / ours.two_threads_ms:.2f}x",
    ", int8 work": lambda _, ours: f"{ours.int8_gops:,.0f} Gop/s",
    ", commitments": lambda _, ours: f"{ours.commitment_share:.1%}, every {ours.segment_steps} steps",
    ", peak memory over stock f32": lambda shape, ours: f"{ours.peak_mb / shape.stock_peak_mb:.2f}x",
    ", peak memory over predicted": lambda _, ours: f"{ours.peak_mb / ours.predicted_mb:.2f}x",
    ", units of work a second": lambda _, ours: f"{ours.units_per_second:,.0f}",
    ", compiling cold and cached": lambda _, ours: f"{ours.compile_cold_s:.1f} s, {ours.compile_cached_s:.1f} s",
}
