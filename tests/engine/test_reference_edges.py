"""The interpreter writes the vectors, so its answers are pinned here from IEEE-754 and exact arithmetic."""

import math
import operator
import tracemalloc
from fractions import Fraction
from itertools import product

import numpy as np
import pytest

from assay_engine import reference
from assay_engine.edge_cases import edge_values
from assay_engine.isa import Instruction, Op, Operand, OperandSource
from assay_engine.reference import evaluate
from assay_engine.tensor import DType
from helpers.vector_files import load

F32, I8, I32, I64 = DType
ZERO, MINUS_ZERO, LEAST, NORMAL = 0x00000000, 0x80000000, 0x00000001, 0x00800000
HALF, ONE, MINUS_ONE, TWO, THREE = 0x3F000000, 0x3F800000, 0xBF800000, 0x40000000, 0x40400000
GREATEST, INF, MINUS_INF = 0x7F7FFFFF, 0x7F800000, 0xFF800000
NAN, ODD_NAN, SIGNALLING_NAN = 0x7FC00000, 0xFFC12345, 0x7F800001


def tensor(dtype, values):
    """Floats are given as their bits."""
    return np.array(values, np.uint32).view(np.float32) if dtype is F32 else np.array(values, dtype.numpy)


def compute(op, dtype, shape, *views, **fields):
    operands = tuple(
        Operand(OperandSource.INPUT, DType.of(x), 0, at, 0, strides) for at, (x, strides) in enumerate(views)
    )
    result = evaluate(Instruction(op, dtype, shape, operands, **fields), [x for x, _ in views])
    return (result.view(np.uint32) if dtype is F32 else result).tolist()


def scalar(op, dtype, source, *values):
    return compute(op, dtype, (), *((tensor(source, value), ()) for value in values))


@pytest.mark.parametrize(
    ("op", "operands", "expected"),
    [
        (Op.ADD, (LEAST, LEAST), 2),
        (Op.SUB, (NORMAL, LEAST), 0x007FFFFF),
        (Op.MUL, (NORMAL, HALF), 0x00400000),
        (Op.MUL, (LEAST, HALF), ZERO),  # Half of the least subnormal is a tie, and zero is even.
        (Op.MUL, (3, HALF), 2),
        (Op.DIV, (0x80000001, TWO), MINUS_ZERO),
        (Op.SQRT, (2,), 0x1A800000),  # The root of 2^-148 is 2^-74.
        (Op.ADD, (ZERO, MINUS_ZERO), ZERO),
        (Op.ADD, (MINUS_ZERO, MINUS_ZERO), MINUS_ZERO),
        (Op.SUB, (MINUS_ZERO, ZERO), MINUS_ZERO),
        (Op.SUB, (MINUS_ONE, MINUS_ONE), ZERO),
        (Op.MUL, (ZERO, MINUS_ONE), MINUS_ZERO),
        (Op.DIV, (ONE, MINUS_INF), MINUS_ZERO),
        (Op.SQRT, (MINUS_ZERO,), MINUS_ZERO),
        (Op.ADD, (ONE, 0x33800000), ONE),
        (Op.ADD, (ONE + 1, 0x33800000), ONE + 2),
        (Op.DIV, (ONE, THREE), 0x3EAAAAAB),
        (Op.SQRT, (TWO,), 0x3FB504F3),
        (Op.ADD, (GREATEST, 0x73000000), INF),  # 2^103 is half of the last place.
        (Op.ADD, (GREATEST, 0x72FFFFFF), GREATEST),
        (Op.MUL, (GREATEST, 0xC0000000), MINUS_INF),
        (Op.DIV, (ONE, LEAST), INF),
        (Op.DIV, (ONE, MINUS_ZERO), MINUS_INF),
        (Op.SQRT, (INF,), INF),
        (Op.SUB, (INF, INF), NAN),
        (Op.MUL, (ZERO, INF), NAN),
        (Op.DIV, (ZERO, ZERO), NAN),
        (Op.DIV, (INF, MINUS_INF), NAN),
        (Op.SQRT, (0x80000001,), NAN),
        (Op.ADD, (ODD_NAN, ONE), NAN),
        (Op.MUL, (ONE, SIGNALLING_NAN), NAN),
        (Op.COPY, (ODD_NAN,), NAN),
        (Op.COPY, (MINUS_ZERO,), MINUS_ZERO),
    ],
)
def test_float_edges_follow_ieee_754_with_one_nan(op, operands, expected):
    assert scalar(op, F32, F32, *operands) == expected


def exact(bits):
    exponent, fraction = bits >> 23 & 0xFF, bits & 0x7FFFFF
    return (-1) ** (bits >> 31) * Fraction((fraction | bool(exponent) << 23) << max(exponent, 1), 2**150)


