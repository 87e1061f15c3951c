"""Trains the comparison's model once. The result is cached under its plan's root, which fixes every bit of it."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from assay.bench.measuring import Stopwatch
from assay.config.job_file import JobFile, parse_job
from assay.training.compile_job import compile_job
from assay.training.plans.local_runner import run_plan
from assay.util.home import compile_cache, scratch_folder
from assay.util.secret_files import write_private
from assay_engine.backends import open_backend

LANES, STEPS = 4, 2000
CONFIG = {
    "model_type": "llama",
    "vocab_size": 256,
    "hidden_size": 128,
    "intermediate_size": 384,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 64,
}
_SHARED = {"lanes": LANES, "batch_size": 8, "precision": "fast"}

Settings = Mapping[str, Any]
"""Keys of `[training]`. The rounds follow from the steps."""


@dataclass(frozen=True)
class TrialResult:
    loss: float | None
    """The held-out loss, or None if the run diverged."""
    update_bytes: int
    tokens: int
    exchange_share: float
    """The share of a lane's round, merges included, that is spent outside its training steps."""
    seconds: float


def job_for(folder: Path, text: Path, settings: Settings, steps: int) -> JobFile:
    (folder / "config.json").write_text(json.dumps(CONFIG))
    data = f"train = {json.dumps(str(text.resolve()), ensure_ascii=False)}\nsequence_length = 64\nheld_out = 0.1\n"

    def parsed(keys: Settings) -> JobFile:
        lines = "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())
        return parse_job(f'[model]\nbase = "."\n[data]\n{data}[training]\n{lines}', folder / "job.toml")

    keys = {**_SHARED, **settings}
    length = min(parsed(keys).training.steps, steps)
    return parsed(keys | {"steps": length, "rounds": steps // length})


def run_trial(text: Path, settings: Settings, steps: int, results: Path) -> TrialResult:
    with scratch_folder("methods") as folder:
        compiled = compile_job(job_for(folder, text, settings, steps))
        path = results / f"{compiled.plan.root.hex()}.json"
        if path.exists():
            return TrialResult(**json.loads(path.read_text()))
        backend = open_backend("cpu", cache=compile_cache())
        machine, plan_builder = Stopwatch(backend), compiled.plan_builder
        run = run_plan(plan_builder, machine, compiled.outcome.model)
        loss = compiled.held_out_loss(backend, run.bundle)
    tasks = zip(plan_builder.tasks, plan_builder.places, strict=True)
    merges = {plan_builder.recipes[task.recipe].stages[0][0] for task, (_, lane) in tasks if lane is None}
    # Each lane runs every merge for itself.
    spent = {each: seconds * (LANES if each in merges else 1) for each, seconds in machine.seconds.items()}
    share = 1 - spent[compiled.lanes.recipe.stages[1][0]] / sum(spent.values())
    kept_loss = loss if math.isfinite(loss) else None
    result = TrialResult(kept_loss, compiled.update_bytes, compiled.tokens_trained, share, run.seconds)
    write_private(path, json.dumps(asdict(result)))
    return result
