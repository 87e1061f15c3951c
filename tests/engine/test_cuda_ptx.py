"""The cuda back end's kernels, compiled for real architectures and read for hazards."""

import re
from dataclasses import replace

import numpy as np
import pytest

from assay_engine.compiler.graph import Graph
from assay_engine.compiler.reductions import maximum
from assay_engine.cuda import compiler
from assay_engine.cuda.compiler import compile_for
from assay_engine.cuda.ptx import hazards, instructions, keeps_every_product, uses_int8_tensor_cores
from assay_engine.cuda.schedule import kernels_of, schedule
from assay_engine.cuda.tiles import Tiling
from assay_engine.edge_cases import Case
from assay_engine.errors import BackendError
from assay_engine.isa import Instruction, Op, Operand, OperandSource
from assay_engine.program import Program, copy_of
from assay_engine.selftest import probe
from assay_engine.tensor import DType, Spec
from helpers.random_programs import random_program

F32, I8, I32, _ = DType
# The least that any GPU from sm_80 on gives one block.
SHARED_BYTES = 99 * 1024
HIDING = r" \^ \(first >> 62\)\.to\(tl\.int32\)"

each_architecture = pytest.mark.parametrize("architecture", [80, 90])


@pytest.fixture(scope="module", autouse=True)
def _own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITON_CACHE_DIR", str(tmp_path_factory.mktemp("triton")))
        yield


def kernels(program):
    return kernels_of(schedule(program).calls)


def chained(dtype, *steps):
    """The one kernel of a chain of 1,024 elements. Each step is a primitive and its further operands."""
    spec, body = Spec(dtype, (1024,)), []
    for op, *others in steps:
        last = Operand(OperandSource.TRACE, dtype, 0, len(body) - 1, 0, (1,)) if body else given(0)
        body.append(Instruction(op, dtype, spec.shape, () if op is Op.IOTA else (last, *others)))
    (kernel,) = kernels(Program((), ((Spec(F32, spec.shape),) * 2,), tuple(body), ((copy_of(len(body) - 1, spec),),)))
    return kernel


def given(index):
    return Operand(OperandSource.INPUT, F32, 0, index, 0, (1,))


def literal(dtype, bits):
    return Operand(OperandSource.LITERAL, dtype, 0, 0, bits, (0,))


def arithmetic():
    """A product that feeds a sum, divisions by a tensor and by three, and a root."""
    three = literal(F32, 0x40400000)
    return chained(F32, (Op.MUL, given(1)), (Op.ADD, given(1)), (Op.DIV, given(1)), (Op.DIV, three), (Op.SQRT,))


def product(height=64, width=64, run=64):
    operands = Operand(OperandSource.INPUT, I8, 0, 0, 0, (run, 0)), Operand(OperandSource.INPUT, I8, 0, 1, 0, (0, run))
    arrays = [np.zeros((size, run), np.int8) for size in (height, width)]
    return kernels(Case(Instruction(Op.DOT, I32, (height, width), operands, extent=run), arrays).program)[0]


def edited(kernel, old, new):
    assert re.search(old, kernel.source)
    return replace(kernel, source=re.sub(old, new, kernel.source))


def audit(kernel, architecture):
    compiled = compile_for(kernel, architecture)
    ptx = compiled.asm["ptx"]
    assert f".target sm_{architecture}" in ptx
    assert ".address_size 64" in ptx
    assert compiled.asm["cubin"].startswith(b"\x7fELF")
    assert compiled.metadata.shared <= SHARED_BYTES
    assert uses_int8_tensor_cores(ptx) == ("tl.dot" in kernel.source)
    return instructions(ptx)


@each_architecture
def test_arithmetic_is_rounded_step_by_step_whatever_the_environment_says(architecture, monkeypatch):
    monkeypatch.setenv("TRITON_DEFAULT_FP_FUSION", "1")
    floats = {each for each in audit(arithmetic(), architecture) if "f32" in each and not each.startswith("se")}
    assert floats == {"mul.rn.f32", "add.rn.f32", "div.rn.f32", "sqrt.rn.f32"}


@each_architecture
def test_the_assembler_fuses_nothing_either(architecture):
    sass = compile_for(chained(F32, (Op.MUL, given(1)), (Op.ADD, given(1))), architecture).asm["sass"]
    assert set(re.findall(r"\bF(?:MUL|ADD|FMA)\S*", sass)) == {"FMUL", "FADD"}


@each_architecture
@pytest.mark.parametrize("shape", [(1, 1, 1), (33, 65, 100), (256, 256, 1024)], ids=str)
def test_products_run_on_int8_tensor_cores(architecture, shape):
    assert any("mma" in each and ".s8.s8" in each for each in audit(product(*shape), architecture))


@pytest.mark.full
@each_architecture
def test_every_kernel_of_the_self_test_compiles_without_hazards(architecture):
    seen = set().union(*(audit(kernel, architecture) for kernel in kernels(probe()[0])))
    assert {"sub.rn.f32", "cvt.rn.f32.s64", "cvt.rzi.s64.f32", "setp.eq.f32"} <= seen


@each_architecture
@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.full) for seed in range(2, 12))])
def test_random_programs_compile_without_hazards(architecture, seed):
    for kernel in kernels(random_program(seed).program):
        assert any(each.startswith(("st.global", "red.global", "atom.global")) for each in audit(kernel, architecture))


