"""A builder's own torch module and loss as a plan, by the same methods as a job file's model."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import psutil
import torch

from assay.blueprint import Blueprint, Output
from assay.data.corpus import shuffled_passes
from assay.errors import InputError
from assay.home import compile_cache
from assay.jobfile import TrainingTable
from assay.local import run_plan
from assay.methods.planning import write_tasks
from assay.pieces import Pieces
from assay_engine.backends import open_backend
from assay_engine.compiler.graph import Value
from assay_engine.compiler.learner import Learner, Loss
from assay_engine.compiler.symbolic import FROM_TORCH
from assay_engine.tensor import Array, Bundle, Bundles, DType, specs_of
from assay_protocol.computation import ExactMachine
from assay_protocol.plan import Plan, Task


@dataclass(frozen=True)
class ModuleRun:
    module: torch.nn.Module
    """A trained copy, in evaluation mode."""
    model_root: str
    losses: list[float]
    """The mean training loss of each task, round by round and lane by lane."""
    train_seconds: float


@dataclass(frozen=True)
class ModuleJob:
    blueprint: Blueprint
    plan: Plan
    model: Output | Pieces
    """Where the plan leaves the trained weights."""
    _learner: Learner
    _losses: Sequence[Output]

    def run(self, backend: str = "cpu", threads: int = 1) -> ModuleRun:
        """The whole plan on this machine, which gives the same bits as the network."""
        needed = max(recipe.demand.memory_bytes for recipe in self.blueprint.recipes.values())
        if needed > psutil.virtual_memory().total:
            raise InputError(f"a task needs {needed / 2**30:,.1f} GiB, more than this machine has. Lower batch_size")
        numbers, losses = dict(self._losses), []

        def on_task(task: Task, outputs: Bundles) -> None:
            if task.index in numbers:
                losses.append(float(outputs[numbers[task.index]][0]))

        machine = ExactMachine(open_backend(backend, threads, compile_cache()))
        run = run_plan(self.blueprint, machine, self.model, on_task, threads)
        return ModuleRun(self.with_weights(run.bundle), f"0x{run.root.hex()}", losses, run.seconds)

    def with_weights(self, weights: Bundle) -> torch.nn.Module:
        """A copy of the module with the plan's output as its weights, in evaluation mode."""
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
    """Traces `loss(module, *batch)`, which returns the batch's mean loss, and writes a plan that minimises it.

    A batch is the same rows of each tensor in `data`. The module and the data are copied, and never changed.
    A plan that is to be posted should be `screened`, which also traces the loss in evaluation mode.
    """
    blueprint, workload = Blueprint(), _Rows(Learner(copy.deepcopy(module), loss), _columns(data))
    outcome = write_tasks(blueprint, workload, training or TrainingTable(), screened=screened)
    return ModuleJob(blueprint, blueprint.plan(), outcome.model, workload.learner, outcome.lanes.losses)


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
class _Rows:
    learner: Learner
    data: Bundle
    # A builder's code can change in ways that no key would see, so it is traced every time.
    description: None = None

    @property
    def place_count(self) -> int:
        return len(self.data[0])

    def check(self) -> None:
        """The builder's loss is the definition, so there is nothing to compare it with."""

    def order(self, count: int, seed: int) -> Array:
        return shuffled_passes(len(self.data[0]), count, seed)

    def batch(self, data: Sequence[Value], places: Value) -> Sequence[Value]:
        return [each.take(places) for each in data]

    def share(self, batch: Sequence[Value]) -> Value:
        return batch[0].graph.full(1.0, DType.F32)

    def counts(self, places: Array) -> Array:
        return np.ones_like(places)