def nearest_bits(value):
    """Rounds a nonzero fraction to f32 with integers alone."""
    units = abs(value) * 2**149
    shift = max(int(units).bit_length() - 24, 0)
    return (value < 0) << 31 | min((shift << 23) + round(units / 2**shift), INF)


@pytest.mark.parametrize(
    ("op", "function"), {Op.ADD: operator.add, Op.SUB: operator.sub, Op.MUL: operator.mul, Op.DIV: Fraction}.items()
)
def test_finite_arithmetic_is_the_exact_result_rounded_once(op, function):
    patterns = [*edge_values(F32).view(np.uint32).tolist(), *np.random.default_rng(0).integers(0, 2**32, 25).tolist()]
    finite = [bits for bits in patterns if 0 < bits & 0x7FFFFFFF < INF]
    for a, b in product(finite, finite):
        value = function(exact(a), exact(b))
        assert scalar(op, F32, F32, a, b) == (nearest_bits(value) if value else ZERO), (hex(a), hex(b))


@pytest.mark.parametrize(
    ("a", "b", "less", "equal"),
    [
        (MINUS_ZERO, ZERO, 0, 1),
        (ZERO, LEAST, 1, 0),
        (MINUS_INF, MINUS_ONE, 1, 0),
        (INF, INF, 0, 1),
        (NAN, NAN, 0, 0),
        (ODD_NAN, ONE, 0, 0),
        (ONE, NAN, 0, 0),
    ],
)
def test_floats_compare_by_value(a, b, less, equal):
    assert (scalar(Op.LESS, I8, F32, a, b), scalar(Op.EQUAL, I8, F32, a, b)) == (less, equal)


@pytest.mark.parametrize(
    ("dtype", "pairs"),
    [
        (I8, {0.5: 0, 1.5: 2, 2.5: 2, -2.5: -2, 126.5: 126, 127.5: 127, 300: 127, -128.5: -128, -129: -128}),
        (I32, {8388607.5: 8388608, 2**31 - 128: 2**31 - 128, 2**31: 2**31 - 1, -(2**31) - 256: -(2**31)}),
        (I64, {2**31: 2**31, 2**63 - 2**39: 2**63 - 2**39, 2**63: 2**63 - 1, -(2**64): -(2**63)}),
    ],
)
def test_floats_convert_to_the_nearest_integer_and_saturate(dtype, pairs):
    limit = 2 ** (dtype.bits - 1)
    pairs = {**pairs, math.inf: limit - 1, -math.inf: -limit, math.nan: 0, -1e-45: 0}
    assert compute(Op.CONVERT, dtype, (len(pairs),), (np.array([*pairs], np.float32), (1,))) == [*pairs.values()]


@pytest.mark.parametrize(
    ("source", "dtype", "value", "expected"),
    [
        (I32, F32, 0, ZERO),
        (I32, F32, 2**24 + 1, 0x4B800000),
        (I32, F32, 2**24 + 3, 0x4B800002),
        (I64, F32, 2**60 + 2**36 + 1, 0x5D800001),  # Through f64 the last 1 is lost, and the tie rounds down.
        (I64, F32, -(2**63), 0xDF000000),
        (I32, I8, 128, -128),
        (I32, I8, -129, 127),
        (I64, I32, 2**32 + 5, 5),
        (I8, I64, -1, -1),
    ],
)
def test_integers_round_once_to_floats_and_wrap_to_narrower_integers(source, dtype, value, expected):
    assert scalar(Op.CONVERT, dtype, source, value) == expected


def test_no_nan_payload_can_be_seen():
    assert scalar(Op.BITCAST, I32, F32, ODD_NAN) == NAN
    assert scalar(Op.BITCAST, F32, I32, -1) == NAN
    assert scalar(Op.BITCAST, I32, F32, MINUS_ZERO) == -(2**31)
    flags, first, second = tensor(I8, [0, 1, -128]), tensor(F32, ODD_NAN), tensor(F32, LEAST)
    assert compute(Op.SELECT, F32, (3,), (flags, (1,)), (first, (0,)), (second, (0,))) == [LEAST, NAN, NAN]


ON_INTEGERS = {
    Op.ADD: lambda a, b, _: a + b,
    Op.SUB: lambda a, b, _: a - b,
    Op.MUL: lambda a, b, _: a * b,
    Op.DIV: lambda a, b, _: math.trunc(Fraction(a, b)) if b else 0,
    Op.LESS: lambda a, b, _: a < b,
    Op.EQUAL: lambda a, b, _: a == b,
    Op.SHIFT_LEFT: lambda a, b, bits: a * 2 ** (b % bits),
    Op.SHIFT_RIGHT: lambda a, b, bits: a // 2 ** (b % bits),
    Op.AND: lambda a, b, _: a & b,
    Op.OR: lambda a, b, _: a | b,
    Op.XOR: lambda a, b, _: a ^ b,
}


