"""Counts the work that audits and merges add to a job's training, in the units of its price."""

from dataclasses import dataclass
from functools import cache

from assay.market.job_terms import AuditSettings
from assay.training.plans.plan_builder import PlanBuilder
from assay_engine.program import Program
from assay_node.risk_policy import Policy
from assay_protocol.computation import Computation
from assay_protocol.contract_records import BASIS_POINTS
from assay_protocol.pricing import demand_of
from assay_protocol.task import NO_SCREEN, Origin, Task

# A task's work is rounded up to a whole unit, which would overstate a small program many times.
_REPEATS = 10**6


@dataclass(frozen=True)
class Overhead:
    """Work is given as a share of the training's."""

    steps: int
    segments: int
    segment_steps: float
    audit_rate: float
    audit_segments: int
    verifiers: int
    stake_to_price: float
    """The greatest among the lanes' tasks."""
    replays: float
    witnesses: float
    spot_checks: float
    screens: float
    audits: float
    """The sum of replays, witnesses, spot checks and screens."""
    merges_run: float
    merges_replayed: float


def overhead_of(plan_builder: PlanBuilder, lane_recipe: bytes, audit_settings: AuditSettings) -> Overhead:
    """Counts a plan's overhead. Every task whose recipe is not `lane_recipe` is a merge."""
    tasks, recipe = plan_builder.plan().tasks, plan_builder.recipes[lane_recipe]
    lanes = [task for task in tasks if task.recipe == lane_recipe]
    rate, sampled = audit_settings.audits(max(task.segments for task in tasks))

    @cache
    def units(program: Program) -> float:
        return demand_of([(program, _REPEATS)], 1).work / _REPEATS

    def work(task: Task) -> float:
        return sum(units(program) * steps for program, steps in plan_builder.recipes[task.recipe].stages)

    def witness_work(task: Task) -> float:
        """A witness runs one step of its segment a second time, at most."""
        computation = Computation(plan_builder.recipes[task.recipe].stages, [])
        segments = (computation.segment(each, task.segments) for each in range(task.segments))
        return sum(units(computation.program_at(computation.witness_step(each))) for each in segments)

    def replayed(task: Task) -> float:
        return rate / BASIS_POINTS * min(sampled / task.segments, 1)

    def merges_before(task: Task) -> list[Task]:
        parents = {each.source for each in task.inputs if each.origin is Origin.OUTPUT}
        return [tasks[each] for each in parents if tasks[each].recipe != lane_recipe]

    training = sum(map(work, lanes))
    replays = sum(replayed(task) * work(task) for task in tasks) / training
    witnesses = sum(replayed(task) * witness_work(task) for task in tasks) / training
    spot_checks = (audit_settings.verifiers - 1) * float(Policy().spot_checks) * (replays + witnesses)
    screen_work = sum(units(plan_builder.programs[task.screen]) for task in tasks if task.screen != NO_SCREEN)
    screens = audit_settings.verifiers * screen_work / training
    steps = max(steps for _, steps in recipe.stages)
    merges = sum(work(task) for task in tasks if task.recipe != lane_recipe) / training
    by_lanes = sum(work(merge) for task in lanes for merge in merges_before(task)) / training
    return Overhead(
        steps=steps,
        segments=recipe.segments,
        segment_steps=steps / recipe.segments,
        audit_rate=rate / BASIS_POINTS,
        audit_segments=sampled,
        verifiers=audit_settings.verifiers,
        stake_to_price=max(task.exposure / task.work for task in lanes),
        replays=replays,
        witnesses=witnesses,
        spot_checks=spot_checks,
        screens=screens,
        audits=replays + witnesses + spot_checks + screens,
        merges_run=merges,
        merges_replayed=by_lanes + audit_settings.verifiers * merges,
    )
