"""Runs a task's screen: the builder's quick test of whether a claim's outputs do harm."""

from dataclasses import dataclass

import numpy as np

from assay_engine.isa import OperandSource
from assay_engine.merkle import Root
from assay_engine.tensor import DType, Spec, signature_of
from assay_node.task_runner import TaskRunner
from assay_node.worker_requests import ClaimRequest
from assay_protocol.computation import Computation
from assay_protocol.errors import InvalidPlanError
from assay_protocol.task import SCREEN_KEY


@dataclass(frozen=True)
class LooksHarmful(ClaimRequest[bool]):
    screen: Root
    key: bytes
    """This verifier's secret, which chooses the data. So no update can be tuned to pass."""
    most_work: int

    def execute(self, runner: TaskRunner) -> bool:
        claim = self.replay_inputs
        task_inputs, catalogue, outputs = claim.task_inputs, claim.catalogue, claim.result.outputs
        program, count = runner.program(self.screen, task_inputs.programs), len(task_inputs.sources)
        demand = runner.capacity.demand_of([(program, 1)], 1)
        if demand.work > self.most_work or demand.memory_bytes > runner.memory_bytes:
            raise InvalidPlanError("the task's screen costs too much to run unpaid")
        is_sound = len(program.inputs) == count + len(outputs) + 2 and not program.state
        if not is_sound or program.result_signature != ((Spec(DType.I8, ()),),):
            raise InvalidPlanError("the task's screen does not take its inputs and outputs, and give one flag")
        runner.require_gpu_fit("the task's screen", [program])

        # Only what the screen reads is fetched. A lane's carry is twice the size of its update.
        read = {o.bundle for each in program.instructions for o in each.operands if o.source is OperandSource.INPUT}
        places = dict(enumerate(zip(task_inputs.assignment.inputs, task_inputs.sources, strict=True)))
        places |= {count + 1 + number: (root, catalogue) for number, root in enumerate(outputs)}
        inputs = [
            runner.bundle(places[at][0], specs, places[at][1], catalogue)
            if at in read and at in places
            else [spec.zeros() for spec in specs]
            for at, specs in enumerate(program.inputs)
        ]
        inputs[count] = [np.array([task_inputs.assignment.presence >> each & 1 for each in range(count)], np.int8)]
        inputs[-1] = [np.frombuffer(self.key[: SCREEN_KEY.size_bytes], SCREEN_KEY.dtype.numpy).copy()]
        # Outputs of the wrong shape are no honest run's.
        if signature_of(inputs) != program.inputs:
            return True
        return bool(runner.machine.advance(Computation([(program, 1)], inputs), [], range(1))[0][0])
