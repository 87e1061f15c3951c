"""Times a small network on a back end, to learn its speed before it has run any real task."""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from assay_engine.commitments import state_root
from assay_engine.isa import Instruction, Op, Operand, OperandSource
from assay_engine.program import Program, copy_of
from assay_engine.tensor import Bundles, DType, Spec
from assay_protocol.computation import Computation, Machine
from assay_protocol.pricing import tracing_seconds, units_of

_WIDTH, _LAYERS = 1024, 4
_THREAD_ROWS, _MOST_HOST_ROWS, _GPU_ROWS, _GPU_STEPS = 256, 4096, 1 << 16, 16
_TRIES, _TRYING_S = 3, 0.5


class Benchmark(NamedTuple):
    speed: float
    """In units of work a second."""
    trace_pace: float
    """How many times as quickly as one recent core it traces a step."""


def run_benchmark(machine: Machine, threads: int, is_gpu: bool) -> Benchmark:
    """The best try counts, so a busy moment does not, and nor does compiling."""
    rows, steps = (_GPU_ROWS, _GPU_STEPS) if is_gpu else (min(_THREAD_ROWS * threads, _MOST_HOST_ROWS), 1)
    program = _network(rows)
    computation = Computation([(program, steps)], [[np.ones((_WIDTH, _WIDTH), np.int8)]])
    state: Bundles = [[np.ones((rows, _WIDTH), np.int8)]]
    machine.prepare(computation)

    def run() -> None:
        nonlocal state
        state = machine.advance(computation, state, range(steps), spend=True)
        # This waits for a GPU to finish.
        state_root(state)

    run_s = _least_seconds(run)
    trace_s = _least_seconds(lambda: [each.root for each in machine.trace(computation, state, 0)])
    return Benchmark(units_of(computation.stages) / run_s, tracing_seconds(program) / trace_s)


def _least_seconds(action: Callable[[], object]) -> float:
    times: list[float] = []
    while len(times) < _TRIES or sum(times) < _TRYING_S:
        started = time.perf_counter()
        action()
        times.append(time.perf_counter() - started)
    return min(times)


def _network(rows: int) -> Program:
    """Each layer multiplies by one matrix, and narrows the result to int8 again."""
    shape, dense = (rows, _WIDTH), (_WIDTH, 1)
    values = Operand(OperandSource.STATE, DType.I8, 0, 0, 0, (_WIDTH, 0))
    weights = Operand(OperandSource.INPUT, DType.I8, 0, 0, 0, (0, _WIDTH))
    shift = Operand(OperandSource.LITERAL, DType.I32, 0, 0, _WIDTH.bit_length() - 1, (0, 0))
    body: list[Instruction] = []

    def last(strides: tuple[int, int]) -> Operand:
        return Operand(OperandSource.TRACE, body[-1].dtype, 0, len(body) - 1, 0, strides)

    for _ in range(_LAYERS):
        body.append(Instruction(Op.DOT, DType.I32, shape, (values, weights), extent=_WIDTH))
        body.append(Instruction(Op.SHIFT_RIGHT, DType.I32, shape, (last(dense), shift)))
        body.append(Instruction(Op.CONVERT, DType.I8, shape, (last(dense),)))
        values = last((_WIDTH, 0))
    state, inputs = Spec(DType.I8, shape), Spec(DType.I8, (_WIDTH, _WIDTH))
    return Program(((state,),), ((inputs,),), tuple(body), ((copy_of(len(body) - 1, state),),))
