"""The plain bytes of tensors and programs. Fields are big-endian, and elements little-endian."""

import struct
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import TypeVar

import numpy as np

from assay_engine.errors import MalformedError
from assay_engine.isa import MAX_ELEMENTS, MAX_RANK, Instruction, Op, Operand, Source
from assay_engine.program import Program
from assay_engine.tensor import Array, Bundles, DType, Signature, Spec, raw_bytes, signature_of
from assay_engine.validation import MAX_BUNDLE_TENSORS, MAX_INPUT_BUNDLES, MAX_INSTRUCTIONS, validate

T = TypeVar("T")
E = TypeVar("E", bound=IntEnum)


def encode_spec(spec: Spec) -> bytes:
    return struct.pack(f">BB{len(spec.shape)}Q", spec.dtype, len(spec.shape), *spec.shape)


def encode_signature(signature: Signature) -> bytes:
    return _listed([_listed([encode_spec(spec) for spec in bundle]) for bundle in signature])


def encode_instruction(instruction: Instruction) -> bytes:
    fields = (instruction.op, len(instruction.operands), instruction.axis, instruction.extent, instruction.pitch)
    parts = [encode_spec(instruction.spec), struct.pack(">BBBQQ", *fields)]
    for operand in instruction.operands:
        place = (operand.source, operand.dtype, operand.bundle, operand.index, operand.offset)
        parts.append(struct.pack(f">BBBIQ{len(operand.strides)}Q", *place, *operand.strides))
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
    state, inputs = reader.signature(), reader.signature()
    body = reader.listed(reader.instruction, MAX_INSTRUCTIONS)
    results = reader.listed(lambda: reader.listed(reader.instruction, MAX_BUNDLE_TENSORS), MAX_INPUT_BUNDLES)
    reader.finish()
    program = Program(state, inputs, body, results)
    validate(program)
    return program


def encode_bundles(bundles: Bundles) -> bytes:
    elements = [raw_bytes(array) for bundle in bundles for array in bundle]
    return b"".join([encode_signature(signature_of(bundles)), *elements])


def decode_bundles(data: bytes) -> Bundles:
    reader = _Reader(data)
    bundles = [[reader.array(spec) for spec in bundle] for bundle in reader.signature()]
    reader.finish()
    return bundles


def _listed(items: Sequence[bytes]) -> bytes:
    return struct.pack(">I", len(items)) + b"".join(items)


class _Reader:
    """Allocates only for bytes that are really there."""

    def __init__(self, data: bytes) -> None:
        self._rest = memoryview(data)

    def take(self, size_bytes: int) -> memoryview:
        if size_bytes > len(self._rest):
            raise MalformedError("the data ends too early")
        taken, self._rest = self._rest[:size_bytes], self._rest[size_bytes:]
        return taken

    def finish(self) -> None:
        if len(self._rest):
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

    def signature(self) -> Signature:
        return self.listed(lambda: self.listed(self.spec, MAX_BUNDLE_TENSORS), MAX_INPUT_BUNDLES)

    def array(self, spec: Spec) -> Array:
        # The copy is aligned, which a view into the stored bytes would not be.
        return np.frombuffer(self.take(spec.size_bytes), spec.dtype.numpy).reshape(spec.shape).copy()

    def instruction(self) -> Instruction:
        spec = self.spec()
        op, arity, axis, extent, pitch = self.numbers(">BBBQQ")
        operands = tuple(self.operand(len(spec.shape)) for _ in range(arity))
        return Instruction(_member(Op, op), spec.dtype, spec.shape, operands, axis, extent, pitch)

    def operand(self, rank: int) -> Operand:
        source, dtype, bundle, index, offset, *strides = self.numbers(f">BBBIQ{rank}Q")
        return Operand(_member(Source, source), _member(DType, dtype), bundle, index, offset, tuple(strides))


def _member(kind: type[E], code: int) -> E:
    try:
        return kind(code)
    except ValueError:
        raise MalformedError(f"{code} is not a known {kind.__name__}") from None
