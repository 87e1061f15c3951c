"""The one command for a bare GPU machine, and the counts that its kernels are held to."""

import importlib.util
import json
import os
import subprocess
import sys
from dataclasses import replace

import pytest

from assay.bench.gpu.counts import counts_of
from assay.bench.gpu.shapes import SHAPES, GpuShape, TrainingStep
from assay_engine.cuda.schedule import schedule
from helpers.paths import ROOT
from helpers.simulated_driver import SimulatedDriver

SCRIPT = ROOT / "scripts" / "gpu_check.py"
# What the product needs, and a bare machine lacks.
MISSING = ("eth_abi", "eth_account", "eth_utils", "fastapi", "libp2p", "nacl", "pydantic", "web3")


@pytest.fixture
def script():
    spec = importlib.util.spec_from_file_location("gpu_check", SCRIPT)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def test_its_quick_form_passes_without_the_chains_libraries(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(f"import sys\nsys.modules.update(dict.fromkeys({MISSING}))\n")
    command = [sys.executable, SCRIPT, "--no-gpu", "--quick", "--out", tmp_path]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(tmp_path)}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    results = (tmp_path / "results.md").read_text()
    assert all(f"sm_{each}: " in results for each in (80, 86, 89, 90, 120))
    assert results.endswith("Every part passed\n")


@pytest.mark.parametrize("name", ["small", *(pytest.param(x, marks=pytest.mark.full) for x in ("smollm2", "llama1b"))])
def test_the_pinned_roots_are_the_processors(script, name):
    """If the compiler has changed on purpose, run the script with --pin."""
    root = script.root_after_steps(script.opened("cpu"), TrainingStep(script.CHECKED[name], "fast"))
    assert root == json.loads(script.PINS.read_text())[f"{name} fast"]


def test_a_mismatch_is_named_and_the_parts_after_it_still_run(script, monkeypatch, tmp_path):
    def miscompile(kernel):
        is_in_a_model = "sqrt_rn" in kernel.source and "tl.sum" in kernel.source
        return replace(kernel, source=kernel.source.replace("tl.sqrt_rn", "tl.abs")) if is_in_a_model else kernel

    SimulatedDriver(edit=miscompile).install(monkeypatch)
    monkeypatch.setattr(script, "CHECKED", {"small": GpuShape("tiny", 1, 8, 16, 16, 1, 1, 1, 32)})
    monkeypatch.setattr(script.Parts, "programs", lambda _: iter(["reached"]))
    monkeypatch.setattr(sys, "argv", ["gpu_check.py", "steps", "programs", "--out", str(tmp_path)])
    assert script.main() == 1
    results = (tmp_path / "results.md").read_text()
    assert "cuda, small fast: step 0 first differs at instruction" in results
    assert "Op.SQRT" in results
    assert "reached" in results
    assert results.endswith("Failed: steps\n")


@pytest.mark.parametrize(
    ("name", "precision", "most_gb", "most_kernels"),
    [
        ("llama1b-4x2048", "fast", 540, 2500),
        pytest.param("llama1b-4x2048", "precise", 700, 2500, marks=pytest.mark.full),
        pytest.param("smollm2-8x1024", "fast", 150, 4400, marks=pytest.mark.full),
        pytest.param("smollm2-8x1024", "precise", 205, 4400, marks=pytest.mark.full),
    ],
)
def test_a_real_step_moves_few_bytes_in_few_kernels(name, precision, most_gb, most_kernels):
    counts = counts_of(name, precision, schedule(TrainingStep(SHAPES[name], precision).program))
    assert counts.bytes_moved <= most_gb * 1e9
    assert counts.kernels <= most_kernels
    assert counts.peak_bytes <= (20e9 if name.startswith("smollm2") else 70e9)
