"""The jobs that the network benchmarks post."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from assay.config.job_file import load_job
from assay.devnet.demo.sample_job import write_sample_job
from assay.training.compile_job import compile_job
from assay.training.job_compiler import CompiledJob
from assay.training.plans.local_runner import run_plan
from assay.training.plans.model_shards import ModelShards
from assay.training.plans.plan_builder import Output, PlanBuilder
from assay.util.home import compile_cache
from assay_engine.backends import open_backend
from assay_engine.commitments import bundle_root
from assay_engine.merkle import Root
from assay_protocol.computation import ExactMachine

_TRIAL_STEPS = 32


@dataclass(frozen=True)
class BenchJob:
    plan_builder: PlanBuilder
    model: ModelShards
    roots: list[Root]
    """The roots of the model's shards, when one machine runs the whole plan."""
    backend: str

    @staticmethod
    def of(plan_builder: PlanBuilder, model: Output | ModelShards, backend: str = "cpu") -> "BenchJob":
        machine = ExactMachine(open_backend(backend, 1, compile_cache()))
        shards = ModelShards.of(model)
        roots = list(map(bundle_root, shards.split(run_plan(plan_builder, machine, model).bundle)))
        return BenchJob(plan_builder, shards, roots, backend)


def write_llama(folder: Path, width: int, layers: int, **training: Any) -> Path:
    """Writes the demo's job at another size, in two lanes."""
    shape = {"hidden_size": width, "intermediate_size": 3 * width, "num_hidden_layers": layers}
    return write_sample_job(folder, shape, {"lanes": 2, **training})


def llama(folder: Path, width: int, layers: int, screened: bool = False, **training: Any) -> CompiledJob:
    return compile_job(load_job(write_llama(folder, width, layers, **training)), screened=screened)


def step_seconds(folder: Path, width: int, layers: int) -> float:
    """What a training step of that job takes on one core of this machine."""
    trial = llama(folder, width, layers, rounds=1, steps=_TRIAL_STEPS)
    machine = ExactMachine(open_backend("cpu", 1, compile_cache()))
    # The first run compiles.
    return min(run_plan(trial.plan_builder, machine, trial.outcome.model).seconds for _ in range(3)) / (
        2 * _TRIAL_STEPS
    )
