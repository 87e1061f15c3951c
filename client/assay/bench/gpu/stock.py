"""Stock PyTorch on a GPU, in bfloat16 with f32 weights, as people train."""

import gc
from dataclasses import dataclass
from typing import Any

import torch
import transformers

from assay.bench.gpu.shapes import GpuShape
from assay.bench.gpu.timing import TIMED_STEPS, median_ms
from assay.bench.stock import stock_step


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
