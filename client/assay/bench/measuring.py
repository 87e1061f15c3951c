"""What several benchmarks measure with: timers, and stock PyTorch's training step as the baseline."""

import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import torch

from assay_engine.backend_interface import Backend
from assay_engine.program import Program
from assay_engine.tensor import Bundles
from assay_protocol.computation import Computation, ExactMachine


class Stopwatch(ExactMachine):
    """A machine that times each program. It counts processor time, which other work disturbs less than real time."""

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self.seconds: dict[Program, float] = defaultdict(float)

    def advance(self, computation: Computation, state: Bundles, steps: range, spend: bool = False) -> Bundles:
        first = steps.start
        for program, count in computation.runs(steps):
            started = time.process_time()
            state = super().advance(computation, state, range(first, first + count), spend)
            self.seconds[program] += time.process_time() - started
            first, spend = first + count, True
        return state


def stock_step(
    module: Any, shape: tuple[int, int], bfloat16: bool = False, compiled: bool = False
) -> Callable[[], None]:
    """Returns stock PyTorch's step at its best, with SDPA attention and fused AdamW. `shape` is rows and tokens."""
    module.train().set_attn_implementation("sdpa")
    weights = [each for each in module.parameters() if each.requires_grad]
    optimiser = torch.optim.AdamW(weights, lr=1e-5, betas=(0.9, 0.95), fused=True)
    forward: Any = torch.compile(module) if compiled else module
    device = weights[0].device
    generator = torch.Generator(device).manual_seed(0)

    def step() -> None:
        tokens = torch.randint(256, shape, generator=generator, device=device)
        with torch.autocast(device.type, torch.bfloat16, enabled=bfloat16):
            loss = forward(input_ids=tokens, labels=tokens, use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0, foreach=True)
        optimiser.step()
        optimiser.zero_grad()

    return step


def times_ms(contenders: Mapping[str, Callable[[], object]], turns: int) -> dict[str, list[float]]:
    """Times the contenders in turns, so that all meet the same noise. A first turn warms up, and is left out."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(1 + turns):
        for name, contender in contenders.items():
            started = time.perf_counter()
            contender()
            times[name].append(1e3 * (time.perf_counter() - started))
    return {name: each[1:] for name, each in times.items()}
