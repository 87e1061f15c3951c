"""Runs the network's benchmarks, and sets their results out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache

from assay.bench.faults.disk import NoDiskError
from assay.bench.markdown import not_measured, table
from assay.bench.network.jobs import BenchJob, llama
from assay.bench.network.scenarios import (
    LONG_JOB,
    SCENARIOS,
    UNFETCHABLE_JOBS,
    UNLEASABLE_JOBS,
    ScenarioResult,
    run_scenario,
)
from assay.bench.network.soak import Soak, soak
from assay.bench.network.utilisation import BLOCK_S, MEGABITS, ROUND_TRIP_S, SHAPES, TARGET, Utilisation, utilisation
from assay.training.run_job import Say
from assay.util.errors import InputError
from assay.util.home import scratch_folder

# Tasks of a few seconds, so that a fault can strike inside one.
_WIDTH, _STEPS = 64, 256
_LONG_ROUNDS, _LONG_STEPS = 24, 16


@dataclass
class NetworkReport:
    scenarios: list[ScenarioResult] = field(default_factory=list)
    utilisation: list[Utilisation] = field(default_factory=list)
    soak: Soak | None = None
    unmeasured: dict[str, str] = field(default_factory=dict)

    @property
    def is_sound(self) -> bool:
        is_soak_sound = self.soak is None or not self.soak.honest_stake_lost
        return is_soak_sound and all(each.finished and not each.honest_stake_lost for each in self.scenarios)


def bench_network(scenarios: Sequence[str], task_s: float, soak_s: float, say: Say) -> NetworkReport:
    """Runs the scenarios, the utilisation test and the soak. A part whose time is zero is left out."""
    if unknown := [each for each in scenarios if each not in SCENARIOS]:
        raise InputError(f"--scenario: there is no {unknown[0]!r}. Choose from: {'; '.join(SCENARIOS)}")
    report = NetworkReport()
    short_job = cache(_job_for_faults)
    for name in scenarios:
        say(f"Scenario: {name}")
        job = _long_job() if name == LONG_JOB else short_job()
        try:
            with scratch_folder("bench") as folder:
                report.scenarios.append(run_scenario(name, job, folder))
        except NoDiskError as error:
            report.unmeasured[name] = str(error)
    for shape in SHAPES if task_s else ():
        say(f"Utilisation, with tasks of {task_s:.0f} s on a Llama of {shape[1]} x {shape[0]}")
        with scratch_folder("bench") as folder:
            report.utilisation.append(utilisation(folder, task_s, shape))
    if soak_s:
        say(f"A soak of {soak_s / 60:.0f} minutes")
        with scratch_folder("bench") as folder:
            report.soak = soak(folder, soak_s, say)
    return report


def _long_job() -> BenchJob:
    return _job_for_faults(_LONG_ROUNDS, _LONG_STEPS)


def _job_for_faults(rounds: int = 2, steps: int = _STEPS) -> BenchJob:
    with scratch_folder("bench") as folder:
        compiled = llama(folder, _WIDTH, 1, rounds=rounds, steps=steps)
    return BenchJob.of(compiled.plan_builder, compiled.outcome.model)


def network_tables(report: NetworkReport) -> str:
    parts = [_first_lease(each.first_lease_s) for each in report.scenarios if each.first_lease_s is not None]
    parts += [_scenario_table(report.scenarios)] if report.scenarios else ()
    parts += _utilisation_parts(report.utilisation) if report.utilisation else ()
    parts += _soak_parts(report.soak) if report.soak else ()
    return "\n\n".join([*parts, *not_measured(report.unmeasured)])


def _first_lease(seconds: float) -> str:
    junk = f"{UNFETCHABLE_JOBS} jobs that nobody serves, {UNLEASABLE_JOBS} that nobody can lease, and a stream of more"
    return f"Against {junk}, the good job had its first lease after {seconds:.0f} s. The target is 60 s."


def _scenario_table(results: Sequence[ScenarioResult]) -> str:
    header = "Scenario", "Finished", "One machine's bits", "Disputes won", "Honest stake slashed", "Deposits lost"
    rows = []
    for each in results:
        figures = each.disputes_won, each.honest_stake_lost, each.deposits_lost
        rows.append((each.name, _yes_or_no(each.finished), _yes_or_no(each.same_model), *(f"{n:g}" for n in figures)))
    return table(header, rows)


def _utilisation_parts(runs: Sequence[Utilisation]) -> Iterator[str]:
    yield (
        f"Rounds {runs[0].first_round} to {runs[0].rounds} of two lanes, with {BLOCK_S} s blocks and links of "
        f"{MEGABITS} Mbit/s and {ROUND_TRIP_S * 1000:.0f} ms. The target is {TARGET:.0%} in training."
    )
    rows = [(name, *(f"{each.shares[name]:.1%}" for each in runs)) for name in runs[0].shares]
    periods = {"a task": "task_s", "from posting to the first step": "start_s", "the last merge": "end_s"}
    rows += [(name, *(f"{getattr(each, key):.0f} s" for each in runs)) for name, key in periods.items()]
    yield table(("Solvers' time, with updates of", *(f"{each.update_bytes / 1e6:.1f} MB" for each in runs)), rows)


def _soak_parts(found: Soak) -> Iterator[str]:
    yield (
        f"{found.jobs} jobs and {found.disputes} disputes in {found.seconds / 60:.0f} minutes, with "
        f"{found.honest_stake_lost:g} tokens slashed and {found.deposits_lost:g} lost in deposits. Medians by quarter:"
    )
    rows = [
        (name, _series(each["memory_bytes"], 1e6, 0), _series(each["disk_bytes"], 1e6, 1), _series(each["open_files"]))
        for name, each in found.nodes.items()
    ]
    yield table(("Node", "Memory, MB", "Disk, MB", "Open files"), rows)
    rates = [(f"{each.blocks:,}", f"{each.events:,}", f"{each.calls_per_minute:.0f}") for each in found.idle]
    yield table(("Blocks so far", "Events so far", "An idle node's RPC calls a minute"), rates)


def _series(values: Sequence[int], unit: float = 1, digits: int = 0) -> str:
    return ", ".join(f"{each / unit:.{digits}f}" for each in values)


def _yes_or_no(holds: bool) -> str:
    return "yes" if holds else "no"
