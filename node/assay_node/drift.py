"""Measures how much a false result has changed a task whose output later work started from.

A node knows nothing of models. It sees only a task's *step*: an output, less the task's first input of the same shapes.
For a merge that is how far it moved the weights. *Drift* is the change in that step, as a share of the rerun's step.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from assay_engine.tensor import Array, Bundle
from assay_node.task_runner import ReplayInputs, TaskRunner
from assay_node.worker_requests import ClaimRequest

MAX_DRIFT = 0.15
"""Work that followed a step with more drift is run again. docs/measurements.md has what that costs in loss."""


class Step(NamedTuple):
    before: Bundle
    after: Bundle

    def moves(self) -> Iterator[Array]:
        return (np.subtract(y, x, dtype=np.float64) for x, y in zip(self.before, self.after, strict=True))


def drift(rerun: Step, replaced: Step) -> float:
    """Returns the ratio of L2 norms, or infinity if that has no value."""
    change = length = 0.0
    with np.errstate(invalid="ignore"):
        for new, old in zip(rerun.moves(), replaced.moves(), strict=True):
            change += float(np.square(new - old).sum())
            length += float(np.square(new).sum())
    if change == 0:
        return 0.0
    return math.sqrt(change / length) if math.isfinite(change) and length > 0 else math.inf


@dataclass(frozen=True)
class MeasureDrift(ClaimRequest[bool]):
    """Returns whether a rerun has drifted too far from the claim that it replaced, or has no step to judge by."""

    limit_s: ClassVar[float] = 3600

    replaced: ReplayInputs
    output: int

    def execute(self, runner: TaskRunner) -> bool:
        rerun, replaced = (self._step_of(runner, each) for each in (self.replay_inputs, self.replaced))
        return rerun is None or replaced is None or drift(rerun, replaced) > MAX_DRIFT

    def _step_of(self, runner: TaskRunner, claim: ReplayInputs) -> Step | None:
        given = claim.task_inputs
        stages = runner.stages(given.assignment.recipe, given.programs, given.fallback)
        inputs, specs = stages[0][0].inputs[:-1], stages[-1][0].result_signature[self.output]
        if specs not in inputs:
            return None
        at = inputs.index(specs)
        before = runner.bundle(given.assignment.inputs[at], specs, given.sources[at], given.fallback)
        return Step(before, runner.bundle(claim.result.outputs[self.output], specs, claim.catalogue))
