"""From a job file and a machines file to the planner's report."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from assay.config.job_file import JobFile
from assay.config.method_defaults import MAX_FAN_IN
from assay.data.sources import Sources, check_sources
from assay.training.placement.machines_file import load_machines
from assay.training.placement.planner import NoLayoutError, Planner
from assay.util.warning_log import collecting

if TYPE_CHECKING:
    from assay.training.placement.measured_costs import MeasuredCosts
    from assay.training.placement.report import PlanReport


def plan_job(job: JobFile, machines: Path, max_lanes: int, losses: int, say: Callable[[str], None]) -> "PlanReport":
    """It checks the files before it loads torch."""
    if job.training.method != "swarm":
        raise job.error("training.method", f'"{job.training.method}" has no stages to place. Set it to "swarm"')
    with collecting(warnings := list[str]()):
        network, sources = load_machines(machines), check_sources(job)
    say("Tracing the model, and measuring its blocks")
    from assay.training.placement.report import report_on

    with gauge_for(job, sources, warnings.extend) as gauge:
        try:
            report = report_on(job, *Planner(gauge, job.training, max_lanes).layouts(network, losses, say))
        except NoLayoutError as error:
            raise NoLayoutError(f"{machines}: {error}") from None
    return replace(report, warnings=[*warnings, *report.warnings])


@contextmanager
def gauge_for(
    job: JobFile, sources: Sources, on_warnings: Callable[[list[str]], None] = lambda _: None
) -> Iterator["MeasuredCosts"]:
    """While it is open, the compiler's refusals become mistakes in the job file."""
    from assay.data.packing import lay_out
    from assay.models.loading import load_model
    from assay.training.check_job import report_on
    from assay.training.compile_job import explained
    from assay.training.methods.parts.sync_intervals import MethodContext
    from assay.training.objectives.sft import LanguageWorkload
    from assay.training.placement.measured_costs import MeasuredCosts
    from assay.training.plans.plan_builder import PlanBuilder

    model = load_model(job)
    corpus = lay_out(job, model, sources)
    on_warnings(report_on(job, model, sources, corpus).warnings)
    with explained(job, corpus):
        yield MeasuredCosts(
            MethodContext(PlanBuilder(), LanguageWorkload(job, model, corpus), job.training, False, MAX_FAN_IN)
        )
