import tracemalloc
import weakref

import numpy as np
import pytest

from assay_engine.compiler.graph import Graph
from assay_engine.isa import Instruction, Op, Operand, OperandSource
from assay_engine.reference import ReferenceBackend, evaluate, interpret
from assay_engine.tensor import DType, Spec
from helpers.random_programs import random_program


def test_a_value_lives_until_its_last_reader_and_no_longer():
    graph = Graph(inputs=((Spec(DType.F32, (8,)),),))
    value = first = graph.inputs[0][0] + 1.0
    for _ in range(20):
        value = value * 2.0
    program, results = graph.finish([[value + first]]), []

    for executed in interpret(program, [], [[np.ones(8, np.float32)]]):
        results.append(weakref.ref(executed.result))
        alive = {index for index, result in enumerate(results) if result() is not None}
        awaited = {0} if executed.index < len(program.body) else set()
        assert alive == {executed.index, *program.instructions[executed.index].trace_reads, *awaited}
    assert len(results) == 23


@pytest.mark.parametrize("seed", range(10))
def test_a_probe_gives_the_values_of_the_full_trace(seed):
    sample = random_program(seed)
    trace = [executed.result.tobytes() for executed in interpret(sample.program, sample.state, sample.inputs)]
    indices = range(0, len(sample.program.body), 3)

    (probed,) = ReferenceBackend().run(sample.program.probe(indices), sample.state, sample.inputs)
    assert [each.tobytes() for each in probed] == [trace[index] for index in indices]


@pytest.mark.parametrize("op", [Op.DOT, Op.SCATTER_ADD], ids=lambda op: op.name)
def test_overlapping_runs_are_not_expanded_all_at_once(op):
    """A few kilobytes of operand can describe runs that fill any memory."""
    runs, extent = 30_001, 1024
    source, dtype = (DType.I8, DType.I32) if op is Op.DOT else (DType.I32, DType.I64)
    bits = np.random.default_rng(0).integers(0, 2, runs + extent - 1).astype(source.numpy)
    operand = Operand(OperandSource.INPUT, source, 0, 0, 0, (0, 1, 0, 0))
    instruction = Instruction(op, dtype, (2 if op is Op.SCATTER_ADD else 1, runs, 1, 1), (operand,) * 2, extent=extent)

    tracemalloc.start()
    try:
        result = evaluate(instruction, [bits, bits])
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    # Both count the ones in each run.
    assert np.array_equal(result[-1].reshape(-1), np.convolve(bits.astype(np.int64), np.ones(extent, int), "valid"))
    assert peak_bytes < 8 * runs * extent
