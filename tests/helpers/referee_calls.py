"""Asks the deployed referee to recompute elements, many to a request."""

import eth_abi
import requests
from eth_utils import keccak

from assay_engine.encoding import encode_instruction
from assay_protocol.evidence import PROOFS_ABI

_TYPES = ["bytes", "uint256", "(bytes32,bytes32,bytes32)", PROOFS_ABI]
_SELECTOR = keccak(text=f"recompute({','.join(_TYPES)})")[:4]


def transaction(network, instruction, element, roots, proofs):
    data = _SELECTOR + eth_abi.encode(_TYPES, [encode_instruction(instruction), element, roots, proofs])
    return {"to": network.chain.deployment.address("Referee"), "data": f"0x{data.hex()}"}


def recompute(network, questions):
    """The bits for each (instruction, element, roots, proofs), or None where the referee reverts."""
    batch = [
        {"jsonrpc": "2.0", "id": number, "method": "eth_call", "params": [transaction(network, *question), "latest"]}
        for number, question in enumerate(questions)
    ]
    replies = []
    for start in range(0, len(batch), 50):
        replies += requests.post(network.rpc_url, json=batch[start : start + 50], timeout=120).json()
    return [int(each["result"], 16) if "result" in each else None for each in sorted(replies, key=lambda r: r["id"])]


def bits_of(array):
    return array.reshape(-1).view(f"u{array.itemsize}").tolist()
