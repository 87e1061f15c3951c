"""What a mined transaction says that it made."""

from collections.abc import Mapping
from typing import Any

from assay_protocol.chain import Chain
from assay_protocol.chain_types import Receipt
from assay_protocol.errors import ChainError


def emitted(chain: Chain, receipt: Receipt, name: str) -> Mapping[str, Any]:
    """The fields of its first event of that name."""
    for event in chain.events(receipt.block, receipt.block):
        if (event.name, event.transaction) == (name, receipt.transaction):
            return event.fields
    raise ChainError("the chain has lost that transaction. See how things stand before you send it again")
