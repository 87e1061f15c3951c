"""Compiles a job that trains a mixture of paths or experts, of which each lane holds only a part."""

from assay.config.method_defaults import MAX_FAN_IN
from assay.models.export import Package
from assay.models.mixtures.mixture import MixtureWeights
from assay.training.job_compiler import CompiledJob, JobCompiler, explained
from assay.training.methods.mixture.evaluation import held_out_loss
from assay.training.methods.mixture.routing import levels_of, route, text_of
from assay.training.objectives.sft import SftSetup
from assay_engine.backend_interface import Backend
from assay_engine.tensor import Bundle, Spec, specs_of


class CompiledMixture(CompiledJob):
    """Its weights are those of the whole mixture, and not of the workload's model."""

    setup: SftSetup

    @property
    def _mixture(self) -> MixtureWeights:
        assert self.outcome.mixture is not None
        return self.outcome.mixture

    @property
    def first_weights(self) -> Bundle:
        return list(self._mixture.tensors.values())

    @property
    def weight_specs(self) -> tuple[Spec, ...]:
        return specs_of(self.first_weights)

    def package(self) -> Package:
        return self.setup.package(self._mixture)

    def held_out_loss(self, backend: Backend, weights: Bundle) -> float:
        return held_out_loss(self.setup.workload, backend, self._mixture.holding(weights))


class MixtureCompiler(JobCompiler):
    def check(self) -> None:
        super().check()
        with explained(self._job):
            workload = text_of(self.context())
            levels_of(workload.learner, self._job.training)
            route(workload, self._job.training)

    def compile(self, *, screened: bool = False, fan_in: int = MAX_FAN_IN) -> CompiledMixture:
        return CompiledMixture(**vars(super().compile(screened=screened, fan_in=fan_in)))
