"""Reads from the chain: many calls in few requests, or the event that a transaction emitted."""

from collections.abc import Mapping, Sequence
from typing import Any

from assay_protocol.chain import Call, Chain
from assay_protocol.chain_types import Receipt
from assay_protocol.errors import ChainError

_CALLS_PER_READ = 50


def read_all(chain: Chain, calls: Sequence[Call], block: int) -> list[Any]:
    results: list[Any] = []
    while len(results) < len(calls):
        results += chain.read_some(calls[len(results) :][:_CALLS_PER_READ], block)
    return results


def emitted(chain: Chain, receipt: Receipt, name: str) -> Mapping[str, Any]:
    """Returns the fields of the transaction's first event of that name."""
    for event in chain.events(receipt.block, receipt.block):
        if (event.name, event.transaction) == (name, receipt.transaction):
            return event.fields
    raise ChainError("the chain has lost that transaction. See how things stand before you send it again")
