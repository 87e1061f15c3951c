"""Compiles a builder's own torch module and loss into a plan, by the same methods as a job file's model."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean

import numpy as np
import torch

from assay.config.job_file import TrainingTable
from assay.training.loss_warnings import outcome_warnings
from assay.training.methods.registry import write_tasks
from assay.training.plans.local_runner import run_plan, task_room_bytes
from assay.training.plans.model_shards import ModelShards
from assay.training.plans.plan_builder import Output, PlanBuilder
from assay.training.row_order import RowOrder, first_places, whole_rows
from assay.util.errors import InputError
from assay.util.home import compile_cache
from assay.util.warning_log import engine_warnings
from assay_engine.backends import open_backend
from assay_engine.compiler.graph import Value
from assay_engine.compiler.learner import Learner, Loss
from assay_engine.compiler.symbolic import FROM_TORCH
from assay_engine.tensor import Array, Bundle, Bundles, DType, specs_of
from assay_protocol.computation import ExactMachine
from assay_protocol.plan import Plan
from assay_protocol.task import Task

_MEASURED_BATCHES = 16


@dataclass(frozen=True)
class ModuleRun:
    """The result of `ModuleJob.run`."""

    module: torch.nn.Module
    """A trained copy, in evaluation mode."""
    model_root: str
    losses: list[float]
    """The mean training loss of each task, round by round and lane by lane."""
    train_seconds: float
    warnings: list[str]
    """There is one if the run diverged, or raised the loss on a sample of its own data."""


@dataclass(frozen=True)
class ModuleJob:
    """A module's training plan, which `compile_module` returns."""

    plan_builder: PlanBuilder
    plan: Plan
    model: Output | ModelShards
    """Where the plan leaves the trained weights."""
    _learner: Learner
    _losses: Sequence[Output]
    _sample_loss: Callable[[torch.nn.Module], float]

    def run(self, backend: str = "cpu", threads: int = 1) -> ModuleRun:
        """Trains on this machine. The result is bit-identical to a network run with no faults.

        Args:
            backend: The backend that computes, such as "cpu" or "cuda". All give the same bits.
            threads: How many CPU threads to use.

        Returns:
            A trained copy of the module, with its root, the losses, the time and any warnings.

        Raises:
            InputError: A task does not fit in this machine's memory.
        """
        needed = max(recipe.demand.memory_bytes for recipe in self.plan_builder.recipes.values())
        if needed > (memory := task_room_bytes()):
            shortage = f"a task needs {needed / 2**30:,.2f} GiB of memory, and only {memory / 2**30:,.2f} can be had"
            raise InputError(f"{shortage}. Set recompute=True, or lower batch_size and raise accumulation")
        numbers, losses = dict(self._losses), []

        def on_task(task: Task, outputs: Bundles) -> None:
            if task.index in numbers:
                losses.append(float(outputs[numbers[task.index]][0]))

        with engine_warnings() as warnings:
            machine = ExactMachine(open_backend(backend, threads, compile_cache()))
            run = run_plan(self.plan_builder, machine, self.model, on_task, threads)
        trained = self.with_weights(run.bundle)
        try:
            start, end = map(self._sample_loss, (self._learner.module, trained))
            warnings += outcome_warnings("loss on a sample of the data", start, end)
        except Exception as error:  # The builder's code may suit only training mode, and the run must not be lost.
            warnings.append(f"The loss before and after could not be compared in evaluation mode: {error!r}")
        return ModuleRun(trained, f"0x{run.root.hex()}", losses, run.seconds, warnings)

    def with_weights(self, weights: Bundle) -> torch.nn.Module:
        """Loads trained weights, such as those that a network produced, into a copy of the module.

        Args:
            weights: The arrays of the plan's output `model`, in order.

        Returns:
            The copy, in evaluation mode.

        Raises:
            InputError: The arrays do not have the types and shapes of the module's trained weights.
        """
        if specs_of(weights) != specs_of([each.detach().numpy() for each in self._learner.weights.values()]):
            raise InputError("weights: these do not have the types and shapes of the module's. Fetch `job.model`")
        module = copy.deepcopy(self._learner.module)
        with torch.no_grad():
            for name, array in zip(self._learner.weights, weights, strict=True):
                module.get_parameter(name).copy_(torch.tensor(array))
        return module.eval()


