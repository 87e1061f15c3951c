"""Runs a schedule's loaded kernels, as one CUDA graph for a step."""

from collections import defaultdict
from dataclasses import replace

from assay_engine.cuda.dependencies import Extent, dependencies
from assay_engine.cuda.driver import Allocation, Driver, Handle, Launch
from assay_engine.cuda.kernel_cache import KernelCache
from assay_engine.cuda.schedule import CudaSchedule, kernels_of
from assay_engine.cuda.source import CudaKernel
from assay_engine.cuda.tilings import smallest_tiling
from assay_engine.isa import Name


class CudaExecutable:
    def __init__(self, schedule: CudaSchedule, driver: Driver, kernel_cache: KernelCache) -> None:
        # The cache holds kernels weakly, so `loaded` must stay referenced until `load` below has found them again.
        loaded, failures = kernel_cache.load_any(kernels_of(schedule.calls))
        if failures:
            stages = [
                x if x.call.kernel in loaded or x.work.is_scatter else x.tiled(smallest_tiling(x.work))
                for x in schedule.stages
            ]
            schedule = replace(schedule, stages=stages)
        self.schedule, self._driver = schedule, driver
        self._functions, self._events = kernel_cache.load(kernels_of(schedule.calls)), (driver.event(), driver.event())
        self._graph: tuple[int, Handle] | None = None

    def run(self, stream: Handle, block: Allocation, steps: int) -> None:
        driver = self._driver
        if self._graph is None or self._graph[0] != block.value:
            self._graph = block.value, self._build(block)
        # The GPU always has the next step, and an interrupt waits for two at most.
        last, earlier = self._events
        for _ in range(steps):
            driver.launch_graph(stream, self._graph[1])
            earlier, last = last, earlier
            driver.record(last, stream)
            driver.wait_for(earlier)
        driver.wait_for(last)

    def profile(self, stream: Handle, block: Allocation) -> dict[CudaKernel, float]:
        """The seconds that each kernel's calls in a step take, with no other beside them. It overwrites the block."""
        launches: dict[CudaKernel, list[Launch]] = defaultdict(list)
        for (call, _), parts in zip(self.schedule.calls, self._launches(block), strict=True):
            launches[call.kernel] += parts
        return {kernel: self._driver.seconds_of(stream, each) for kernel, each in launches.items()}

    def _launches(self, block: Allocation) -> list[list[Launch]]:
        calls, places = self.schedule.calls, self.schedule.places
        return [list(call.launches(self._functions[call.kernel], block, places)) for call, _ in calls]

    def _build(self, block: Allocation) -> Handle:
        def extent(name: Name) -> Extent:
            offset, spec = self.schedule.places[name]
            return offset, offset + spec.size_bytes

        every, accesses = [], []
        for (call, written), parts in zip(self.schedule.calls, self._launches(block), strict=True):
            read = {place.tensor for place in call.places}.difference(written)
            every += parts
            accesses += [(list(map(extent, read)), list(map(extent, written)))] * len(parts)
        return self._driver.graph(every, dependencies(accesses))
