"""Assay: bit-exact training among strangers.

These names load on first use. Nodes import this package, and must not load torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from assay.client import Cancellation, Client, NotReadyError
    from assay.config.job_file import Training
    from assay.inference.request import Request
    from assay.inference.run_inference import run_inference
    from assay.inference.text_stream import Generation
    from assay.market.backing.deals import Deal
    from assay.market.bonus.pools import Pool
    from assay.market.crowd.status import CampaignStatus
    from assay.market.download import Download
    from assay.market.job_status import JobStatus, JobSummary
    from assay.market.privacy.allowlist import Access
    from assay.market.quote import Quote
    from assay.market.replay import Verification
    from assay.market.shares.holdings import Holding, ModelShares
    from assay.market.submit import Submission
    from assay.models.exact_init import ExactInit
    from assay.models.mixtures.stock_model import MixtureModel, load_mixture
    from assay.training.check_job import DataReport, check_job
    from assay.training.custom_module import ModuleJob, ModuleRun, compile_module
    from assay.training.federation.lane_folder import LaneCommitment, commit_lane
    from assay.training.init_job import init_job
    from assay.training.run_job import TrainingReport, run_job
    from assay.util.errors import InputError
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
    "assay.market.backing.deals": ("Deal",),
    "assay.market.bonus.pools": ("Pool",),
    "assay.client": ("Cancellation", "Client", "NotReadyError"),
    "assay.market.crowd.status": ("CampaignStatus",),
    "assay.util.errors": ("InputError",),
    "assay.models.exact_init": ("ExactInit",),
    "assay.training.federation.lane_folder": ("LaneCommitment", "commit_lane"),
    "assay.inference.text_stream": ("Generation",),
    "assay.inference.run_inference": ("run_inference",),
    "assay.inference.request": ("Request",),
    "assay.config.job_file": ("Training",),
    "assay.training.check_job": ("DataReport", "check_job"),
    "assay.market.download": ("Download",),
    "assay.market.submit": ("Submission",),
    "assay.market.job_status": ("JobStatus", "JobSummary"),
    "assay.market.quote": ("Quote",),
    "assay.training.init_job": ("init_job",),
    "assay.market.replay": ("Verification",),
    "assay.models.mixtures.stock_model": ("MixtureModel", "load_mixture"),
    "assay.market.privacy.allowlist": ("Access",),
    "assay.training.custom_module": ("ModuleJob", "ModuleRun", "compile_module"),
    "assay.market.shares.holdings": ("Holding", "ModelShares"),
    "assay.training.run_job": ("TrainingReport", "run_job"),
    "assay_engine.errors": ("AssayError",),
    "assay_protocol.privacy": ("NoKeyError",),
}


def __getattr__(name: str) -> Any:
    for module in (module for module, names in _HOMES.items() if name in names):
        return getattr(import_module(module), name)
    raise AttributeError(f"module 'assay' has no attribute {name!r}")
