"""Trains a job on this machine, and reports on a trained model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from assay.config.job_file import JobFile, JobLike, as_job
from assay.data.sources import check_sources
from assay.models.export import check_destination, export
from assay.models.private_mark import mark, private_inputs
from assay.training.check_job import report_on
from assay.training.compile_job import CompiledJob, check_memory, compile_job, memory_explained
from assay.training.federation.compile_job import FederatedJob
from assay.training.federation.lane_folder import open_lanes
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
    warnings: list[str]
    """Of the data, the model and the settings, and last of a run that diverged or made the model worse."""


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
    """Runs the whole plan on this machine, with no chain. A network with no fault gives the same bits.

    `order` is the `assay.json` of a network's model. Updates that came late there then come late here. `lanes` are
    the folders of a federated job's holders.
    """
    job, out, record = as_job(job), Path(out) if out else None, read_order(Path(order)) if order else None
    absences = record.absences if record else {}
    with memory_explained(job), engine_warnings() as logged:
        engine = open_backend(backend, threads, compile_cache(), devices)
        compiled, warnings = prepare(job, out, say, lanes=lanes)
        check_absences(absences, compiled.plan)
        losses = dict(compiled.outcome.lanes.losses)

        def on_task(task: Task, outputs: Bundles) -> None:
            loss = f": loss {float(outputs[losses[task.index]][0]):.3f}" if task.index in losses else ""
            say(f"Ran {compiled.plan_builder.labels[task.index]}{loss}")

        run = run_plan(compiled.plan_builder, ExactMachine(engine), compiled.outcome.model, on_task, threads, absences)
        if record and record.model_root not in (None, f"0x{run.root.hex()}"):
            warnings.append(f"{order} has another model root. It is of another job, or of one that was healed")
        return conclude(compiled, engine, run.bundle, run.root, run.seconds, out, absences, [*logged, *warnings])


def prepare(
    job: JobFile, out: Path | None, say: Say, screened: bool = False, lanes: Sequence[str | Path] = ()
) -> tuple[CompiledJob, list[str]]:
    """Everything that can be refused before training starts. It says the job's warnings, and returns them too."""
    if out:
        check_destination(out, job.resolve(job.model.base))
    held = open_lanes(job, lanes)
    say("Tracing the model, its gradient and its optimiser")
    sources = check_sources(job)
    compiled = compile_job(job, screened=screened, sources=sources)
    compiled = compiled.holding(held) if isinstance(compiled, FederatedJob) else compiled
    check_memory(compiled, task_room_bytes())
    parameters = sum(spec.count for spec in compiled.weight_specs)
    instructions = len(compiled.outcome.lanes.recipe.stages[1][0].instructions)
    say(f"{parameters:,} weights, {instructions:,} instructions a step, {len(compiled.plan.tasks):,} tasks")
    warnings = report_on(job, compiled.model, sources, compiled.corpus).warnings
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
    if out:
        record = {"absences": absences, **mark(bool(compiled.job.privacy or private_inputs(compiled.job)))}
        export(compiled.package(), weights, root, out, compiled.model.folder, record)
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
