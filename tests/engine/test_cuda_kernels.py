"""The cuda back end's kernels, run in Triton's interpreter with every access checked."""

import operator
from dataclasses import replace
from functools import reduce

import numpy as np
import pytest

from assay_engine.commitments import tensor_root
from assay_engine.compiler.graph import Graph
from assay_engine.compiler.reductions import maximum, total
from assay_engine.cuda import sha256, source
from assay_engine.cuda.executable import CudaExecutable
from assay_engine.cuda.schedule import schedule
from assay_engine.cuda.source import number
from assay_engine.cuda.tilings import tilings
from assay_engine.edge_cases import Case, edge_values
from assay_engine.errors import BackendError
from assay_engine.isa import MAX_RUN, Instruction, Op, Operand, OperandSource
from assay_engine.reference import ReferenceBackend
from assay_engine.scheduler.products import spacing
from assay_engine.selftest import failures
from assay_engine.tensor import DType, Spec
from helpers.fused_programs import FUSED
from helpers.random_graphs import random_graph
from helpers.random_products import random_products
from helpers.random_programs import random_program
from helpers.simulated_driver import SimulatedDriver
from helpers.triton_interpreter import interpreted
from helpers.vector_files import load


@pytest.fixture
def backend(monkeypatch):
    return SimulatedDriver().backend(monkeypatch)


def seeds(quick, full):
    return [*range(quick), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(quick, full))]


@pytest.mark.parametrize("op", Op, ids=lambda op: op.name)
def test_kernels_give_the_stored_bits(backend, op):
    for case, expected in load(op):
        ((actual,),) = backend.run(case.program, [], case.inputs)
        assert (Spec.of(actual), actual.tobytes()) == (Spec.of(expected), expected.tobytes()), case.instruction


def test_the_self_test_passes(backend):
    assert failures(backend.run) == []


@pytest.mark.parametrize("seed", seeds(24, 70))
def test_small_programs_match_the_interpreter(backend, seed):
    sample = random_program(seed)
    assert sample.run(backend) == sample.run(ReferenceBackend())


@pytest.mark.parametrize("seed", seeds(0, 4))
def test_large_programs_match_the_interpreter(backend, seed):
    sample = random_program(seed, large=True)
    assert sample.run(backend) == sample.run(ReferenceBackend())


@pytest.mark.parametrize("seed", seeds(2, 12))
def test_random_layers_match_the_interpreter(backend, seed):
    sample = random_graph(seed)
    assert sample.run(backend) == sample.run(ReferenceBackend())


@pytest.mark.parametrize("seed", seeds(8, 100))
def test_random_products_match_the_interpreter(backend, seed):
    sample = random_products(seed)
    assert sample.run(backend) == sample.run(ReferenceBackend())


def test_a_reduction_of_single_elements_keeps_its_rows(backend):
    graph = Graph((), ((Spec(DType.I32, (4, 8, 1)),),))
    program = graph.finish([[total(maximum(graph.inputs[0][0], [2]).reshape((4, 8)), [1])]])
    ((sums,),) = backend.run(program, [], [[np.arange(32, dtype=np.int32).reshape(4, 8, 1)]])
    assert sums.ravel().tolist() == [28, 92, 156, 220]


def test_no_kernel_and_no_sum_of_products_grows_with_the_program():
    graph = Graph((), ((Spec(DType.I8, (4, 2100)),),))
    (rows,) = graph.inputs[0]
    sides = ([rows.at(1, run).unsqueeze(axis).expand((4, 4)) for axis in (1, 0)] for run in range(2100))
    x = reduce(operator.add, (graph.emit(Op.DOT, DType.I32, (4, 4), each, extent=1).to(DType.F32) for each in sides))
    for turn in range(300):
        x = x / (turn + 2.0) if turn < 200 else x - maximum(x, [1])
    found = [stage.work for stage in schedule(graph.finish([[x]])).stages]
    assert [each.terms for work in found for each in work.products] == [1024, 1024, 52]
    assert all(len(work.members) <= (17 if work.products else 128) for work in found)
    assert max(max(work.passes.values()) for work in found) <= 8


@pytest.mark.parametrize("name", FUSED)
@pytest.mark.parametrize("choice", seeds(1, 10))
def test_each_fusion_matches_the_interpreter_in_every_tile_size(backend, name, choice):
    sample = FUSED[name]()
    scheduled = schedule(sample.program)
    stages = [x if x.work.is_scatter else x.tiled((tilings(x.work) * 10)[choice]) for x in scheduled.stages]
    backend._executables[sample.program] = CudaExecutable(
        replace(scheduled, stages=stages), backend.driver, backend.kernel_cache
    )
    assert sample.run(backend) == sample.run(ReferenceBackend())


def works(name):
    return [stage.work for stage in schedule(FUSED[name]().program).stages]


def products(name):
    return [product for work in works(name) for product in work.products]


@pytest.mark.parametrize(("precision", "dots"), [("fast", 1), ("precise", 3)])
def test_a_product_is_one_loop_however_the_compiler_cut_it(precision, dots):
    def forms(name):
        return [(each.terms, each.extent, each.dots) for each in products(f"{name}-{precision}")]

    assert forms("long_rows") == [(17, 256, dots), (1, 48, dots)]
    assert forms("long_batch") == [(5, 1024, dots)]
    assert forms("many_blocks") == [(32, 256, dots), (3, 256, dots)]
    assert forms("joined_runs") == [(1, 2100, dots)]
    assert spacing(products(f"long_rows-{precision}")[0].slot(0)) == 256
    assert spacing(products(f"long_batch-{precision}")[0].slot(0)) is None


