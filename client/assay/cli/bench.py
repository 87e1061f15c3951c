"""`assay bench`."""

from enum import StrEnum
from typing import Annotated

import typer

from assay import terminal
from assay.cli.options import AsJson, group


class ShapeName(StrEnum):
    SMALL = "256"
    LARGE = "768"
    SMOLLM2 = "smollm2"


def register(app: typer.Typer) -> None:
    commands = group(app, "bench", "Measure this machine.")
    for command in (engine, gas, economics):
        commands.command()(command)


def engine(
    shape: Annotated[list[ShapeName] | None, typer.Option(help="May be repeated. [default: all]")] = None,
    turns: Annotated[int, typer.Option(min=1, max=100, help="Steps that each contender is timed for.")] = 7,
    with_compile: Annotated[bool, typer.Option("--compile/--no-compile", help="Time torch.compile too.")] = True,
    as_json: AsJson = False,
) -> None:
    """Time exact training beside stock PyTorch, on the CPU. Run nothing else meanwhile."""
    say = terminal.progress()
    from assay.bench.engine import bench_engine
    from assay.bench.table import engine_table

    report = bench_engine([each.value for each in shape or ShapeName], turns, with_compile, say)
    if as_json:
        terminal.print_json(report)
    else:
        print(terminal.printable(engine_table(report)))


def gas(
    with_dispute: Annotated[bool, typer.Option("--dispute/--no-dispute", help="Play one out on a 135M model.")] = True,
    as_json: AsJson = False,
) -> None:
    """Measure the gas of a task, a dispute and a job, on a private chain."""
    say = terminal.progress()
    from assay.bench.gas.report import bench_gas, gas_table

    report = bench_gas(with_dispute, say)
    if as_json:
        terminal.print_json(report)
    else:
        print(terminal.printable(gas_table(report)))


def economics(
    samples: Annotated[int, typer.Option(min=500, max=100_000, help="Tries of each chance on the contracts.")] = 1000,
    with_runs: Annotated[bool, typer.Option("--runs/--no-runs", help="Check the model on a private chain.")] = True,
    as_json: AsJson = False,
) -> None:
    """Work out what each cheat earns and what audits cost, and check that against the contracts."""
    say = terminal.progress()
    from assay.bench.economics.report import bench_economics
    from assay.bench.economics.table import economics_table

    report = bench_economics(samples if with_runs else 0, say)
    if as_json:
        terminal.print_json(report)
    else:
        print(terminal.printable(economics_table(report)))
