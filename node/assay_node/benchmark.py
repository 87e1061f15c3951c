"""Times two small programs on a back end, to learn its speed before it has run any real task.

Matrix products and all other work are timed apart. A unit of each takes about as long on a processor with VNNI, and a
unit of products takes six times the other on one with only AVX2.
"""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from assay_engine.commitments import state_root
from assay_engine.isa import Instruction, Op, Operand, OperandSource
from assay_engine.program import Program, copy_of
from assay_engine.tensor import Bundles, DType, Spec
from assay_protocol.computation import Computation, Machine
from assay_protocol.hardware import USUAL_PRODUCTS
from assay_protocol.pricing import tracing_seconds, units_of

_WIDTH, _CHAIN = 512, 8
_THREAD_ROWS, _MOST_HOST_ROWS, _GPU_ROWS = 256, 4096, 1 << 17
# A try on a processor is so short that other processes leave some alone. One on a GPU must dwarf the wait for its end.
_HOST_TRY_S, _GPU_TRY_S, _MOST_STEPS = 0.001, 0.25, 1 << 12
_TRIES, _TRYING_S = 3, 0.4
# A real step outgrows the caches, and gathers, divides and reduces. On Llamas, its work takes this many times as long.
_REAL_PRODUCTS, _REAL_ELEMENTS = 1.08, 1.85


class Benchmark(NamedTuple):
    speed: float
    """In units of work a second, at the usual mix of work."""
    trace_pace: float
    """How many times as quickly as one recent core it traces a step."""
    product_time: float = USUAL_PRODUCTS
    """The share of its time that goes on matrix products, at that mix."""


def run_benchmark(machine: Machine, threads: int, is_gpu: bool) -> Benchmark:
    """The best try counts, so a busy moment does not, and nor does compiling."""
    rows = _GPU_ROWS if is_gpu else min(_THREAD_ROWS * threads, _MOST_HOST_ROWS)
    layer = _layer(rows)
    products_s = USUAL_PRODUCTS * _REAL_PRODUCTS * _unit_seconds(machine, layer, is_gpu)
    others_s = (1 - USUAL_PRODUCTS) * _REAL_ELEMENTS * _unit_seconds(machine, _chain(rows), is_gpu)
    computation, state = _started(layer)
    trace_s = _least_seconds(lambda: [each.root for each in machine.trace(computation, state, 0)], _TRYING_S)
    unit_s = products_s + others_s
    return Benchmark(1 / unit_s, tracing_seconds(layer) / trace_s, products_s / unit_s)


def _unit_seconds(machine: Machine, program: Program, is_gpu: bool) -> float:
    (computation, state), steps = _started(program), 1
    machine.prepare(computation)

    def run() -> None:
        nonlocal state
        state = machine.advance(computation, state, range(steps), spend=True)
        if is_gpu:
            # This waits for it to finish.
            state_root(state)

    while steps < _MOST_STEPS and _least_seconds(run, 0) < (_GPU_TRY_S if is_gpu else _HOST_TRY_S):
        steps *= 2
    return _least_seconds(run, _TRYING_S) / units_of([(program, steps)])


def _least_seconds(action: Callable[[], object], trying_s: float) -> float:
    times: list[float] = []
    while len(times) < _TRIES or sum(times) < trying_s:
        started = time.perf_counter()
        action()
        times.append(time.perf_counter() - started)
    return min(times)


def _started(program: Program) -> tuple[Computation, Bundles]:
    inputs, state = ([[np.ones(x.shape, x.dtype.numpy)] for (x,) in each] for each in (program.inputs, program.state))
    return Computation([(program, _MOST_STEPS)], inputs), state


def _layer(rows: int) -> Program:
    """Multiplies by one matrix, and narrows the result to int8 again."""
    shape = rows, _WIDTH
    values = Operand(OperandSource.STATE, DType.I8, 0, 0, 0, (_WIDTH, 0))
    weights = Operand(OperandSource.INPUT, DType.I8, 0, 0, 0, (0, _WIDTH))
    shift = Operand(OperandSource.LITERAL, DType.I32, 0, 0, _WIDTH.bit_length() - 1, (0, 0))
    body = [Instruction(Op.DOT, DType.I32, shape, (values, weights), extent=_WIDTH)]
    body.append(Instruction(Op.SHIFT_RIGHT, DType.I32, shape, (_last(body), shift)))
    body.append(Instruction(Op.CONVERT, DType.I8, shape, (_last(body),)))
    return _program(body)


def _chain(rows: int) -> Program:
    """Halves each value and adds a half, several times over."""
    values = Operand(OperandSource.STATE, DType.F32, 0, 0, 0, (_WIDTH, 1))
    half = Operand(OperandSource.LITERAL, DType.F32, 0, 0, int(np.float32(0.5).view(np.uint32)), (0, 0))
    body: list[Instruction] = []
    for op in (Op.MUL, Op.ADD) * _CHAIN:
        body.append(Instruction(op, DType.F32, (rows, _WIDTH), (_last(body) if body else values, half)))
    return _program(body)


def _last(body: list[Instruction]) -> Operand:
    return Operand(OperandSource.TRACE, body[-1].dtype, 0, len(body) - 1, 0, (_WIDTH, 1))


def _program(body: list[Instruction]) -> Program:
    state, weights = body[-1].spec, Spec(DType.I8, (_WIDTH, _WIDTH))
    return Program(((state,),), ((weights,),), tuple(body), ((copy_of(len(body) - 1, state),),))
