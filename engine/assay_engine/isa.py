"""The instruction set. `reference.py` gives each primitive its meaning; docs/instructions.md explains it."""

import math
from dataclasses import dataclass
from enum import IntEnum
from typing import TypeAlias

import numpy as np

from assay_engine.tensor import Array, DType, Shape, Spec

MAX_RANK = 8
MAX_ELEMENTS = 1 << 40
# A reduction's run is capped so that the referee reads a few chunks for any one element.
MAX_RUN = 1024
MAX_RUN_BYTES = 4096


class Op(IntEnum):
    COPY = 0
    IOTA = 1
    ADD = 2
    SUB = 3
    MUL = 4
    DIV = 5
    SQRT = 6
    LESS = 7
    EQUAL = 8
    SELECT = 9
    CONVERT = 10
    BITCAST = 11
    SHIFT_LEFT = 12
    SHIFT_RIGHT = 13
    AND = 14
    OR = 15
    XOR = 16
    GATHER = 17
    UPDATE = 18
    SUM = 19
    MAX = 20
    DOT = 21
    SCATTER_ADD = 22


REDUCTIONS = frozenset({Op.SUM, Op.MAX, Op.DOT, Op.SCATTER_ADD})


class OperandSource(IntEnum):
    """Where an operand's elements are committed."""

    LITERAL = 0
    TRACE = 1
    STATE = 2
    INPUT = 3


@dataclass(frozen=True, slots=True)
class Operand:
    """A strided view: at result coordinates c it reads element `offset + c · strides` of a tensor.

    The tensor is the result of body instruction `index`, or tensor `index` of a state or input bundle.
    A literal has no tensor, and keeps its bits in `offset`.
    """

    source: OperandSource
    dtype: DType
    bundle: int
    index: int
    offset: int
    strides: Shape

    @property
    def literal(self) -> Array:
        stored = self.offset.to_bytes(self.dtype.size_bytes, "little")
        return np.frombuffer(stored, self.dtype.numpy).reshape(())

    @property
    def signed_bits(self) -> int:
        """A literal as the signed integer that a device holds."""
        return self.offset - (self.offset >> (self.dtype.bits - 1) << self.dtype.bits)


@dataclass(frozen=True, slots=True)
class Instruction:
    """One primitive, producing one dense tensor.

    `extent` is a reduction's run, a gather's bound on indices, or the length of an update's patch.
    `axis` is the one that an update or a scatter-add works along. `pitch` is a gather's step per index.
    """

    op: Op
    dtype: DType
    shape: Shape
    operands: tuple[Operand, ...]
    axis: int = 0
    extent: int = 0
    pitch: int = 0

    @property
    def spec(self) -> Spec:
        return Spec(self.dtype, self.shape)

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def trace_reads(self) -> list[int]:
        return [operand.index for operand in self.operands if operand.source is OperandSource.TRACE]

    def window(self, position: int) -> tuple[Shape, Shape]:
        """The shape and strides that cover every element which operand `position` can read."""
        strides = self.operands[position].strides
        if self.op in REDUCTIONS:
            return (*self.shape, self.extent), (*strides, 1)
        if self.op is Op.GATHER and position == 0:
            return (*self.shape, self.extent), (*strides, self.pitch)
        if self.op is Op.UPDATE and position == 1:
            return (*self.shape[: self.axis], self.extent, *self.shape[self.axis + 1 :]), strides
        return self.shape, strides


Name: TypeAlias = tuple[OperandSource, int, int]
"""A tensor's source, bundle and index. Results go on from the body's numbers, as if they were in the trace."""


def name_of(operand: Operand) -> Name:
    return operand.source, operand.bundle, operand.index


def traced(index: int) -> Name:
    return OperandSource.TRACE, 0, index


def max_run(dtype: DType) -> int:
    return min(MAX_RUN, MAX_RUN_BYTES // dtype.size_bytes)
