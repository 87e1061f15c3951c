"""Works out what a job needs of nodes: their time and their stake, and whether the network has enough of them."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING

from assay.market.announced_nodes import AnnouncedNode, able_solvers, able_verifiers
from assay.market.job_time import Timetable, assumed_hardware, start_seconds, timetable_of
from assay_node.profitability import is_leased
from assay_protocol.contract_records import JobTerms
from assay_protocol.market_rules import deposit_for

if TYPE_CHECKING:
    from assay.market.prepared_job import PreparedJob


@dataclass(frozen=True)
class NodeCounts:
    """Of the nodes that have announced their hardware, those that have enough of that and of stake."""

    solvers: int
    solvers_wanted: int
    """One for each lane, or for each stage of it. Fewer take turns, and the job takes longer."""
    verifiers: int
    verifiers_needed: int
    has_enough: bool
    """Whether the job could start."""

    def __str__(self) -> str:
        solvers = f"{self.solvers:,} for {self.solvers_wanted:,} places"
        counts = f"Solvers: {solvers}. Verifiers: {self.verifiers:,} for {self.verifiers_needed} seats"
        return f"{'enough' if self.has_enough else 'TOO FEW'} have the hardware and the stake. {counts}"


@dataclass(frozen=True)
class JobNeeds:
    seconds: int
    speed: int
    """The mean of the solvers' speeds that `seconds` assumes."""
    solver_stake: int
    nodes: NodeCounts | None


def needs_of(prepared: "PreparedJob", terms: JobTerms, nodes: tuple[AnnouncedNode, ...] | None) -> JobNeeds:
    """With no able solver, the time is that of an assumed one for each lane."""
    plan, plan_builder, training = prepared.plan, prepared.compiled.plan_builder, prepared.compiled.job.training
    wanted = training.lanes * (training.stages if training.method == "swarm" else 1)
    admitted = [each for each in nodes or () if not prepared.access.is_private or each.owner in prepared.access.guests]
    solvers, verifiers = able_solvers(admitted, terms, plan), len(able_verifiers(admitted, terms, plan))
    pool = [each.hardware for each in solvers[:wanted]] or [assumed_hardware(plan_builder.hardware)] * wanted
    table = timetable_of(plan_builder, plan, pool)
    start_s = start_seconds(plan_builder, plan, min(pool, key=lambda each: each.bandwidth))
    # A lane locks the most when it has a quick solver to itself.
    quickest = [max(pool, key=lambda each: each.speed)] * wanted
    deposits = _most_deposits(terms, table if pool == quickest else timetable_of(plan_builder, plan, quickest))
    has_enough = bool(solvers) and verifiers >= terms.min_verifiers
    return JobNeeds(
        seconds=math.ceil(start_s + table.seconds),
        speed=round(sum(each.speed for each in pool) / len(pool)),
        solver_stake=terms.rate * plan.peak.exposure + deposits,
        nodes=None if nodes is None else NodeCounts(len(solvers), wanted, verifiers, terms.min_verifiers, has_enough),
    )


def _most_deposits(terms: JobTerms, table: Timetable) -> int:
    """A lease's deposit is locked until its claim settles. A public job's lanes lease only their first tasks."""
    plan, held_s, locked = table.plan, terms.window_s + terms.draw_period_s + table.longest_s, Counter[int]()
    last = plan.rule.head + table.sampled_repeats * plan.rule.period
    for task, end, solver in zip(plan.sample, table.ends, table.solvers, strict=True):
        if is_leased(terms, plan, task) and end <= table.longest_s + held_s:
            # The sample's last period stands for those that it leaves out.
            left_out = plan.rule.repeats - table.sampled_repeats if 0 <= task.index - last < plan.rule.period else 0
            more = min(left_out, math.ceil((table.longest_s + held_s - end) / table.period_s)) if left_out else 0
            locked[solver] += (1 + more) * deposit_for(terms.rate * task.work, terms.rate * task.exposure)
    return max(locked.values(), default=0)
