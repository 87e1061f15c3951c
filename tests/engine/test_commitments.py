from dataclasses import replace
from hashlib import sha256

import numpy as np
import pytest

from assay_engine.commitments import bundle_root, list_root, program_root, state_root, tensor_root
from assay_engine.encoding import encode_instruction, encode_signature
from assay_engine.isa import Instruction, Op
from assay_engine.merkle import Tree, fold, leaf_hash
from assay_engine.program import Program
from assay_engine.tensor import DType, Spec


def digest(*parts):
    return sha256(b"".join(parts)).digest()


def leaves_of(count):
    return [leaf_hash(bytes([each])) for each in range(count)]


def top(leaves):
    """The same tree from the top down: the left subtree is the largest whole one."""
    if len(leaves) == 1:
        return leaves[0]
    split = 1 << (len(leaves) - 1).bit_length() - 1
    return digest(b"\x01", top(leaves[:split]), top(leaves[split:]))


def climb(nodes, first, count, proof):
    """A verifier, which knows only a range of leaves, their place and their proof."""
    proof = list(proof)
    while count > 1:
        if first % 2:
            nodes, first = [proof.pop(0), *nodes], first - 1
        if len(nodes) % 2 and first + len(nodes) < count:
            nodes = [*nodes, proof.pop(0)]
        nodes, first, count = [top(nodes[at : at + 2]) for at in range(0, len(nodes), 2)], first // 2, -(-count // 2)
    assert proof == []
    return nodes[0]


@pytest.mark.parametrize("size", range(1, 34))
def test_every_range_of_leaves_proves_against_the_top(size):
    leaves = leaves_of(size)
    tree = Tree(leaves)
    assert tree.top == fold(leaves) == top(leaves)
    for first in range(size):
        for stop in range(first + 1, size + 1):
            assert climb(leaves[first:stop], first, size, tree.proof(first, stop - first)) == tree.top
        assert climb([leaf_hash(b"forged")], first, size, tree.proof(first)) != tree.top


@pytest.mark.parametrize("size", range(1, 34))
def test_subtrees_are_the_tops_of_aligned_spans(size):
    leaves = leaves_of(size)
    for span in (1, 2, 4, 16, 256):
        for start in range(0, size, span):
            for count in {1, size - start}:
                expected = [top(leaves[at : at + span]) for at in range(start, start + count, span)]
                assert Tree(leaves).subtrees(start, count, span) == expected


def test_the_empty_tree_has_a_top_that_no_leaf_has():
    assert Tree([]).top == fold([]) == digest() != leaf_hash(b"")


def test_tensor_and_list_roots_are_built_as_documented():
    array = np.arange(600, dtype=np.int32).reshape(2, 300)
    chunks = [digest(b"\x00", array.tobytes()[start : start + 1024]) for start in (0, 1024, 2048)]
    tensor = digest(b"\x03", bytes.fromhex("02 02 0000000000000002 000000000000012c"), top(chunks))
    bundle = digest(b"\x02", (2).to_bytes(8), top([tensor, tensor]))

    assert tensor_root(array) == tensor_root(np.asfortranarray(array)) == tensor
    assert bundle_root([array, array]) == bundle
    assert state_root([[array, array]]) == digest(b"\x02", (1).to_bytes(8), bundle)


def test_the_same_bytes_have_another_root_under_any_other_type_or_shape():
    data = np.zeros(8, np.int8)
    views = [data.view(dtype.numpy) for dtype in DType]
    views += [data.reshape(2, 4), data.reshape(4, 2), data.reshape(1, 8), data.view(np.int64).reshape(())]
    assert len({tensor_root(each) for each in views}) == len(views)


def test_a_root_binds_every_chunk_and_the_sign_of_zero():
    roots = {tensor_root(np.zeros(700, np.float32))}
    for position in (0, 255, 256, 511, 512, 699):
        roots.add(tensor_root(np.where(np.arange(700) == position, np.float32(-0.0), np.float32(0.0))))
    assert len(roots) == 7


def test_a_root_binds_order_and_grouping():
    a, b = np.array(1, np.int8), np.array(2, np.int8)
    pair = [tensor_root(a), tensor_root(b)]
    roots = [state_root([[a, b]]), state_root([[b, a]]), state_root([[a], [b]]), state_root([]), state_root([[]])]
    roots += [list_root(pair), list_root([fold(pair)]), fold(pair)]
    assert len(set(roots)) == len(roots)


A, B = (Instruction(Op.IOTA, DType.I32, (size,), ()) for size in (1, 2))
SIGNATURE = ((Spec(DType.F32, (3,)),),)
PROGRAM = Program(SIGNATURE, (), (A, A), ((A, B),))


def test_a_program_root_is_built_as_documented():
    signature = digest(b"\x00", encode_signature(SIGNATURE), encode_signature(()))
    instructions = top([digest(b"\x00", encode_instruction(each)) for each in (A, A, A, B)])
    assert program_root(PROGRAM) == digest(b"\x04", signature, instructions, (2).to_bytes(32), (2).to_bytes(32))


@pytest.mark.parametrize(
    "change",
    [
        {"state": (), "inputs": SIGNATURE},
        {"state": ((Spec(DType.I32, (3,)),),)},
        {"body": (A, B)},
        {"body": (A,), "results": ((A, A, B),)},
        {"results": ((A,), (B,))},
    ],
)
def test_a_program_root_binds_its_signature_instructions_and_their_grouping(change):
    assert program_root(replace(PROGRAM, **change)) != program_root(PROGRAM)
