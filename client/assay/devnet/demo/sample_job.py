"""The demo's own job: a small Llama, from scratch, on the bytes of the Python reference that ships with Python."""

import json
from collections.abc import Mapping
from pathlib import Path
from pydoc_data.topics import topics

_CONFIG = {
    "model_type": "llama",
    "vocab_size": 256,
    "hidden_size": 128,
    "intermediate_size": 384,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 64,
    "bos_token_id": None,
    "eos_token_id": None,
}

_JOB = """\
[model]
base = "model"

[data]
train = "python.txt"
sequence_length = 64

[training]
"""
_TRAINING = {
    "method": "diloco",
    "lanes": 3,
    "rounds": 4,
    "steps": 32,
    "batch_size": 12,
    "learning_rate": 3e-3,
    "outer_momentum": 0.5,
}


def sample_text() -> str:
    return "\n".join(topics[name] for name in sorted(topics))


def write_sample_job(folder: Path, config: Mapping[str, int] = {}, training: Mapping[str, object] = {}) -> Path:
    """Writes the job's files. The mappings override keys of the model and of [training], and None drops a key."""
    (folder / "model").mkdir(parents=True)
    (folder / "model" / "config.json").write_text(json.dumps({**_CONFIG, **config}))
    (folder / "python.txt").write_text(sample_text(), encoding="utf-8")
    keys = (f"{key} = {json.dumps(value)}\n" for key, value in {**_TRAINING, **training}.items() if value is not None)
    (folder / "job.toml").write_text(_JOB + "".join(keys))
    return folder / "job.toml"
