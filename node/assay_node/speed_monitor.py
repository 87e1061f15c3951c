"""Measures this machine's speed, and times each computation so that a hung one is noticed."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import NamedTuple

import numpy as np

from assay_engine.edge_cases import Case
from assay_engine.isa import Instruction, Op, Operand, OperandSource
from assay_engine.program import Program
from assay_engine.reference import Traced
from assay_engine.tensor import Array, Bundles, DType
from assay_protocol.computation import Computation, Machine
from assay_protocol.pricing import LEAST_UNITS_PER_SECOND, demand_of, units_of

_ROWS, _RUN, _TRIES = 512, 1024, 3
_TRYING_S, _REMEASURE_S = 1.0, 60.0
# A whole training step also waits on memory, and shares the machine with a dispute.
_MATMUL_OVER_TASK = 4
# A shorter run is mostly overhead, and says little of the speed.
_LEAST_TIMED_S = 0.5


class ComputeEvent(NamedTuple):
    """A worker sends one as it starts to compute, and one as it stops."""

    is_computing: bool
    usual_s: float = 0
    """What it should take, or what it took."""
    slowest_s: float = 0
    """What it would take at the least speed that deadlines allow for."""


class SpeedMeter:
    """Measures units of work a second by timing a matrix product. The best try counts, so a busy moment does not."""

    def __init__(self, machine: Machine) -> None:
        operands = tuple(Operand(OperandSource.INPUT, DType.I8, 0, 0, 0, strides) for strides in ((_RUN, 0), (0, _RUN)))
        product = Instruction(Op.DOT, DType.I32, (_ROWS, _ROWS), operands, extent=_RUN)
        case = Case(product, [np.ones(_ROWS * _RUN, np.int8)])
        self._machine, self._computation, self._best = machine, Computation([(case.program, 1)], case.inputs), 0.0
        self._again_at = 0.0

    def __call__(self) -> float:
        if self._best >= LEAST_UNITS_PER_SECOND or time.monotonic() < self._again_at:
            return self._best
        self._machine.prepare(self._computation)
        ends_at = time.monotonic() + _TRYING_S
        for tries in count():
            if tries >= _TRIES and (self._best >= LEAST_UNITS_PER_SECOND or time.monotonic() > ends_at):
                break
            started = time.perf_counter()
            self._machine.advance(self._computation, [], range(1))
            seconds = time.perf_counter() - started
            self._best = max(self._best, units_of(self._computation.stages) / seconds / _MATMUL_OVER_TASK)
        self._again_at = time.monotonic() + _REMEASURE_S
        return self._best


class TimedMachine:
    """Reports how long each run should take before it starts, as a hung GPU reports nothing afterwards."""

    def __init__(self, machine: Machine, report: Callable[[ComputeEvent], None]) -> None:
        self._machine, self._report, self._speed = machine, report, LEAST_UNITS_PER_SECOND

    def prepare(self, computation: Computation) -> None:
        self._machine.prepare(computation)

    def advance(self, computation: Computation, state: Bundles, steps: range, spend: bool = False) -> Bundles:
        with self._timed(computation, steps):
            return self._machine.advance(computation, state, steps, spend)

    def trace(self, computation: Computation, state: Bundles, step: int) -> Iterator[Traced]:
        # Earlier runs do not predict a trace's time, so it gets all that the dispute's clock allows.
        allowed_s = tracing_seconds(computation.program_at(step))
        with self._reported(allowed_s, allowed_s):
            yield from self._machine.trace(computation, state, step)

    def probe(self, computation: Computation, state: Bundles, step: int, indices: Sequence[int]) -> Sequence[Array]:
        with self._timed(computation, range(step, step + 1)):
            return self._machine.probe(computation, state, step, indices)

    @contextmanager
    def _timed(self, computation: Computation, steps: range) -> Iterator[None]:
        stages = list(computation.runs(steps))
        # Compiling has no bound that follows from the work.
        self._machine.prepare(Computation(stages, computation.inputs))
        units, started = units_of(stages), time.monotonic()
        with self._reported(units / self._speed, units / LEAST_UNITS_PER_SECOND):
            yield
        seconds = time.monotonic() - started
        self._speed = units / seconds if seconds > _LEAST_TIMED_S and units else self._speed

    @contextmanager
    def _reported(self, usual_s: float, slowest_s: float) -> Iterator[None]:
        started = time.monotonic()
        self._report(ComputeEvent(True, usual_s, slowest_s))
        try:
            yield
        finally:
            self._report(ComputeEvent(False, time.monotonic() - started))


def tracing_seconds(program: Program) -> float:
    """What a dispute's clock allows for tracing one step."""
    return demand_of([(program, 1)], 1).dispute_work / LEAST_UNITS_PER_SECOND
