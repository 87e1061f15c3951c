"""Trains a 4 x 128 Llama on a text file in `fast` and in stock f32, from the same weights on the same batches.

.venv/bin/python benchmarks/convergence.py TEXT
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch

from assay.config.job_file import JobFile, load_job
from assay.training.compile_job import compile_job
from assay.training.learning_rate_schedule import learning_rates
from assay.training.objectives.sft import SftSetup
from assay.training.run_job import run_job
from assay.util.home import scratch_folder

STEPS, ROWS, LENGTH = 2000, 12, 64
SIZES = {"hidden_size": 128, "intermediate_size": 344, "num_hidden_layers": 4, "num_attention_heads": 4}


def write_job(folder: Path, text: Path) -> JobFile:
    (folder / "config.json").write_text(json.dumps({"model_type": "llama", "vocab_size": 256, **SIZES}))
    (folder / "job.toml").write_text(
        f'[model]\nbase = "."\n[data]\ntrain = {json.dumps(str(text.resolve()))}\nsequence_length = {LENGTH}\n'
        f'[training]\nmethod = "lofi"\nrounds = 1\nsteps = {STEPS}\nbatch_size = {ROWS}\nlearning_rate = 1e-3\n'
        'warmup_steps = 100\nprecision = "fast"\n'
    )
    return load_job(folder / "job.toml")


def stock_loss(job: JobFile) -> float:
    compiled = compile_job(job)
    setup = compiled.setup
    assert isinstance(setup, SftSetup)
    module, train, held_out = setup.model.module, setup.corpus.train.tokens, setup.corpus.held_out.tokens
    matrices, vectors = ([each for each in module.parameters() if each.ndim == rank] for rank in (2, 1))
    groups = [{"params": matrices, "weight_decay": 0.1}, {"params": vectors, "weight_decay": 0.0}]
    optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.95), fused=True)

    def loss(tokens: np.ndarray, starts: np.ndarray) -> torch.Tensor:
        windows = torch.from_numpy(tokens[starts[:, None] + np.arange(LENGTH + 1)]).long()
        return torch.nn.functional.cross_entropy(module(windows[:, :-1]).logits.flatten(0, 1), windows[:, 1:].flatten())

    batches = compiled.lanes.places.reshape(STEPS, ROWS)
    for starts, rate in zip(batches, learning_rates(job.training), strict=True):
        for group in optimiser.param_groups:
            group["lr"] = float(rate)
        loss(train, starts).backward()
        torch.nn.utils.clip_grad_norm_(module.parameters(), 1.0)
        optimiser.step()
        optimiser.zero_grad()
    with torch.no_grad():
        return loss(held_out, np.arange(0, len(held_out) - LENGTH, LENGTH)).item()


if __name__ == "__main__":
    with scratch_folder("convergence") as scratch:
        loaded = write_job(scratch, Path(sys.argv[1]))
        ours, stock = run_job(loaded).eval_loss_end, stock_loss(loaded)
    print(f"held-out loss: fast {ours:.4f}, stock f32 {stock:.4f}, {ours / stock - 1:+.2%}")
