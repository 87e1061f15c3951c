"""The work that honest nodes add to a job's training, counted as its price is."""

from dataclasses import dataclass
from functools import cache

from assay.blueprint import Blueprint
from assay.builder import Scrutiny
from assay_engine.program import Program
from assay_node.policy import Policy
from assay_protocol.computation import Computation
from assay_protocol.plan import NO_SCREEN, Origin, Task
from assay_protocol.pricing import demand_of
from assay_protocol.records import BASIS_POINTS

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
    least_stake_to_price: float
    most_stake_to_price: float
    """Of the lanes' tasks."""
    replays: float
    witnesses: float
    spot_checks: float
    screens: float
    audits: float
    """The sum of those four."""
    merges_run: float
    merges_replayed: float


def overhead_of(blueprint: Blueprint, lane_recipe: bytes, scrutiny: Scrutiny) -> Overhead:
    """Every task with another recipe is a merge."""
    tasks, recipe = blueprint.tasks, blueprint.recipes[lane_recipe]
    lanes = [task for task in tasks if task.recipe == lane_recipe]
    rate, sampled = scrutiny.audits(max(task.segments for task in tasks))

    @cache
    def units(program: Program) -> float:
        return demand_of([(program, _REPEATS)], 1).work / _REPEATS

    def work(task: Task) -> float:
        return sum(units(program) * steps for program, steps in blueprint.recipes[task.recipe].stages)

    def witness_work(task: Task) -> float:
        """A witness runs one step of its segment a second time, at most."""
        computation = Computation(blueprint.recipes[task.recipe].stages, [])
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
    spot_checks = (scrutiny.verifiers - 1) * float(Policy().spot_checks) * (replays + witnesses)
    screen_work = sum(units(blueprint.programs[task.screen]) for task in tasks if task.screen != NO_SCREEN)
    screens = scrutiny.verifiers * screen_work / training
    steps, ratios = max(steps for _, steps in recipe.stages), [task.exposure / task.work for task in lanes]
    return Overhead(
        steps=steps,
        segments=recipe.segments,
        segment_steps=steps / recipe.segments,
        audit_rate=rate / BASIS_POINTS,
        audit_segments=sampled,
        verifiers=scrutiny.verifiers,
        least_stake_to_price=min(ratios),
        most_stake_to_price=max(ratios),
        replays=replays,
        witnesses=witnesses,
        spot_checks=spot_checks,
        screens=screens,
        audits=replays + witnesses + spot_checks + screens,
        merges_run=sum(work(task) for task in tasks if task.recipe != lane_recipe) / training,
        merges_replayed=sum(work(merge) for task in lanes for merge in merges_before(task)) / training,
    )
