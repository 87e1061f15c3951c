"""Measures this processor's peak int8 rate: the innermost loop, on operands that stay in the first-level cache."""

import time

from assay_engine.cpu import tiles
from assay_engine.cpu.executable import CpuExecutable, Tables, aligned
from assay_engine.cpu.ir import Function
from assay_engine.cpu.jit import Jit, kernel_name
from assay_engine.cpu.target import Target

_RUN = 384
_CALLS = 100_000


def peak_operations_per_second(target: Target, threads: int) -> float:
    """A multiplication and its addition count as two."""
    f, jit = Function(target), Jit(target)
    vectors, rows = target.tile_vectors, target.accumulators // target.tile_vectors
    sizes = rows * tiles.TILE_PITCH, tiles.panel_bytes(target, _RUN, vectors), 4 * target.accumulators * target.lanes
    a, b, c = (f"ptr {f.scratch(size)}" for size in sizes)
    with f.loop("%begin", "%end"):
        operands = a, b, f"i64 {_RUN // 4}", c, f"i64 {vectors * target.lanes}"
        f.invoke(tiles.multiply_tile(target, rows, vectors, False), *operands, a, "i64 0", a, *["i64 0"] * 3)
    kernel = f.finish(items=_CALLS * threads, work=0)
    jit.addresses([kernel])
    tables = Tables([(kernel_name(kernel), 1, kernel.items, True)], [(0, 0)], [], 0, kernel.scratch_bytes)
    executable, times = CpuExecutable(tables, jit, threads), []
    for _ in range(5):
        started = time.perf_counter()
        executable.run([aligned(1)])
        times.append(time.perf_counter() - started)
    return 2 * kernel.items * target.accumulators * target.lanes * _RUN / min(times)
