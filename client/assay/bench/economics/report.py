"""Runs the economics benchmark, and formats it: each cheat's gain, the overhead, and the checks on the contracts."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass, replace
from pathlib import Path

from assay.bench.economics.chain_fixture import COLLUDING, ChainFixture
from assay.bench.economics.check import (
    GAS_TOLERANCE,
    MAX_ERRORS,
    BranchCheck,
    Case,
    Frequency,
    check_branches,
    frequencies,
)
from assay.bench.economics.locked_stake import SEAT_TARGET_HOURS, SOLVER_TARGET_HOURS, LockedStake, locked_stake
from assay.bench.economics.model import CHEATS, FALSE_CLAIMS, STALLS, gain, hourly_cost, pays, pays_from
from assay.bench.economics.one_stake import AT_DEPTH
from assay.bench.economics.overhead import Overhead, overhead_of
from assay.bench.economics.setting import GAS_PER_PRICE, MarketSetting
from assay.bench.economics.takings import Losses
from assay.bench.markdown import table
from assay.config.job_file import JobFile, TrainingTable, load_job
from assay.devnet.demo.sample_job import write_sample_job
from assay.devnet.local_network import localnet
from assay.market.job_terms import AuditSettings
from assay.training.compile_job import compile_job

LONG_ROUND_STEPS = 128
AUDIT_TARGET = 0.12
SIZES = 1, 32
"""Segments in a task. An audit replays all of a short one, and a sample of a long one."""

DEPTHS = 1, 2, 8, 64, 1024, 1_000_000
"""Claims or attestations on one stake."""

_REPLAYED = 0.02, 0.05, 0.08, 0.1, 0.2, 1
_MAJORITY = 0.6
_BY_MAJORITY = "buy the committee", "unpaid work"

Say = Callable[[str], None]


@dataclass(frozen=True)
class CheatRow:
    """One cheat at the defaults, in prices of one task, with a third of the stake colluding."""

    cheat: str
    segments: int
    gain: float
    """Over honest work, if compute costs the whole price."""
    gain_if_free: float
    pays_from: float | None
    pays_from_if_free: float | None
    losses: Losses | None
    """The mean of what honest parties lost on the contracts, if it was acted out."""


@dataclass(frozen=True)
class EconomicsReport:
    stake_to_price: float
    verifiers: int
    spot_checks: float
    gas_per_price: int
    cheats: list[CheatRow]
    paying: list[str]
    """The cheats that beat honest work with a third colluding, at any depth and either cost of compute."""
    gains_by_depth: dict[str, dict[int, float]]
    hourly_costs: dict[str, float]
    false_claims_pay_from: dict[float, float | None]
    """By the share of work that is replayed, the least colluding share from which a false claim of one segment pays."""
    long_rounds: Overhead
    default_rounds: Overhead
    locked: LockedStake
    branches: list[BranchCheck]
    frequencies: list[Frequency]
    agrees_with_contracts: bool | None
    """None if nothing was run."""


def bench_economics(samples: int, say: Say) -> EconomicsReport:
    """With no samples, nothing is run on a chain."""
    with tempfile.TemporaryDirectory(prefix="assay-") as scratch:
        say("Compiling the sample job, and counting its work")
        job = load_job(write_sample_job(Path(scratch, "job")))
        (default_rounds, long_rounds), locked = overheads_of(job), locked_stake(job)
        branches, counted = _run(Path(scratch), samples, say) if samples else ([], [])
    say("Working out the model")
    shipped = MarketSetting.shipped(1, COLLUDING)
    agrees = all(each.agrees for each in branches) and all(each.agrees for each in counted)
    return EconomicsReport(
        stake_to_price=shipped.stake,
        verifiers=shipped.verifiers,
        spot_checks=shipped.spot_checks,
        gas_per_price=GAS_PER_PRICE,
        cheats=[_row(each, branches) for each in _cases()],
        paying=paying_cheats(SIZES),
        gains_by_depth={cheat: {x: gain(cheat, replace(shipped, depth=x)) for x in DEPTHS} for cheat in AT_DEPTH},
        hourly_costs={each: hourly_cost(each, shipped) for each in STALLS},
        false_claims_pay_from={each: _false_claims_pay_from(each) for each in _REPLAYED},
        long_rounds=long_rounds,
        default_rounds=default_rounds,
        locked=locked,
        branches=branches,
        frequencies=counted,
        agrees_with_contracts=agrees if branches else None,
    )


def overheads_of(job: JobFile) -> tuple[Overhead, Overhead]:
    """Returns the job's overhead with rounds of the default length, and with long ones."""
    trainings = (job.training.model_copy(update={"steps": each}) for each in (TrainingTable().steps, LONG_ROUND_STEPS))
    jobs = (compile_job(job.model_copy(update={"training": each}), screened=True) for each in trainings)
    short, long = (overhead_of(each.plan_builder, each.lanes.recipe.encoded, AuditSettings()) for each in jobs)
    return short, long


