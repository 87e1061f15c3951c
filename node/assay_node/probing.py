"""How a dispute gets the values of the one instruction that it reaches, in a time that the work bounds."""

from collections.abc import Iterator, Sequence
from itertools import islice

from assay_engine.program import Program
from assay_engine.reference import Executed
from assay_engine.tensor import Array, Bundles
from assay_node.policy import MARGIN_S
from assay_protocol.computation import Computation, Machine
from assay_protocol.pricing import LEAST_UNITS_PER_SECOND, demand_of

# If every instruction has a kernel of its own.
_COMPILE_S = 0.01


class ThriftyProber:
    """A probe is compiled while the clock runs. It can hold any number of kernels that the task itself never needed."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine

    def prepare(self, computation: Computation) -> None:
        self._machine.prepare(computation)

    def advance(self, computation: Computation, state: Bundles, steps: range, spend: bool = False) -> Bundles:
        return self._machine.advance(computation, state, steps, spend)

    def trace(self, computation: Computation, state: Bundles, step: int) -> Iterator[Executed]:
        return self._machine.trace(computation, state, step)

    def probe(self, computation: Computation, state: Bundles, step: int, indices: Sequence[int]) -> Sequence[Array]:
        if _is_worth_compiling(computation.program_at(step)):
            return self._machine.probe(computation, state, step, indices)
        traced = islice(self.trace(computation, state, step), max(indices) + 1)
        found = {each.index: each.result for each in traced if each.index in indices}
        return [found[index] for index in indices]


def _is_worth_compiling(program: Program) -> bool:
    tracing_s = demand_of([(program, 1)], 1).dispute_work / LEAST_UNITS_PER_SECOND
    return _COMPILE_S * len(program.instructions) <= max(tracing_s, MARGIN_S / 2)
