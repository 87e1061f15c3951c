"""Runs the planner on a job file and a machines file."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from assay.config.job_file import JobFile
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
    if job.training.merge == "demo":
        raise job.error("training.merge", 'the planner times one merge a round, and "demo" has one a step. Change it')
    with collecting(warnings := list[str]()):
        network, sources = load_machines(machines), check_sources(job)
    say("Tracing the model, and measuring its blocks")
    from assay.training.placement.report import report_on

    with measuring_costs(job, sources, warnings.extend) as costs:
        try:
            report = report_on(job, *Planner(costs, job.training, max_lanes).layouts(network, losses, say))
        except NoLayoutError as error:
            raise NoLayoutError(f"{machines}: {error}") from None
    return replace(report, warnings=[*warnings, *report.warnings])


@contextmanager
def measuring_costs(
    job: JobFile, sources: Sources, on_warnings: Callable[[list[str]], None] = lambda _: None
) -> Iterator["MeasuredCosts"]:
    """While it is open, the compiler's refusals become mistakes in the job file."""
    from assay.training.job_compiler import JobCompiler, explained
    from assay.training.placement.measured_costs import MeasuredCosts

    compiler = JobCompiler(job, sources)
    on_warnings(compiler.setup.report.warnings)
    with explained(job):
        yield MeasuredCosts(compiler.context())
