"""LoRA (arXiv 2106.09685) through peft, which takes seconds to import and so waits until a job asks for it."""

import warnings
from typing import Any

import torch
from transformers.pytorch_utils import Conv1D

from assay.config.job_file import JobFile
from assay.models.exact_init import ExactInit


def with_adapters(job: JobFile, module: torch.nn.Module, exact_init: ExactInit) -> Any:
    """Freezes the model, and adds an adapter to every linear layer in its blocks."""
    import peft

    rank, layers = job.model.lora_rank, _linear_layers_in_blocks(module)
    assert rank is not None
    if not layers:
        raise job.error("model.lora_rank", "the model's blocks have no linear layers to adapt. Leave it out")
    widest = max(min(each.weight.shape) for each in layers.values())
    if rank > widest:
        raise job.error("model.lora_rank", f"no layer of this model has a rank above {widest}. Set it to that or less")
    config = peft.LoraConfig(
        task_type="CAUSAL_LM",
        r=rank,
        lora_alpha=job.model.lora_alpha or 2 * rank,  # type: ignore[arg-type]
        lora_dropout=job.model.lora_dropout,
        target_modules=list(layers),
        fan_in_fan_out=any(isinstance(each, Conv1D) for each in layers.values()),
    )
    with warnings.catch_warnings(), exact_init:
        # peft corrects this setting for each layer of a model that has both kinds, and says so.
        warnings.filterwarnings("ignore", "fan_in_fan_out")
        return peft.get_peft_model(module, config)


def _linear_layers_in_blocks(module: torch.nn.Module) -> dict[str, torch.nn.Linear | Conv1D]:
    return {
        name: layer
        for prefix, blocks in module.named_modules()
        if isinstance(blocks, torch.nn.ModuleList)
        for name, layer in blocks.named_modules(prefix=prefix)
        if isinstance(layer, torch.nn.Linear | Conv1D)
    }