def test_no_raw_product_and_no_transposed_float_is_stored():
    # Tiny tensors share kernels until those are full, wherever that cuts them.
    for work in (work for name in FUSED if not name.startswith("many_blocks") for work in works(name)):
        stored = [work.code[index] for index in work.stored if index < work.body_size]
        assert not any(each.op is Op.DOT and each.dtype is DType.I32 for each in stored)
        assert not any(each.op is Op.COPY and each.dtype is DType.F32 for each in stored)


def test_attention_stores_no_float_score():
    found = works("attention-fast")
    scores = [x.dtype for work in found for x in map(work.code.__getitem__, work.stored) if x.count == 2 * 136 * 136]
    assert scores == [DType.I8] * 2
    assert [len(work.products) for work in found if work.products and work.is_by_row] == [1, 2]
    assert any(each.run_strides for each in products("attention-fast"))


def test_an_embeddings_gradient_has_one_buffer():
    (work,) = (work for work in works("embedding-fast") if work.is_scatter)
    assert work.code[work.members[0]].extent > 2 * MAX_RUN


def test_more_blocks_than_a_grid_holds_take_several_launches(monkeypatch):
    monkeypatch.setattr(source, "MAX_GRID_BLOCKS", 2)
    simulated, case = SimulatedDriver(), Case(Instruction(Op.IOTA, DType.I32, (10, 1000), ()), [])
    assert simulated.backend(monkeypatch).run(case.program, [], [])[0][0].ravel().tolist() == list(range(10_000))
    assert simulated.calls["cuGraphAddKernelNode"] == 3


@pytest.mark.parametrize("dtype", DType, ids=lambda dtype: dtype.name)
def test_transposes_take_every_type(backend, dtype):
    instruction = Instruction(
        Op.COPY, dtype, (70, 3, 130), (Operand(OperandSource.INPUT, dtype, 0, 0, 0, (1, 9100, 70)),)
    )
    case = Case(instruction, [np.resize(edge_values(dtype), 3 * 70 * 130)])
    ours, theirs = (each.run(case.program, [], case.inputs)[0][0] for each in (backend, ReferenceBackend()))
    assert ours.tobytes() == theirs.tobytes()


@pytest.mark.parametrize("op", [Op.COPY, Op.MAX, Op.DOT, Op.GATHER], ids=lambda op: op.name)
def test_offsets_pass_32_bits(op, tmp_path):
    # A sparse file, of which only the pages that are touched exist.
    table = np.memmap(tmp_path / "table", np.int8, "w+", shape=(1 << 32) + 1)
    table[[0, 1 << 31, 1 << 32]] = 3, 5, 7
    far = Operand(OperandSource.INPUT, DType.I8, 0, 0, 0, (1 << 31, 0))
    first, choices = replace(far, strides=(0, 0)), Operand(OperandSource.INPUT, DType.I32, 0, 1, 0, (1, 0))
    instruction = {
        Op.COPY: Instruction(op, DType.I8, (3, 1), (far,)),
        Op.MAX: Instruction(op, DType.I8, (3, 1), (far,), extent=1),
        Op.DOT: Instruction(op, DType.I32, (3, 1), (far, first), extent=1),
        Op.GATHER: Instruction(op, DType.I8, (3, 1), (first, choices), extent=3, pitch=1 << 31),
    }[op]
    arrays, result = [table, np.arange(3, dtype=np.int32)], instruction.spec.zeros().ravel()
    call = schedule(Case(instruction, arrays).program).stages[0].call
    given = [arrays[at] if origin is OperandSource.INPUT else result for (origin, _, at), _ in call.places]
    bounds = [(each.ctypes.data, each.ctypes.data + each.nbytes) for each in given]
    interpreted(call.kernel)(call.blocks, [0, *(start for start, _ in bounds)], bounds)
    assert result.tolist() == ([9, 15, 21] if op is Op.DOT else [3, 5, 7])


@pytest.mark.parametrize("access", ["tl.load", "tl.store", "tl.atomic_add"])
def test_the_interpreter_catches_a_kernel_that_lost_a_mask(access, monkeypatch):
    def careless(kernel):
        lines = kernel.source.splitlines()
        lines = [line.split(", mask=")[0] + ")" if access in line and "mask=" in line else line for line in lines]
        return replace(kernel, source="\n".join(lines))

    runs = Operand(OperandSource.INPUT, DType.I32, 0, 0, 0, (5, 0))
    case = Case(Instruction(Op.SCATTER_ADD, DType.I64, (3, 2), (runs, runs), 1, 5), [np.ones(15, np.int32)])
    with pytest.raises(BackendError, match="out of bounds"):
        SimulatedDriver(edit=careless).backend(monkeypatch).run(case.program, [], case.inputs)


@pytest.mark.parametrize(
    "size", [1024 + 55, *(pytest.param(x, marks=pytest.mark.full) for x in (1, 2048 + 54, 66_561))]
)
def test_the_hashing_kernels_give_the_hosts_root(size, monkeypatch):
    monkeypatch.setattr(sha256, "LEAST_BYTES", 0)
    monkeypatch.setattr(SimulatedDriver, "interprets_hashes", True)
    backend, array = SimulatedDriver().backend(monkeypatch), np.random.default_rng(0).integers(-128, 128, size, np.int8)
    assert backend._memory.roots([backend.upload(array)]) == [tensor_root(array)]


def test_only_integers_become_source():
    class Wordy(int):
        def __str__(self):
            return "words"

    assert [number(each) for each in (Wordy(7), True, np.int64(-3))] == ["7", "1", "-3"]
    for other in ("7", 7.0, None):
        with pytest.raises(TypeError):
            number(other)
