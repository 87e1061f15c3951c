"""Measures the costliest fraud proofs: the longest reductions, over operands with the longest Merkle proofs."""

from hashlib import sha256

from assay_engine.encoding import encode_instruction, encode_spec
from assay_engine.isa import MAX_ELEMENTS, Instruction, Op, Operand, OperandSource, max_run
from assay_engine.merkle import CHUNK_BYTES, Root, leaf_hash
from assay_engine.tensor import DType, Spec
from assay_engine.validation import MAX_BUNDLE_TENSORS, MAX_INPUT_BUNDLES, TYPINGS
from assay_protocol.chain import Call, Chain
from assay_protocol.evidence import OperandProof

_SIBLING = Root(b"\xab" * 32)
_SHAPE = (32,) * 8
# Every key matches the element's coordinate, so a scatter-add reads every value too.
_KEY = 0x01010101


def referee_gas(chain: Chain) -> dict[str, int]:
    reductions = [(op, typing) for op in (Op.SUM, Op.MAX, Op.DOT, Op.SCATTER_ADD) for typing in TYPINGS[op]]
    return {
        f"{op.name} of {typing[1].name} to {typing[0].name}".lower(): _worst(chain, op, typing)
        for op, typing in reductions
    }


def _worst(chain: Chain, op: Op, typing: tuple[DType, ...]) -> int:
    operand, proof, root = _deepest_operand(typing[1])
    arity, shape = len(typing) - 1, (_KEY + 1, *(2,) * 7)
    instruction = Instruction(op, typing[0], shape, (operand,) * arity, extent=max_run(typing[1]))
    arguments = encode_instruction(instruction), instruction.count - 1, (root,) * 3, [proof] * arity
    return int(chain.request("eth_estimateGas", chain.encode(Call("Referee", "recompute", arguments))), 16)


def _deepest_operand(dtype: DType) -> tuple[Operand, OperandProof, Root]:
    """Makes the operand with the longest proof: a run across the middle of the largest tensor, in the longest lists.

    Such a run needs two Merkle paths all the way up.
    """
    spec, offset = Spec(dtype, _SHAPE), MAX_ELEMENTS // 2 - 1
    chunk = _KEY.to_bytes(4, "little") * (CHUNK_BYTES // 4)
    chunks = [chunk] * (1 + -(-max_run(dtype) * dtype.size_bytes // CHUNK_BYTES))
    first = offset * dtype.size_bytes // CHUNK_BYTES
    top, chunk_path = _made_up_tree(list(map(leaf_hash, chunks)), first, spec.size_bytes // CHUNK_BYTES)
    bundle, tensor_path = _made_up_list(_hash(b"\x03" + encode_spec(spec) + top), MAX_BUNDLE_TENSORS)
    root, bundle_path = _made_up_list(bundle, MAX_INPUT_BUNDLES)
    paths = chunk_path, MAX_BUNDLE_TENSORS, tensor_path, MAX_INPUT_BUNDLES, bundle_path
    proof = OperandProof(encode_spec(spec), b"".join(chunks), *paths)
    return Operand(OperandSource.INPUT, dtype, 0, 0, offset, (0,) * 8), proof, root


def _made_up_list(entry: Root, count: int) -> tuple[Root, list[Root]]:
    top, path = _made_up_tree([entry], 0, count)
    return _hash(b"\x02" + count.to_bytes(8, "big") + top), path


def _made_up_tree(nodes: list[Root], first: int, count: int) -> tuple[Root, list[Root]]:
    """Returns the root of a tree whose other nodes are made up, and the proof of these leaves in it."""
    path: list[Root] = []
    while count > 1:
        if first % 2:
            nodes, first, path = [_SIBLING, *nodes], first - 1, [*path, _SIBLING]
        if len(nodes) % 2:
            nodes, path = [*nodes, _SIBLING], [*path, _SIBLING]
        nodes = [_hash(b"\x01" + left + right) for left, right in zip(nodes[::2], nodes[1::2], strict=True)]
        first, count = first // 2, (count + 1) // 2
    return nodes[0], path


def _hash(data: bytes) -> Root:
    return Root(sha256(data).digest())