@pytest.mark.parametrize("op", ON_INTEGERS, ids=lambda op: op.name)
@pytest.mark.parametrize("dtype", [I8, I32, I64], ids=lambda dtype: dtype.name)
def test_integer_vectors_are_unbounded_arithmetic_wrapped(op, dtype):
    ((case, stored),) = [each for each in load(op) if each[0].instruction.operands[0].dtype is dtype]
    limit, (left, right) = 2 ** (dtype.bits - 1), (each.tolist() for each in case.tensors)

    expected = [[(ON_INTEGERS[op](a, b, dtype.bits) + limit) % (2 * limit) - limit for b in right] for a in left]
    assert stored.tolist() == expected
    assert {0, -1, dtype.bits, -limit, limit - 1} <= set(right)


def test_iota_counts_in_row_major_order():
    assert compute(Op.IOTA, I64, (2, 3)) == [[0, 1, 2], [3, 4, 5]]


def test_a_gather_out_of_range_gives_zero():
    table, indices = tensor(I32, [10, 11, 12, 13, 14, 15, 16]), tensor(I64, [2, 0, 3, -1, 2**32 + 1, -(2**63)])
    assert compute(Op.GATHER, I32, (6,), (table, (0,)), (indices, (1,)), extent=3, pitch=2) == [14, 10, 0, 0, 0, 0]


@pytest.mark.parametrize(
    ("start", "expected"),
    [(1, [1, 8, 9, 4]), (-1, [9, 2, 3, 4]), (3, [1, 2, 3, 8])]
    + [(start, [1, 2, 3, 4]) for start in (-2, 4, 2**32 + 1, 2**63 - 1, -(2**63))],
)
def test_an_update_drops_what_falls_outside(start, expected):
    views = (tensor(I8, [1, 2, 3, 4]), (1,)), (tensor(I8, [8, 9]), (1,)), (tensor(I64, start), (0,))
    assert compute(Op.UPDATE, I8, (4,), *views, extent=2) == expected


def test_reductions_widen_and_only_i64_sums_wrap():
    assert compute(Op.SUM, I64, (), (tensor(I32, [2**31 - 1] * 1024), ()), extent=1024) == 2**41 - 1024
    assert compute(Op.SUM, I64, (), (tensor(I64, [2**63 - 1, 2]), ()), extent=2) == -(2**63) + 1
    assert compute(Op.MAX, I8, (2,), (tensor(I8, [-128, -128, -3]), (1,)), extent=2) == [-128, -3]
    rows = tensor(I8, [[-128] * 1024, [127] * 1024])
    products = compute(Op.DOT, I32, (2, 2), (rows, (1024, 0)), (rows, (0, 1024)), extent=1024)
    assert products == [[2**24, -127 * 2**17], [-127 * 2**17, 127 * 127 * 1024]]


def test_a_scatter_add_sums_repeats_and_ignores_keys_out_of_range():
    values, keys = tensor(I32, [2**31 - 1, 2**31 - 1, 5, 6, 7, 8]), tensor(I32, [2, 2, 0, -1, 3, -(2**31)])
    assert compute(Op.SCATTER_ADD, I64, (3,), (values, (0,)), (keys, (0,)), extent=6) == [5, 0, 2**32 - 2]


@pytest.mark.parametrize("op", sorted(set(Op) - {Op.DOT, Op.SCATTER_ADD}), ids=lambda op: op.name)
def test_a_result_made_in_slabs_has_the_stored_bits(op, monkeypatch):
    monkeypatch.setattr(reference, "_SLAB_ELEMENTS", 7)
    for case, expected in load(op):
        ((actual,),) = reference.ReferenceBackend().run(case.program, [], case.inputs)
        assert actual.tobytes() == expected.tobytes(), case.instruction


def test_temporaries_stay_small_beside_a_large_result(monkeypatch):
    """A task's memory is counted by its results, so more than this could make a node lose a dispute."""
    monkeypatch.setattr(reference, "_SLAB_ELEMENTS", 1 << 12)
    operands = tuple(Operand(OperandSource.INPUT, I32, 0, at, 0, (0,)) for at in range(2))
    tracemalloc.start()
    try:
        result = evaluate(Instruction(Op.DIV, I32, (1 << 20,), operands), [tensor(I32, [-7]), tensor(I32, [2])])
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 1.2 * result.nbytes
