"""Builds Merkle proofs of the operand elements behind a disputed element, for contracts/referee/Evidence.sol."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from assay_engine.commitments import chunk_hashes, list_root, tensor_roots
from assay_engine.encoding import encode_spec
from assay_engine.isa import REDUCTIONS, Instruction, Op, Operand, OperandSource
from assay_engine.merkle import CHUNK_BYTES, Root, Tree
from assay_engine.tensor import Array, Bundles, Spec, raw_bytes

PROOFS_ABI = "(bytes,bytes,bytes32[],uint256,bytes32[],uint256,bytes32[])[]"


class OperandProof(NamedTuple):
    spec: bytes = b""
    chunks: bytes = b""
    chunk_path: Sequence[Root] = ()
    tensors: int = 0
    tensor_path: Sequence[Root] = ()
    bundles: int = 0
    bundle_path: Sequence[Root] = ()


@dataclass(frozen=True)
class Commitments:
    """The roots of every tensor that one step can read."""

    trace: Sequence[Root]
    state: Sequence[Sequence[Root]]
    inputs: Sequence[Sequence[Root]]

    @staticmethod
    def of(trace: Sequence[Root], state: Bundles, inputs: Bundles) -> "Commitments":
        return Commitments(trace, list(map(tensor_roots, state)), list(map(tensor_roots, inputs)))

    @property
    def roots(self) -> tuple[Root, Root, Root]:
        state, inputs = (list_root([list_root(bundle) for bundle in each]) for each in (self.state, self.inputs))
        return list_root(self.trace), state, inputs


def prove_operands(
    instruction: Instruction, tensors: Sequence[Array], element: int, commitments: Commitments
) -> list[OperandProof]:
    """One proof for each operand. It is empty for a literal, and for an operand that this element does not read."""
    reads = _reads(instruction, tensors, element)
    return [
        _prove(operand, tensors[position], reads[position], commitments)
        if position in reads and operand.source is not OperandSource.LITERAL
        else OperandProof()
        for position, operand in enumerate(instruction.operands)
    ]


def _reads(instruction: Instruction, tensors: Sequence[Array], element: int) -> dict[int, range]:
    """The elements that the referee will ask for, by operand."""
    coordinates = [int(each) for each in np.unravel_index(element, instruction.shape)]

    def run(position: int, count: int = 1, shift: int = 0) -> dict[int, range]:
        operand = instruction.operands[position]
        first = operand.offset + shift + sum(c * s for c, s in zip(coordinates, operand.strides, strict=True))
        return {position: range(first, first + count)}

    def value(position: int) -> int:
        is_literal = instruction.operands[position].source is OperandSource.LITERAL
        return int(tensors[position].flat[0 if is_literal else run(position)[position].start])

    if instruction.op is Op.SELECT:
        return run(0) | run(1 if value(0) else 2)
    if instruction.op is Op.GATHER:
        return run(1) | (run(0, shift=value(1) * instruction.pitch) if 0 <= value(1) < instruction.extent else {})
    if instruction.op is Op.UPDATE:
        is_patched = 0 <= coordinates[instruction.axis] - value(2) < instruction.extent
        shift = -value(2) * instruction.operands[1].strides[instruction.axis]
        return run(2) | (run(1, shift=shift) if is_patched else run(0))
    count = instruction.extent if instruction.op in REDUCTIONS else 1
    return {position: run(position, count)[position] for position in range(len(instruction.operands))}


def _prove(operand: Operand, tensor: Array, elements: range, commitments: Commitments) -> OperandProof:
    first, end = elements.start * tensor.itemsize // CHUNK_BYTES, -(-elements.stop * tensor.itemsize // CHUNK_BYTES)
    chunks = bytes(raw_bytes(tensor)[first * CHUNK_BYTES : end * CHUNK_BYTES])
    in_tensor = encode_spec(Spec.of(tensor)), chunks, Tree(chunk_hashes(tensor)).proof(first, end - first)
    if operand.source is OperandSource.TRACE:
        return OperandProof(*in_tensor, len(commitments.trace), Tree(commitments.trace).proof(operand.index))
    bundles = commitments.state if operand.source is OperandSource.STATE else commitments.inputs
    bundle = bundles[operand.bundle]
    bundle_path = Tree([list_root(each) for each in bundles]).proof(operand.bundle)
    return OperandProof(*in_tensor, len(bundle), Tree(bundle).proof(operand.index), len(bundles), bundle_path)
