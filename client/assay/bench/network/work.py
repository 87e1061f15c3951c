"""The jobs that the network benchmarks post."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from assay.blueprint import Blueprint, Output
from assay.compiled import CompiledJob, compile_job
from assay.demo.sample import write_sample_job
from assay.home import compile_cache
from assay.jobfile import load_job
from assay.local import run_plan
from assay.pieces import Pieces
from assay_engine.backends import open_backend
from assay_engine.commitments import bundle_root
from assay_engine.merkle import Root
from assay_protocol.computation import ExactMachine


@dataclass(frozen=True)
class Work:
    blueprint: Blueprint
    model: Pieces
    roots: list[Root]
    """Of its pieces, when one machine runs the whole plan."""
    backend: str

    @staticmethod
    def of(blueprint: Blueprint, model: Output | Pieces, backend: str = "cpu") -> "Work":
        machine = ExactMachine(open_backend(backend, 1, compile_cache()))
        pieces = Pieces.of(model)
        roots = list(map(bundle_root, pieces.split(run_plan(blueprint, machine, model).bundle)))
        return Work(blueprint, pieces, roots, backend)


def llama(folder: Path, width: int, layers: int, screened: bool = False, **training: Any) -> CompiledJob:
    """The demo's job at another size, in two lanes."""
    shape = {"hidden_size": width, "intermediate_size": 3 * width, "num_hidden_layers": layers}
    return compile_job(load_job(write_sample_job(folder, shape, {"lanes": 2, **training})), screened=screened)
