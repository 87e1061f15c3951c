"""Runs programs on one GPU. A state stays there from run to run, until someone reads it."""

import logging
import threading
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from weakref import WeakKeyDictionary, WeakValueDictionary

from assay_engine.backend_interface import Accelerator
from assay_engine.cache import Cache
from assay_engine.cuda.driver import Driver, OutOfMemoryError
from assay_engine.cuda.executable import CudaExecutable
from assay_engine.cuda.kernel_cache import KernelCache
from assay_engine.cuda.memory import DeviceBundle, DeviceTensor, Memory, Value
from assay_engine.cuda.schedule import CudaSchedule, kernels_of, schedule
from assay_engine.cuda.sha256 import Hasher
from assay_engine.cuda.source import CudaKernel
from assay_engine.cuda.stepwise import Stepwise, least_bytes
from assay_engine.cuda.tuning import Tuner, candidate_kernels
from assay_engine.errors import BackendError
from assay_engine.isa import Name, OperandSource
from assay_engine.program import Program
from assay_engine.reference import Traced, interpret, interpreting_seconds
from assay_engine.tensor import Array, Bundle, Bundles, Spec
from assay_engine.validation import check_arguments, validate

# What the driver keeps for itself in each of a node's workers, and for a display.
_RESERVED_BYTES = 2 << 30

log = logging.getLogger(__name__)


