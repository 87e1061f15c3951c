"""A job file turned into a plan."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from assay.config.job_file import JobFile
from assay.config.method_defaults import MAX_FAN_IN, MIXTURES
from assay.data.corpus import Corpus
from assay.data.packing import lay_out
from assay.data.sources import Sources, check_sources
from assay.models.export import Package
from assay.models.export_package import package_of
from assay.models.loading import Model, load_model
from assay.training.default_rates import with_default_rate
from assay.training.methods.mixture.evaluation import held_out_loss
from assay.training.methods.mixture.routing import levels_of, route
from assay.training.methods.parts.lane_task import LaneTasks
from assay.training.methods.parts.schedule import MethodResult
from assay.training.methods.parts.sync_intervals import MethodError
from assay.training.methods.registry import write_tasks
from assay.training.objectives.sft import LanguageWorkload
from assay.training.plans.plan_builder import PlanBuilder
from assay.util.errors import InputError
from assay.util.memory import is_out_of_memory
from assay_engine.backend_interface import Backend
from assay_engine.compiler.causal_lm import PackingError
from assay_engine.errors import InvalidProgramError, UnsupportedModelError
from assay_engine.tensor import Bundle, Spec, specs_of
from assay_node.task_runner import encoded_bytes
from assay_protocol.codec import max_stored_bytes
from assay_protocol.errors import InvalidPlanError
from assay_protocol.plan import Plan


@dataclass
class CompiledJob:
    job: JobFile
    model: Model
    corpus: Corpus
    plan_builder: PlanBuilder
    plan: Plan
    outcome: MethodResult
    workload: LanguageWorkload

    @property
    def lanes(self) -> LaneTasks:
        """For a job whose lanes each hold the whole model."""
        assert isinstance(self.outcome.lanes, LaneTasks)
        return self.outcome.lanes

    @property
    def first_weights(self) -> Bundle:
        mixture = self.outcome.mixture
        return list(mixture.tensors.values()) if mixture else self.workload.learner.weight_arrays()

    @property
    def weight_specs(self) -> tuple[Spec, ...]:
        """Of the whole model, which is more than any lane of a mixture holds."""
        return specs_of(self.first_weights) if self.outcome.mixture else self.outcome.lanes.weight_specs

    def package(self) -> Package:
        return package_of(self.model, self.outcome.mixture, self.corpus.end_tokens)

    @property
    def update_bytes(self) -> int:
        return sum(max_stored_bytes(encoded_bytes((self.plan_builder.specs_of(x),))) for x in self.outcome.updates)

    @property
    def tokens_trained(self) -> int:
        return int(self.workload.counts(np.concatenate(self.outcome.lanes.trained)).sum())

    def held_out_loss(self, backend: Backend, weights: Bundle) -> float:
        if mixture := self.outcome.mixture:
            return held_out_loss(self.workload, backend, mixture.holding(weights))
        return self.workload.held_out_loss(backend, weights)


def compile_job(
    job: JobFile, *, screened: bool = False, fan_in: int = MAX_FAN_IN, sources: Sources | None = None
) -> CompiledJob:
    """A plan that is to be posted should be `screened`. That takes longer, and gives the same model."""
    if job.federation:
        from assay.training.federation.compile_job import compile_federation

        return compile_federation(job)
    sources = sources or check_sources(job)
    model = load_model(job)
    job = with_default_rate(job, model)
    corpus, plan_builder = lay_out(job, model, sources), PlanBuilder()
    with explained(job, corpus):
        workload = LanguageWorkload(job, model, corpus)
        outcome = write_tasks(plan_builder, workload, job.training, screened=screened, fan_in=fan_in)
        plan = plan_builder.plan()
    return CompiledJob(job, model, corpus, plan_builder, plan, outcome, workload)


def check_model(job: JobFile, model: Model, corpus: Corpus) -> None:
    """What can be refused with no tracing."""
    with explained(job, corpus):
        workload = LanguageWorkload(job, model, corpus)
        workload.check()
        if job.training.method in MIXTURES:
            levels_of(workload.learner, job.training)
            route(workload, job.training)


@contextmanager
def explained(job: JobFile, corpus: Corpus) -> Iterator[None]:
    """Turns the compiler's refusals into mistakes in the job file."""
    try:
        with memory_explained(job):
            yield
    except PackingError as error:
        remedy = "Set packing = false" if corpus.stride > 1 else "Join the files into one"
        raise job.error("data.train", f"{error}. {remedy}") from error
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
    needs = [plan_builder.recipes[task.recipe].demand.memory_bytes for task in plan_builder.tasks]
    if (needed := max(needs)) > memory_bytes:
        shortage = f"needs {needed / 2**30:,.2f} GiB of memory, and only {memory_bytes / 2**30:,.2f} can be had"
        if all(lane is None for need, (_, lane) in zip(needs, plan_builder.places, strict=True) if need > memory_bytes):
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
