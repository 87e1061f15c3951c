"""Trains a job on this machine, and reports on a trained model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from assay.config.job_file import JobFile, JobLike, as_job
from assay.models.export import check_destination, export
from assay.models.private_mark import mark, private_inputs
from assay.training.compile_job import compiler_for
from assay.training.job_compiler import CompiledJob, check_memory, memory_explained
from assay.training.loss_warnings import divergence, outcome_warnings
from assay.training.plans.absent_inputs import Absences, check_absences, read_order
from assay.training.plans.local_runner import run_plan, task_room_bytes
from assay.util.home import compile_cache
from assay.util.warning_log import engine_warnings
from assay_engine.backend_interface import Backend
from assay_engine.backends import open_backend
from assay_engine.merkle import Root
from assay_engine.tensor import Bundle, Bundles
from assay_protocol.computation import ExactMachine
from assay_protocol.task import Task

Say = Callable[[str], None]


@dataclass(frozen=True)
class TrainingReport:
    """The result of a run. The losses are on the held-out data, and are NaN if there is none."""

    model_root: str
    eval_loss_start: float
    eval_loss_end: float
    tokens_trained: int
    train_seconds: float
    update_bytes: int
    warnings: list[str]
    """Warnings about the data, the model and the settings, and then one if the run made the model worse."""


def run_job(
    job: JobLike,
    out: str | Path | None = None,
    backend: str = "cpu",
    threads: int = 1,
    say: Say = lambda _: None,
    order: str | Path | None = None,
    devices: int = 1,
    lanes: Sequence[str | Path] = (),
) -> TrainingReport:
    """Trains a job on this machine, with no chain. The result is bit-identical to a network run with no faults.

    Args:
        job: The path of a job file, or a job that `init_job` returned.
        out: A folder for the trained model. Without one, the model is measured and not saved.
        backend: The backend that computes, such as "cpu" or "cuda". All give the same bits.
        threads: How many CPU threads to use.
        say: Is called with each line of progress.
        order: The `assay.json` of a model that a network trained. Updates that came late there come late here too,
            which reproduces that model.
        devices: How many devices to split each step across.
        lanes: For a federated job, the private folder of every holder.

    Returns:
        The model's root, the held-out loss before and after, the tokens trained, the time and any warnings.

    Raises:
        InputError: The job, its data or an argument has a mistake, `out` cannot be used, or a task does not fit in
            this machine's memory.

    Example:
        >>> report = assay.run_job("job.toml", out="model", threads=4)
        >>> print(report.eval_loss_start, report.eval_loss_end)
    """
    job, out, record = as_job(job), Path(out) if out else None, read_order(Path(order)) if order else None
    absences = record.absences if record else {}
    with memory_explained(job), engine_warnings() as logged:
        engine = open_backend(backend, threads, compile_cache(), devices)
        compiled, warnings = prepare(job, out, say, lanes=lanes)
        check_absences(absences, compiled.plan)

        def on_task(task: Task, outputs: Bundles) -> None:
            number = compiled.outcome.lanes.loss_output(task.index)
            loss = "" if number is None else f": loss {float(outputs[number][0]):.3f}"
            say(f"Ran {compiled.plan_builder.labels[task.index]}{loss}")

        run = run_plan(compiled.plan_builder, ExactMachine(engine), compiled.outcome.model, on_task, threads, absences)
        if record and record.model_root not in (None, f"0x{run.root.hex()}"):
            warnings.append(f"{order} has another model root. It is of another job, or of one that was healed")
        return conclude(compiled, engine, run.bundle, run.root, run.seconds, out, absences, [*logged, *warnings])


def prepare(
    job: JobFile, out: Path | None, say: Say, screened: bool = False, lanes: Sequence[str | Path] = ()
) -> tuple[CompiledJob, list[str]]:
    """Compiles the job, and makes every check that can precede training. It says the warnings, and returns them."""
    if out:
        check_destination(out, job.resolve(job.model.base))
    compiler = compiler_for(job, lane_folders=lanes)
    say("Tracing the model, its gradient and its optimiser")
    compiled = compiler.compile(screened=screened)
    check_memory(compiled, task_room_bytes())
    parameters = sum(spec.count for spec in compiled.weight_specs)
    instructions = len(compiled.outcome.lanes.recipe.stages[1][0].instructions)
    say(f"{parameters:,} weights, {instructions:,} instructions a step, {len(compiled.plan.tasks):,} tasks")
    warnings = list(compiled.setup.report.warnings)
    for each in warnings:
        say(f"warning: {each}")
    return compiled, warnings


def conclude(
    compiled: CompiledJob,
    backend: Backend,
    weights: Bundle,
    root: Root,
    seconds: float,
    out: Path | None,
    absences: Absences,
    warnings: Sequence[str],
) -> TrainingReport:
    """Saves the trained model if there is an `out`, and measures it."""
    if out:
        record = {"absences": absences, **mark(bool(compiled.job.privacy or private_inputs(compiled.job)))}
        export(compiled.package(), weights, root, out, compiled.setup.origin.folder, record)
    start, end = (compiled.held_out_loss(backend, each) for each in (compiled.first_weights, weights))
    outcome = outcome_warnings("held-out loss", start, end)
    # With nothing held out, only the weights can tell.
    if not outcome and not all(np.isfinite(each).all() for each in weights):
        outcome = [divergence("a weight")]
    return TrainingReport(
        model_root=f"0x{root.hex()}",
        eval_loss_start=start,
        eval_loss_end=end,
        tokens_trained=compiled.tokens_trained,
        train_seconds=seconds,
        update_bytes=compiled.update_bytes,
        warnings=[*warnings, *outcome],
    )
