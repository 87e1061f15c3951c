"""Computes the values of the one instruction that a bisection reaches, in a time bounded by the task's work."""

from collections.abc import Iterator, Sequence
from itertools import islice

from assay_engine.backend_interface import Accelerator
from assay_engine.program import Program
from assay_engine.reference import Traced
from assay_engine.tensor import Array, Bundles
from assay_node.risk_policy import MARGIN_S
from assay_protocol.computation import Computation, Machine
from assay_protocol.pricing import tracing_seconds

# The time to compile one instruction for a CPU, if every instruction has a kernel of its own.
_COMPILE_S = 0.01


class BoundedProbeMachine:
    """Traces a step in place of probing it, if the probe would take too long to compile.

    A probe is compiled while the dispute's clock runs, and can hold any number of kernels that the task never needed.
    """

    def __init__(self, machine: Machine, accelerator: Accelerator | None = None) -> None:
        self._machine, self._accelerator = machine, accelerator

    def prepare(self, computation: Computation) -> None:
        self._machine.prepare(computation)

    def advance(self, computation: Computation, state: Bundles, steps: range, spend: bool = False) -> Bundles:
        return self._machine.advance(computation, state, steps, spend)

    def trace(self, computation: Computation, state: Bundles, step: int) -> Iterator[Traced]:
        return self._machine.trace(computation, state, step)

    def probe(self, computation: Computation, state: Bundles, step: int, indices: Sequence[int]) -> Sequence[Array]:
        if self._is_worth_compiling(computation.program_at(step), indices):
            return self._machine.probe(computation, state, step, indices)
        traced = islice(self.trace(computation, state, step), max(indices) + 1)
        found = {each.index: each.result for each in traced if each.index in indices}
        return [found[index] for index in indices]

    def _is_worth_compiling(self, program: Program, indices: Sequence[int]) -> bool:
        if self._accelerator:
            compile_s = self._accelerator.compile_seconds(program.probe(indices))
        else:
            compile_s = _COMPILE_S * len(program.instructions)
        return compile_s <= max(tracing_seconds(program), MARGIN_S / 2)
