"""Runs scheduled programs: binds their kernels to memory, and steps them."""

import threading
from functools import lru_cache
from hashlib import sha256
from pathlib import Path
from weakref import WeakKeyDictionary

import llvmlite.binding
import numpy as np

from assay_engine.cache import Cache
from assay_engine.cpu.executable import CpuExecutable, Tables, aligned
from assay_engine.cpu.jit import Jit
from assay_engine.cpu.schedule import schedule
from assay_engine.cpu.target import Target
from assay_engine.encoding import encode_program
from assay_engine.floating_point import require_exact_mode
from assay_engine.program import Program
from assay_engine.tensor import Array, Bundles, Spec
from assay_engine.validation import check_arguments, validate


class CpuBackend:
    """All programs share one arena, so callers on different threads take turns."""

    def __init__(self, target: Target, threads: int = 1, cache: Cache | None = None) -> None:
        self.target, self._threads, self._cache = target, threads, cache
        self._jit = Jit(target)
        self._executables: WeakKeyDictionary[Program, CpuExecutable] = WeakKeyDictionary()
        self._arena = aligned(0)
        self._lock = threading.Lock()

    def prepare(self, program: Program) -> None:
        """Compiles a program and saves it in the cache. One that is only run is taken to be temporary, and is not."""
        with self._lock:
            self._executable(program, self._cache)

    def _executable(self, program: Program, cache: Cache | None) -> CpuExecutable:
        if program not in self._executables:
            # Kernels check no bounds, so nothing is compiled that has not been validated.
            validate(program)
            tables = self._load(program, cache) if cache is not None else self._compile(program)
            self._executables[program] = CpuExecutable(tables, self._jit, self._threads)
        return self._executables[program]

    def _compile(self, program: Program) -> Tables:
        plan = schedule(program, self.target, self._threads)
        self._jit.addresses(plan.kernels)
        return Tables.of(plan, self._threads)

    def _load(self, program: Program, cache: Cache) -> Tables:
        settings = repr((_compiler_version(), self.target, self._threads)).encode()
        key = sha256(encode_program(program) + settings).hexdigest()
        entry = cache.get(key)
        if entry is None:
            plan = schedule(program, self.target, self._threads)
            entry = Tables.of(plan, self._threads).encode() + b"\n" + self._jit.compile(plan.kernels)
            cache.put(key, entry)
        encoded, _, code = entry.partition(b"\n")
        tables = Tables.decode(encoded)
        self._jit.load(code, {name for name, *_ in tables.calls})
        return tables

    def run(self, program: Program, state: Bundles, inputs: Bundles, steps: int = 1, spend: bool = False) -> Bundles:
        check_arguments(program, state, inputs, steps)
        require_exact_mode()
        with self._lock:
            return self._run(program, state, inputs, steps, spend)

    def _run(self, program: Program, state: Bundles, inputs: Bundles, steps: int, spend: bool) -> Bundles:
        executable = self._executable(program, None)
        if len(self._arena) < executable.arena_bytes:
            self._arena = aligned(executable.arena_bytes)
        constants = [np.require(array, requirements=("C", "A")) for bundle in inputs for array in bundle]
        current = [np.require(array, requirements=("C", "A")) for bundle in state for array in bundle]
        specs = [spec for bundle in program.result_signature for spec in bundle]
        # A result overwrites its state where it can, and otherwise the one before: fresh pages cost more than sums.
        spare: dict[int, Array] = {}
        for step in range(steps):
            owned = {n: array for n, array in enumerate(current) if step or (spend and array.flags.writeable)}
            usable = spare | {n: owned[n] for n, may in enumerate(executable.in_place) if may and n in owned}
            written = [usable[n] if n in usable else _empty(spec) for n, spec in enumerate(specs)]
            executable.run([self._arena, *current, *constants, *written])
            spare, current = owned, written
        results = iter(current)
        return [[next(results) for _ in bundle] for bundle in program.results]


@lru_cache(maxsize=1)
def _compiler_version() -> str:
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
    return f"{sha256(sources).hexdigest()} {llvmlite.__version__} {llvmlite.binding.get_process_triple()}"


def _empty(spec: Spec) -> Array:
    return aligned(spec.size_bytes).view(spec.dtype.numpy).reshape(spec.shape)
