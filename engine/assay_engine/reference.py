"""The specification of every primitive, in plain NumPy. Back ends and the referee match it bit for bit."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol
from weakref import WeakSet

import numpy as np
from numpy.lib.stride_tricks import as_strided

from assay_engine.commitments import tensor_root
from assay_engine.floating_point import require_exact_mode
from assay_engine.isa import Instruction, Op, Operand, OperandSource
from assay_engine.merkle import Root
from assay_engine.program import Program
from assay_engine.tensor import Array, Bundles, DType, canonical
from assay_engine.validation import check_arguments, cost_of, validate

Evaluate = Callable[[int, Instruction, Sequence[Array]], Array]
"""Computes the instruction at an index from the tensors behind its operands."""

# A view can repeat a small tensor any number of times, so no more of one than this is expanded at once.
_SLAB_ELEMENTS = 1 << 22


def evaluate(instruction: Instruction, tensors: Sequence[Array]) -> Array:
    """The result of a valid instruction, given the whole tensor behind each operand."""
    views = [_view(instruction, position, tensor) for position, tensor in enumerate(tensors)]
    with np.errstate(all="ignore"):
        is_large = instruction.count > _SLAB_ELEMENTS and instruction.op not in (Op.IOTA, Op.UPDATE)
        if is_large or instruction.op in (Op.DOT, Op.SCATTER_ADD):
            result = np.empty(instruction.shape, instruction.dtype.numpy)
            _fill_in_slabs(result, instruction, *views)
        else:
            result = canonical(np.require(_compute(instruction, views), requirements="C"))
    assert (result.dtype, result.shape) == (instruction.dtype.numpy, instruction.shape)
    return result


def _view(instruction: Instruction, position: int, tensor: Array) -> Array:
    operand = instruction.operands[position]
    shape, strides = instruction.window(position)
    if operand.source is OperandSource.LITERAL:
        return np.broadcast_to(tensor, shape)
    start = np.ascontiguousarray(tensor).reshape(-1)[operand.offset :]
    return as_strided(start, shape, [stride * tensor.itemsize for stride in strides], writeable=False)


def _fill_in_slabs(result: Array, instruction: Instruction, *views: Array) -> None:
    """Halves the work until its temporaries are small. Each element is still computed whole."""
    sizes = list(result.shape)
    if instruction.op is Op.SCATTER_ADD:
        sizes[instruction.axis] = 1
    runs = math.prod(sizes) // (min(sizes[-2:]) if instruction.op is Op.DOT else 1)
    run = instruction.extent if instruction.op in (Op.DOT, Op.SCATTER_ADD) else 1
    if max(runs * run, math.prod(sizes)) <= _SLAB_ELEMENTS:
        result[...] = canonical(_compute(instruction, views))
        return
    halves = [np.array_split(each, 2, axis=sizes.index(max(sizes))) for each in (result, *views)]
    for part, *parts in zip(*halves, strict=True):
        _fill_in_slabs(part, instruction, *parts)


def _compute(instruction: Instruction, x: Sequence[Array]) -> Array:
    dtype = instruction.dtype
    match instruction.op:
        case Op.COPY:
            return x[0].copy()
        case Op.IOTA:
            return np.arange(instruction.count).astype(dtype.numpy).reshape(instruction.shape)
        case Op.ADD:
            return x[0] + x[1]
        case Op.SUB:
            return x[0] - x[1]
        case Op.MUL:
            return x[0] * x[1]
        case Op.DIV:
            return x[0] / x[1] if dtype is DType.F32 else _truncating_divide(x[0], x[1])
        case Op.SQRT:
            return np.sqrt(x[0])
        case Op.LESS:
            return (x[0] < x[1]).astype(np.int8)
        case Op.EQUAL:
            return np.equal(x[0], x[1]).astype(np.int8)
        case Op.SELECT:
            return np.where(x[0] != 0, x[1], x[2])
        case Op.CONVERT:
            return _nearest_integer(x[0], dtype) if x[0].dtype == np.float32 else x[0].astype(dtype.numpy)
        case Op.BITCAST:
            return canonical(x[0].copy()).view(dtype.numpy)
        case Op.SHIFT_LEFT:
            return np.asarray(x[0] << (x[1] & (dtype.bits - 1)))
        case Op.SHIFT_RIGHT:
            return np.asarray(x[0] >> (x[1] & (dtype.bits - 1)))
        case Op.AND:
            return x[0] & x[1]
        case Op.OR:
            return x[0] | x[1]
        case Op.XOR:
            return x[0] ^ x[1]
        case Op.GATHER:
            return _gather(x[0], x[1])
        case Op.UPDATE:
            return _update(x[0], x[1], int(x[2].flat[0]), instruction.axis)
        case Op.SUM:
            return np.asarray(x[0].sum(axis=-1, dtype=np.int64))
        case Op.MAX:
            return np.asarray(x[0].max(axis=-1))
        case Op.DOT:
            return _dot(x[0][..., :, 0, :], x[1][..., 0, :, :])
        case Op.SCATTER_ADD:
            return _scatter_add(x[0], x[1], instruction.axis)


def _truncating_divide(a: Array, b: Array) -> Array:
    """Rounds towards zero. Division by zero gives zero, and the one overflow wraps."""
    divisor = np.where((b == 0) | (b == -1), np.ones_like(b), b)
    quotient = (a - np.fmod(a, divisor)) // divisor
    return np.where(b == 0, np.zeros_like(a), np.where(b == -1, -a, quotient))


def _nearest_integer(x: Array, dtype: DType) -> Array:
    """Ties go to even, values out of range saturate, and NaN gives zero."""
    limit = np.float32(2.0 ** (dtype.bits - 1))
    rounded = np.rint(x)
    result = np.where(np.abs(rounded) < limit, rounded, np.float32(0)).astype(dtype.numpy)
    result[rounded >= limit] = np.iinfo(dtype.numpy).max
    result[rounded <= -limit] = np.iinfo(dtype.numpy).min
    return result


def _gather(choices: Array, indices: Array) -> Array:
    """An index out of range gives zero."""
    in_range = (indices >= 0) & (indices.astype(np.int64) < choices.shape[-1])
    picked = np.take_along_axis(choices, np.where(in_range, indices, 0)[..., None], axis=-1)[..., 0]
    return np.where(in_range, picked, np.zeros((), choices.dtype))


def _update(base: Array, patch: Array, start: int, axis: int) -> Array:
    """The part of the patch that falls outside the base is dropped."""
    result = base.copy()
    low, high = max(start, 0), min(start + patch.shape[axis], base.shape[axis])
    if low < high:
        np.moveaxis(result, axis, 0)[low:high] = np.moveaxis(patch, axis, 0)[low - start : high - start]
    return result


def _dot(a: Array, b: Array) -> Array:
    # Every partial sum is an integer of at most 2^24, so f64 is exact in any order.
    return (a.astype(np.float64) @ b.astype(np.float64).swapaxes(-1, -2)).astype(np.int32)


def _scatter_add(values: Array, keys: Array, axis: int) -> Array:
    """A key out of range adds nothing."""
    values, keys = np.moveaxis(values, axis, 0), np.moveaxis(keys, axis, 0)
    result = np.zeros(values.shape[:-1], np.int64)
    hits = np.nonzero((keys[0] >= 0) & (keys[0].astype(np.int64) < len(result)))
    np.add.at(result, (keys[0][hits], *hits[:-1]), values[0][hits].astype(np.int64))
    return np.moveaxis(result, 0, axis)


class Traced(Protocol):
    """One instruction's result. It may be on a device, and gone once the next is asked for."""

    @property
    def index(self) -> int: ...

    @property
    def result(self) -> Array: ...

    @property
    def root(self) -> Root: ...


