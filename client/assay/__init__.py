"""Assay: bit-exact training among strangers.

These names load on first use. Nodes import this package, and must not load torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from assay.backing.deals import Deal
    from assay.bonus.pools import Pool
    from assay.client import Cancellation, Client, NotReadyError
    from assay.crowd.status import CampaignStatus
    from assay.errors import InputError
    from assay.exact_init import ExactInit
    from assay.federation.folders import LaneCommitment, commit_lane
    from assay.inference.generation import Generation
    from assay.inference.local import run_inference
    from assay.inference.request import Request
    from assay.jobfile import Training
    from assay.jobs.checking import DataReport, check_job
    from assay.jobs.download import Download
    from assay.jobs.posting import Submission
    from assay.jobs.progress import JobStatus, JobSummary
    from assay.jobs.quote import Quote
    from assay.jobs.starter import init_job
    from assay.jobs.verification import Verification
    from assay.mixtures.loader import MixtureModel, load_mixture
    from assay.privacy.guests import Access
    from assay.sdk import ModuleJob, ModuleRun, compile_module
    from assay.shares.register import Holding, ModelShares
    from assay.training import TrainingReport, run_job
    from assay_engine.errors import AssayError
    from assay_protocol.privacy import NoKeyError

__all__ = [
    "Access",
    "AssayError",
    "CampaignStatus",
    "Cancellation",
    "Client",
    "DataReport",
    "Deal",
    "Download",
    "ExactInit",
    "Generation",
    "Holding",
    "InputError",
    "JobStatus",
    "JobSummary",
    "LaneCommitment",
    "MixtureModel",
    "ModelShares",
    "ModuleJob",
    "ModuleRun",
    "NoKeyError",
    "NotReadyError",
    "Pool",
    "Quote",
    "Request",
    "Submission",
    "Training",
    "TrainingReport",
    "Verification",
    "check_job",
    "commit_lane",
    "compile_module",
    "init_job",
    "load_mixture",
    "run_inference",
    "run_job",
]

_HOMES = {
    "assay.backing.deals": ("Deal",),
    "assay.bonus.pools": ("Pool",),
    "assay.client": ("Cancellation", "Client", "NotReadyError"),
    "assay.crowd.status": ("CampaignStatus",),
    "assay.errors": ("InputError",),
    "assay.exact_init": ("ExactInit",),
    "assay.federation.folders": ("LaneCommitment", "commit_lane"),
    "assay.inference.generation": ("Generation",),
    "assay.inference.local": ("run_inference",),
    "assay.inference.request": ("Request",),
    "assay.jobfile": ("Training",),
    "assay.jobs.checking": ("DataReport", "check_job"),
    "assay.jobs.download": ("Download",),
    "assay.jobs.posting": ("Submission",),
    "assay.jobs.progress": ("JobStatus", "JobSummary"),
    "assay.jobs.quote": ("Quote",),
    "assay.jobs.starter": ("init_job",),
    "assay.jobs.verification": ("Verification",),
    "assay.mixtures.loader": ("MixtureModel", "load_mixture"),
    "assay.privacy.guests": ("Access",),
    "assay.sdk": ("ModuleJob", "ModuleRun", "compile_module"),
    "assay.shares.register": ("Holding", "ModelShares"),
    "assay.training": ("TrainingReport", "run_job"),
    "assay_engine.errors": ("AssayError",),
    "assay_protocol.privacy": ("NoKeyError",),
}


def __getattr__(name: str) -> Any:
    for module in (module for module, names in _HOMES.items() if name in names):
        return getattr(import_module(module), name)
    raise AttributeError(f"module 'assay' has no attribute {name!r}")