def paying_cheats(sizes: tuple[int, ...]) -> list[str]:
    settings = [replace(MarketSetting.shipped(each, COLLUDING), cost=cost) for each in sizes for cost in (1, 0)]
    deep = [replace(each, depth=depth) for each in settings for depth in DEPTHS]
    return [cheat for cheat in CHEATS if any(pays(cheat, each) for each in (deep if cheat in AT_DEPTH else settings))]


def _cases() -> list[Case]:
    """Only a false claim's odds depend on the size of its task."""
    short, long = (MarketSetting.shipped(each, COLLUDING) for each in SIZES)
    return [*(Case(each, short) for each in CHEATS), *(Case(each, long) for each in FALSE_CLAIMS)]


def _row(case: Case, branches: list[BranchCheck]) -> CheatRow:
    cheat, setting = case
    free, key = replace(setting, cost=0), (cheat, setting.segments, setting.colluding)
    own = [each for each in branches if (each.cheat, each.segments, each.colluding) == key]
    weighted = [[each.chance * part for part in astuple(each.measured.losses)] for each in own]
    losses = Losses(*map(sum, zip(*weighted, strict=True))) if own else None
    gains, shares = (gain(cheat, setting), gain(cheat, free)), (pays_from(cheat, setting), pays_from(cheat, free))
    return CheatRow(cheat, setting.segments, *gains, *shares, losses)


def _false_claims_pay_from(replayed: float) -> float | None:
    setting = MarketSetting.shipped(1, COLLUDING, AuditSettings(replayed))
    shares = (pays_from(each, setting) for each in (*FALSE_CLAIMS, "compensation"))
    return min((each for each in shares if each is not None), default=None)


def _run(folder: Path, samples: int, say: Say) -> tuple[list[BranchCheck], list[Frequency]]:
    cases = [*_cases(), *(Case(each, MarketSetting.shipped(1, _MAJORITY)) for each in _BY_MAJORITY)]
    counted: list[Frequency] = []
    with localnet(folder / "network", report=say) as network:
        say("Acting out every branch on the contracts")
        branches = list(check_branches(network, folder / "branches", cases))
        say(f"Trying each chance {samples:,} times")
        for segments in SIZES:
            with ChainFixture.open(network, folder / "chances", segments) as fixture:
                counted += frequencies(fixture, samples)
    return branches, counted


_OVERHEAD_CELLS: dict[str, Callable[[Overhead], str]] = {
    "Steps in a round": lambda each: f"{each.steps}",
    "Segments": lambda each: f"{each.segments} of {each.segment_steps:g} steps",
    "Audit rate": lambda each: f"{each.audit_rate:.0%}",
    "Segments in an audit": lambda each: f"{each.audit_segments}",
    "Stake over price, in lanes": lambda each: f"{each.stake_to_price:.0f}",
    "Replayed segments": lambda each: f"{each.replays:.1%}",
    "Witnesses": lambda each: f"{each.witnesses:.1%}",
    "Spot checks": lambda each: f"{each.spot_checks:.1%}",
    "Audits without screens": lambda each: f"{each.audits - each.screens:.1%}",
    "Screens": lambda each: f"{each.screens:.1%}",
    "Audits in all": lambda each: f"{each.audits:.1%}",
    f"The target of {AUDIT_TARGET:.0%}": lambda each: "met" if each.audits <= AUDIT_TARGET else "missed",
    "Merges, run once": lambda each: f"{each.merges_run:.3%}",
    "Merges, replayed by lanes and seats": lambda each: f"{each.merges_replayed:.3%}",
}


def economics_table(report: EconomicsReport) -> str:
    return "\n\n".join(_paragraphs(report))


