"""Runs scheduled programs: gives each kernel its tensors, and launches it."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Protocol

import torch
from torch import Tensor

from assay_engine.cuda.schedule import Stage, schedule
from assay_engine.cuda.source import Kernel
from assay_engine.eager.resident import STORAGE, Memory, ResidentBackend, Step, traced
from assay_engine.program import Program

_MAX_GRID_BLOCKS = (1 << 31) - 1
_KEPT_KERNELS = 4096

Launch = Callable[[int, int, Sequence[Tensor]], None]
"""Runs a kernel, given the number of its first block, a count of blocks and a tensor for each pointer."""


class Processor(Protocol):
    device: torch.device

    def load(self, kernel: Kernel) -> Launch: ...


class CudaBackend(ResidentBackend):
    def __init__(self, processor: Processor) -> None:
        super().__init__(processor.device)
        self._load = lru_cache(_KEPT_KERNELS)(processor.load)

    def _compile(self, program: Program) -> Step:
        stages, device = schedule(program), self.device
        launches = {kernel: self._load(kernel) for kernel in dict.fromkeys(stage.call.kernel for stage in stages)}
        bound = [(stage, launches[stage.call.kernel]) for stage in stages]

        def step(memory: Memory) -> None:
            for stage, launch in bound:
                _run(stage, launch, memory, device)

        return step


def _run(stage: Stage, launch: Launch, memory: Memory, device: torch.device) -> None:
    allocate = torch.zeros if stage.zeroed else torch.empty
    for index, spec in stage.written.items():
        memory[traced(index)] = allocate(spec.count, dtype=STORAGE[spec.dtype], device=device)
    tensors = [memory[name][offset:] if offset else memory[name] for name, offset in stage.call.places]
    for first in range(0, stage.call.blocks, _MAX_GRID_BLOCKS):
        launch(first, min(_MAX_GRID_BLOCKS, stage.call.blocks - first), tensors)
    for index in stage.freed:
        del memory[traced(index)]
