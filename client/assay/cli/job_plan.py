"""The `assay job plan` command, and its report."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from assay.cli import reports, terminal
from assay.cli.options import AsJson, JobPath, read_job
from assay.cli.terminal import row
from assay.config.method_defaults import MAX_FAN_IN
from assay.util.units import show_duration, show_size

if TYPE_CHECKING:
    from assay.training.placement.report import PlanReport, Proposal, SingleLoss

_MAX_LOSSES = 8


def plan(
    job: JobPath,
    machines: Annotated[Path, typer.Option(metavar="FILE", help="The machines, and the routes between their sites.")],
    max_lanes: Annotated[int, typer.Option(min=1, max=MAX_FAN_IN, metavar="N", help="The most to use.")] = MAX_FAN_IN,
    losses: Annotated[
        int, typer.Option(min=0, max=_MAX_LOSSES, metavar="N", help="Plan afresh for up to this many machines fewer.")
    ] = 3,
    as_json: AsJson = False,
) -> None:
    """Choose a swarm job's lanes, stages and cuts for your machines, and say which should hold what."""
    say, loaded = terminal.progress(), read_job(job)
    from assay.training.placement.plan_job import plan_job

    reports.show(plan_job(loaded, machines, max_lanes, losses, say), _lines, as_json)


def _lines(report: "PlanReport") -> Iterator[str]:
    yield from _layout_lines(report.layout)
    yield from ("", f"{report.notice}.", "", "If one machine is lost once the job is posted, with the same cuts:")
    remedies = [(each.lost, _remedy(report.layout, each)) for each in report.single_losses]
    yield from (f"  {line}" for line in terminal.table(("", ""), remedies))
    for each in report.fewer_machines:
        yield from ("", f"For a new job without {', '.join(each.lost)}:")
        yield from (f"  {x}".rstrip() for x in (_layout_lines(each.layout) if each.layout else ["No layout was found"]))


def _layout_lines(layout: "Proposal") -> Iterator[str]:
    yield "[training]"
    yield from (f"{key} = {value}" for key, value in vars(layout.training).items())
    if layout.keys_to_remove:
        yield f"# With one lane, leave out {', '.join(layout.keys_to_remove)}"
    yield ""
    stages = layout.placement[: layout.training.stages]
    rows = [["Needs", *(show_size(x.memory_bytes) for x in stages)]]
    rows += [[f"Lane {n}", *(x.machine for x in lane)] for n, lane in groupby(layout.placement, lambda x: x.lane)]
    # The blank heading lines the stages up with the rows below.
    yield from terminal.table([" " * (terminal.LABEL_WIDTH - 2), *(f"Stage {x.stage}" for x in stages)], rows)
    if layout.spare:
        yield row("Spare", ", ".join(layout.spare))
    pace = f"{layout.tokens_per_second:,.1f} tokens a second"
    yield row("Round", f"about {_period(layout.round_seconds)}, which is {pace}")
    yield row("Bottleneck", f"{layout.bottleneck.reason} for {_period(layout.bottleneck.seconds)} of each round")


def _remedy(layout: "Proposal", loss: "SingleLoss") -> str:
    if loss.moves is None or loss.round_seconds is None:
        return "no way was found to make room for its stage. It needs a replacement"
    holders = {(each.lane, each.stage): each.machine for each in (*layout.placement, *loss.moves)}
    moves = []
    for each in loss.moves:
        verb = "also takes" if list(holders.values()).count(each.machine) > 1 else "moves to"
        lane = f" of lane {each.lane}" if layout.training.lanes > 1 else ""
        moves.append(f"{each.machine} {verb} stage {each.stage}{lane}")
    return f"{', and '.join(moves)}. A round takes about {_period(loss.round_seconds)}"


def _period(seconds: float) -> str:
    """Formats a duration finely enough to tell two layouts apart."""
    return show_duration(round(seconds) if seconds < 3600 else 60 * round(seconds / 60))
