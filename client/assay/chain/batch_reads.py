"""Many readings of one block, in few requests."""

from collections.abc import Sequence
from typing import Any

from assay_protocol.chain import Call, Chain

_CALLS_PER_READ = 50


def read_all(chain: Chain, calls: Sequence[Call], block: int) -> list[Any]:
    results: list[Any] = []
    while len(results) < len(calls):
        results += chain.read_some(calls[len(results) :][:_CALLS_PER_READ], block)
    return results
