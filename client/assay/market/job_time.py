"""Estimates when each of a plan's tasks is claimed, by playing the plan out on some solvers.

It plays only the plan's sample, so its cost does not grow with the rounds. `benchmarks/quote_time.py` checks it.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice

from assay.market.announced_nodes import able_solvers, announced_nodes
from assay.training.methods.cost_forecast import (
    CORE_UNITS_PER_SECOND,
    HOME_MBIT,
    LOADED_BYTES_PER_SECOND,
    STORED_BYTES_PER_SECOND,
)
from assay.training.plans.plan_builder import Output, PlanBuilder
from assay_engine.validation import signature_bytes
from assay_node.profitability import is_cheap
from assay_protocol.contract_records import Job
from assay_protocol.hardware import Hardware
from assay_protocol.plan import Plan
from assay_protocol.snapshot import Snapshot
from assay_protocol.task import Task

# All were measured on a devnet. From the post to the first lease, nodes start workers, check the job and take seats.
_START_S, _INSTRUCTION_START_S = 8.0, 2e-4
# Between two tasks, a solver's daemon and its worker each wait for the other, and for the chain.
_TASK_S = 0.5
_RECENT_TASKS, _LATE_STEP_S = 1 << 14, 30

TaskSeconds = Callable[[Task, Hardware, Sequence[Output]], float]
"""The time of a task on a machine that must first fetch these outputs."""


@dataclass(frozen=True)
class Timetable:
    plan: Plan
    ends: list[float]
    """For each task of the plan's sample, the seconds from the first task's start to its claim."""
    solvers: list[int]
    """Which solver runs each of those."""
    longest_s: float
    """The time of the longest task."""

    @property
    def sampled_repeats(self) -> int:
        return (len(self.ends) - len(self.plan.leaves)) // max(self.plan.rule.period, 1)

    @property
    def period_s(self) -> float:
        """What each further repeat adds. The sample's first ones may not have found their pace."""
        (head, period, _), last = self.plan.rule, self.sampled_repeats
        if not last:
            return 0
        early, late = (max(self.ends[head + each * period :][:period]) for each in (last // 2, last))
        return (late - early) / (last - last // 2)

    @property
    def seconds(self) -> float:
        return max(self.ends) + (self.plan.rule.repeats - self.sampled_repeats) * self.period_s

    def ends_of(self, tasks: Sequence[int]) -> list[float]:
        """For tasks of the whole plan."""
        rule, period_s, sampled = self.plan.rule, self.period_s, self.sampled_repeats
        skipped = ((task, max(rule.repeat_of(task) - sampled, 0)) for task in tasks)
        return [self.ends[task - repeats * rule.period] + repeats * period_s for task, repeats in skipped]


def timetable(plan: Plan, pool: Sequence[Hardware], seconds_of: TaskSeconds) -> Timetable:
    """A lane stays with its solver, a merge goes to that of its last input, and any other task to the first free."""
    free, held = [0.0] * len(pool), Counter[int]()
    ends, solvers, longest_s = list[float](), list[int](), 0.0
    cheap = [is_cheap(plan, task) for task in plan.sample]
    lanes_tasks = {task.carrier for task in plan.sample}
    for task in plan.sample:
        last = max(task.parents, key=ends.__getitem__, default=None)
        ready = 0 if last is None else ends[last]
        if (carrier := task.carrier) is not None:
            solver = solvers[carrier]
        elif last is not None and task.index not in lanes_tasks:
            # A tree's merges are spread over the solvers of their inputs.
            solver = min([solvers[x] for x in (last, *task.parents)], key=lambda each: max(free[each], ready))
        else:
            solver = min(range(len(pool)), key=lambda each: (max(free[each], ready), held[each]))
            held[solver] += 1
        # A lane works a merge out for itself, at the same time as the solver that claims it.
        fetched = [
            Output(source, output)
            for source, output in task.reads
            if solvers[source] != solver and (cheap[task.index] or not cheap[source])
        ]
        seconds = seconds_of(task, pool[solver], fetched)
        free[solver], longest_s = max(free[solver], ready) + seconds, max(longest_s, seconds)
        ends.append(free[solver])
        solvers.append(solver)
    return Timetable(plan, ends, solvers, longest_s)


def assumed_hardware(asked: Hardware) -> Hardware:
    """What stands in for solvers where none is known: one recent core on a home link, or what the job asks for."""
    return Hardware(max(asked.speed, CORE_UNITS_PER_SECOND), max(asked.bandwidth, HOME_MBIT))


def timetable_of(plan_builder: PlanBuilder, plan: Plan, pool: Sequence[Hardware]) -> Timetable:
    """It goes by each task's mix of work, and by the bytes that it fetches, loads, stores and serves."""
    recipes = plan_builder.recipes
    sizes = {key: [signature_bytes((x,)) for x in each.stages[-1][0].result_signature] for key, each in recipes.items()}

    def seconds_of(task: Task, hardware: Hardware, fetched: Sequence[Output]) -> float:
        demand = recipes[task.recipe].demand
        fetched_bytes = sum(sizes[plan.sample[source].recipe][output] for source, output in fetched)
        stored_bytes = demand.disk_bytes - demand.input_bytes + fetched_bytes
        disk_s = demand.input_bytes / LOADED_BYTES_PER_SECOND + stored_bytes / STORED_BYTES_PER_SECOND
        compute_s = demand.work / hardware.speed_at(demand.products)
        running_s = _TASK_S + compute_s + disk_s + fetched_bytes / hardware.bytes_per_second
        # A solver serves one task's outputs while it runs the next, so the slower of the two sets its pace.
        return max(running_s, demand.output_bytes / hardware.bytes_per_second)

    return timetable(plan, pool, seconds_of)


def start_seconds(plan_builder: PlanBuilder, plan: Plan, hardware: Hardware) -> float:
    """From the post to the first step. A solver fetches the first task's constants, and compiles the programs."""
    constants = (plan_builder.constants.get(each.root, ()) for each in plan.leaves[0].inputs)
    size_bytes = sum(array.nbytes for bundle in constants for array in bundle)
    programs = {id(program): program for each in plan_builder.recipes.values() for program, _ in each.stages}
    instructions = sum(len(each.instructions) for each in programs.values())
    fetch_s = size_bytes / hardware.bytes_per_second + size_bytes / STORED_BYTES_PER_SECOND
    return _START_S + _INSTRUCTION_START_S * instructions + fetch_s


def finish_time(state: Snapshot, job: Job, plan: Plan | None) -> int | None:
    """When the last claim was made, or should be. None if the job has ended early, or has no solver that is known.

    The timetable is stretched to fit the later half of the claims so far, or in a long job the latest of them.
    """
    recent = islice(reversed(job.latest.items()), _RECENT_TASKS)
    claimed = {task: each.claim.time for task, each in recent if each.stands}
    if job.is_complete:
        return max(claimed.values(), default=None)
    if plan is None or not job.is_open(state.now) or not (pool := _pool_of(state, job, plan)):
        return None
    table = timetable(plan, pool, lambda task, hardware, _: _TASK_S + task.work / hardware.speed)
    claims = ((_START_S + end, time) for end, time in zip(table.ends_of(list(claimed)), claimed.values(), strict=True))
    points = [*claims, (0.0, job.posted_at)] if len(job.latest) <= _RECENT_TASKS or not claimed else list(claims)
    done_s, done_at = max(points)
    earlier_s, earlier_at = max((each for each in points if each[0] <= done_s / 2), default=min(points))
    stretch = (done_at - earlier_at) / (done_s - earlier_s) if done_at > earlier_at and done_s > earlier_s else 1
    left_s = stretch * (_START_S + table.seconds - done_s)
    # A job that stalls gets no nearer to its end.
    late_s = state.now - done_at - min(stretch * table.longest_s + (0 if claimed else _START_S), left_s)
    return round(done_at + left_s) + _LATE_STEP_S * math.ceil(max(late_s, 0) / _LATE_STEP_S)


def _pool_of(state: Snapshot, job: Job, plan: Plan) -> list[Hardware]:
    """The solvers of the job's latest tasks. Until its first claim, those that could take it count too."""
    nodes, asked = announced_nodes(state.accounts), Hardware(job.terms.speed, job.terms.bandwidth)
    known = {each.worker: each.hardware for each in nodes}
    workers = [each.worker for each in islice(reversed(job.latest.values()), len(plan.leaves))]
    if not any(each.was_claimed for each in job.latest.values()):
        workers += [each.worker for each in able_solvers(nodes, job.terms, plan)]
    return [known.get(each) or assumed_hardware(asked) for each in dict.fromkeys(workers)]
