"""The economics benchmark: the model over audit rates and colluding shares, the overhead, and the runs."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from assay.bench.economics.chain_fixture import ChainFixture
from assay.bench.economics.check import Frequency, Payoff, frequencies, payoffs, setting_of
from assay.bench.economics.model import CHEATS, STRATEGIES, MarketSetting, pays_from, profit
from assay.bench.economics.overhead import Overhead, overhead_of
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
    """Of the demo's job as it is, and with long rounds."""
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
            with ChainFixture.open(network, folder, segments) as arena:
                say(f"Acting out every branch on the contracts, for tasks of {segments} segment{'s' * (segments > 1)}")
                paid += payoffs(arena, STRATEGIES)
                if segments == 1:
                    # Odds change no payoff. At these, it is best to stay absent until the audit lapses.
                    lapsing = replace(setting_of(arena), colluding=0.9, spot_checks=1, expiries=0)
                    paid += payoffs(arena, ["collude"], lapsing)
                say(f"Trying each chance {samples:,} times")
                counted += frequencies(arena, samples)
        with ChainFixture.open(network, folder, 1, _FOLLOWERS) as arena:
            say("Dropping a claim that has work built on it")
            paid += payoffs(arena, ["frame", "self-drop"])
    return paid, counted
