"""Builds the graph of a training step: one batch's gradient, and the optimiser's update."""

from collections.abc import Callable, Sequence
from typing import Protocol

from assay.training.methods.parts.dense_codec import chosen
from assay.training.methods.parts.optimisers import Optimiser
from assay.training.methods.parts.position import Schedule
from assay.training.workload import Workload, weight_specs
from assay_engine.compiler.graph import Graph, Value
from assay_engine.compiler.matmul import Precision
from assay_engine.isa import OperandSource
from assay_engine.program import Program
from assay_engine.tensor import DType, Signature, Spec

SCHEDULE_INPUT, FROZEN_INPUT, COUNTER_INPUT, BLOCK_INPUT = 2, 4, 5, 6

_PROGRESS = (Spec(DType.I64, ()), Spec(DType.F32, ()))


class StepOptions(Protocol):
    """The keys of a job's training table that shape the graph."""

    @property
    def accumulation(self) -> int: ...

    @property
    def batch_size(self) -> int: ...

    @property
    def precision(self) -> str: ...


class StepSchedule(Protocol):
    def places(self, done: Value, batch_size: int, /) -> Value: ...

    def key(self, done: Value, /) -> Value: ...

    def rate(self, step: Value, /) -> Value: ...


def lane_schedule(inputs: Sequence[Sequence[Value]]) -> Schedule:
    return Schedule(inputs[SCHEDULE_INPUT], inputs[COUNTER_INPUT], inputs[BLOCK_INPUT])


def state_signature(weights: tuple[Spec, ...], training: StepOptions, optimiser: Optimiser) -> Signature:
    """The weights, the optimiser's state, and then what starts each task at zero.

    That is the batches done and their summed loss, and with accumulation the sums of gradients and of their shares.
    """
    sums = (*weights, Spec(DType.F32, ())) if training.accumulation > 1 else ()
    return weights, optimiser.state_specs(weights), (*_PROGRESS, *sums)


def step_graph(
    workload: Workload,
    training: StepOptions,
    optimiser: Optimiser,
    inputs: Signature,
    schedule_of: Callable[[Sequence[Sequence[Value]]], StepSchedule] = lane_schedule,
) -> tuple[Program, list[int]]:
    """Returns the program, and the indices of the instructions that make the loss and the gradients."""
    graph = Graph(state_signature(weight_specs(workload), training, optimiser), inputs)
    weights, carry, (done, loss_sum, *sums) = graph.state
    schedule, (_, _, _, data, frozen, *_) = schedule_of(graph.inputs), graph.inputs
    places, key = schedule.places(done, training.batch_size), schedule.key(done)
    batch, loss, gradients = batch_gradient(workload, training, weights, places, key, data, frozen)
    loss = loss if loss.view.source is OperandSource.TRACE else loss.copy()
    progress = [done + 1, loss_sum + loss]
    if training.accumulation == 1:
        results = [*optimiser.step(weights, gradients, carry, schedule.rate(done)), progress]
        return graph.finish_with_indices(results, [loss, *gradients])

    # Every batch runs the same program and only a step's last takes effect, so that neither the program nor a dispute
    # over it grows with the number of batches.
    step, share = done / training.accumulation, workload.share(batch)
    is_last = (done + 1).equals((step + 1) * training.accumulation)
    sums = summed(sums, gradients, share)
    new_weights, new_carry = optimiser.step(weights, means_of(sums), carry, schedule.rate(step))
    progress += [is_last.where(0.0, each) for each in sums]
    results = [chosen(is_last, new_weights, weights), chosen(is_last, new_carry, carry), progress]
    return graph.finish_with_indices(results, [loss, *gradients])


def batch_gradient(
    workload: Workload,
    training: StepOptions,
    weights: Sequence[Value],
    places: Value,
    key: Value,
    data: Sequence[Value],
    frozen: Sequence[Value],
) -> tuple[Sequence[Value], Value, list[Value]]:
    """The batch of the rows at these places, with its loss and its gradients."""
    batch = workload.batch(data, places)
    return batch, *workload.learner.loss_and_gradients(weights, frozen[:-1], batch, Precision(training.precision), key)


def summed(sums: Sequence[Value], gradients: Sequence[Value], share: Value) -> list[Value]:
    """The last of the sums is that of the batches' shares."""
    return [*(old + new * share for old, new in zip(sums, gradients, strict=False)), sums[-1] + share]


def means_of(sums: Sequence[Value]) -> list[Value]:
    return [each * (1.0 / sums[-1].at_least(1.0)) for each in sums[:-1]]
