"""Times a training step on the `cuda` back end, kernel by kernel, and stock PyTorch's in bfloat16 with f32 weights."""

import gc
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median
from typing import Any

import torch
import transformers

from assay.bench.gpu.shapes import GpuShape, TrainingStep
from assay.bench.measuring import stock_step, times_ms
from assay_engine.commitments import state_root
from assay_engine.cuda.backend import CudaBackend
from assay_engine.cuda.groups import GroupWork
from assay_engine.isa import Op
from assay_engine.tensor import Bundles
from assay_protocol.checkpoint_saver import saving
from assay_protocol.computation import Computation, ExactMachine, segment_ends

TIMED_STEPS, _TURNS = 4, 3
# The shortest segment that a job has.
SEGMENT_STEPS, _SEGMENTS = 16, 2


@dataclass(frozen=True)
class KernelTime:
    work: str
    calls: int
    ms: float
    """The time of all its calls in a step, with no other kernel beside them."""
    gb_per_second: float
    int8_tops: float


@dataclass(frozen=True)
class GpuTiming:
    prepare_s: float
    step_ms: float
    hash_ms: float
    """The time to hash the whole state."""
    checkpointed_step_ms: float
    """A step's time, with the state hashed and copied to the host after every SEGMENT_STEPS."""
    profile: list[KernelTime]


def median_ms(run: Callable[[], object]) -> float:
    return median(times_ms({"run": run}, _TURNS)["run"])


def time_training(backend: CudaBackend, training: TrainingStep) -> GpuTiming:
    program, inputs, started = training.program, training.inputs, time.perf_counter()
    backend.prepare(program)
    prepare_s, state = time.perf_counter() - started, training.first_state()

    def advance() -> None:
        nonlocal state
        state = backend.run(program, state, inputs, TIMED_STEPS, spend=True)

    step_ms, started = median_ms(advance) / TIMED_STEPS, time.perf_counter()
    state_root(state)
    hash_ms = 1e3 * (time.perf_counter() - started)
    # A task's first checkpoint also waits for the host to find the pages, which its later ones use again.
    _copy_out(state)
    advance()
    task = Computation([(program, SEGMENT_STEPS * _SEGMENTS)], inputs)
    ends, started = segment_ends(ExactMachine(backend), task, _SEGMENTS, 0, state, keep=True), time.perf_counter()
    with saving(_copy_out) as save:
        for _ in range(_SEGMENTS):
            save(state)
            state = next(ends)
    checkpointed_ms = 1e3 * (time.perf_counter() - started) / task.steps
    return GpuTiming(prepare_s, step_ms, hash_ms, checkpointed_ms, _profile(backend, training, state))


def _copy_out(state: Bundles) -> None:
    state_root(state)
    for bundle in state:
        list(bundle)


def _profile(backend: CudaBackend, training: TrainingStep, state: Bundles) -> list[KernelTime]:
    schedule = backend.executable(training.program).schedule
    works = {stage.call.kernel: stage.work for stage in schedule.stages}
    calls, found = Counter(call.kernel for call, _ in schedule.calls), []
    for kernel, seconds in backend.profile(training.program, state, training.inputs).items():
        work, each_s = works.get(kernel), seconds / calls[kernel]
        rates = (work.bytes_moved / each_s / 1e9, work.int8_operations / each_s / 1e12) if work else (0, 0)
        found.append(KernelTime(describe(work) if work else "fill or copy", calls[kernel], 1e3 * seconds, *rates))
    return sorted(found, key=lambda each: -each.ms)


def describe(work: GroupWork) -> str:
    if work.is_scatter:
        return f"scatter-add into {work.rows} x {work.width}"
    parts = [f"product {' x '.join(map(str, x.shape))} over {x.terms} x {x.extent}" for x in work.products]
    parts = parts or [f"{'crossed ' if work.crossing else ''}rows {work.rows} x {work.width}"]
    reductions = sum(work.code[index].op in (Op.SUM, Op.MAX) for index in work.members)
    return f"{' and '.join(parts)}: {len(work.members)} instructions, {reductions} reductions"


@dataclass(frozen=True)
class StockTiming:
    step_ms: float
    peak_bytes: int


def time_stock(shape: GpuShape, compiled: bool) -> StockTiming:
    torch.cuda.reset_peak_memory_stats()
    found = StockTiming(_step_ms(shape, compiled), torch.cuda.max_memory_allocated())
    torch.compiler.reset()
    gc.collect()
    torch.cuda.empty_cache()
    return found


def _step_ms(shape: GpuShape, compiled: bool) -> float:
    with torch.device("cuda"):
        module: Any = transformers.AutoModelForCausalLM.from_config(shape.config, dtype=torch.float32)
    if compiled:
        # Layer by layer, so that one compilation serves them all.
        for part in (*module.model.layers, module.model.norm):
            part.compile()
        module.loss_function = torch.compile(module.loss_function)
    step = stock_step(module, (shape.rows, shape.length), bfloat16=True)

    def steps() -> None:
        for _ in range(TIMED_STEPS):
            step()
        torch.cuda.synchronize()

    return median_ms(steps) / TIMED_STEPS
