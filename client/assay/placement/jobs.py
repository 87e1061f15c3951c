"""From a job file and a machines file to the planner's report."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from assay.data.reading import Sources, check_sources
from assay.jobfile import JobFile
from assay.methods.catalogue import MAX_FAN_IN
from assay.placement.machines import load_machines
from assay.placement.planner import NoLayoutError, Planner
from assay.warning_log import collecting

if TYPE_CHECKING:
    from assay.placement.gauge import Gauge
    from assay.placement.report import PlanReport


def plan_job(job: JobFile, machines: Path, max_lanes: int, losses: int, say: Callable[[str], None]) -> "PlanReport":
    """It checks the files before it loads torch."""
    if job.training.method != "swarm":
        raise job.error("training.method", f'"{job.training.method}" has no stages to place. Set it to "swarm"')
    with collecting(warnings := list[str]()):
        network, sources = load_machines(machines), check_sources(job)
    say("Tracing the model, and measuring its blocks")
    from assay.placement.report import report_on

    with gauge_for(job, sources, warnings.extend) as gauge:
        try:
            report = report_on(job, *Planner(gauge, job.training, max_lanes).layouts(network, losses, say))
        except NoLayoutError as error:
            raise NoLayoutError(f"{machines}: {error}") from None
    return replace(report, warnings=[*warnings, *report.warnings])


@contextmanager
def gauge_for(
    job: JobFile, sources: Sources, on_warnings: Callable[[list[str]], None] = lambda _: None
) -> Iterator["Gauge"]:
    """While it is open, the compiler's refusals become mistakes in the job file."""
    from assay.blueprint import Blueprint
    from assay.compiled import explained
    from assay.data.layout import lay_out
    from assay.jobs.checking import report_on
    from assay.language import LanguageWorkload
    from assay.methods.parts.timeline import Site
    from assay.models import load_model
    from assay.placement.gauge import Gauge

    model = load_model(job)
    corpus = lay_out(job, model, sources)
    on_warnings(report_on(job, model, sources, corpus).warnings)
    with explained(job, corpus):
        yield Gauge(Site(Blueprint(), LanguageWorkload(job, model, corpus), job.training, False, MAX_FAN_IN))
