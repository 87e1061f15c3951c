"""Runs a whole plan on this machine with no chain. With the same inputs present, it gives the network's bits."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from assay.training.plans.absent_inputs import Absences
from assay.training.plans.model_shards import ModelShards
from assay.training.plans.plan_builder import Output, PlanBuilder
from assay.util.memory import available_bytes
from assay_engine.commitments import bundle_root, state_root
from assay_engine.merkle import Root
from assay_engine.tensor import Bundle, Bundles
from assay_protocol.claims import Result
from assay_protocol.computation import Computation, Machine, segment_ends
from assay_protocol.plan import Plan
from assay_protocol.pricing import PROCESS_BYTES
from assay_protocol.task import Origin, Task


@dataclass(frozen=True)
class LocalRun:
    bundle: Bundle
    root: Root
    seconds: float
    """The time spent on tasks and their commitments, without compiling."""


def task_room_bytes() -> int:
    """Returns the memory that a task may demand here. A demand includes a process's overhead, already paid here."""
    return available_bytes() + PROCESS_BYTES


def run_plan(
    plan_builder: PlanBuilder,
    machine: Machine,
    wanted: Output | ModelShards,
    on_task: Callable[[Task, Bundles], None] = lambda *_: None,
    threads: int = 1,
    absences: Absences | None = None,
) -> LocalRun:
    shards = ModelShards.of(wanted)
    plan = Plan(tuple(plan_builder.leaves), plan_builder.rule)
    last_reader = dict.fromkeys(shards.outputs, len(plan.tasks))
    live: dict[Output, Bundle] = {}
    seconds = 0.0
    for task in plan.tasks:
        absent = set((absences or {}).get(task.index, ()))
        inputs = _inputs(task, plan_builder, live, absent)
        computation = Computation.of(
            plan_builder.recipes[task.recipe].stages, inputs, presence=~sum(1 << x for x in absent)
        )
        machine.prepare(computation)
        started = time.perf_counter()
        _, outputs = _solve(machine, computation, task.segments, threads)
        seconds += time.perf_counter() - started
        on_task(task, outputs)
        for child in plan.children(task.index):
            for read in (Output(*each) for each in plan.tasks[child].reads if each[0] == task.index):
                last_reader[read] = max(child, last_reader.get(read, 0))
        live |= {Output(task.index, number): bundle for number, bundle in enumerate(outputs)}
        last_reader = {output: reader for output, reader in last_reader.items() if reader > task.index}
        live = {output: bundle for output, bundle in live.items() if output in last_reader}
        del inputs, computation, outputs
    model = shards.joined([live[each] for each in shards.outputs])
    return LocalRun(model, bundle_root(model, threads), seconds)


def _inputs(task: Task, plan_builder: PlanBuilder, live: Mapping[Output, Bundle], absent: set[int]) -> Sequence[Bundle]:
    return [
        live[Output(each.source, each.output)]
        if each.origin is Origin.OUTPUT and place not in absent
        else plan_builder.given(task.index, each)
        for place, each in enumerate(task.inputs)
    ]


def _solve(machine: Machine, computation: Computation, segments: int, threads: int) -> tuple[Result, Bundles]:
    """Computes every commitment that a solver would, so that it takes as long as a solver does."""
    ends = segment_ends(machine, computation, segments)
    checkpoints = tuple(state_root(next(ends), threads) for _ in range(segments - 1))
    outputs = next(ends)
    return Result(checkpoints, tuple(bundle_root(each, threads) for each in outputs)), outputs
