"""Trains a job on this machine, and reports on a trained model."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import psutil

from assay.compiled import CompiledJob, check_memory, compile_job
from assay.export import check_destination, export
from assay.home import compile_cache
from assay.jobfile import JobFile, JobLike, as_job
from assay.local import run_plan
from assay.packaging import package_of
from assay_engine.backends import Backend, open_backend
from assay_engine.merkle import Root
from assay_engine.tensor import Bundle, Bundles
from assay_protocol.computation import ExactMachine
from assay_protocol.plan import Task

Say = Callable[[str], None]


@dataclass(frozen=True)
class TrainingReport:
    model_root: str
    eval_loss_start: float
    eval_loss_end: float
    tokens_trained: int
    train_seconds: float
    update_bytes: int


def run_job(
    job: JobLike, out: str | Path | None = None, backend: str = "cpu", threads: int = 1, say: Say = lambda _: None
) -> TrainingReport:
    """Runs the whole plan on this machine, with no chain. A network with no fault gives the same bits."""
    job, out = as_job(job), Path(out) if out else None
    engine = open_backend(backend, threads, compile_cache())
    compiled = prepare(job, out, say)
    losses = dict(compiled.lanes.losses)

    def on_task(task: Task, outputs: Bundles) -> None:
        loss = f": loss {float(outputs[losses[task.index]][0]):.3f}" if task.index in losses else ""
        say(f"Ran {compiled.blueprint.labels[task.index]}{loss}")

    run = run_plan(compiled.blueprint, ExactMachine(engine), compiled.outcome.model, on_task, threads)
    return conclude(compiled, engine, run.bundle, run.root, run.seconds, out)


def prepare(job: JobFile, out: Path | None, say: Say, screened: bool = False) -> CompiledJob:
    """Everything that can be refused before training starts."""
    if out:
        check_destination(out, job.resolve(job.model.base))
    say("Tracing the model, its gradient and AdamW")
    compiled = compile_job(job, screened=screened)
    check_memory(compiled, psutil.virtual_memory().total)
    parameters = sum(spec.count for spec in compiled.lanes.weight_specs)
    instructions = len(compiled.lanes.recipe.stages[1][0].instructions)
    say(f"{parameters:,} weights, {instructions:,} instructions a step, {len(compiled.plan.tasks):,} tasks")
    return compiled


def conclude(
    compiled: CompiledJob, backend: Backend, weights: Bundle, root: Root, seconds: float, out: Path | None
) -> TrainingReport:
    if out:
        export(package_of(compiled.model), weights, root, out, compiled.model.folder)
    return TrainingReport(
        model_root=f"0x{root.hex()}",
        eval_loss_start=compiled.held_out_loss(backend, compiled.first_weights),
        eval_loss_end=compiled.held_out_loss(backend, weights),
        tokens_trained=compiled.tokens_trained,
        train_seconds=seconds,
        update_bytes=compiled.update_bytes,
    )
