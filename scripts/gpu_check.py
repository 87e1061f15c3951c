"""Checks and times the GPU back ends, the most important part first. It runs from a plain copy of the tree.

It needs no network, and only torch, Triton, llvmlite, NumPy, transformers and pytest.
"""

import argparse
import json
import os
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PACKAGES = [str(ROOT / each) for each in ("engine", "protocol", "client")]
sys.path[:0] = PACKAGES

from assay.bench.gpu.report import bench_gpu, gpu_tables
from assay.bench.gpu.shapes import PRECISIONS, SHAPES, GpuShape, TrainingStep
from assay_engine.backend_interface import Backend
from assay_engine.backends import open_backend
from assay_engine.cache import MemoryCache
from assay_engine.commitments import list_root, state_root
from assay_engine.cuda import sha256
from assay_engine.cuda.backend import CudaBackend
from assay_engine.cuda.parallel_compile import compile_all
from assay_engine.cuda.schedule import kernels_of, schedule
from assay_engine.errors import AssayError
from assay_engine.first_difference import first_difference
from assay_engine.selftest import probe

PINS = Path(__file__).with_name("gpu_roots.json")
ARCHITECTURES = (80, 86, 89, 90, 120)
# The least that any of them gives a block.
SHARED_BYTES = 99 << 10
STEPS = 2
# Each has the layers' kernels of a whole model, and fits a processor with 24 GB.
CHECKED = {
    "small": GpuShape("Llama 2 x 128, 2 x 256", 2, 256, 128, 384, 2, 2, 1, 4608),
    "smollm2": SHAPES["smollm2-8x1024"].with_layers(2),
    "llama1b": replace(SHAPES["llama1b-4x2048"].with_layers(1), vocabulary=16384),
}


class CheckError(AssayError):
    pass


@cache
def opened(name: str) -> Backend:
    return open_backend(name, len(os.sched_getaffinity(0)), MemoryCache())


def cuda() -> CudaBackend:
    backend = opened("cuda")
    assert isinstance(backend, CudaBackend)
    return backend


def root_after_steps(backend: Backend, training: TrainingStep) -> str:
    backend.prepare(training.program)
    return state_root(backend.run(training.program, training.first_state(), training.inputs, STEPS)).hex()


def pin() -> None:
    roots = {
        f"{name} {x}": root_after_steps(opened("cpu"), TrainingStep(CHECKED[name], x))
        for name in CHECKED
        for x in PRECISIONS
    }
    PINS.write_text(json.dumps(roots, indent=2) + "\n")


