"""Worst-case operands for every primitive: the start-up self-test, and the source of the shared vectors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from assay_engine.isa import Instruction, Op, Operand, OperandSource, max_run
from assay_engine.program import Program, copy_of
from assay_engine.tensor import Array, DType, Shape, row_major, specs_of
from assay_engine.validation import TYPINGS

# Zeros, subnormals, the least normal, near-ties around one, the greatest finite, infinities and three NaNs.
_FLOAT_BITS = (
    *(0x00000000, 0x80000000, 0x00000001, 0x807FFFFF, 0x00800000, 0x33800000, 0x3F000000, 0x3F800000),
    *(0xBF800001, 0x3FFFFFFF, 0x40400000, 0x7F7FFFFF, 0xFF7FFFFF, 0x7F800000, 0xFF800000, 0x7FC00000),
    *(0xFFC12345, 0x7F800001),
)
_CONVERTED_FLOATS = (1.5, 2.5, -0.5, -1.5, 126.5, 127.5, -128.5, -129, 8388607.5, 2**31 - 128, 2**31)
_CONVERTED_FLOATS_WIDE = (-(2**31), -(2**31) - 256, 2**63 - 2**39, 2**63, -(2**63), -(2**64))
# Ties in f32, and one that is wrong if rounded through f64.
_CONVERTED_INTEGERS = (128, -129, 2**24 + 1, 2**24 + 3, -(2**25) - 2, 2**31, 2**60 + 2**36 + 1)


@dataclass(frozen=True)
class Case:
    """One instruction, whose operands read the tensors of input bundle 0."""

    instruction: Instruction
    tensors: Sequence[Array]

    @property
    def operand_tensors(self) -> list[Array]:
        operands = self.instruction.operands
        return [each.literal if each.source is OperandSource.LITERAL else self.tensors[each.index] for each in operands]

    @property
    def inputs(self) -> list[Sequence[Array]]:
        return [self.tensors] if self.tensors else []

    @property
    def program(self) -> Program:
        results = ((copy_of(0, self.instruction.spec),),)
        return Program((), tuple(map(specs_of, self.inputs)), (self.instruction,), results)


def edge_values(dtype: DType) -> Array:
    if dtype is DType.F32:
        return np.array(_FLOAT_BITS, np.uint32).view(np.float32)
    limits = np.iinfo(dtype.numpy)
    values = (0, 1, -1, 2, -7, dtype.bits - 1, dtype.bits, 100, limits.max, limits.min, limits.min + 1)
    return np.array(values, dtype.numpy)


def cases(op: Op) -> Iterator[Case]:
    for dtype, *types in TYPINGS[op]:
        match op:
            case Op.IOTA:
                yield case_of(op, dtype, (3, 7), [])
            case Op.COPY:
                yield from _copies(dtype)
            case Op.SELECT:
                values = edge_values(dtype)
                flags = np.array([0, 1, -128], np.int8)
                views = [(flags, (1, 0)), (values, (0, 1)), (values[::-1].copy(), (0, 1))]
                yield case_of(op, dtype, (3, len(values)), views)
            case Op.SQRT | Op.CONVERT | Op.BITCAST:
                values = _unary_values(op, types[0])
                yield case_of(op, dtype, values.shape, [(values, (1,))])
            case Op.GATHER:
                yield _gather(dtype, types[1])
            case Op.UPDATE:
                yield from _updates(dtype, types[2])
            case Op.SUM | Op.MAX:
                yield from _reductions(op, dtype, types[0])
            case Op.DOT:
                yield from _dots()
            case Op.SCATTER_ADD:
                yield from _scatter_adds()
            case _:
                values = edge_values(types[0])
                yield case_of(op, dtype, (len(values),) * 2, [(values, (1, 0)), (values, (0, 1))])


def case_of(op: Op, dtype: DType, shape: Shape, views: Sequence[tuple[Array, Shape]], **fields: int) -> Case:
    operands = tuple(
        Operand(OperandSource.INPUT, DType.of(tensor), 0, index, 0, strides)
        for index, (tensor, strides) in enumerate(views)
    )
    return Case(Instruction(op, dtype, shape, operands, **fields), [tensor for tensor, _ in views])


def _pattern(dtype: DType, shape: Shape, salt: int = 0) -> Array:
    """Integers that use every bit, the same with any version of NumPy."""
    mixed = (np.arange(np.prod(shape), dtype=np.uint64) + np.uint64(salt + 1)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
    return np.asarray(mixed.view(np.int64) >> (64 - dtype.bits), dtype.numpy).reshape(shape)


def _unary_values(op: Op, dtype: DType) -> Array:
    if dtype is DType.F32:
        extra = np.array([*_CONVERTED_FLOATS, *_CONVERTED_FLOATS_WIDE], np.float32)
    elif op is Op.BITCAST:
        extra = edge_values(DType.F32).view(np.int32)
    else:
        extra = np.array(_CONVERTED_INTEGERS, np.int64).astype(dtype.numpy)
    return np.concatenate([edge_values(dtype), extra])


def _copies(dtype: DType) -> Iterator[Case]:
    values = edge_values(dtype)
    yield case_of(Op.COPY, dtype, (2, len(values)), [(values, (0, 1))])
    yield case_of(Op.COPY, dtype, (17, 19), [(np.resize(values, (19, 17)), (1, 17))])
    all_ones = Operand(OperandSource.LITERAL, dtype, 0, 0, (1 << dtype.bits) - 1, (0,))
    yield Case(Instruction(Op.COPY, dtype, (3,), (all_ones,)), [])


def _gather(dtype: DType, index_type: DType) -> Case:
    values = edge_values(dtype)
    rows = len(values) // 2
    limits = np.iinfo(index_type.numpy)
    # The last wraps to index 1 if it is cut to 32 bits.
    indices = np.array([*range(-1, rows + 1), limits.max, limits.min, limits.min + 1], index_type.numpy)
    views = [(values, (0, 1)), (indices, (1, 0))]
    return case_of(Op.GATHER, dtype, (len(indices), 2), views, extent=rows, pitch=2)


def _updates(dtype: DType, index_type: DType) -> Iterator[Case]:
    values = edge_values(dtype)
    base, patch = np.resize(values, (4, 4)), values[-8:].copy()
    limits = np.iinfo(index_type.numpy)
    for axis, start in ((0, 1), (1, -1), (1, 3), (0, limits.min), (1, limits.max)):
        patch_strides = row_major((2, 4) if axis == 0 else (4, 2))
        views = [(base, (4, 1)), (patch, patch_strides), (np.array(start, index_type.numpy), (0, 0))]
        yield case_of(Op.UPDATE, dtype, (4, 4), views, axis=axis, extent=2)


def _extreme_rows(dtype: DType, run: int, salt: int = 0) -> Array:
    """A row of the least value, one of the greatest, and one mixed."""
    limits = np.iinfo(dtype.numpy)
    rows = _pattern(dtype, (3, run), salt)
    rows[0], rows[1] = limits.min, limits.max
    return rows


def _reductions(op: Op, dtype: DType, source: DType) -> Iterator[Case]:
    for run in (1, 37, max_run(source)):
        # Rows overlap, so that they start inside a chunk.
        yield case_of(op, dtype, (5,), [(_extreme_rows(source, run), (run // 2,))], extent=run)


def _dots() -> Iterator[Case]:
    for run in (1, 1023, 1024):
        views = [(_extreme_rows(DType.I8, run), (run, 0)), (_extreme_rows(DType.I8, run, 7), (0, run))]
        yield case_of(Op.DOT, DType.I32, (3, 3), views, extent=run)
    batched = [(_pattern(DType.I8, (2, 7, 22)), (154, 22, 0)), (_pattern(DType.I8, (19, 22), 9), (0, 0, 22))]
    yield case_of(Op.DOT, DType.I32, (2, 7, 19), batched, extent=22)


def _scatter_adds() -> Iterator[Case]:
    keys = np.resize(np.array([0, 2, 2, -1, 4, 2**31 - 1, -(2**31), 3], np.int32), 1024)
    views = [(_extreme_rows(DType.I32, 1024), (0, 1000)), (keys, (0, 0))]
    yield case_of(Op.SCATTER_ADD, DType.I64, (4, 3), views, axis=0, extent=1024)
    views = [(_pattern(DType.I32, (2, 5)), (5, 0)), (keys[:10].copy(), (5, 0))]
    yield case_of(Op.SCATTER_ADD, DType.I64, (2, 3), views, axis=1, extent=5)