@each_architecture
def test_a_fused_multiply_add_is_refused(architecture, monkeypatch):
    monkeypatch.setitem(compiler.OPTIONS, "enable_fp_fusion", True)
    with pytest.raises(BackendError, match=r"may be inexact.*fma\.rn\.f32"):
        compile_for(arithmetic(), architecture)


@each_architecture
@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        (r"tl\.div_rn\((\w+), (\w+)\)", r"\1 / \2", r"div\.(full|approx)"),
        (r"tl\.sqrt_rn", "tl.sqrt", r"sqrt\.approx"),
        (r"tl\.sqrt_rn", "tl.rsqrt", r"rsqrt\.approx"),
    ],
    ids=["division", "root", "reciprocal root"],
)
def test_approximations_are_refused(architecture, old, new, named):
    with pytest.raises(BackendError, match=named):
        compile_for(edited(arithmetic(), old, new), architecture)


@each_architecture
def test_a_product_in_tf32_is_refused(architecture):
    in_floats = edited(
        product(), r"tl\.dot\((\w+), (\w+),.*", r"tl.dot(\1.to(tl.float32), \2.to(tl.float32)).to(tl.int32)"
    )
    with pytest.raises(BackendError, match=r"mma.*tf32"):
        compile_for(in_floats, architecture)


def test_flushing_and_unstated_rounding_are_hazards():
    ptx = compile_for(arithmetic(), 80).asm["ptx"]
    assert hazards(ptx + "// fma.rn.f32") == []
    for other in ("add.rn.ftz.f32", "add.f32", "add.rz.f32", "add.rn.f64", "setp.lt.ftz.f32", "add.rn.bf16"):
        assert hazards(ptx.replace("add.rn.f32", other)) == [other]


@each_architecture
def test_quotients_of_consecutive_negative_numbers_are_each_computed(architecture):
    """-512 / 16 and -511 / 16 differ. Triton stores one register for both if it sees that they are neighbours."""
    kernel = chained(I32, (Op.IOTA,), (Op.SUB, literal(I32, 512)), (Op.DIV, literal(I32, 16)))

    def first_two_share_a_register(each):
        store = re.search(r"st\.global\.v4.*\{ (%r\d+), (%r\d+),", compile_for(each, architecture).asm["ptx"])
        return store[1] == store[2]

    assert not first_two_share_a_register(kernel)
    assert first_two_share_a_register(edited(kernel, HIDING, ""))


@each_architecture
@pytest.mark.parametrize("between", [I32, DType.I64], ids=lambda dtype: dtype.name)
def test_what_is_added_to_a_product_stays_out_of_the_tensor_cores(architecture, between):
    """They saturate, and an addition must wrap."""
    graph = Graph((), ((Spec(I8, (64, 32)), Spec(I32, (64, 64))),))
    rows, added = graph.inputs[0]
    sides = [rows.at(1, 0).unsqueeze(axis).expand((64, 64)) for axis in (1, 0)]
    (kernel,) = kernels(
        graph.finish([[graph.emit(Op.DOT, I32, (64, 64), sides, extent=32).to(between).to(I32) + added]])
    )

    def starts_at_zero(each):
        ttir = compile_for(each, architecture).asm["ttir"]
        start = re.search(r"tt\.dot %\w+, %\w+, (%\w+)", ttir)[1]
        return f"{start} = arith.constant dense<0>" in ttir

    assert starts_at_zero(kernel)
    assert not starts_at_zero(edited(kernel, r"tl\.maximum\((\w+), -\d+\)", r"\1"))


def test_no_product_is_lost_to_the_assemblers_unrolling():
    """With the loop's count in plain sight, ptxas 12.8 to 13.4 leave out the second of these three products."""
    (stage,) = (x for x in schedule(probe()[0]).stages if any(each.is_sum for each in x.work.products))
    kernel = stage.tiled(Tiling(64, 64, warps=4, depth=32, stages=2)).call.kernel
    compiled = compile_for(kernel, 90)
    ptx, sass = compiled.asm["ptx"], compiled.asm["sass"]
    assert keeps_every_product(ptx, sass)
    assert not keeps_every_product(ptx, sass.replace("IGMMA", "HGMMA", 1))
    with pytest.raises(BackendError, match="changed the number of a kernel's products"):
        compile_for(edited(kernel, r" \+ \(first >> 62\)\.to\(tl\.int32\)", ""), 90)


@each_architecture
@pytest.mark.parametrize("way", ["reduction", "choices"])
def test_no_negated_integer_is_an_operand_of_a_maximum(architecture, way):
    """For sm_90, ptxas 12.8 to 13.0 make max(max(b, -a), c) one instruction, which takes a for -a."""
    graph = Graph((), ((Spec(I32, (8, 256)),) * 3,))
    a, b, c = graph.inputs[0]
    greatest = maximum((a & 255) * -1, [1]) if way == "reduction" else b.at_least(-a).at_least(c)
    (kernel,) = kernels(graph.finish([[greatest]]))
    assert hazards(compile_for(kernel, architecture).asm["ptx"]) == []
    with pytest.raises(BackendError, match="an extreme of a negated integer"):
        compile_for(edited(kernel, HIDING, ""), architecture)
