"""Encodes every entry of an update: as f32, or quantised to 8 or 4 bits."""

import operator
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Protocol

from assay.training.methods.parts.tensor_stacks import Stacks
from assay_engine.compiler.bit_packing import pack, unpack
from assay_engine.compiler.graph import Value
from assay_engine.compiler.reductions import magnitude_bits, norm_of_all, total
from assay_engine.compiler.top_k import padded
from assay_engine.tensor import DType, Spec

Wire = Sequence[Value]
"""An update as it is published. A stranger may have written every byte."""

BLOCK = 256


class UpdateCodec(Protocol):
    """What a merge needs in order to read an update's format."""

    bits: int
    """The bits in each value."""

    def norm(self, wire: Wire) -> Value:
        """No less than the L2 norm of what the update can add to a mean, and not finite unless all of that is."""

    def sum(self, wires: Sequence[Wire], factors: Value) -> list[Value]:
        """Tensors that may be added to those of other sums. An update with a factor of 0 is left out."""

    def mean(self, sums: Sequence[Value], count: Value) -> list[Value]:
        """In the shapes of the weights."""


class DenseCodec(UpdateCodec, Protocol):
    def encode(self, tensors: Sequence[Value]) -> list[Value]: ...


def codec_for(specs: Sequence[Spec], bits: int) -> DenseCodec:
    return Float32Codec() if bits == 32 else QuantisedCodec(specs, bits)


def decoded(codec: UpdateCodec, wire: Wire) -> list[Value]:
    one = wire[0].graph.full(1.0, DType.F32)
    return codec.mean(codec.sum([wire], one.expand((1,))), one)


def difference(first: Sequence[Value], second: Sequence[Value]) -> list[Value]:
    return [each - other for each, other in zip(first, second, strict=True)]


def chosen(flag: Value, if_set: Sequence[Value], if_clear: Sequence[Value]) -> list[Value]:
    return [flag.where(*pair) for pair in zip(if_set, if_clear, strict=True)]


def scaled(x: Value, factor: Value) -> Value:
    """A factor of 0 gives zeros, even of a NaN."""
    return factor.equals(0.0).where(0.0, x * factor)


class Float32Codec:
    bits = 32

    def encode(self, tensors: Sequence[Value]) -> list[Value]:
        return list(tensors)

    def norm(self, wire: Wire) -> Value:
        return norm_of_all(wire)

    def sum(self, wires: Sequence[Wire], factors: Value) -> list[Value]:
        return [
            reduce(operator.add, (scaled(part, factors.at(0, lane)) for lane, part in enumerate(parts)))
            for parts in zip(*wires, strict=True)
        ]

    def mean(self, sums: Sequence[Value], count: Value) -> list[Value]:
        return [each / count for each in sums]


class QuantisedCodec:
    """Each block of 256 entries has an f32 step, and each entry is the nearest whole number of steps."""

    def __init__(self, specs: Sequence[Spec], bits: int) -> None:
        self._stacks, self.bits, self._middle = Stacks(specs), bits, 1 << bits - 1

    def encode(self, tensors: Sequence[Value]) -> list[Value]:
        wire = []
        for stack, (count, rows, columns) in zip(self._stacks.stack(tensors), self._stacks.shapes, strict=True):
            size = min(BLOCK, rows * columns)
            flat = padded(stack.reshape((count, rows * columns)), size)
            blocks = flat.reshape((count * flat.shape[1] // size, size))
            step = magnitude_bits(blocks).bitcast() / (self._middle - 1.0)
            wire += [step.at(1, 0), *pack((blocks * (1.0 / step)).to(DType.I32) + self._middle, self.bits)]
        return wire

    def norm(self, wire: Wire) -> Value:
        squares = (
            (total(x.to(DType.I32) * x.to(DType.I32), [1]).to(DType.F32), step) for x, step in self._blocks(wire)
        )
        return norm_of_all([each.sqrt() * step for each, step in squares])

    def sum(self, wires: Sequence[Wire], factors: Value) -> list[Value]:
        return [
            reduce(
                operator.add, (x.to(DType.F32) * scaled(step, factors.at(0, n)) for n, (x, step) in enumerate(parts))
            )
            for parts in zip(*map(self._blocks, wires), strict=True)
        ]

    def mean(self, sums: Sequence[Value], count: Value) -> list[Value]:
        stacks = []
        for blocks, (tensors, rows, columns) in zip(sums, self._stacks.shapes, strict=True):
            flat = (blocks / count).reshape((tensors, blocks.shape[0] * blocks.shape[1] // tensors))
            stacks.append(flat.slice(1, 0, rows * columns))
        return self._stacks.unstack(stacks)

    def _blocks(self, wire: Wire) -> Iterator[tuple[Value, Value]]:
        parts = iter(wire)
        for _, rows, columns in self._stacks.shapes:
            step = next(parts).unsqueeze(1)
            codes = unpack(parts, self.bits, (step.shape[0], min(BLOCK, rows * columns)))
            # As bytes, since every lane's are held from its norm until the sum.
            yield (codes - self._middle).to(DType.I8), step
