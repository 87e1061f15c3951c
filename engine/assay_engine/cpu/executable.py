"""A scheduled program as plain tables, which can be kept on disk, and those tables bound to machine code."""

import json
import threading
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from assay_engine.cpu.ir import CpuAddress
from assay_engine.cpu.jit import CALL_WORDS, Jit, kernel_name
from assay_engine.cpu.schedule import ALIGNMENT, CpuSchedule
from assay_engine.isa import OperandSource
from assay_engine.tensor import Array

# Below this much work, sharing a kernel costs threads more than it saves.
SHARED_WORK = 1 << 16


@dataclass(frozen=True)
class Tables:
    """Addresses are relative to numbered blocks: the arena, then each tensor of the state, inputs and results."""

    calls: list[tuple[str, int, int, bool]]
    """Each kernel's name, its numbers of places and of items, and whether threads share it."""
    places: list[tuple[int, int]]
    in_place: list[bool]
    arena_bytes: int
    scratch_bytes: int

    @staticmethod
    def of(plan: CpuSchedule, threads: int) -> "Tables":
        program = plan.program
        keys = [
            (source, bundle, index)
            for source, signature in ((OperandSource.STATE, program.state), (OperandSource.INPUT, program.inputs))
            for bundle, specs in enumerate(signature)
            for index in range(len(specs))
        ]
        keys += [(OperandSource.TRACE, 0, index) for index in range(len(program.body), len(program.instructions))]
        blocks = {key: number for number, key in enumerate(keys, start=1)}

        def locate(place: CpuAddress) -> tuple[int, int]:
            block = blocks.get((place.source, place.bundle, place.index), 0)
            return block, place.offset_bytes + (0 if block else plan.arena_offsets[place.index])

        calls = [
            (kernel_name(each), len(each.places), each.items, min(threads, each.items) > 1 and each.work >= SHARED_WORK)
            for each in plan.kernels
        ]
        places = [locate(place) for kernel in plan.kernels for place in kernel.places]
        return Tables(calls, places, plan.in_place, plan.arena_bytes, max(each.scratch_bytes for each in plan.kernels))

    def encode(self) -> bytes:
        return json.dumps(vars(self)).encode()

    @staticmethod
    def decode(data: bytes) -> "Tables":
        return Tables(**json.loads(data))


class CpuExecutable:
    def __init__(self, tables: Tables, jit: Jit, threads: int) -> None:
        self.arena_bytes, self.in_place, self._jit = tables.arena_bytes, tables.in_place, jit
        names, counts, items, shared = zip(*tables.calls, strict=True)
        self._blocks, self._offsets = np.array(tables.places, np.int64).T
        self._places = np.zeros(len(tables.places), np.int64)
        self._calls = np.zeros((len(names), CALL_WORDS), np.int64)
        self._calls[:, 0] = [jit.address_of(name) for name in names]
        self._calls[:, 1] = self._places.ctypes.data + self._places.itemsize * np.cumsum([0, *counts[:-1]])
        self._calls[:, 2] = items
        self._calls[:, 3] = shared
        self._calls[:, 4] = [this or following for this, following in zip(shared, [*shared[1:], False], strict=True)]
        self._scratch = [aligned(tables.scratch_bytes) for _ in range(threads if any(shared) else 1)]

    def run(self, blocks: Sequence[Array]) -> None:
        bases = np.array([block.ctypes.data for block in blocks], np.int64)
        np.add(bases[self._blocks], self._offsets, out=self._places)
        counters = np.zeros((1 + len(self._calls) * len(self._scratch), 8), np.int64)

        def drive(thread: int, _keep_alive: Sequence[Array] = blocks) -> None:
            calls, scratch = self._calls.ctypes.data, self._scratch[thread].ctypes.data
            self._jit.drive(calls, len(self._calls), thread, len(self._scratch), counters.ctypes.data, scratch)

        # Daemons, so that an interrupt which leaves them waiting for this thread cannot block the exit.
        helpers = [threading.Thread(target=drive, args=(each,), daemon=True) for each in range(1, len(self._scratch))]
        for helper in helpers:
            helper.start()
        drive(0)
        for helper in helpers:
            helper.join()


def aligned(size_bytes: int) -> Array:
    block = np.empty(size_bytes + ALIGNMENT, np.uint8)
    start = -block.ctypes.data % ALIGNMENT
    return block[start : start + size_bytes]