class Parts:
    """The parts of the check. Each yields lines of findings, and raises at a fault."""

    def __init__(self, out: Path, is_quick: bool) -> None:
        self._out, self._is_quick = out, is_quick

    def selftest(self) -> Iterator[str]:
        yield f"cuda passed on {cuda().device_name}"
        yield f"torch passed on {getattr(opened('torch'), 'device', None)}"

    def steps(self) -> Iterator[str]:
        pinned = json.loads(PINS.read_text())
        for backend, name in (*(("cuda", name) for name in CHECKED), ("torch", "small")):
            for precision in PRECISIONS:
                training, title = TrainingStep(CHECKED[name], precision), f"{backend}, {name} {precision}"
                if (root := root_after_steps(opened(backend), training)) != pinned[f"{name} {precision}"]:
                    arguments = training.program, training.first_state(), training.inputs, STEPS
                    difference = first_difference(opened(backend), opened("cpu"), *arguments)
                    raise CheckError(
                        f"{title}: {difference or 'it has the bits of cpu step by step, but not the pinned root'}"
                    )
                yield f"{title}: {STEPS} steps give the processor's root, {root[:16]}"

    def programs(self) -> Iterator[str]:
        cuda().release()
        yield self._pytest("test_cuda_gpu.py", "test_rounding.py", "-k", "cuda or gpu")

    def speed(self) -> Iterator[str]:
        for report in bench_gpu(cuda(), list(reversed(SHAPES)), lambda line: print(f"  {line}", flush=True)):
            (self._out / "speed.json").write_text(json.dumps(asdict(report), indent=1))
            (self._out / "speed.md").write_text(gpu_tables(report) + "\n")
        yield gpu_tables(report)

    def dispute(self) -> Iterator[str]:
        """A traced step has nothing fused, so at full size it checks the fused one too."""
        training = TrainingStep(SHAPES["smollm2-8x1024"], "fast")
        program, state, inputs = training.program, training.first_state(), training.inputs
        fused, started = state_root(cuda().run(program, state, inputs)), time.monotonic()
        results = iter([each.root for each in cuda().trace(program, state, inputs)][len(program.body) :])
        if list_root([list_root([next(results) for _ in bundle]) for bundle in program.results]) != fused:
            raise CheckError("a traced step of SmolLM2 does not end as the fused step does")
        seconds = time.monotonic() - started
        yield f"a step of SmolLM2 was compiled, traced and hashed in {seconds:.0f} s, and ends as the fused one"

    def compile(self) -> Iterator[str]:
        """The compiler refuses any PTX that could be inexact."""
        shapes = [CHECKED["small"]] if self._is_quick else CHECKED.values()
        programs = [
            probe()[0],
            *(TrainingStep(shape, precision).program for shape in shapes for precision in PRECISIONS),
        ]
        kernels = [*sha256.kernels(), *kernels_of([call for each in programs for call in schedule(each).calls])]
        for number, architecture in enumerate(ARCHITECTURES):
            share = kernels[number :: 8 * len(ARCHITECTURES)] if self._is_quick else kernels
            for kernel, binary in compile_all(share, architecture).items():
                if isinstance(binary, str) or binary.shared_bytes > SHARED_BYTES:
                    fault = binary if isinstance(binary, str) else "it needs too much shared memory"
                    raise CheckError(f"sm_{architecture}: {fault}\n{kernel.source}")
            yield f"sm_{architecture}: {len(share)} kernels compile, and their PTX passes"

    def interpreter(self) -> Iterator[str]:
        yield self._pytest(
            "test_cuda_kernels.py", *(["-k", "self_test"] if self._is_quick else ["test_cuda_models.py"])
        )

    def launcher(self) -> Iterator[str]:
        yield self._pytest("test_cuda_launcher.py", *(["-k", "one_graph"] if self._is_quick else []))

    def _pytest(self, *arguments: str) -> str:
        command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", *arguments]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join([*PACKAGES, *sys.path])}
        done = subprocess.run(
            command, cwd=ROOT / "tests" / "engine", env=environment, capture_output=True, text=True, check=False
        )
        summary = done.stdout.strip().rpartition("\n")[2]
        if done.returncode or "passed" not in summary:
            raise CheckError((done.stdout + done.stderr)[-6000:])
        return summary


WITH_GPU, WITHOUT_GPU = ("selftest", "steps", "programs", "speed", "dispute"), ("compile", "interpreter", "launcher")


def run_part(name: str, part: Callable[[], Iterator[str]], say: Callable[[str], None]) -> bool:
    say(f"## {name}")
    started, passed = time.monotonic(), True
    try:
        for line in part():
            say(line)
    except Exception as error:  # Whatever one part raises, the others are still worth the GPU's time.
        say(str(error) if isinstance(error, AssayError) else traceback.format_exc())
        passed = False
    say(f"{name} {'passed' if passed else 'FAILED'} in {time.monotonic() - started:.0f} s\n")
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"only these of {', '.join(WITH_GPU + WITHOUT_GPU)}")
    parser.add_argument("--no-gpu", action="store_true", help="do all that needs no GPU")
    parser.add_argument("--quick", action="store_true", help="with --no-gpu, do a sample of each part")
    parser.add_argument("--out", type=Path, default=Path("gpu-check"), metavar="DIR", help="where the results go")
    parser.add_argument("--pin", action="store_true", help=f"write {PINS.name} anew, on the processor")
    options = parser.parse_args()
    if unknown := set(options.parts).difference(WITH_GPU, WITHOUT_GPU):
        parser.error(f"there is no part {unknown.pop()}: choose from {', '.join(WITH_GPU + WITHOUT_GPU)}")
    if options.pin:
        pin()
        return 0
    options.out.mkdir(parents=True, exist_ok=True)
    parts, failed = Parts(options.out, options.quick), []
    with (options.out / "results.md").open("w", buffering=1) as results:

        def say(line: str) -> None:
            print(line, flush=True)
            print(line, file=results)

        for name in options.parts or (WITHOUT_GPU if options.no_gpu else WITH_GPU):
            if not run_part(name, getattr(parts, name), say):
                failed.append(name)
        say(f"Failed: {', '.join(failed)}" if failed else "Every part passed")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