def _paragraphs(report: EconomicsReport) -> Iterator[str]:
    yield (
        "Gain over honest work in prices, with a third colluding, and the colluding share from which it pays."
        f" A price buys {report.gas_per_price:,} gas."
    )
    rows = [
        [
            x.cheat,
            f"{x.segments}",
            f"{x.gain:+z.2f}",
            _share(x.pays_from),
            f"{x.gain_if_free:+z.2f}",
            _share(x.pays_from_if_free),
        ]
        for x in report.cheats
    ]
    yield table(["", "Segments", "Gain", "Pays from", "With free compute", "Pays from"], rows)
    yield f"With a third colluding, these pay: {', '.join(report.paying) or 'none'}."
    yield "The gain by the number of claims or attestations on one stake."
    rows = [[cheat, *(f"{each:+z.2f}" for each in gains.values())] for cheat, gains in report.gains_by_depth.items()]
    yield table(["", *(f"{each:,}" for each in DEPTHS)], rows)

    if rows := [[x.cheat, *_loss_cells(x.losses)] for x in report.cheats if x.losses and x.segments == 1]:
        yield "What honest parties lost on the contracts, in prices. A seat counts only if it was paid nothing."
        yield table(["", "Builder", "Solver", "Seats' tokens", "Unpaid replays", "Seats' gas"], rows)
    yield table(["", "Prices for an hour of delay"], [[name, f"{x:.2f}"] for name, x in report.hourly_costs.items()])

    yield "The colluding share from which a false claim of one segment pays, by the share of work that is replayed."
    shares = report.false_claims_pay_from
    yield table(["Replayed", *(f"{each:.0%}" for each in shares)], [["Pays from", *map(_share, shares.values())]])

    yield f"Work added to the sample job's training, with {report.verifiers} verifiers."
    rows = [[title, cell(report.long_rounds), cell(report.default_rounds)] for title, cell in _OVERHEAD_CELLS.items()]
    yield table(["", "Long rounds", "Default rounds"], rows)
    yield from _locked(report.locked)
    yield "\n".join(_runs(report))


def _locked(locked: LockedStake) -> Iterator[str]:
    yield (
        f"The most that is locked, in hours of one solver's pay, with {locked.lanes} lanes and {locked.rounds:,} rounds"
        f" of {locked.round_s / 60:.0f} minutes. A solver also waits for {locked.unsettled_pay:.1f} hours of its pay."
    )
    rows = [
        ("A lane's solver", locked.solver, SOLVER_TARGET_HOURS),
        ("A merger", locked.merger, SEAT_TARGET_HOURS),
        ("A verifier's seat", locked.seat, SEAT_TARGET_HOURS),
    ]
    yield table(["", "Locked", "Target"], [[role, f"{hours:.1f}", f"{target}"] for role, hours, target in rows])


def _loss_cells(losses: Losses) -> list[str]:
    return [f"{each:z.2f}" for each in astuple(replace(losses, seat_gas=losses.seat_gas / GAS_PER_PRICE))]


def _runs(report: EconomicsReport) -> Iterator[str]:
    if report.agrees_with_contracts is None:
        yield "Nothing was run on the contracts."
        return
    branches, counted = report.branches, report.frequencies
    worst = max(abs(each.measured.gas - each.gas) for each in branches) / GAS_PER_PRICE
    yield (
        f"On the contracts, {sum(each.agrees for each in branches)} of {len(branches)} branches paid the model's tokens"
        f" exactly, and its gas to within {GAS_TOLERANCE:.0%}. Gas was out by {worst:.3f} prices at most."
    )
    yield (
        f"{sum(each.agrees for each in counted)} of {len(counted)} frequencies were within {MAX_ERRORS} standard errors"
        f" of the model's, in {counted[0].samples:,} samples each."
    )
    for branch in (each for each in branches if not each.agrees):
        expected = f"{branch.tokens:+g} and {branch.gas:,} gas"
        yield f"{branch.cheat}: {', '.join(branch.path)}: {branch.measured}, not {expected}"
    for frequency in (each for each in counted if not each.agrees):
        yield f"{frequency.trial}: {frequency.event}: {frequency.measured:.1%}, not {frequency.modelled:.1%}"


def _share(share: float | None) -> str:
    return "never" if share is None else f"{share:.1%}"
