"""Runs the economics benchmark, and formats it: the model's sweeps, the overhead, and the checks on the contracts."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from assay.bench.economics.chain_fixture import ChainFixture
from assay.bench.economics.check import MAX_ERRORS, Frequency, Payoff, frequencies, payoffs, setting_of
from assay.bench.economics.model import CHEATS, STRATEGIES, MarketSetting, pays_from, profit
from assay.bench.economics.overhead import Overhead, overhead_of
from assay.bench.markdown import table
from assay.config.job_file import load_job
from assay.devnet.demo.sample_job import write_sample_job
from assay.devnet.local_network import localnet
from assay.market.job_terms import AuditSettings
from assay.training.compile_job import compile_job

PROMISED_SHARE = 1 / 3
LONG_ROUND_STEPS = 128
LOWER_COST = 1 / 2
SIZES = 1, 32
"""Segments in a task. An audit replays all of a short one, and a sample of a long one."""

_COLLUDING = 0, 0.1, 0.2, PROMISED_SHARE, 0.5, 2 / 3
_REPLAYED = 0.02, 0.05, 0.2, 1
_FOLLOWERS = 2
_MAX_EXPIRIES = 64

Say = Callable[[str], None]


@dataclass(frozen=True)
class Sweep:
    """One size of task at one audit rate. Profits are in prices, one for each of the report's colluding shares."""

    segments: int
    replayed_share: float
    audit_rate: float
    audit_segments: int
    is_default: bool
    profits: dict[str, list[float]]
    pays_from: dict[str, float | None]


@dataclass(frozen=True)
class AtAThird:
    """The shipped defaults with a third of the stake colluding, for the size of task that suits each strategy."""

    profits: dict[str, float]
    every_cheat_loses: bool
    lower_cost: float
    profits_at_lower_cost: dict[str, float]
    pays_from_expiries: int | None
    """Colluding pays if honest nodes let this many seeds of one claim expire."""


@dataclass(frozen=True)
class EconomicsReport:
    stake_to_price: float
    verifiers: int
    spot_checks: float
    colluding_shares: tuple[float, ...]
    at_a_third: AtAThird
    sweeps: list[Sweep]
    long_rounds: Overhead
    sample: Overhead
    payoffs: list[Payoff]
    frequencies: list[Frequency]
    agrees_with_contracts: bool | None
    """None if nothing was run."""


def bench_economics(samples: int, say: Say) -> EconomicsReport:
    """With no samples, nothing is run on a chain."""
    with tempfile.TemporaryDirectory(prefix="assay-") as scratch:
        say("Compiling the sample job, and counting its work")
        sample, long_rounds = sample_overheads(Path(scratch, "job"))
        say("Working out the model")
        shares = sorted({*_REPLAYED, AuditSettings().share})
        sweeps = [_sweep(segments, share) for segments in SIZES for share in shares]
        paid, counted = _run(Path(scratch), samples, say) if samples else ([], [])
    shipped = MarketSetting.shipped(1, PROMISED_SHARE)
    agrees = all(each.agrees for each in paid) and all(each.agrees for each in counted)
    return EconomicsReport(
        stake_to_price=shipped.stake,
        verifiers=shipped.verifiers,
        spot_checks=shipped.spot_checks,
        colluding_shares=_COLLUDING,
        at_a_third=at_a_third(SIZES),
        sweeps=sweeps,
        long_rounds=long_rounds,
        sample=sample,
        payoffs=paid,
        frequencies=counted,
        agrees_with_contracts=agrees if paid else None,
    )


def sample_overheads(folder: Path) -> tuple[Overhead, Overhead]:
    """Returns the overhead of the demo's job as it is, and with long rounds."""
    job = load_job(write_sample_job(folder))
    longer = job.model_copy(update={"training": job.training.model_copy(update={"steps": LONG_ROUND_STEPS})})
    jobs = (compile_job(each, screened=True) for each in (job, longer))
    short, long = (overhead_of(each.plan_builder, each.lanes.recipe.encoded, AuditSettings()) for each in jobs)
    return short, long


def at_a_third(sizes: tuple[int, ...]) -> AtAThird:
    settings = [MarketSetting.shipped(segments, PROMISED_SHARE) for segments in sizes]

    def best(strategy: str, cost: float = 1, expiries: int = settings[0].expiries) -> float:
        return max(profit(strategy, replace(each, cost=cost, expiries=expiries)) for each in settings)

    profits = {each: best(each) for each in STRATEGIES}
    return AtAThird(
        profits=profits,
        every_cheat_loses=all(profits[each] < 0 for each in CHEATS),
        lower_cost=LOWER_COST,
        profits_at_lower_cost={each: best(each, cost=LOWER_COST) for each in STRATEGIES},
        pays_from_expiries=next((each for each in range(_MAX_EXPIRIES) if best("collude", expiries=each) >= 0), None),
    )


def _sweep(segments: int, share: float) -> Sweep:
    setting = MarketSetting.shipped(segments, PROMISED_SHARE, AuditSettings(share))
    return Sweep(
        segments=segments,
        replayed_share=share,
        audit_rate=setting.audit_rate,
        audit_segments=setting.sampled,
        is_default=share == AuditSettings().share,
        profits={name: [profit(name, replace(setting, colluding=each)) for each in _COLLUDING] for name in STRATEGIES},
        pays_from={name: pays_from(name, setting) for name in CHEATS},
    )


