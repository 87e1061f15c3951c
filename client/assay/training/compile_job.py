"""Turns a job file into a plan. Only here do plain, federated and mixture jobs part ways."""

from collections.abc import Sequence
from pathlib import Path

from assay.config.job_file import JobFile
from assay.config.method_defaults import MAX_FAN_IN, MIXTURES
from assay.data.packing import SHOWN_ROWS
from assay.data.sources import Sources
from assay.training.federation.federated_compiler import FederatedCompiler
from assay.training.job_compiler import CompiledJob, JobCompiler
from assay.training.mixture_compiler import MixtureCompiler
from assay.util.errors import InputError


def compiler_for(
    job: JobFile,
    sources: Sources | None = None,
    shown: int = SHOWN_ROWS,
    lane_folders: Sequence[str | Path] | None = None,
) -> JobCompiler:
    """A run on this machine gives `lane_folders`, which hold the data of a federated job."""
    if job.federation:
        return FederatedCompiler(job, sources, lane_folders)
    if lane_folders:
        raise InputError(f"--lane: {job.path} has no [federation], so it has no holders. Leave it out")
    if job.training.method in MIXTURES:
        return MixtureCompiler(job, sources, shown)
    return JobCompiler(job, sources, shown)


def compile_job(
    job: JobFile, *, screened: bool = False, fan_in: int = MAX_FAN_IN, sources: Sources | None = None
) -> CompiledJob:
    """A plan that is to be posted should be `screened`. That takes longer, and gives the same model."""
    return compiler_for(job, sources).compile(screened=screened, fan_in=fan_in)
