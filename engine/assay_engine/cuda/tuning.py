"""Chooses the tile sizes of a program's costly kernels by timing them, and remembers the choices.

Every candidate must give the same bits on random operands, which is a check on Triton too.
"""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace

from assay_engine.cuda.driver import Driver, Launch, LoadedKernel, OutOfMemoryError
from assay_engine.cuda.groups import GroupWork
from assay_engine.cuda.kernel_cache import KernelCache
from assay_engine.cuda.schedule import CudaSchedule, ScheduleStage, kernels_of, laid_out
from assay_engine.cuda.sha256 import Hasher
from assay_engine.cuda.source import CudaKernel, KernelCall, Pointer
from assay_engine.cuda.tiles import Tiling
from assay_engine.cuda.tilings import tilings
from assay_engine.errors import BackendError
from assay_engine.isa import Name, traced
from assay_engine.tensor import DType, Spec, ceil_div

# A kernel is timed if its calls together move this many bytes a step, and this share of all that the step moves.
LEAST_BYTES, _LEAST_SHARE = 1 << 28, 0.002
# A GPU does about this many int8 operations in the time that it moves a byte.
_OPERATIONS_A_BYTE = 400
_TURNS = 2

_NOISE_LANES = 1024
_NOISE = CudaKernel(
    f"""def kernel(count, seed, kept, added, words):
    at = tl.program_id(0).to(tl.int64) * {_NOISE_LANES} + tl.arange(0, {_NOISE_LANES})
    mixed = (at + seed) * 0x2545F4914F6CDD1D
    mixed = (mixed ^ (mixed >> 29)) * 0x2545F4914F6CDD1D
    tl.store(words + at, (((mixed >> 32) & kept) | added).to(tl.int32), mask=at < count)
""",
    (Pointer(32, aligned=True),),
    warps=4,
    numbers=4,
)
# Floats are of either sign and near one, so that no slow path for rare values is what gets timed.
_FLOAT_BITS, _ANY_BITS = (0x80FFFFFF, 0x3F000000), (0xFFFFFFFF, 0)


def _candidates(stage: ScheduleStage) -> dict[Tiling, KernelCall]:
    return {tiling: stage.tiled(tiling).call for tiling in tilings(stage.work)}


def candidate_kernels(stages: Iterable[ScheduleStage]) -> list[CudaKernel]:
    return [call.kernel for stage in stages for call in _candidates(stage).values()]


class Tuner:
    def __init__(self, driver: Driver, kernel_cache: KernelCache, hasher: Hasher) -> None:
        self._driver, self._kernel_cache, self._hasher = driver, kernel_cache, hasher
        self._chosen: dict[CudaKernel, Tiling] = {}
        self._functions: dict[CudaKernel, LoadedKernel] = {}
        """The last that were timed. They stay loaded, for the program that is about to ask for the best of them."""
        self.timings: dict[CudaKernel, dict[Tiling, float]] = {}
        """The seconds of each candidate that this process has timed, by the kernel that it would replace."""

    def tuned(self, schedule: CudaSchedule, may_time: bool) -> CudaSchedule:
        """Unless it `may_time`, it takes only the choices that are already made."""
        undecided = self.undecided(schedule)
        if may_time and undecided:
            self._time(undecided, schedule)
        choices = ((stage, self._chosen.get(stage.call.kernel)) for stage in schedule.stages)
        return replace(schedule, stages=[stage.tiled(tiling) if tiling else stage for stage, tiling in choices])

    def undecided(self, schedule: CudaSchedule) -> list[ScheduleStage]:
        """One stage for each costly kernel that has no choice yet, here or in the cache."""
        stages = {stage.call.kernel: stage for stage in schedule.stages if not stage.work.is_scatter}
        for kernel in stages.keys() - self._chosen.keys():
            if entry := self._kernel_cache.recall(self._topic(stages[kernel])):
                self._chosen[kernel] = Tiling(*json.loads(entry))
        costs: Counter[CudaKernel] = Counter()
        for stage in schedule.stages:
            costs[stage.call.kernel] += stage.work.bytes_moved + stage.work.int8_operations // _OPERATIONS_A_BYTE
        least = max(LEAST_BYTES, _LEAST_SHARE * costs.total())
        return [stage for kernel, stage in stages.items() if costs[kernel] >= least and kernel not in self._chosen]

    def _topic(self, stage: ScheduleStage) -> str:
        return json.dumps([self._driver.name, tilings(stage.work), stage.call.kernel.encode()])

    def _time(self, stages: list[ScheduleStage], schedule: CudaSchedule) -> None:
        # The program's other kernels come too, so that all cores stay busy to the end.
        wanted = [_NOISE, *candidate_kernels(stages), *kernels_of(schedule.calls)]
        self._functions = self._kernel_cache.load_any(wanted)[0]
        for stage in stages:
            calls = {tiling: call for tiling, call in _candidates(stage).items() if call.kernel in self._functions}
            try:
                seconds = self._compare(stage.work, calls)
            except OutOfMemoryError:
                continue
            if seconds:
                best = self._chosen[stage.call.kernel] = min(seconds, key=seconds.__getitem__)
                self._kernel_cache.remember(self._topic(stage), json.dumps(best).encode())
                self.timings[stage.call.kernel] = seconds

    def _compare(self, work: GroupWork, calls: Mapping[Tiling, KernelCall]) -> dict[Tiling, float]:
        driver, stream = self._driver, self._hasher.stream
        written = {traced(index): work.code[index].spec for index in work.stored}
        places, size_bytes = laid_out(work.reads | written)
        memory = driver.allocate(size_bytes)
        addresses = {name: memory.value + offset for name, (offset, _) in places.items()}
        self._fill(work.reads, addresses, 0)
        seconds, outcomes = {}, set()
        for number, (tiling, call) in enumerate(calls.items(), start=1):
            # What one leaves unwritten then differs from what the next does.
            self._fill(written, addresses, number)
            launches = list(call.launches(self._functions[call.kernel], memory, places))
            seconds[tiling] = driver.seconds_of(stream, launches * _TURNS) / _TURNS
            outcomes.add(tuple(self._hasher.roots([(addresses[name], spec) for name, spec in written.items()])))
        if len(outcomes) > 1:
            raise BackendError("Triton made kernels for the same work that give different bits: use --backend torch")
        return seconds

    def _fill(self, specs: Mapping[Name, Spec], addresses: Mapping[Name, int], seed: int) -> None:
        for name, spec in specs.items():
            count, bits = ceil_div(spec.size_bytes, 4), _FLOAT_BITS if spec.dtype is DType.F32 else _ANY_BITS
            arguments = count, addresses[name] + (seed << 48), *bits, addresses[name]
            self._driver.launch(
                self._hasher.stream, Launch(self._functions[_NOISE], ceil_div(count, _NOISE_LANES), arguments)
            )
