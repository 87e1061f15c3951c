"""Compiles and caches the step program that a lane repeats, with its constants folded."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from assay.config.job_file import TrainingTable
from assay.training.methods.parts.optimisers import Optimiser
from assay.training.methods.parts.step_graph import BLOCK_INPUT, FROZEN_INPUT, lane_schedule, step_graph
from assay.training.methods.parts.updates import LaneInputs
from assay.training.plans.model_shards import joined
from assay.training.plans.trace_cache import TracedPrograms, cached
from assay.training.workload import Workload
from assay_engine.compiler.constant_folding import Folding, fold_constants
from assay_engine.compiler.graph import Value
from assay_engine.compiler.recompute import recomputing
from assay_engine.encoding import encode_signature
from assay_engine.program import Program
from assay_engine.tensor import Signature
from assay_engine.validation import cost_of, validate


@dataclass(frozen=True)
class StepProgram:
    folding: Folding
    gradient_indices: list[int]

    @property
    def program(self) -> Program:
        return self.folding.program


def unpack_inputs(inputs: Sequence[Sequence[Value]], moments: int, homes: Sequence[int] = ()) -> LaneInputs:
    """Unpacks a lane task's inputs and presence flags. The first `moments` of the carry are the optimiser's."""
    (weights, carry, *_), extra, rate = inputs, inputs[BLOCK_INPUT + 1 : -1], lane_schedule(inputs).first_rate
    if homes:
        return LaneInputs(joined(homes, [weights, *extra]), carry[moments:], (), rate)
    return LaneInputs(weights, carry[moments:], extra[0] if extra else (), rate)


def compile_step(workload: Workload, training: TrainingTable, optimiser: Optimiser, inputs: Signature) -> StepProgram:
    def build() -> TracedPrograms:
        return _trace(workload, training, optimiser, inputs)

    # The other options reach the program as inputs or shapes, or not at all.
    options = training.model_dump(include={"accumulation", "batch_size", "precision", "recompute"})
    description = ["step", workload.description, options, repr(optimiser), encode_signature(inputs).hex()]
    traced = build() if workload.description is None else cached(description, build)
    return StepProgram(traced.folding, traced.indices[-1])


def _trace(workload: Workload, training: TrainingTable, optimiser: Optimiser, inputs: Signature) -> TracedPrograms:
    workload.check()
    unfolded, marked = step_graph(workload, training, optimiser, inputs)
    folding, moved = fold_constants(unfolded, FROZEN_INPUT)
    program, (loss, *gradients) = folding.program, [moved[index] for index in marked if index in moved]
    if training.recompute:
        leaner, moved = recomputing(program, forward=loss + 1)
        if cost_of(leaner).peak_bytes < cost_of(program).peak_bytes:
            program, gradients = leaner, [moved[index] for index in gradients]
    validate(program)
    return TracedPrograms.of(replace(folding, program=program), gradients)
