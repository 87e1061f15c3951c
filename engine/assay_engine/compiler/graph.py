"""Expressions that record instructions. A value is a strided view, so reshaping one usually costs nothing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeAlias

import numpy as np

from assay_engine.errors import InvalidProgramError
from assay_engine.isa import Instruction, Op, Operand, OperandSource
from assay_engine.program import Program, copy_of, renumbered
from assay_engine.tensor import DType, Shape, Signature, Spec, coalesce, row_major
from assay_engine.validation import MAX_INSTRUCTIONS, validate

Operable: TypeAlias = "Value | int | float"

_REMEMBERED_SHAPES = 1 << 12


class Graph:
    """A program being written. An instruction that repeats an earlier one is shared."""

    def __init__(self, state: Signature = (), inputs: Signature = ()) -> None:
        self._signatures = state, inputs
        self._body: list[Instruction] = []
        self._indices: dict[Instruction, int] = {}
        self.state = self._arguments(OperandSource.STATE, state)
        self.inputs = self._arguments(OperandSource.INPUT, inputs)

    def _arguments(self, source: OperandSource, signature: Signature) -> list[list["Value"]]:
        return [
            [self._whole(source, bundle, index, spec) for index, spec in enumerate(specs)]
            for bundle, specs in enumerate(signature)
        ]

    def _whole(self, source: OperandSource, bundle: int, index: int, spec: Spec) -> "Value":
        return Value(self, spec.shape, Operand(source, spec.dtype, bundle, index, 0, row_major(spec.shape)))

    def emit(self, op: Op, dtype: DType, shape: Shape, values: Sequence["Value"], **fields: int) -> "Value":
        windows = [shape] * len(values)
        if op is Op.UPDATE:
            windows[1] = (*shape[: fields["axis"]], fields["extent"], *shape[fields["axis"] + 1 :])
        operands = tuple([_operand(window, each.view) for window, each in zip(windows, values, strict=True)])
        return self.record(Instruction(op, dtype, shape, operands, **fields))

    def record(self, instruction: Instruction) -> "Value":
        shape, index = instruction.shape, self._record(instruction)
        return Value(self, shape, Operand(OperandSource.TRACE, instruction.dtype, 0, index, 0, _dense(shape)))

    def _record(self, instruction: Instruction) -> int:
        index = self._indices.setdefault(instruction, len(self._body))
        if index == len(self._body):
            self._body.append(instruction)
            # Pruning and folding come later, but neither removes half.
            if index > 2 * MAX_INSTRUCTIONS:
                raise InvalidProgramError(f"more than {MAX_INSTRUCTIONS} instructions")
        return index

    def full(self, value: int | float, dtype: DType, shape: Shape = ()) -> "Value":
        with np.errstate(over="ignore"):
            bits = int.from_bytes(np.array(value, dtype.numpy).tobytes(), "little")
        return Value(self, shape, Operand(OperandSource.LITERAL, dtype, 0, 0, bits, (0,) * len(shape)))

    def standalone(self, value: "Value") -> Program | None:
        """A program with no arguments that computes a value, unless the value depends on some."""
        last = value.copy().view.index
        needed, pending = {last}, [last]
        while pending:
            instruction = self._body[pending.pop()]
            if any(each.source in (OperandSource.STATE, OperandSource.INPUT) for each in instruction.operands):
                return None
            pending += set(instruction.trace_reads) - needed
            needed.update(instruction.trace_reads)
        moved = {old: new for new, old in enumerate(sorted(needed))}
        body = tuple(renumbered(self._body[index], moved) for index in moved)
        return Program((), (), body, ((copy_of(moved[last], body[-1].spec),),))

    def iota(self, count: int, dtype: DType = DType.I32) -> "Value":
        return self.emit(Op.IOTA, dtype, (count,), [])

    def finish(self, results: Sequence[Sequence["Value"]]) -> Program:
        return self.finish_with_indices(results, [])[0]

    def finish_with_indices(
        self, results: Sequence[Sequence["Value"]], marked: Sequence["Value"]
    ) -> tuple[Program, list[int]]:
        """The validated program, and the body instruction behind each marked value that it needs."""
        copies = [[Instruction(Op.COPY, x.dtype, x.shape, (_operand(x.shape, x.view),)) for x in b] for b in results]
        if not any(copy.trace_reads for bundle in copies for copy in bundle):
            return self.finish_with_indices([[results[0][0].copy(), *results[0][1:]], *results[1:]], marked)
        program, moved = Program(*self._signatures, tuple(self._body), tuple(map(tuple, copies))).pruned()
        validate(program)
        traced = (each.view.index for each in marked if each.view.source is OperandSource.TRACE)
        return program, [moved[index] for index in traced if index in moved]


def _operand(shape: Shape, view: Operand) -> Operand:
    """Strides of axes of size one are zeroed, so that equal views are equal operands."""
    if 1 not in shape:
        return view
    strides = _broadcast_strides(shape, view.strides, len(shape))
    return Operand(view.source, view.dtype, view.bundle, view.index, view.offset, strides)


def _with_strides(view: Operand, strides: Shape, skip: int = 0) -> Operand:
    if strides == view.strides and not skip:
        return view
    return Operand(view.source, view.dtype, view.bundle, view.index, view.offset + skip, strides)


# Every layer of a model asks the same few questions about shapes.
_dense = lru_cache(maxsize=_REMEMBERED_SHAPES)(row_major)


@lru_cache(maxsize=_REMEMBERED_SHAPES)
def _broadcast_strides(shape: Shape, strides: Shape, rank: int) -> Shape:
    return (0,) * (rank - len(shape)) + tuple(step * (size > 1) for size, step in zip(shape, strides, strict=True))


@lru_cache(maxsize=_REMEMBERED_SHAPES)
def _broadcast_shape(*shapes: Shape) -> Shape:
    return np.broadcast_shapes(*shapes)


@lru_cache(maxsize=_REMEMBERED_SHAPES)
def _elementwise_layout(*views: tuple[Shape, Shape]) -> tuple[Shape, Shape, list[Shape], Shape]:
    """The result's shape, the part of it to compute, each operand's strides, and the result's strides.

    Along an axis on which no operand varies, one element is computed and the result repeats it.
    """
    shape = _broadcast_shape(*(each for each, _ in views))
    strides = [_broadcast_strides(*view, len(shape)) for view in views]
    varying = tuple(size if any(each[axis] for each in strides) else 1 for axis, size in enumerate(shape))
    return shape, varying, strides, _broadcast_strides(varying, row_major(varying), len(shape))


@dataclass(eq=False, slots=True)
class Value:
    graph: Graph
    shape: Shape
    view: Operand

    @property
    def dtype(self) -> DType:
        return self.view.dtype

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_literal(self) -> bool:
        return self.view.source is OperandSource.LITERAL

    # Views

    def strided(self, shape: Sequence[int], strides: Sequence[int], skip: int = 0) -> "Value":
        return Value(self.graph, tuple(shape), _with_strides(self.view, tuple(strides), skip))

    def permute(self, axes: Sequence[int]) -> "Value":
        return self.strided([self.shape[axis] for axis in axes], [self.view.strides[axis] for axis in axes])

    def swap(self, first: int, second: int) -> "Value":
        axes = list(range(self.rank))
        axes[first], axes[second] = axes[second], axes[first]
        return self.permute(axes)

    def expand(self, shape: Sequence[int]) -> "Value":
        assert _broadcast_shape(self.shape, tuple(shape)) == tuple(shape)
        return self.strided(shape, _broadcast_strides(self.shape, self.view.strides, len(shape)))

    def slice(self, axis: int, start: int, stop: int, step: int = 1) -> "Value":
        shape, strides = list(self.shape), list(self.view.strides)
        shape[axis], skip = len(range(start, stop, step)), start * strides[axis]
        strides[axis] *= step
        return self.strided(shape, strides, skip)

    def at(self, axis: int, index: int) -> "Value":
        axis %= self.rank
        return self.slice(axis, index, index + 1).reshape(self.shape[:axis] + self.shape[axis + 1 :])

    def unsqueeze(self, axis: int) -> "Value":
        axis %= self.rank + 1
        return self.reshape((*self.shape[:axis], 1, *self.shape[axis:]))

    def reshape(self, shape: Sequence[int]) -> "Value":
        assert math.prod(shape) == math.prod(self.shape)
        strides = _restride(self.shape, self.view.strides, tuple(shape))
        return self.copy().reshape(shape) if strides is None else self.strided(shape, strides)

    def copy(self) -> "Value":
        return self.graph.emit(Op.COPY, self.dtype, self.shape, [self])

    def stored(self) -> "Value":
        """The same elements in a tensor, which a literal is not."""
        return self.copy() if self.is_literal else self

    def contiguous_rows(self) -> "Value":
        """The same elements with the last axis dense, as a reduction needs."""
        return self.stored() if self.shape[-1] == 1 or self.view.strides[-1] == 1 else self.copy()

    # Elementwise

    def like(self, other: Operable) -> "Value":
        return other if isinstance(other, Value) else self.graph.full(other, self.dtype)

    def _apply(self, op: Op, dtype: DType, *values: "Value") -> "Value":
        shape, varying, steps, result_steps = _elementwise_layout(*[(x.shape, x.view.strides) for x in values])
        operands = tuple([_with_strides(x.view, strides) for x, strides in zip(values, steps, strict=True)])
        index = self.graph._record(Instruction(op, dtype, varying, operands))
        return Value(self.graph, shape, Operand(OperandSource.TRACE, dtype, 0, index, 0, result_steps))

    def _binary(self, op: Op, other: Operable) -> "Value":
        return self._apply(op, self.dtype, self, self.like(other))

    def __add__(self, other: Operable) -> "Value":
        return self._binary(Op.ADD, other)

    def __sub__(self, other: Operable) -> "Value":
        return self._binary(Op.SUB, other)

    def __rsub__(self, other: Operable) -> "Value":
        return self.like(other) - self

    def __mul__(self, other: Operable) -> "Value":
        return self._binary(Op.MUL, other)

    def __truediv__(self, other: Operable) -> "Value":
        return self._binary(Op.DIV, other)

    def __rtruediv__(self, other: Operable) -> "Value":
        return self.like(other) / self

    def __neg__(self) -> "Value":
        return self * -1

    def __and__(self, other: Operable) -> "Value":
        return self._binary(Op.AND, other)

    def __or__(self, other: Operable) -> "Value":
        return self._binary(Op.OR, other)

    def __xor__(self, other: Operable) -> "Value":
        return self._binary(Op.XOR, other)

    def __lshift__(self, other: Operable) -> "Value":
        return self._binary(Op.SHIFT_LEFT, other)

    def __rshift__(self, other: Operable) -> "Value":
        return self._binary(Op.SHIFT_RIGHT, other)

    def __lt__(self, other: Operable) -> "Value":
        return self._apply(Op.LESS, DType.I8, self, self.like(other))

    def __gt__(self, other: Operable) -> "Value":
        return self.like(other) < self

    def equals(self, other: Operable) -> "Value":
        return self._apply(Op.EQUAL, DType.I8, self, self.like(other))

    def where(self, chosen: Operable, otherwise: Operable) -> "Value":
        """Selects by this value's flags. One of the choices must be a value, to give the type."""
        typed = chosen if isinstance(chosen, Value) else otherwise
        assert isinstance(typed, Value)
        return self._apply(Op.SELECT, typed.dtype, self, typed.like(chosen), typed.like(otherwise))

    def at_least(self, bound: Operable) -> "Value":
        """A NaN stays NaN, here and in `at_most`."""
        return (self < bound).where(bound, self)

    def at_most(self, bound: Operable) -> "Value":
        return (self > bound).where(bound, self)

    def sqrt(self) -> "Value":
        return self._apply(Op.SQRT, self.dtype, self)

    def to(self, dtype: DType) -> "Value":
        return self if dtype is self.dtype else self._apply(Op.CONVERT, dtype, self)

    def bitcast(self) -> "Value":
        return self._apply(Op.BITCAST, DType.I32 if self.dtype is DType.F32 else DType.F32, self)

    # Indexing

    def gather(self, axis: int, indices: "Value") -> "Value":
        """As `torch.gather`: `indices` has the shape of the result."""
        source = self.stored()
        strides = list(source.view.strides)
        pitch, strides[axis] = strides[axis], 0
        operands = [source.strided(indices.shape, strides), indices]
        return self.graph.emit(Op.GATHER, self.dtype, indices.shape, operands, extent=self.shape[axis], pitch=pitch)

    def take(self, indices: "Value") -> "Value":
        """The entries along the first axis at `indices`."""
        shape = indices.shape + self.shape[1:]
        spread = indices.strided(shape, indices.view.strides + (0,) * (self.rank - 1))
        padding = (0,) * indices.rank
        source = self.stored()
        table = source.strided(shape, padding + source.view.strides[1:])
        fields = {"extent": self.shape[0], "pitch": source.view.strides[0]}
        return self.graph.emit(Op.GATHER, self.dtype, shape, [table, spread], **fields)

    def update(self, axis: int, start: "Value | int", patch: "Value") -> "Value":
        axis %= self.rank
        offset = start if isinstance(start, Value) else self.graph.full(start, DType.I64)
        source = patch.stored()
        operands = [self, source.strided(self.shape, source.view.strides), offset.expand(self.shape)]
        return self.graph.emit(Op.UPDATE, self.dtype, self.shape, operands, axis=axis, extent=patch.shape[axis])


def concatenate(parts: Sequence[Value], axis: int) -> Value:
    shape = list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    result, start = parts[0].graph.full(0, parts[0].dtype, tuple(shape)), 0
    for part in parts:
        result, start = result.update(axis, start, part), start + part.shape[axis]
    return result


@lru_cache(maxsize=_REMEMBERED_SHAPES)
def _restride(shape: Shape, strides: Shape, wanted: Shape) -> list[int] | None:
    """Strides that show the same elements in another shape, if there are any."""
    dims = list(coalesce(shape, strides))
    result = []
    for size in reversed(wanted):
        if size == 1:
            result.append(0)
            continue
        available, stride = dims.pop()
        if available % size:
            return None
        if available > size:
            dims.append((available // size, stride * size))
        result.append(stride)
    return result[::-1]