class CudaBackend(Accelerator):
    """All programs share one block of memory, so callers on different threads take turns."""

    def __init__(self, driver: Driver, cache: Cache | None = None) -> None:
        self.driver, self.kernel_cache = driver, KernelCache(driver, cache)
        self.device_name, self.memory_bytes = driver.name, max(0, driver.total_bytes - _RESERVED_BYTES)
        self._hasher, self._stream = Hasher(driver, self.kernel_cache), driver.stream()
        self._memory, self.tuner = Memory(driver, self._hasher), Tuner(driver, self.kernel_cache, self._hasher)
        self._executables: WeakKeyDictionary[Program, CudaExecutable] = WeakKeyDictionary()
        self._scheduled: WeakKeyDictionary[Program, CudaSchedule] = WeakKeyDictionary()
        self._least_bytes: WeakKeyDictionary[Program, int] = WeakKeyDictionary()
        self._last: CudaExecutable | None = None
        self._inputs: WeakValueDictionary[Name, Value] = WeakValueDictionary()
        """What the last run left in the block."""
        self._lock = threading.RLock()

    def prepare(self, program: Program) -> None:
        """Compiles and tunes a program. One that is only run is taken to be temporary, and is not tuned."""
        self.executable(program, may_time=True)

    def executable(self, program: Program, may_time: bool = False) -> CudaExecutable:
        with self._lock:
            if program not in self._executables:
                scheduled = self._schedule(program)
                self._require_fit(scheduled.size_bytes)
                self._executables[program] = CudaExecutable(
                    self.tuner.tuned(scheduled, may_time), self.driver, self.kernel_cache
                )
            return self._executables[program]

    def _require_fit(self, size_bytes: int) -> None:
        if size_bytes > (total_bytes := self.driver.total_bytes):
            sizes = f"{size_bytes / 1e9:,.1f} GB, and {self.device_name} has {total_bytes / 1e9:,.1f}"
            raise BackendError(f"the program needs {sizes}: use a smaller batch, more --devices, or --backend cpu")

    def _schedule(self, program: Program) -> CudaSchedule:
        # Kernels check no bounds, so nothing is compiled that has not been validated.
        validate(program)
        if program in self._executables:
            return self._executables[program].schedule
        # Its size and its time to compile are asked for one after the other.
        scheduled = self._scheduled.get(program) or schedule(program)
        self._scheduled = WeakKeyDictionary({program: scheduled})
        return scheduled

    def bytes_needed(self, program: Program) -> int:
        return self._schedule(program).size_bytes + self._spare_bytes(program)

    def _spare_bytes(self, program: Program) -> int:
        """With this much, another process can go through the same program in a dispute."""
        if program not in self._least_bytes:
            self._least_bytes[program] = least_bytes(program)
        return self._least_bytes[program]

    def compile_seconds(self, program: Program, is_prepared: bool = False) -> float:
        with self._lock:
            if program in self._executables:
                return 0.0
            scheduled = self._schedule(program)
            tried = candidate_kernels(self.tuner.undecided(scheduled)) if is_prepared else []
            return self.kernel_cache.compile_seconds(
                [*tried, *kernels_of(self.tuner.tuned(scheduled, may_time=False).calls)]
            )

    def release(self) -> None:
        with self._lock:
            self._last = None
            self._memory.clear()

    def run(self, program: Program, state: Bundles, inputs: Bundles, steps: int = 1, spend: bool = False) -> Bundles:
        """The results are on the GPU until they are read."""
        check_arguments(program, state, inputs, steps)
        results = self.advance(program, self._values(state), self._values(inputs), steps, spend)
        return [self._bundle(each) for each in results]

    def _bundle(self, values: Sequence[Value]) -> Bundle:
        tensors = [each for each in values if isinstance(each, DeviceTensor)]
        return (
            DeviceBundle(self._memory, tensors)
            if tensors
            else [each for each in values if not isinstance(each, DeviceTensor)]
        )

    def _values(self, bundles: Bundles) -> list[Sequence[Value]]:
        return [x.tensors if isinstance(x, DeviceBundle) and x.memory is self._memory else x for x in bundles]

    def upload(self, array: Array) -> Value:
        with self._lock:
            return self._memory.upload(self._stream, array)

    def download(self, tensor: Value, spec: Spec) -> Array:
        return self._memory.read(tensor) if isinstance(tensor, DeviceTensor) else tensor

    def advance(
        self,
        program: Program,
        state: Sequence[Sequence[Value]],
        inputs: Sequence[Sequence[Value]],
        steps: int,
        spend: bool = False,
    ) -> Sequence[Sequence[Value]]:
        """As `run`, for a caller who holds single tensors, and has checked them."""
        with self._lock:
            executable = self.executable(program)
            try:
                self._place(
                    executable,
                    _named(OperandSource.STATE, state),
                    _named(OperandSource.INPUT, inputs),
                    spend,
                    self._spare_bytes(program),
                )
            except OutOfMemoryError as error:
                log.warning("%s, so the program runs one instruction at a time, which is many times slower", error)
                return self._advance_stepwise(program, state, inputs, steps)
            block = self._memory.block
            assert block
            try:
                executable.run(self._stream, block, steps)
            finally:
                self.driver.finish(self._stream)
            return [[self._memory.adopt(block, *place) for place in bundle] for bundle in executable.schedule.results]

    def _place(
        self,
        executable: CudaExecutable,
        state: Mapping[Name, Value],
        inputs: Mapping[Name, Value],
        spend: bool,
        spare_bytes: int,
    ) -> None:
        """Puts a run's arguments where its kernels look for them, unless they are there."""
        memory, places, size_bytes = self._memory, executable.schedule.places, executable.schedule.size_bytes
        fits = memory.block is not None and memory.block.size_bytes >= size_bytes
        staying = {name for name, value in state.items() if fits and memory.holds(value, places[name][0])}
        goes_on, last, self._last = bool(state) and len(staying) == len(state), self._last, None
        for name, value in inputs.items() if fits and last is executable else ():
            # An array may have been changed since, unless this run goes on from the last.
            if self._inputs.get(name) is value and (goes_on or isinstance(value, DeviceTensor)):
                staying.add(name)
        arguments = {name: value for name, value in {**state, **inputs}.items() if name in places}
        uses = Counter(map(id, [*state.values(), *inputs.values()]))
        spent = {
            x
            for name, x in state.items()
            if spend and name in staying and isinstance(x, DeviceTensor) and uses[id(x)] == 1
        }
        memory.vacate(spent, spare_bytes)
        if not fits:
            memory.resize(size_bytes)
        assert memory.block
        for name in arguments.keys() - staying:
            memory.put(self._stream, memory.block.value + places[name][0], arguments[name])
        self._last, self._inputs = executable, WeakValueDictionary(inputs)

    def trace_setup_seconds(self, program: Program) -> float:
        with self._lock:
            return min(self.kernel_cache.compile_seconds(Stepwise(program).kernels), interpreting_seconds(program))

    def trace(self, program: Program, state: Bundles, inputs: Bundles) -> Iterator[Traced]:
        """Traces in NumPy if that would finish before the kernels were compiled."""
        validate(program)
        check_arguments(program, state, inputs)
        stepwise = Stepwise(program)
        with self._lock:
            if self.kernel_cache.compile_seconds(stepwise.kernels) > interpreting_seconds(program):
                return interpret(program, state, inputs)
        return self._trace(stepwise, self._values(state), self._values(inputs))

    def _trace(
        self, stepwise: Stepwise, state: Sequence[Sequence[Value]], inputs: Sequence[Sequence[Value]]
    ) -> Iterator[Traced]:
        self.release()
        arguments = _named(OperandSource.STATE, state) | _named(OperandSource.INPUT, inputs)
        return stepwise.run(self.driver, self.kernel_cache, self._hasher, self._memory, arguments)

    def _advance_stepwise(
        self, program: Program, state: Sequence[Sequence[Value]], inputs: Sequence[Sequence[Value]], steps: int
    ) -> Sequence[Sequence[Value]]:
        stepwise = Stepwise(program)
        for _ in range(steps):
            results = iter([x.result for x in self._trace(stepwise, state, inputs) if x.index >= len(program.body)])
            state = [[next(results) for _ in bundle] for bundle in program.results]
        return state

    def profile(self, program: Program, state: Bundles, inputs: Bundles) -> dict[CudaKernel, float]:
        """The seconds that each kernel's calls in a step take, with no other beside them."""
        check_arguments(program, state, inputs)
        with self._lock:
            executable, values = self.executable(program), (self._values(state), self._values(inputs))
            self._place(
                executable, _named(OperandSource.STATE, values[0]), _named(OperandSource.INPUT, values[1]), False, 0
            )
            assert self._memory.block
            executable.run(self._stream, self._memory.block, steps=1)
            return executable.profile(self._stream, self._memory.block)


def _named(source: OperandSource, bundles: Sequence[Sequence[Value]]) -> dict[Name, Value]:
    return {(source, at, index): each for at, bundle in enumerate(bundles) for index, each in enumerate(bundle)}
