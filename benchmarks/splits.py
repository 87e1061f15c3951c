"""Trains a 2 x 128 Llama by each method that splits it, beside a byte bigram and a dense run of equal counted work.

.venv/bin/python benchmarks/splits.py TEXT [METHOD ...]
"""

import math
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
import transformers

import assay
from assay.bench.markdown import table
from assay.bench.methods.trial import Settings, job_for
from assay.config.method_defaults import MIXTURES
from assay.training.compile_job import compile_job
from assay.training.job_compiler import CompiledJob
from assay.training.objectives.sft import SftSetup
from assay.util.home import scratch_folder
from assay_protocol.pricing import units_of

Predict = Callable[[torch.Tensor], torch.Tensor]

LENGTH, SMOOTHING = 64, 0.01
SHARED = {"learning_rate": 3e-3}
RUNS: dict[str, tuple[Settings, int]] = {
    "swarm": ({"lanes": 1, "stages": 2, "accumulation": 4, "steps": 10}, 300),
    "dipaco": ({"steps": 20}, 400),
    "dmoe": ({"steps": 100}, 400),
}
"""Each method's settings, and the steps of one lane."""


def work_of(compiled: CompiledJob) -> float:
    """Sums the work of every task, before each is rounded up to a whole unit."""
    return sum(units_of(compiled.plan_builder.recipes[task.recipe].stages) for task in compiled.plan.tasks)


def bigram_loss(compiled: CompiledJob) -> float:
    setup = compiled.setup
    assert isinstance(setup, SftSetup)
    train, held_out = setup.corpus.train.tokens, setup.corpus.held_out.tokens
    counts = np.bincount(train[:-1] * 256 + train[1:], minlength=256 * 256).reshape(256, 256) + SMOOTHING
    return -float(np.log(counts / counts.sum(1, keepdims=True))[held_out[:-1], held_out[1:]].mean())


@torch.no_grad()
def loss_of(predict: Predict, compiled: CompiledJob) -> float:
    setup = compiled.setup
    assert isinstance(setup, SftSetup)
    tokens = torch.from_numpy(setup.corpus.held_out.tokens).long()
    whole = tokens.unfold(0, LENGTH + 1, LENGTH)
    batches = (x for x in (*whole.split(64), tokens[None, len(whole) * LENGTH :]) if x.shape[1] > 1)
    return -sum(predict(x[:, :-1]).gather(-1, x[:, 1:, None]).sum().item() for x in batches) / (len(tokens) - 1)


def loaded(method: str, out: Path) -> Predict:
    if method in MIXTURES:
        return assay.load_mixture(out)
    model = transformers.AutoModelForCausalLM.from_pretrained(out)
    return lambda tokens: model(tokens).logits.log_softmax(-1)


def rows(folder: Path, text: Path, method: str) -> Iterator[list[str]]:
    settings, steps = RUNS[method]
    job = job_for(folder, text, {**SHARED, **settings, "method": method}, steps)
    compiled, out, started = compile_job(job), folder / method, time.process_time()
    report, work = assay.run_job(job, out), work_of(compiled)
    print(f"{method}: {time.process_time() - started:.0f} s of processor time", file=sys.stderr)
    bigram, weights = bigram_loss(compiled), sum(spec.count for spec in compiled.weight_specs)
    losses = (report.eval_loss_end, loss_of(loaded(method, out), compiled), bigram)
    yield [f"`{method}`", f"{weights:,}", f"{work:,.0f}", f"{report.tokens_trained:,}", *(f"{x:.3f}" for x in losses)]
    if method == "dmoe":
        fewer = loss_of(assay.load_mixture(out, without=[1]), compiled)
        yield ["The same, without expert 1", "", "", "", "", f"{fewer:.3f}", ""]

    # A dense step has as many rows as a lane's, and a task's work is all but proportional to its steps.
    dense = SHARED | {"method": "lofi", "lanes": 1, "batch_size": job.training.batch_size * job.training.accumulation}
    trial = compile_job(job_for(folder, text, {**dense, "steps": steps}, steps))
    steps = math.ceil(steps * work / work_of(trial))
    job = job_for(folder, text, {**dense, "steps": steps}, steps)
    compiled, report = compile_job(job), assay.run_job(job)
    weights, work = sum(spec.count for spec in compiled.weight_specs), work_of(compiled)
    yield ["Dense", f"{weights:,}", f"{work:,.0f}", f"{report.tokens_trained:,}", f"{report.eval_loss_end:.3f}", "", ""]


if __name__ == "__main__":
    torch.set_num_threads(1)
    with scratch_folder("splits") as scratch:
        found = [row for name in sys.argv[2:] or RUNS for row in rows(scratch, Path(sys.argv[1]), name)]
    print(table(["Method", "Weights", "Work", "Tokens", "Held-out loss", "By its loader", "Bigram"], found))
