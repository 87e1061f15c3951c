import tomllib
from hashlib import sha256
from pathlib import Path

import pytest

from assay.localnet.artifacts import SETTINGS
from assay_engine.encoding import encode_spec
from assay_engine.isa import MAX_ELEMENTS, Instruction, Op, Operand, Source, max_run
from assay_engine.merkle import CHUNK_BYTES, leaf_hash
from assay_engine.tensor import Spec
from assay_engine.validation import MAX_BUNDLE_TENSORS, MAX_INPUT_BUNDLES, TYPINGS
from assay_protocol.evidence import OperandProof
from referee_calls import transaction

SIBLING = b"\xab" * 32
SHAPE = (32,) * 8


def climb(nodes, first, count):
    """The top of a tree whose other nodes are made up, and the proof of these leaves in it."""
    path = []
    while count > 1:
        if first % 2:
            nodes, first, path = [SIBLING, *nodes], first - 1, [*path, SIBLING]
        if len(nodes) % 2:
            nodes, path = [*nodes, SIBLING], [*path, SIBLING]
        nodes = [sha256(b"\x01" + left + right).digest() for left, right in zip(nodes[::2], nodes[1::2], strict=True)]
        first, count = first // 2, (count + 1) // 2
    return nodes[0], path


def listed(entry, count):
    top, path = climb([entry], 0, count)
    return sha256(b"\x02" + count.to_bytes(8, "big") + top).digest(), path


def deepest_operand(dtype, extent, filler):
    """A run across the middle of the largest tensor, in the longest lists. It needs two paths all the way up."""
    spec, offset = Spec(dtype, SHAPE), MAX_ELEMENTS // 2 - 1
    first = offset * dtype.size_bytes // CHUNK_BYTES
    chunks = [filler * (CHUNK_BYTES // len(filler))] * (1 + -(-extent * dtype.size_bytes // CHUNK_BYTES))
    top, chunk_path = climb(list(map(leaf_hash, chunks)), first, spec.size_bytes // CHUNK_BYTES)
    bundle, tensor_path = listed(sha256(b"\x03" + encode_spec(spec) + top).digest(), MAX_BUNDLE_TENSORS)
    root, bundle_path = listed(bundle, MAX_INPUT_BUNDLES)
    paths = (chunk_path, MAX_BUNDLE_TENSORS, tensor_path, MAX_INPUT_BUNDLES, bundle_path)
    return (
        Operand(Source.INPUT, dtype, 0, 0, offset, (0,) * 8),
        OperandProof(encode_spec(spec), b"".join(chunks), *paths),
        root,
    )


@pytest.mark.parametrize(
    ("op", "typing"), [(op, typing) for op in (Op.SUM, Op.MAX, Op.DOT, Op.SCATTER_ADD) for typing in TYPINGS[op]]
)
def test_the_referees_worst_case_takes_under_a_million_gas(network, op, typing):
    # Every key matches the element's coordinate, so a scatter-add reads every value too.
    key = 0x01010101
    operand, proof, root = deepest_operand(typing[1], max_run(typing[1]), key.to_bytes(4, "little"))
    arity, shape = len(typing) - 1, (key + 1, *(2,) * 7)
    instruction = Instruction(op, typing[0], shape, (operand,) * arity, extent=max_run(typing[1]))
    call = transaction(network, instruction, instruction.count - 1, (root,) * 3, [proof] * arity)

    gas = network.chain.web3.eth.estimate_gas(call)
    print(f"{op.name} of {typing[1].name}: {gas:,} gas")
    assert gas < 1_000_000


def test_each_contract_fits_the_size_limit(network):
    sizes = {
        name: len(network.chain.web3.eth.get_code(c.address)) for name, c in network.chain.deployment.contracts.items()
    }
    print(sizes)
    assert all(0 < size <= 24 * 1024 for size in sizes.values())


def test_forge_tests_the_same_code_that_is_deployed():
    forge = tomllib.loads((Path(__file__).parents[1] / "foundry.toml").read_text())["profile"]["default"]
    optimizer = {"enabled": forge["optimizer"], "runs": forge["optimizer_runs"]}
    assert {"evmVersion": forge["evm_version"], "viaIR": forge["via_ir"], "optimizer": optimizer} == SETTINGS
