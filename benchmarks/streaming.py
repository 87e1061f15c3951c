"""Runs `assay job check` on a file of each format, and then on one ten times its size. Linux only.

Usage: python benchmarks/streaming.py [MEGABYTES]
"""

import csv
import json
import os
import subprocess
import sys
from itertools import cycle
from pathlib import Path
from pydoc_data.topics import topics

import pyarrow
import pyarrow.parquet

from assay.util.home import scratch_folder

CONFIG = {"model_type": "llama", "vocab_size": 256, "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
ROW_CHARACTERS = 400


def write(path: Path, megabytes: int) -> None:
    text = "".join(topics.values())
    starts = zip(range(megabytes * 10**6 // ROW_CHARACTERS), cycle(range(0, len(text) - ROW_CHARACTERS, 97)))
    rows = [{"prompt": f"{n}?", "completion": text[start : start + ROW_CHARACTERS]} for n, start in starts]
    with path.open("w", encoding="utf-8", newline="") as file:
        match path.suffix:
            case ".txt":
                file.writelines(row["completion"] for row in rows)
            case ".jsonl":
                file.writelines(f"{json.dumps(row)}\n" for row in rows)
            case ".json":
                json.dump(rows, file)
            case ".csv":
                csv.writer(file).writerows([rows[0].keys(), *(row.values() for row in rows)])
            case _:
                pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)


def measure(name: str, megabytes: int) -> tuple[float, float]:
    """Processor seconds, and peak megabytes. Another process writes the file, as a child inherits its parent's peak."""
    with scratch_folder("streaming") as folder:
        subprocess.run([sys.executable, __file__, str(megabytes), folder / name], check=True)
        (folder / "config.json").write_text(json.dumps(CONFIG | {"intermediate_size": 32}))
        (folder / "job.toml").write_text(f'[model]\nbase = "."\n[data]\ntrain = "{name}"\nsequence_length = 1024\n')
        command = [sys.executable, "-m", "assay", "job", "check", str(folder / "job.toml")]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise SystemExit(f"the check of {name} failed")
        return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e3


if __name__ == "__main__":
    size = int(sys.argv[1]) if sys.argv[1:] else 10
    if sys.argv[2:]:
        write(Path(sys.argv[2]), size)
        sys.exit()
    for each in ("a.txt", "a.jsonl", "a.json", "a.csv", "a.parquet"):
        small, large = measure(each, size), measure(each, 10 * size)
        seconds, memory = (f"{a:,.0f} to {b:,.0f}, {b / a:.2f}x" for a, b in zip(small, large, strict=True))
        print(f"{each}: seconds {seconds}; megabytes {memory}", flush=True)
