"""Stock PyTorch at its best: SDPA attention and fused AdamW, on the same model and batch shape."""

from collections.abc import Callable
from typing import Any

import torch

from assay.jobfile import JobFile
from assay.models import load_model


def stock_step(job: JobFile, bfloat16: bool = False, compiled: bool = False, device: str = "cpu") -> Callable[[], None]:
    module = load_model(job).module.train().to(device)
    module.set_attn_implementation("sdpa")
    weights = [each for each in module.parameters() if each.requires_grad]
    optimiser = torch.optim.AdamW(weights, lr=1e-5, betas=(0.9, 0.95), fused=True)
    shape = (job.training.batch_size, job.data.sequence_length)
    forward: Any = torch.compile(module) if compiled else module
    generator = torch.Generator(device).manual_seed(0)

    def step() -> None:
        tokens = torch.randint(256, shape, generator=generator, device=device)
        with torch.autocast(device, torch.bfloat16, enabled=bfloat16):
            loss = forward(input_ids=tokens, labels=tokens, use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0, foreach=True)
        optimiser.step()
        optimiser.zero_grad()

    return step
