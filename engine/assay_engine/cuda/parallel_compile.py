"""Compiles kernels on every core, each core with a process of its own, as much of Triton runs in Python."""

import json
import os
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from assay_engine.cuda.driver import Binary
from assay_engine.cuda.source import CudaKernel

# Each takes some 300 MB.
_MAX_PROCESSES = 16


def compile_all(kernels: Sequence[CudaKernel], architecture: int) -> dict[CudaKernel, Binary | str]:
    """Each kernel's machine code, or why it has none."""
    # The longest first, so that none is left to run alone at the end.
    waiting = deque(sorted(kernels, key=lambda kernel: -len(kernel.source) // kernel.warps))
    done: dict[CudaKernel, Binary | str] = {}
    command = [sys.executable, "-P", "-m", "assay_engine.cuda.compiler", str(architecture)]

    def work(environment: dict[str, str]) -> None:
        # A kernel that ends its compiler fails alone.
        while waiting:
            pipe = subprocess.PIPE
            with (
                suppress(IndexError, BrokenPipeError),
                subprocess.Popen(
                    command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=environment
                ) as process,
            ):
                while _compile_in(process, waiting.popleft(), done):
                    pass

    count = min(len(os.sched_getaffinity(0)), _MAX_PROCESSES, len(kernels))
    with tempfile.TemporaryDirectory(prefix="assay-triton-") as folder, ThreadPoolExecutor(count) as pool:
        try:
            list(pool.map(work, [_environment(folder)] * count))
        finally:
            waiting.clear()
    return done


def _compile_in(process: subprocess.Popen[bytes], kernel: CudaKernel, done: dict[CudaKernel, Binary | str]) -> bool:
    """Returns whether the process is still there."""
    assert process.stdin
    assert process.stdout
    done[kernel] = "Triton's process ended"
    process.stdin.write(kernel.encode().encode() + b"\n")
    process.stdin.flush()
    if reply := process.stdout.readline():
        text, *sizes = json.loads(reply)
        done[kernel] = Binary(bytes.fromhex(text), *sizes) if sizes else text
    return bool(reply)


def _environment(folder: str) -> dict[str, str]:
    """Triton's own cache has no bound and no checksum, and its settings could change what it makes."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("TRITON_")}
    paths = filter(None, [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")])
    return kept | {"TRITON_CACHE_DIR": folder, "TRITON_DISABLE_LINE_INFO": "1", "PYTHONPATH": os.pathsep.join(paths)}
