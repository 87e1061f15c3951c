"""Chooses the default learning rate for full fine-tuning and for LoRA. docs/jobs.md has the measurements."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from assay.config.job_file import JobFile

if TYPE_CHECKING:
    from assay.models.loading import Model


@dataclass(frozen=True)
class RateLimits:
    kind: str
    default: float
    harmful: float
    """From here up, a stated rate gets a warning."""


FULL = RateLimits("training every weight of a pretrained model", 2e-5, 3e-4)
LORA = RateLimits("LoRA", 1e-3, 1e-2)
# The same rate moves the model further with a larger alpha, which is twice the rank by default.
_LARGE_ALPHA = 32
_LARGE_LORA = RateLimits(f"LoRA with an alpha over {_LARGE_ALPHA}", 3e-4, 3e-3)


def _rates_for(job: JobFile, model: "Model") -> RateLimits | None:
    """None where the table's default holds. Random weights have nothing to lose, and SGD's rate suits all kinds."""
    if model.is_scratch or job.training.optimiser == "sgd":
        return None
    if job.model.lora_rank is None:
        return FULL
    return _LARGE_LORA if (job.model.lora_alpha or 2 * job.model.lora_rank) > _LARGE_ALPHA else LORA


def with_default_rate(job: JobFile, model: "Model") -> JobFile:
    """Returns the job with the rate for its kind of training, unless its file states one."""
    rates = _rates_for(job, model)
    if rates is None or job.training.states_rate:
        return job
    return job.model_copy(update={"training": job.training.model_copy(update={"learning_rate": rates.default})})


def rate_warnings(job: JobFile, model: "Model") -> list[str]:
    rates, rate = _rates_for(job, model), job.training.learning_rate
    if rates is None or not job.training.states_rate or rate < rates.harmful:
        return []
    return [
        f"training.learning_rate is {rate:g}, which is far too high for {rates.kind}, and is likely to make the model "
        f"worse. Leave it out to get {rates.default:g}"
    ]
