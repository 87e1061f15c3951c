"""Encodes tensors and programs as bytes, and decodes them. Fields are big-endian, and elements little-endian."""

import struct
from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import cache, lru_cache
from typing import TypeVar

import numpy as np

from assay_engine.errors import MalformedError
from assay_engine.isa import MAX_ELEMENTS, MAX_RANK, Instruction, Op, Operand, OperandSource
from assay_engine.program import Program
from assay_engine.tensor import Array, Bundles, DType, Signature, Spec, raw_bytes, signature_of
from assay_engine.validation import (
    MAX_BUNDLE_TENSORS,
    MAX_INPUT_BUNDLES,
    MAX_INSTRUCTIONS,
    MAX_OPERANDS,
    MAX_RESULT_BUNDLES,
    validate,
)

T = TypeVar("T")
E = TypeVar("E", bound=IntEnum)

_HEAD_BYTES = struct.calcsize(">BBBBBQQ")
_OPERAND_LAYOUTS = [struct.Struct(f">BBBIQ{rank}Q") for rank in range(MAX_RANK + 1)]


def encode_spec(spec: Spec) -> bytes:
    return struct.pack(f">BB{len(spec.shape)}Q", spec.dtype, len(spec.shape), *spec.shape)


def encode_signature(signature: Signature) -> bytes:
    return _listed([_listed([encode_spec(spec) for spec in bundle]) for bundle in signature])


def encode_instruction(instruction: Instruction) -> bytes:
    x, rank = instruction, len(instruction.shape)
    parts = [struct.pack(f">BB{rank}QBBBQQ", x.dtype, rank, *x.shape, x.op, len(x.operands), x.axis, x.extent, x.pitch)]
    for each in x.operands:
        layout = f">BBBIQ{len(each.strides)}Q"
        parts.append(struct.pack(layout, each.source, each.dtype, each.bundle, each.index, each.offset, *each.strides))
    return b"".join(parts)


def decode_instruction(data: bytes) -> Instruction:
    """Decodes only: whether an instruction is valid depends on the program around it."""
    reader = _Reader(data)
    instruction = reader.instruction()
    reader.finish()
    return instruction


def encode_program(program: Program) -> bytes:
    def listed(instructions: Sequence[Instruction]) -> bytes:
        return _listed([encode_instruction(instruction) for instruction in instructions])

    signatures = encode_signature(program.state) + encode_signature(program.inputs)
    return signatures + listed(program.body) + _listed([listed(bundle) for bundle in program.results])


def decode_program(data: bytes) -> Program:
    """Decodes and validates, so that no invalid program exists past this point."""
    reader = _Reader(data)
    state, inputs = reader.signature(MAX_RESULT_BUNDLES), reader.signature(MAX_INPUT_BUNDLES)
    body = reader.listed(reader.instruction, MAX_INSTRUCTIONS)
    results = reader.listed(lambda: reader.listed(reader.instruction, MAX_BUNDLE_TENSORS), MAX_RESULT_BUNDLES)
    reader.finish()
    program = Program(state, inputs, body, results)
    validate(program)
    return program


def encode_bundles(bundles: Bundles) -> bytes:
    return b"".join(bundle_parts(bundles))


def bundle_parts(bundles: Bundles) -> list[bytes | memoryview]:
    """The encoding in pieces that share the tensors' memory."""
    return [encode_signature(signature_of(bundles)), *(raw_bytes(array) for bundle in bundles for array in bundle)]


def decode_bundles(data: bytes | memoryview, max_bundles: int = MAX_INPUT_BUNDLES) -> Bundles:
    reader = _Reader(data)
    bundles = [[reader.array(spec) for spec in bundle] for bundle in reader.signature(max_bundles)]
    reader.finish()
    return bundles


def _listed(items: Sequence[bytes]) -> bytes:
    return struct.pack(">I", len(items)) + b"".join(items)


class _Reader:
    """Allocates only for bytes that are really there."""

    def __init__(self, data: bytes | memoryview) -> None:
        self._data, self._at = memoryview(data), 0

    def take(self, size_bytes: int) -> memoryview:
        start, self._at = self._at, self._at + size_bytes
        if self._at > len(self._data):
            raise MalformedError("the data ends too early")
        return self._data[start : self._at]

    def finish(self) -> None:
        if self._at < len(self._data):
            raise MalformedError("the data goes on past its end")

    def numbers(self, layout: str) -> tuple[int, ...]:
        return struct.unpack(layout, self.take(struct.calcsize(layout)))

    def listed(self, item: Callable[[], T], limit: int) -> tuple[T, ...]:
        (count,) = self.numbers(">I")
        if count > limit:
            raise MalformedError(f"a list has {count} entries, and the limit is {limit}")
        return tuple(item() for _ in range(count))

    def spec(self) -> Spec:
        dtype, rank = self.numbers(">BB")
        if rank > MAX_RANK:
            raise MalformedError(f"a tensor has {rank} axes, and the limit is {MAX_RANK}")
        spec = Spec(_member(DType, dtype), self.numbers(f">{rank}Q"))
        if not 0 < spec.count <= MAX_ELEMENTS:
            raise MalformedError("a tensor must have 1 to 2^40 elements")
        return spec

    def signature(self, max_bundles: int) -> Signature:
        return self.listed(lambda: self.listed(self.spec, MAX_BUNDLE_TENSORS), max_bundles)

    def array(self, spec: Spec) -> Array:
        # The copy is aligned, which a view into the stored bytes would not be.
        return np.frombuffer(self.take(spec.size_bytes), spec.dtype.numpy).reshape(spec.shape).copy()

    def instruction(self) -> Instruction:
        # Layers repeat one another, so most heads have been decoded before.
        rank = self._data[self._at + 1] if self._at + 1 < len(self._data) else 0
        op, spec, arity, axis, extent, pitch = _head(bytes(self.take(_HEAD_BYTES + 8 * min(rank, MAX_RANK))))
        layout = _OPERAND_LAYOUTS[rank]
        operands = [
            Operand(_member(OperandSource, x[0]), _member(DType, x[1]), x[2], x[3], x[4], x[5:])
            for x in layout.iter_unpack(self.take(arity * layout.size))
        ]
        return Instruction(op, spec.dtype, spec.shape, tuple(operands), axis, extent, pitch)


@lru_cache(maxsize=1 << 12)
def _head(data: bytes) -> tuple[Op, Spec, int, int, int, int]:
    """An instruction up to its operands."""
    reader = _Reader(data)
    spec = reader.spec()
    op, arity, axis, extent, pitch = reader.numbers(">BBBQQ")
    if arity > MAX_OPERANDS:
        raise MalformedError(f"an instruction has {arity} operands, and the limit is {MAX_OPERANDS}")
    return _member(Op, op), spec, arity, axis, extent, pitch


@cache
def _member(kind: type[E], code: int) -> E:
    try:
        return kind(code)
    except ValueError:
        raise MalformedError(f"{code} is not a known {kind.__name__}") from None
