"""The `assay bench` commands, which run the benchmarks."""

from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from assay.cli import terminal
from assay.cli.options import AsJson, cores, group
from assay.util.errors import InputError
from assay.util.text_files import printable

R = TypeVar("R")


class ShapeName(StrEnum):
    SMALL = "256"
    LARGE = "768"
    SMOLLM2 = "smollm2"


class GpuShapeName(StrEnum):
    SMOLLM2 = "smollm2-8x1024"
    LLAMA = "llama1b-4x2048"


def register(app: typer.Typer) -> None:
    commands = group(app, "bench", "Measure this machine.")
    for command in (engine, gpu, methods, gas, network, economics):
        commands.command()(command)


def engine(
    shape: Annotated[list[ShapeName] | None, typer.Option(help="May be repeated. [default: all]")] = None,
    turns: Annotated[int, typer.Option(min=1, max=100, help="Steps that each contender is timed for.")] = 7,
    with_compile: Annotated[bool, typer.Option("--compile/--no-compile", help="Time torch.compile too.")] = True,
    as_json: AsJson = False,
) -> None:
    """Time exact training beside stock PyTorch, on the CPU. Run nothing else meanwhile."""
    say = terminal.progress()
    from assay.bench.engine.report import bench_engine, engine_table

    report = bench_engine([each.value for each in shape or ShapeName], turns, with_compile, say)
    _print(report, engine_table, as_json)


def gpu(
    shape: Annotated[list[GpuShapeName] | None, typer.Option(help="May be repeated. [default: all]")] = None,
    estimate: Annotated[bool, typer.Option("--estimate", help="Only count, which needs no GPU.")] = False,
    as_json: AsJson = False,
) -> None:
    """Time exact training beside stock PyTorch, on an NVIDIA GPU. Run nothing else on it meanwhile."""
    say = terminal.progress()
    from assay.util.home import compile_cache
    from assay_engine.backends import open_backend
    from assay_engine.cuda.backend import CudaBackend
    from assay_engine.errors import BackendError

    try:
        backend = None if estimate else open_backend("cuda", cache=compile_cache())
    except BackendError as error:
        raise BackendError(f"{error}. With --estimate, it needs no GPU") from error
    assert backend is None or isinstance(backend, CudaBackend)
    from assay.bench.gpu.report import bench_gpu, gpu_tables

    *_, report = bench_gpu(backend, [each.value for each in shape or GpuShapeName], say)
    _print(report, gpu_tables, as_json)


def methods(
    text: Annotated[Path, typer.Argument(metavar="TEXT", help="A .txt file of about a megabyte.")],
    repeat_on: Annotated[Path | None, typer.Option(metavar="TEXT", help="Run the best again on this one.")] = None,
    method: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this and ddp. May be repeated.")
    ] = None,
    steps: Annotated[int, typer.Option(min=4, max=8000, help="Of each lane.")] = 2000,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw loss against bytes here, as SVG.")] = None,
    as_json: AsJson = False,
) -> None:
    """Train one model by every method, and compare loss and bytes. If it is cut short, run it again: it resumes."""
    say = terminal.progress()
    from assay.bench.methods import contenders, report
    from assay.bench.methods.plot import plot as drawn

    for path in (text, repeat_on):
        if path and not path.is_file():
            raise InputError(f"{path}: there is no such file. Check the path")
    if plot and not plot.parent.is_dir():
        raise InputError(f"--plot: there is no folder {plot.parent}. Name another")
    found = report.bench_methods(contenders.of_methods(method), text, repeat_on, steps, cores(), say)
    _print(found, lambda _: "\n\n".join(report.methods_tables(found)), as_json)
    if plot:
        plot.write_text(drawn(found.rows), encoding="utf-8")


def gas(
    with_dispute: Annotated[bool, typer.Option("--dispute/--no-dispute", help="Play one out on a 135M model.")] = True,
    as_json: AsJson = False,
) -> None:
    """Measure the gas of a task, a dispute and a job, on a private chain."""
    say = terminal.progress()
    from assay.bench.gas.report import bench_gas, gas_table

    report = bench_gas(with_dispute, say)
    _print(report, gas_table, as_json)


def network(
    scenario: Annotated[list[str] | None, typer.Option(metavar="NAME", help="May be repeated. [default: all]")] = None,
    with_faults: Annotated[bool, typer.Option("--faults/--no-faults", help="Run the scenarios.")] = True,
    utilisation: Annotated[
        int, typer.Option(min=0, max=600, metavar="SECONDS", help="Measure that too, with tasks this long.")
    ] = 0,
    soak: Annotated[int, typer.Option(min=0, max=1440, metavar="MINUTES", help="Run job after job for this long.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Run real nodes through faults on a private network. It fails if a job does not finish or stake is slashed."""
    say = terminal.progress()
    from assay.bench.network.report import bench_network, network_tables
    from assay.bench.network.scenarios import SCENARIOS

    if not with_faults and (scenario or not (utilisation or soak)):
        raise InputError("--no-faults goes with --utilisation or --soak, and not with --scenario")
    report = bench_network(list(scenario or SCENARIOS) if with_faults else [], utilisation, 60 * soak, say)
    _print(report, network_tables, as_json)
    raise typer.Exit(0 if report.is_sound else 1)


def economics(
    samples: Annotated[int, typer.Option(min=500, max=100_000, help="Tries of each chance on the contracts.")] = 1000,
    with_runs: Annotated[bool, typer.Option("--runs/--no-runs", help="Check the model on a private chain.")] = True,
    as_json: AsJson = False,
) -> None:
    """Work out what each cheat earns and what audits cost, and check that against the contracts."""
    say = terminal.progress()
    from assay.bench.economics.report import bench_economics, economics_table

    report = bench_economics(samples if with_runs else 0, say)
    _print(report, economics_table, as_json)


def _print(report: R, text_of: Callable[[R], str], as_json: bool) -> None:
    if as_json:
        terminal.print_json(report)
    else:
        print(printable(text_of(report)))