def _run(folder: Path, samples: int, say: Say) -> tuple[list[Payoff], list[Frequency]]:
    paid: list[Payoff] = []
    counted: list[Frequency] = []
    with localnet(folder / "network", report=say) as network:
        for segments in SIZES:
            with ChainFixture.open(network, folder, segments) as fixture:
                unit = "segment" if segments == 1 else "segments"
                say(f"Acting out every branch on the contracts, for tasks of {segments} {unit}")
                paid += payoffs(fixture, STRATEGIES)
                if segments == 1:
                    # Odds change no payoff. At these, it is best to stay absent until the audit lapses.
                    lapsing = replace(setting_of(fixture), colluding=0.9, spot_checks=1, expiries=0)
                    paid += payoffs(fixture, ["collude"], lapsing)
                say(f"Trying each chance {samples:,} times")
                counted += frequencies(fixture, samples)
        with ChainFixture.open(network, folder, 1, _FOLLOWERS) as fixture:
            say("Dropping a claim that has work built on it")
            paid += payoffs(fixture, ["frame", "self-drop"])
    return paid, counted


_OVERHEAD_CELLS: dict[str, Callable[[Overhead], str]] = {
    "Steps in a round": lambda each: f"{each.steps}",
    "Segments": lambda each: f"{each.segments} of {each.segment_steps:g} steps",
    "Audit rate": lambda each: f"{each.audit_rate:.0%}",
    "Segments in an audit": lambda each: f"{each.audit_segments}",
    "Stake over price, in lanes": lambda each: f"{each.least_stake_to_price:.0f} to {each.most_stake_to_price:.0f}",
    "Replayed segments": lambda each: f"{each.replays:.1%}",
    "Witnesses": lambda each: f"{each.witnesses:.1%}",
    "Spot checks": lambda each: f"{each.spot_checks:.1%}",
    "Screens": lambda each: f"{each.screens:.1%}",
    "Audits in all": lambda each: f"{each.audits:.1%}",
    "Merges, run once": lambda each: f"{each.merges_run:.3%}",
    "Merges, replayed by lanes": lambda each: f"{each.merges_replayed:.3%}",
}


def economics_table(report: EconomicsReport) -> str:
    return "\n\n".join(_paragraphs(report))


def _paragraphs(report: EconomicsReport) -> Iterator[str]:
    shares, third = [f"{each:.0%}" for each in report.colluding_shares], report.at_a_third
    for sweep in (each for each in report.sweeps if each.is_default):
        yield f"Profit in prices by colluding share, at the defaults. Segments in the task: {sweep.segments}."
        rows = [
            [name, *(f"{each:+z.2f}" for each in sweep.profits[name]), _pays_from(sweep, name)] for name in STRATEGIES
        ]
        yield table(["", *shares, "Pays from"], rows)

    yield "The colluding share from which each cheat pays, by the share of work that is replayed."
    rows = [
        [
            f"{each.segments}",
            f"{each.replayed_share:.0%}",
            f"{each.audit_rate:.0%}",
            *(_pays_from(each, n) for n in CHEATS),
        ]
        for each in report.sweeps
    ]
    yield table(["Segments", "Replayed", "Audit rate", *CHEATS], rows)

    lower, verdict = third.profits_at_lower_cost, "every cheat loses" if third.every_cheat_loses else "a cheat pays"
    lines = [
        f"With a third colluding, {verdict}.",
        f"If compute costs {third.lower_cost:.0%} of the price, honest work earns {lower['honest']:+.2f}"
        f" and the best cheat {max(lower[each] for each in CHEATS):+.2f}.",
    ]
    if third.pays_from_expiries is not None:
        lines.append(f"collude pays if honest nodes let {third.pays_from_expiries} seeds of one claim expire.")
    yield "\n".join(lines)

    yield f"Work added to the sample job's training, with {report.verifiers} verifiers."
    rows = [[title, cell(report.long_rounds), cell(report.sample)] for title, cell in _OVERHEAD_CELLS.items()]
    yield table(["", "Long rounds", "As it is"], rows)
    yield "\n".join(_runs(report))


def _runs(report: EconomicsReport) -> Iterator[str]:
    if report.agrees_with_contracts is None:
        yield "Nothing was run on the contracts."
        return
    paid, counted = report.payoffs, report.frequencies
    yield f"On the contracts, {sum(each.agrees for each in paid)} of {len(paid)} branches paid exactly as modelled."
    yield (
        f"{sum(each.agrees for each in counted)} of {len(counted)} frequencies were within {MAX_ERRORS} standard errors"
        f" of the model's, in {counted[0].samples:,} samples each."
    )
    for payoff in (each for each in paid if not each.agrees):
        yield f"{payoff.strategy}: {', '.join(payoff.path)}: {payoff.measured:+g}, not {payoff.modelled:+g}"
    for frequency in (each for each in counted if not each.agrees):
        yield f"{frequency.trial}: {frequency.event}: {frequency.measured:.1%}, not {frequency.modelled:.1%}"


def _pays_from(sweep: Sweep, strategy: str) -> str:
    if strategy not in sweep.pays_from:
        return "-"
    share = sweep.pays_from[strategy]
    return "never" if share is None else f"{share:.1%}"
