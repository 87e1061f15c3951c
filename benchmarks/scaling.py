"""Runs `assay job run` on a small job, and then with ten times its steps, its data and its layers. Linux only.

.venv/bin/python benchmarks/scaling.py
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from pydoc_data.topics import topics

SIZES = {"hidden_size": 256, "intermediate_size": 688, "num_attention_heads": 4}


def measure(steps: int = 40, copies: int = 4, layers: int = 2) -> tuple[float, float, float]:
    """Seconds of training, seconds in all with an empty cache, and peak megabytes."""
    with tempfile.TemporaryDirectory() as name:
        folder, config = Path(name), {"model_type": "llama", "vocab_size": 256, "num_hidden_layers": layers, **SIZES}
        (folder / "config.json").write_text(json.dumps(config))
        (folder / "text.txt").write_text("".join(topics.values()) * copies, encoding="utf-8")
        (folder / "job.toml").write_text(
            '[model]\nbase = "."\n[data]\ntrain = "text.txt"\n'
            f'[training]\nmethod = "lofi"\nrounds = 1\nsteps = {steps}\nbatch_size = 8\n'
        )
        command = [sys.executable, "-m", "assay", "job", "run", str(folder / "job.toml"), "--json", "--threads", "1"]
        started, environment = time.perf_counter(), {**os.environ, "ASSAY_HOME": name}
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
            assert process.stdout is not None
            report, usage = json.load(process.stdout), os.wait4(process.pid, 0)[2]
        return report["train_seconds"], time.perf_counter() - started, usage.ru_maxrss / 1e3


if __name__ == "__main__":
    base = measure()
    print(f"base: training {base[0]:.1f} s, in all {base[1]:.1f} s, memory {base[2]:,.0f} MB")
    for title, change in (("steps", {"steps": 400}), ("data", {"copies": 40}), ("layers", {"layers": 20})):
        training, total, memory = (new / old for new, old in zip(measure(**change), base, strict=True))
        print(f"10x the {title}: training {training:.1f}x, in all {total:.1f}x, memory {memory:.1f}x", flush=True)
