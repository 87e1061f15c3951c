"""Runs a step one instruction at a time, so that each value can be hashed, in whatever memory the GPU has free.

When that runs out, the value that is needed last waits on the host.
"""

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from assay_engine.cuda.driver import Driver
from assay_engine.cuda.kernel_cache import KernelCache
from assay_engine.cuda.memory import Memory, Value
from assay_engine.cuda.schedule import TENSOR_ALIGNMENT, filled, lone_call
from assay_engine.cuda.sha256 import Hasher
from assay_engine.cuda.source import CudaKernel, KernelCall
from assay_engine.isa import Instruction, Name, Op, OperandSource, name_of, traced
from assay_engine.merkle import Root
from assay_engine.program import Program
from assay_engine.scheduler.arena import Arena, rounded_up
from assay_engine.tensor import Array, Spec
from assay_engine.validation import cost_of


class TracedValue:
    """It can be read only until the next one is made."""

    def __init__(self, index: int, hasher: Hasher, address: int, spec: Spec) -> None:
        self.index, self._hasher, self._place = index, hasher, (address, spec)

    @property
    def root(self) -> Root:
        return self._hasher.roots([self._place])[0]

    @property
    def result(self) -> Array:
        return self._hasher.download(*self._place)


def least_bytes(program: Program) -> int:
    """The memory that the largest instruction takes, with its operands."""
    return max(
        sum(rounded_up(spec.size_bytes, TENSOR_ALIGNMENT) for spec in (each.spec, *_reads(program, each).values()))
        for each in program.instructions
    )


class Stepwise:
    def __init__(self, program: Program) -> None:
        self._program = program

    @cached_property
    def _calls(self) -> list[Sequence[KernelCall]]:
        program, calls = self._program, list[Sequence[KernelCall]]()
        for index, each in enumerate(program.instructions):
            specs = [None if x.source is OperandSource.LITERAL else program.spec_behind(x) for x in each.operands]
            call = lone_call(each, specs, traced(index))
            calls.append([filled(traced(index), each.spec, None), call] if each.op is Op.SCATTER_ADD else [call])
        return calls

    @property
    def kernels(self) -> list[CudaKernel]:
        return list(dict.fromkeys(call.kernel for calls in self._calls for call in calls))

    def run(
        self, driver: Driver, kernel_cache: KernelCache, hasher: Hasher, memory: Memory, arguments: Mapping[Name, Value]
    ) -> Iterator[TracedValue]:
        program, functions = self._program, kernel_cache.load(self.kernels)
        # A quarter is left for whoever else uses the GPU.
        wanted_bytes = min(cost_of(program).peak_bytes, driver.free_bytes() * 3 // 4)
        store = _Store(program, driver, hasher, memory, arguments, max(least_bytes(program), wanted_bytes))
        try:
            for index, instruction in enumerate(program.instructions):
                store.hold({**_reads(program, instruction), traced(index): instruction.spec})
                for call in self._calls[index]:
                    for launch in call.launches(functions[call.kernel], store.block, store.places):
                        driver.launch(hasher.stream, launch)
                yield TracedValue(index, hasher, store.address(traced(index)), instruction.spec)
                store.pass_by([*_reads(program, instruction), traced(index)])
        finally:
            driver.finish(hasher.stream)


class _Store:
    def __init__(
        self,
        program: Program,
        driver: Driver,
        hasher: Hasher,
        memory: Memory,
        arguments: Mapping[Name, Value],
        size_bytes: int,
    ) -> None:
        self._hasher, self._memory, self._elsewhere = hasher, memory, dict(arguments)
        self.block, self._arena = driver.allocate(size_bytes), Arena(TENSOR_ALIGNMENT, size_bytes)
        self.places: dict[Name, tuple[int, Spec]] = {}
        self._uses: dict[Name, deque[int]] = defaultdict(deque)
        for index, instruction in enumerate(program.instructions):
            for name in (*_reads(program, instruction), traced(index)):
                self._uses[name].append(index)

    def address(self, name: Name) -> int:
        return self.block.value + self.places[name][0]

    def hold(self, wanted: Mapping[Name, Spec]) -> None:
        """Gives each a place, with its elements if it has any yet."""
        while missing := [name for name in wanted if name not in self.places]:
            name, spec = missing[0], wanted[missing[0]]
            if (offset := self._arena.take(spec.size_bytes)) is not None:
                self.places[name] = offset, spec
                if name in self._elsewhere:
                    self._memory.put(self._hasher.stream, self.address(name), self._elsewhere[name])
            elif others := self.places.keys() - wanted.keys():
                self._spill(max(others, key=lambda each: self._uses[each][0]))
            else:
                # Only the gaps between its own operands are in the way.
                for each in list(self.places):
                    self._spill(each)

    def pass_by(self, used: Sequence[Name]) -> None:
        for name in used:
            self._uses[name].popleft()
            if not self._uses[name]:
                self._elsewhere.pop(name, None)
                self._free(name)

    def _spill(self, name: Name) -> None:
        if name not in self._elsewhere:
            self._elsewhere[name] = self._hasher.download(self.address(name), self.places[name][1])
        self._free(name)

    def _free(self, name: Name) -> None:
        offset, spec = self.places.pop(name)
        self._arena.release(offset, spec.size_bytes)


def _reads(program: Program, instruction: Instruction) -> dict[Name, Spec]:
    return {name_of(x): program.spec_behind(x) for x in instruction.operands if x.source is not OperandSource.LITERAL}
