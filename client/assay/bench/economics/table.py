"""The economics benchmark's report, as Markdown."""

from collections.abc import Callable, Iterator

from assay.bench.economics.check import MAX_ERRORS
from assay.bench.economics.model import CHEATS, STRATEGIES
from assay.bench.economics.overhead import Overhead
from assay.bench.economics.report import EconomicsReport, Sweep
from assay.bench.markdown import table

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
        rows = [[name, *(f"{each:+z.2f}" for each in sweep.profits[name]), _onset(sweep, name)] for name in STRATEGIES]
        yield table(["", *shares, "Pays from"], rows)

    yield "The colluding share from which each cheat pays, by the share of work that is replayed."
    rows = [
        [f"{each.segments}", f"{each.replayed_share:.0%}", f"{each.audit_rate:.0%}", *(_onset(each, n) for n in CHEATS)]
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


def _onset(sweep: Sweep, strategy: str) -> str:
    if strategy not in sweep.pays_from:
        return "-"
    share = sweep.pays_from[strategy]
    return "never" if share is None else f"{share:.1%}"
