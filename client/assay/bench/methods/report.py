"""Runs the contenders' trials, and sets each one's best beside the baseline's."""

import multiprocessing
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from assay.bench.markdown import table
from assay.bench.methods.contenders import BASELINE, DEFAULTS, SPARSEST, Contender
from assay.bench.methods.trial import Settings, TrialResult, run_trial
from assay.util.home import home

TARGETS = ((500, 0.02), (10_000, 0.04))
"""How many times fewer bytes than the baseline, and within what share of its loss."""
_REPEATED, _SEEDS = 3, 3

Trial = tuple[Path, Settings]
Run = Callable[[Sequence[Trial]], list[TrialResult]]


@dataclass(frozen=True)
class MethodRow:
    name: str
    settings: Settings
    tried: list[float | None]
    """The loss of each of its candidates, with the first seed."""
    losses: list[float | None]
    """The best candidate's loss for each seed."""
    loss: float | None
    gap: float | None
    """The share by which that mean is over the baseline's, on the seeds that both have."""
    update_bytes: int
    fewer_bytes: float
    exchange_share: float
    meets: list[int]
    """The targets that it meets, by their factor."""


@dataclass(frozen=True)
class MethodsReport:
    steps: int
    rows: list[MethodRow]
    repeated: list[MethodRow]
    """The best rows again on the second text, with no more tuning."""
    seconds: float
    """The time of all runs together, whenever they were made."""


def bench_methods(
    contenders: Mapping[str, Contender],
    text: Path,
    second: Path | None,
    steps: int,
    workers: int,
    say: Callable[[str], None],
) -> MethodsReport:
    results, seconds = home() / "bench" / "methods", dict[str, float]()
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:

        def run(trials: Sequence[Trial]) -> list[TrialResult]:
            futures = [pool.submit(run_trial, *trial, steps, results) for trial in trials]
            try:
                for (path, settings), future in zip(trials, futures, strict=True):
                    name = f"{path.name}: {_keys(settings)}"
                    seconds[name] = future.result().seconds
                    say(f"{name}: {_loss(future.result().loss)}")
            finally:
                for future in futures:
                    future.cancel()
            return [future.result() for future in futures]

        rows = _compare(contenders, text, run)
        # Those that the targets rest on are repeated in any case.
        ranked = [row for row in rows if row.gap is not None and row.fewer_bytes > 1.5 and row.name != DEFAULTS]
        ranked.sort(key=lambda row: row.gap or 0)
        wanted = {BASELINE, DEFAULTS, SPARSEST, *(row.name for row in ranked[:_REPEATED])}
        seeds = dict.fromkeys((BASELINE, DEFAULTS), _SEEDS if DEFAULTS in contenders else 1)
        again = {row.name: Contender([row.settings], seeds.get(row.name, 1)) for row in rows if row.name in wanted}
        repeated = _compare(again, second, run) if second else []
    return MethodsReport(steps, rows, repeated, sum(seconds.values()))


def _compare(contenders: Mapping[str, Contender], text: Path, run: Run) -> list[MethodRow]:
    """Tunes each contender, and compares it with the baseline."""
    found = iter(run([(text, settings) for each in contenders.values() for settings in each.candidates]))
    tried = {name: [next(found) for _ in each.candidates] for name, each in contenders.items()}
    best = {name: min(range(len(each)), key=lambda n: each[n].loss or float("inf")) for name, each in tried.items()}
    chosen = {name: contenders[name].candidates[number] for name, number in best.items()}
    seeded = [(name, seed) for name, each in contenders.items() for seed in range(1, each.seeds)]
    losses = {name: [tried[name][number].loss] for name, number in best.items()}
    reruns = run([(text, {**chosen[name], "seed": seed}) for name, seed in seeded])
    for (name, _), result in zip(seeded, reruns, strict=True):
        losses[name].append(result.loss)

    def row(name: str) -> MethodRow:
        result, shared = tried[name][best[name]], min(len(losses[name]), len(losses[BASELINE]))
        ours, theirs = _mean(losses[name][:shared]), _mean(losses[BASELINE][:shared])
        gap = ours / theirs - 1 if ours and theirs else None
        fewer = tried[BASELINE][0].update_bytes / result.update_bytes
        return MethodRow(
            name=name,
            settings=chosen[name],
            tried=[each.loss for each in tried[name]],
            losses=losses[name],
            loss=_mean(losses[name]),
            gap=gap,
            update_bytes=result.update_bytes,
            fewer_bytes=fewer,
            exchange_share=result.exchange_share,
            meets=[factor for factor, share in TARGETS if gap is not None and gap <= share and fewer >= factor],
        )

    return list(map(row, contenders))


def _mean(losses: Sequence[float | None]) -> float | None:
    return None if None in losses else fmean(filter(None, losses))


def _loss(loss: float | None) -> str:
    return "diverged" if loss is None else f"{loss:.3f}"


def _keys(settings: Settings) -> str:
    return ", ".join(f"{key} {value}" for key, value in settings.items())


def methods_tables(report: MethodsReport) -> Iterator[str]:
    header = ("Method", "Tried", "Loss", "Over `ddp`", "Updates, MB", "Fewer bytes", "Packing and merging", "Meets")
    for rows in filter(None, (report.rows, report.repeated)):
        yield table(header, list(map(_cells, rows)))
    yield table(("Method", "Its best settings"), [(row.name, _keys(row.settings)) for row in report.rows])


def _cells(row: MethodRow) -> list[str]:
    finite = sorted(filter(None, row.losses))
    spread = f" ({finite[0]:.3f} to {finite[-1]:.3f}, {len(row.losses)} seeds)" if len(finite) > 1 else ""
    return [
        row.name,
        str(len(row.tried)),
        _loss(row.loss) + spread,
        "" if row.gap is None else f"{row.gap:+.1%}",
        f"{row.update_bytes / 1e6:,.1f}",
        f"{row.fewer_bytes:,.0f}x",
        f"{row.exchange_share:.1%}",
        " and ".join(f"{each:,}x" for each in row.meets),
    ]
