"""Runs scheduled programs: binds their kernels to memory, and steps them."""

import threading
from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np

from assay_engine.cpu.ir import Place
from assay_engine.cpu.jit import CALL_WORDS, Jit
from assay_engine.cpu.schedule import ALIGNMENT, schedule
from assay_engine.cpu.target import Target
from assay_engine.floating_point import require_exact_mode
from assay_engine.isa import Source
from assay_engine.program import Program
from assay_engine.tensor import Array, Bundles, Spec
from assay_engine.validation import check_arguments, validate

# Below this much work, sharing a kernel costs threads more than it saves.
_SHARED_WORK = 1 << 16


class CpuBackend:
    """All programs share one arena, so callers on different threads take turns."""

    def __init__(self, target: Target, threads: int = 1) -> None:
        self.target, self._threads = target, threads
        self._jit = Jit(target)
        self._executables: WeakKeyDictionary[Program, _Executable] = WeakKeyDictionary()
        self._arena = _aligned(0)
        self._turn = threading.Lock()

    def prepare(self, program: Program) -> None:
        with self._turn:
            if program not in self._executables:
                # Kernels check no bounds, so nothing is compiled that has not been validated.
                validate(program)
                self._executables[program] = _Executable(program, self.target, self._jit, self._threads)

    def run(self, program: Program, state: Bundles, inputs: Bundles, steps: int = 1, spend: bool = False) -> Bundles:
        self.prepare(program)
        check_arguments(program, state, inputs, steps)
        require_exact_mode()
        with self._turn:
            return self._run(program, state, inputs, steps, spend)

    def _run(self, program: Program, state: Bundles, inputs: Bundles, steps: int, spend: bool) -> Bundles:
        executable = self._executables[program]
        if len(self._arena) < executable.arena_bytes:
            self._arena = _aligned(executable.arena_bytes)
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


class _Executable:
    """The calls of one program. Addresses are relative to its blocks: arena, state, inputs and results."""

    def __init__(self, program: Program, target: Target, jit: Jit, threads: int) -> None:
        plan = schedule(program, target, threads)
        program, self.in_place = plan.program, plan.in_place
        self.arena_bytes, self._jit = plan.arena_bytes, jit
        keys = [
            (source, bundle, index)
            for source, signature in ((Source.STATE, program.state), (Source.INPUT, program.inputs))
            for bundle, specs in enumerate(signature)
            for index in range(len(specs))
        ]
        keys += [(Source.TRACE, 0, index) for index in range(len(program.body), len(program.instructions))]
        blocks = {key: number for number, key in enumerate(keys, start=1)}

        def locate(place: Place) -> tuple[int, int]:
            block = blocks.get((place.source, place.bundle, place.index), 0)
            return block, place.offset_bytes + (0 if block else plan.arena_offsets[place.index])

        located = [locate(place) for kernel in plan.kernels for place in kernel.places]
        self._blocks, self._offsets = np.array(located, np.int64).T
        self._places = np.zeros(len(located), np.int64)

        shared = [threads > 1 and kernel.items > 1 and kernel.work >= _SHARED_WORK for kernel in plan.kernels]
        self._calls = np.zeros((len(plan.kernels), CALL_WORDS), np.int64)
        self._calls[:, 0] = jit.addresses(plan.kernels)
        starts = np.cumsum([0, *(len(kernel.places) for kernel in plan.kernels[:-1])])
        self._calls[:, 1] = self._places.ctypes.data + self._places.itemsize * starts
        self._calls[:, 2] = [kernel.items for kernel in plan.kernels]
        self._calls[:, 3] = shared
        self._calls[:, 4] = [this or following for this, following in zip(shared, [*shared[1:], False], strict=True)]
        scratch_bytes = max(kernel.scratch_bytes for kernel in plan.kernels)
        self._scratch = [_aligned(scratch_bytes) for _ in range(threads if any(shared) else 1)]

    def run(self, blocks: Sequence[Array]) -> None:
        bases = np.array([block.ctypes.data for block in blocks], np.int64)
        np.add(bases[self._blocks], self._offsets, out=self._places)
        arrivals = np.zeros(1, np.int64)

        def drive(thread: int, _keep_alive: Sequence[Array] = blocks) -> None:
            calls, scratch = self._calls.ctypes.data, self._scratch[thread].ctypes.data
            self._jit.drive(calls, len(self._calls), thread, len(self._scratch), arrivals.ctypes.data, scratch)

        # Daemons, so that an interrupt which leaves them waiting for this thread cannot block the exit.
        helpers = [threading.Thread(target=drive, args=(each,), daemon=True) for each in range(1, len(self._scratch))]
        for helper in helpers:
            helper.start()
        drive(0)
        for helper in helpers:
            helper.join()


def _aligned(size_bytes: int) -> Array:
    block = np.empty(size_bytes + ALIGNMENT, np.uint8)
    start = -block.ctypes.data % ALIGNMENT
    return block[start : start + size_bytes]


def _empty(spec: Spec) -> Array:
    return _aligned(spec.size_bytes).view(spec.dtype.numpy).reshape(spec.shape)
