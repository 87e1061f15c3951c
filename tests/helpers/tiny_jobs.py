"""Job files that train in a second or two."""

import json
import os
import subprocess
import sys
from pydoc_data.topics import topics

CONFIG = {
    "model_type": "llama",
    "vocab_size": 256,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "max_position_embeddings": 64,
}
TRAINING = {"rounds": 2, "steps": 3, "batch_size": 2, "learning_rate": 0.01}
TEXT = topics["specialnames"][:6000]


def write_job(folder, config=CONFIG, text=TEXT, model=None, data=None, **training):
    (folder / "model").mkdir(parents=True, exist_ok=True)
    (folder / "model" / "config.json").write_text(json.dumps(config))
    (folder / "text.txt").write_text(text, encoding="utf-8")
    tables = {
        "model": {"base": "model", **(model or {})},
        "data": {"train": "text.txt", "sequence_length": 16, **(data or {})},
        "training": TRAINING | training,
    }
    lines = [
        f"[{name}]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in keys.items()) for name, keys in tables.items()
    ]
    (folder / "job.toml").write_text("".join(lines))
    return folder / "job.toml"


def command(*arguments):
    return [sys.executable, "-m", "assay", *map(str, arguments)]


def assay(*arguments, **environment):
    return subprocess.run(
        command(*arguments), env=os.environ | environment, capture_output=True, text=True, timeout=800
    )


def report_of(*arguments, **environment):
    done = assay(*arguments, "--json", **environment)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
