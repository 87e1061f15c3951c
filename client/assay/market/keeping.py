"""Works out what a job's keepers are to hold and what they are paid, and reports how the keeping stands."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction

from assay.training.plans.plan_builder import Output, PlanBuilder
from assay.util.amounts import as_amount
from assay.util.units import show_time
from assay.util.validation import Amount
from assay_protocol.beacon import Schedule
from assay_protocol.contract_records import Job, JobTerms
from assay_protocol.keeping import PLACES, checks_in
from assay_protocol.layout import KeptFile, KeptOutput, Layout
from assay_protocol.plan import Plan
from assay_protocol.pricing import keeper_gas, keeping_work
from assay_protocol.store import FILE

# Gas may be dearer in the weeks to come than it is at the post.
_GAS_MARGIN = 2
# With no price for gas, this share of the job's work stands in for it, up to a few hours of a processor.
_UNPRICED_SHARE, _MOST_UNPRICED_WORK = Fraction(1, 10), Fraction(10**7)


@dataclass(frozen=True)
class KeepingStatus:
    keepers: list[str]
    """The owners that have proved that they hold the model, and have missed no check since."""
    pay: Amount
    paid: Amount
    until: str
    has_ended: bool

    def __str__(self) -> str:
        if self.has_ended:
            return "it has ended, and what was not earned has gone back to the builder"
        return f"{len(self.keepers)} of {PLACES} keepers hold the model"


def layout_of(plan_builder: PlanBuilder, outputs: Iterable[Output], files: Iterable[bytes] = ()) -> Layout:
    kept = (KeptOutput(*each, tuple(spec.size_bytes for spec in plan_builder.specs_of(each))) for each in outputs)
    return Layout(tuple(kept), tuple(KeptFile(FILE.root_of(each), len(each)) for each in files))


def keep_pay(layout: Layout, plan: Plan, rate: int, keep_s: int, gas_price: Fraction = Fraction(0)) -> int:
    """Returns what all the keepers are paid together, for their disks and for their gas."""
    if not keep_s:
        return 0
    gas = _GAS_MARGIN * PLACES * keeper_gas(checks_in(keep_s)) * gas_price
    unpriced = rate * min(plan.work * _UNPRICED_SHARE, _MOST_UNPRICED_WORK)
    return PLACES * rate * keeping_work(layout.size_bytes, keep_s) + math.ceil(gas if gas_price else unpriced)


def with_keeping(terms: JobTerms, layout: Layout, pay: int) -> JobTerms:
    """The job then finishes only once all that is to be kept has settled."""
    results = max(terms.results, terms.tasks - min(each.task for each in layout.outputs))
    return terms._replace(keep_pay=pay, layout_root=layout.root, results=results) if pay else terms


def keeping_status(job: Job, now: int, beacon: Schedule) -> KeepingStatus | None:
    if (keeping := job.keeping) is None:
        return None
    keepers: list[str] = [each.owner for each in keeping.held(now, beacon).values()]
    pay, paid = as_amount(keeping.pay), as_amount(keeping.paid)
    return KeepingStatus(keepers, pay, paid, show_time(keeping.until), keeping.has_ended)
