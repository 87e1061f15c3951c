"""The planner against exhaustive search on small networks, and against round-robin placement on 64 machines.

The networks are simulated, the models' costs are those of their real programs, and all times are forecasts.

Usage: python benchmarks/planner.py
"""

import json
import math
import statistics
import tempfile
import time
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

from assay.bench.markdown import table
from assay.bench.placement import every_shape, exhaustive, round_robin, uneven_network
from assay.config.job_file import load_job
from assay.data.sources import check_sources
from assay.training.placement.links import LinkMatrix
from assay.training.placement.plan_job import measuring_costs
from assay.training.placement.search import PipelineShape, search
from assay.training.placement.stage_costs import Estimates, StageCost

SMALL_CASES, LARGE_CASES = 20, 8
LLAMA = {"model_type": "llama", "hidden_size": 512, "intermediate_size": 1376, "num_attention_heads": 8}
MODELS: dict[str, tuple[dict[str, object], str]] = {
    "12 x 512, 4 waves": ({"num_hidden_layers": 12, "vocab_size": 256}, "waves = 4\nactivation_bits = 8\nbits = 8"),
    "10 x 512, tied, 1 wave": ({"num_hidden_layers": 10, "vocab_size": 4096, "tie_word_embeddings": True}, ""),
}


def estimates_of(config: dict[str, object], keys: str) -> Estimates:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "config.json").write_text(json.dumps(LLAMA | config))
        (folder / "text.txt").write_text("".join(topics.values()), encoding="utf-8")
        (folder / "job.toml").write_text(
            '[model]\nbase = "."\n[data]\ntrain = "text.txt"\nsequence_length = 256\n'
            f'[training]\nmethod = "swarm"\nlanes = 2\nsteps = 8\naccumulation = 64\n{keys}\n'
        )
        job = load_job(folder / "job.toml")
        with measuring_costs(job, check_sources(job)) as costs:
            return costs.estimates()


def networks(estimates: Estimates, count: int, machines: int, sites: int) -> list[LinkMatrix]:
    """Memory is from what the largest piece needs to what two thirds of the model do."""
    needed, pieces = StageCost(*estimates.table(1)).memory_bytes, estimates.pieces
    memory_bytes = needed.diagonal(1).max(), needed[0, 2 * pieces // 3]
    return [uneven_network(seed, machines, sites, memory_bytes) for seed in range(count)]


def planned(estimates: Estimates, network: LinkMatrix) -> float:
    found = search(estimates, network, [PipelineShape(*each) for each in every_shape(estimates, len(network))])
    return found.lane_round_s if found else math.inf


def gap_row(estimates: Estimates, machines: int) -> list[str]:
    pairs = [(planned(estimates, x), exhaustive(estimates, x)) for x in networks(estimates, SMALL_CASES, machines, 3)]
    gaps = [ours / best - 1 for ours, best in pairs if best < math.inf]
    optimal = sum(each < 1e-9 for each in gaps)
    return [str(machines), str(len(gaps)), str(optimal), f"{statistics.fmean(gaps):.2%}", f"{max(gaps):.2%}"]


def gain_row(estimates: Estimates) -> list[str]:
    cases, started = networks(estimates, LARGE_CASES, 64, 8), time.process_time()
    ours = np.array([planned(estimates, each) for each in cases])
    seconds = (time.process_time() - started) / len(cases)
    listed = [round_robin(estimates, each, range(len(each))) for each in cases]
    by_speed = [round_robin(estimates, each, np.argsort(-each.speeds).tolist()) for each in cases]
    gains = (np.array(each) / ours for each in (listed, by_speed))
    return [*(f"{np.median(x):.2f}x ({x.min():.2f} to {x.max():.2f})" for x in gains), f"{seconds:.1f} s"]


if __name__ == "__main__":
    models = {name: estimates_of(*each) for name, each in MODELS.items()}
    rows = [[name, *gap_row(each, machines)] for name, each in models.items() for machines in (5, 6)]
    print(table(["Llama", "Machines", "Networks that fit", "Best found", "Mean gap", "Worst gap"], rows), end="\n\n")
    header = ["Llama", "Over round-robin", "Over round-robin, quickest first", "Processor time of a search"]
    print(table(header, [[name, *gain_row(each)] for name, each in models.items()]))
