"""Compiles a job into a plan, and turns the compiler's errors into advice about the job file."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from assay.config.job_file import JobFile
from assay.config.method_defaults import MAX_FAN_IN, MIXTURES
from assay.data.packing import SHOWN_ROWS
from assay.data.sources import Sources, check_sources
from assay.models.export import Package
from assay.training.hardware_choice import ModelSize, hardware_for
from assay.training.methods.parts.lane_task import LaneTasks
from assay.training.methods.parts.schedule import MethodResult
from assay.training.methods.parts.sync_intervals import MethodContext, MethodError
from assay.training.methods.registry import write_tasks
from assay.training.objectives.registry import set_up
from assay.training.objectives.training_setup import TrainingSetup
from assay.training.plans.plan_builder import PlanBuilder
from assay.training.workload import Workload
from assay.util.errors import InputError
from assay.util.memory import is_out_of_memory
from assay_engine.backend_interface import Backend
from assay_engine.errors import InvalidProgramError, UnsupportedModelError
from assay_engine.tensor import Bundle, Spec
from assay_node.task_runner import encoded_bytes
from assay_protocol.codec import max_stored_bytes
from assay_protocol.errors import InvalidPlanError
from assay_protocol.plan import Plan


@dataclass
class CompiledJob:
    setup: TrainingSetup
    plan_builder: PlanBuilder
    plan: Plan
    outcome: MethodResult

    @property
    def job(self) -> JobFile:
        return self.setup.job

    @property
    def workload(self) -> Workload:
        return self.setup.workload

    @property
    def lanes(self) -> LaneTasks:
        """Only a job whose lanes each hold the whole model has this."""
        assert isinstance(self.outcome.lanes, LaneTasks)
        return self.outcome.lanes

    @property
    def first_weights(self) -> Bundle:
        return self.workload.learner.weight_arrays()

    @property
    def weight_specs(self) -> tuple[Spec, ...]:
        return self.outcome.lanes.weight_specs

    @property
    def update_bytes(self) -> int:
        counted = ((self.plan_builder.specs_of(each), count) for each, count in self.outcome.counted_updates)
        return sum(max_stored_bytes(encoded_bytes((specs,))) * count for specs, count in counted)

    @property
    def tokens_trained(self) -> int:
        return int(self.workload.counts(np.concatenate(self.outcome.lanes.trained)).sum())

    def package(self) -> Package:
        return self.setup.package()

    def held_out_loss(self, backend: Backend, weights: Bundle) -> float:
        return self.setup.held_out_loss(backend, weights)


class JobCompiler:
    """Compiles a plain job. It loads the model and the data when they are first needed."""

    def __init__(self, job: JobFile, sources: Sources | None = None, shown: int = SHOWN_ROWS) -> None:
        self._job, self._sources, self._shown = job, sources, shown

    @cached_property
    def setup(self) -> TrainingSetup:
        return set_up(self._job, self._sources or check_sources(self._job), self._shown)

    def context(self) -> MethodContext:
        """Returns what a method would be given, with an empty plan and no screens."""
        return MethodContext(PlanBuilder(), self.setup.workload, self.setup.job.training, False, MAX_FAN_IN)

    def check(self) -> None:
        """Raises the errors that can be found without tracing the model."""
        setup = self.setup
        with explained(setup.job):
            setup.workload.check()

    def compile(self, *, screened: bool = False, fan_in: int = MAX_FAN_IN) -> CompiledJob:
        setup = self.setup
        with explained(setup.job):
            hardware = hardware_for(setup.job, ModelSize.of(setup.workload.learner.module))
            plan_builder = PlanBuilder(self._job.privacy is not None, hardware)
            outcome = write_tasks(plan_builder, setup.workload, setup.job.training, screened=screened, fan_in=fan_in)
            return CompiledJob(setup, plan_builder, plan_builder.plan(), outcome)


@contextmanager
def explained(job: JobFile) -> Iterator[None]:
    """Turns the compiler's errors into errors that name a key of the job file."""
    try:
        with memory_explained(job):
            yield
    except UnsupportedModelError as error:
        raise job.error("model.base", f"{error}. Change its configuration, or choose another architecture") from error
    except InvalidProgramError as error:
        raise job.error("model.base", f"its step is too large: {error}. Choose a smaller model or batch") from error
    except MethodError as error:
        raise job.error("training.method", str(error)) from error
    except InvalidPlanError as error:
        raise job.error("training.steps", f"{error}. Use more rounds of fewer steps") from error


def check_memory(compiled: CompiledJob, memory_bytes: int) -> None:
    plan_builder = compiled.plan_builder
    needs = [plan_builder.recipes[task.recipe].demand.memory_bytes for task in plan_builder.leaves]
    if (needed := max(needs)) > memory_bytes:
        shortage = f"needs {needed / 2**30:,.2f} GiB of memory, and only {memory_bytes / 2**30:,.2f} can be had"
        if all(
            lane is None for need, (_, lane) in zip(needs, plan_builder.leaf_places, strict=True) if need > memory_bytes
        ):
            raise compiled.job.error("training.lanes", f"a merge {shortage}. Use fewer lanes, or send fewer bits")
        raise memory_error(compiled.job, f"a task {shortage}")


def memory_error(job: JobFile, shortage: str) -> InputError:
    """Names only the remedies that the job has not used up."""
    training, remedies = job.training, []
    can_recompute = not training.recompute and training.method != "swarm"
    if can_recompute:
        remedies.append("set training.recompute = true")
    if training.method == "swarm":
        remedies.append("raise training.stages")
    if training.batch_size > 1:
        remedies.append("lower batch_size and raise accumulation")
    remedies.append("lower data.sequence_length")
    if job.model.lora_rank is None and training.method not in MIXTURES:
        remedies.append("set model.lora_rank")
    despite = "" if can_recompute else ", even with recompute"
    advice = f"{', '.join(remedies)}, or choose a smaller model".capitalize()
    return job.error("training.batch_size", f"{shortage}{despite}. {advice}")


@contextmanager
def memory_explained(job: JobFile) -> Iterator[None]:
    """Turns a failed allocation into the same advice as `check_memory` gives."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # Each library has an error of its own for it.
        if is_out_of_memory(error):
            raise memory_error(job, "this machine ran out of memory") from error
        raise