@dataclass(frozen=True)
class Executed:
    """One instruction's result, with the tensors that it read."""

    index: int
    tensors: Sequence[Array]
    result: Array

    @property
    def root(self) -> Root:
        return tensor_root(self.result)


def _evaluate_at(_: int, instruction: Instruction, tensors: Sequence[Array]) -> Array:
    return evaluate(instruction, tensors)


def tensor_behind(operand: Operand, trace: Mapping[int, Array], state: Bundles, inputs: Bundles) -> Array:
    if operand.source is OperandSource.LITERAL:
        return operand.literal
    if operand.source is OperandSource.TRACE:
        return trace[operand.index]
    return (state if operand.source is OperandSource.STATE else inputs)[operand.bundle][operand.index]


def interpret(
    program: Program, state: Bundles, inputs: Bundles, evaluate_at: Evaluate = _evaluate_at
) -> Iterator[Executed]:
    """Runs a valid program one instruction at a time, and lets go of each value after its last use."""
    check_arguments(program, state, inputs)
    require_exact_mode()
    live: dict[int, Array] = {}
    for index, instruction in enumerate(program.instructions):
        tensors = [tensor_behind(operand, live, state, inputs) for operand in instruction.operands]
        result = evaluate_at(index, instruction, tensors)
        if index < len(program.body):
            live[index] = result
        for dead in program.last_reads[index]:
            del live[dead]
        yield Executed(index, tensors, result)


def interpreting_seconds(program: Program) -> float:
    """About what one core takes to interpret it and hash every value."""
    cost = cost_of(program)
    # A product over a short run makes few multiplications, and as many values as any other instruction.
    values = cost.elements + sum(each.count for each in program.instructions if each.op is Op.DOT)
    return values * 4e-9 + cost.products * 5e-11 + len(program.instructions) * 3e-5


def results_of(program: Program, execution: Iterator[Traced]) -> Bundles:
    results = (executed.result for executed in execution if executed.index >= len(program.body))
    return [[next(results) for _ in bundle] for bundle in program.results]


class ReferenceBackend:
    def __init__(self) -> None:
        self._validated: WeakSet[Program] = WeakSet()

    def run(self, program: Program, state: Bundles, inputs: Bundles, steps: int = 1, spend: bool = False) -> Bundles:
        self.prepare(program)
        check_arguments(program, state, inputs, steps)
        for _ in range(steps):
            state = results_of(program, interpret(program, state, inputs))
        return state

    def prepare(self, program: Program) -> None:
        if program not in self._validated:
            # Strided views check no bounds.
            validate(program)
            self._validated.add(program)