def compile_module(
    module: torch.nn.Module,
    loss: Loss,
    data: Sequence[torch.Tensor],
    training: TrainingTable | None = None,
    *,
    screened: bool = False,
) -> ModuleJob:
    """Traces a torch module and its loss, and writes a plan that trains it. Neither it nor the data is changed.

    Args:
        module: The model. Its parameters that require a gradient are trained.
        loss: Is called as `loss(module, *batch)`, and returns the batch's mean loss.
        data: Tensors with one row for each example. A batch is the same rows of each.
        training: The settings of a job file's `[training]` table, as an `assay.Training`.
        screened: Whether to add the cheap checks that verifiers run on every task. A plan that is to be posted
            should have them. The loss is then traced in evaluation mode too.

    Returns:
        The job, whose `run` trains it on this machine.

    Raises:
        InputError: The data is not a list of tensors of one length and of a supported type.
        AssayError: The module or the loss uses an operation that cannot be traced, or does not suit the method.

    Example:
        >>> def loss(model, inputs, labels):
        ...     return torch.nn.functional.cross_entropy(model(inputs), labels)
        >>> job = assay.compile_module(torch.nn.Linear(8, 3), loss, [inputs, labels], assay.Training(rounds=2))
        >>> trained = job.run().module
    """
    plan_builder, workload = PlanBuilder(), TensorWorkload(Learner(copy.deepcopy(module), loss), _columns(data))
    training = training or TrainingTable()
    outcome = write_tasks(plan_builder, workload, training, screened=screened)
    places = first_places(workload.order, _MEASURED_BATCHES * training.batch_size, training.seed)
    sample_loss = partial(
        _mean_loss, loss, [[each[rows] for each in workload.data] for rows in places.reshape(_MEASURED_BATCHES, -1)]
    )
    return ModuleJob(
        plan_builder, plan_builder.plan(), outcome.model, workload.learner, outcome.lanes.losses, sample_loss
    )


def _mean_loss(loss: Loss, batches: Bundles, module: torch.nn.Module) -> float:
    """Measures the loss in stock PyTorch and in evaluation mode, with the same random numbers each time."""
    module = copy.deepcopy(module).eval()
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return fmean(loss(module, *map(torch.tensor, batch)).item() for batch in batches)


def _columns(data: Sequence[torch.Tensor]) -> Bundle:
    if isinstance(data, torch.Tensor) or not data:
        raise InputError("data: it must be a list of one or more tensors, such as [inputs, labels]")
    for number, each in enumerate(data):
        if not isinstance(each, torch.Tensor) or not each.ndim or not each.numel():
            raise InputError(f"data[{number}]: it must be a tensor with one row for each example")
        if each.dtype not in FROM_TORCH or each.dtype is torch.bool:
            raise InputError(f"data[{number}]: it holds {each.dtype}. Convert it to float32, int8, int32 or int64")
        if len(each) != len(data[0]):
            raise InputError(f"data[{number}]: it has {len(each):,} rows, and data[0] has {len(data[0]):,}")
    return [each.detach().cpu().numpy().copy() for each in data]


@dataclass(frozen=True)
class TensorWorkload:
    """A workload whose examples are the rows of some tensors."""

    learner: Learner
    data: Bundle
    # A builder's code can change in ways that no key would see, so it is traced every time.
    description: None = None

    @property
    def place_count(self) -> int:
        return len(self.data[0])

    def check(self) -> None:
        """The builder's loss is the definition, so there is nothing to compare it with."""

    @property
    def order(self) -> RowOrder[int]:
        return whole_rows(self.place_count)

    def batch(self, data: Sequence[Value], places: Value) -> Sequence[Value]:
        return [each.take(places) for each in data]

    def share(self, batch: Sequence[Value]) -> Value:
        return batch[0].graph.full(1.0, DType.F32)

    def counts(self, places: Array) -> Array:
        return np.ones_like(places)
