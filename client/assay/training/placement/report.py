"""Builds the report of `assay job plan`. Lanes and stages are counted from 1."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from assay.config.job_file import JobFile
from assay.config.method_defaults import OUTER_KEYS
from assay.training.placement.links import LinkMatrix
from assay.training.placement.planner import PipelineLayout, with_layout
from assay.training.placement.repair import Repair
from assay.training.placement.round_time import times_of, timing_of

NOTICE = (
    "A placement binds nobody: the market gives each task to whoever leases it. "
    "To follow it, run `assay solve --stage N` on each machine, with its stage"
)


@dataclass(frozen=True)
class LayoutKeys:
    lanes: int
    stages: int
    cuts: list[int]


@dataclass(frozen=True)
class StageAssignment:
    lane: int
    stage: int
    machine: str
    memory_bytes: int
    """What the stage's largest task needs."""


@dataclass(frozen=True)
class Bottleneck:
    kind: str
    """`compute`, `tasks`, `link` or `merge`."""
    machines: list[str]
    seconds: float
    """How much of each round it takes."""
    reason: str


@dataclass(frozen=True)
class Proposal:
    training: LayoutKeys
    keys_to_remove: list[str]
    """Keys of `[training]` that do nothing with one lane."""
    placement: list[StageAssignment]
    spare: list[str]
    round_seconds: float
    tokens_per_second: float
    bottleneck: Bottleneck


@dataclass(frozen=True)
class SingleLoss:
    lost: str
    moves: list[StageAssignment] | None
    """None if `MAX_MOVES` moves cannot make room."""
    round_seconds: float | None


@dataclass(frozen=True)
class FewerMachines:
    lost: list[str]
    layout: Proposal | None


@dataclass(frozen=True)
class PlanReport:
    layout: Proposal
    single_losses: list[SingleLoss]
    fewer_machines: list[FewerMachines]
    notice: str
    warnings: list[str]


def report_on(job: JobFile, layouts: list[PipelineLayout], too_few: LinkMatrix | None) -> PlanReport:
    layout, fewer, lost = layouts[0], [], list[str]()
    losses = [_loss(layout, *each) for each in layout.repairs().items()]
    smaller = [(each.network, _proposal(job, each)) for each in layouts[1:]]
    for left, proposal in [*smaller, *([(too_few, None)] if too_few else [])]:
        lost = [*lost, *(name for name in layout.network.names if name not in (*lost, *left.names))]
        fewer.append(FewerMachines(lost, proposal))
    return PlanReport(_proposal(job, layout), losses, fewer, NOTICE, list(_warnings(job, layout)))


def _proposal(job: JobFile, layout: PipelineLayout) -> Proposal:
    (lanes, stages), training, names = layout.grid.shape, job.training, layout.network.names
    tokens = lanes * training.steps * training.accumulation * training.batch_size * job.data.sequence_length
    return Proposal(
        training=LayoutKeys(lanes, stages, layout.cuts),
        keys_to_remove=sorted(
            OUTER_KEYS & training.settings.keys() - with_layout(training, lanes, stages).settings.keys()
        ),
        placement=[_place(layout, at, machine) for at, machine in np.ndenumerate(layout.grid)],
        spare=[name for machine, name in enumerate(names) if machine not in layout.grid],
        round_seconds=layout.round_s,
        tokens_per_second=tokens / layout.round_s,
        bottleneck=max(_delays(layout), key=lambda each: each.seconds),
    )


def _place(layout: PipelineLayout, at: tuple[int, ...], machine: np.int64) -> StageAssignment:
    lane, stage = at
    return StageAssignment(lane + 1, stage + 1, layout.network.names[machine], int(layout.stages.memory_bytes[stage]))


def _loss(layout: PipelineLayout, lost: int, found: Repair | None) -> SingleLoss:
    if found is None:
        return SingleLoss(layout.network.names[lost], None, None)
    moves = [_place(layout, at, machine) for at, machine in np.ndenumerate(found.grid) if machine != layout.grid[at]]
    return SingleLoss(layout.network.names[lost], moves, found.round_s)


def _delays(layout: PipelineLayout) -> Iterator[Bottleneck]:
    """How long a round keeps each machine and link of the slowest lane busy, and the slowest merge."""
    network, grid, cost, (steps, waves, is_tied) = layout.network, layout.grid, layout.stages, layout.schedule
    times = times_of(cost, network, grid)
    timing = timing_of(layout.schedule, times)
    lane, passes = timing.training_s.argmax(), np.array([cost.forward_work, cost.head_work, cost.backward_work])
    names = [network.names[machine] for machine in grid[lane]]
    for stage, name in enumerate(names):
        work = steps * (waves * passes[:, stage].sum() + cost.update_work[stage])
        yield Bottleneck(
            "compute", [name], work / network.speeds[grid[lane, stage]], f"{name} computes stage {stage + 1}"
        )
        tasks = steps * (waves * int(np.count_nonzero(passes[:, stage])) + 1)
        yield Bottleneck("tasks", [name], tasks * network.task_s, f"{name} leases and claims its {tasks:,} tasks")
        if stage + 1 < len(names) or is_tied:
            at, after = (lane, stage), names[(stage + 1) % len(names)]
            link_s = steps * (waves * (times.sending_s[at] + times.returning_s[at]) + 2 * times.latency_s[at])
            yield Bottleneck("link", [name, after], link_s, f"{name} and {after} exchange activations and gradients")
    place = np.unravel_index(timing.merging_s.argmax(), grid.shape)
    merger = network.names[grid[place]]
    yield Bottleneck("merge", [merger], timing.merging_s[place], f"{merger} fetches and merges stage {place[1] + 1}")


def _warnings(job: JobFile, layout: PipelineLayout) -> Iterator[str]:
    training, lanes = job.training, len(layout.grid)
    if lanes != training.lanes:
        change = f"with lanes = {lanes} in place of {training.lanes}, the job trains on {lanes / training.lanes:.3g}"
        yield f"{change} times as many tokens, and its price follows. Change rounds to keep them as they were"
