"""Sends JSON-RPC requests to a chain, counts them, and checks their replies."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from eth_abi.exceptions import DecodingError
from web3 import Web3
from web3.exceptions import Web3Exception
from web3.types import RPCEndpoint

from assay_protocol.abi import checksummed
from assay_protocol.chain_types import Block, Header, Receipt
from assay_protocol.claims import Address
from assay_protocol.errors import ChainError, ExecutionError, RefusalError
from assay_protocol.failover import TIMEOUT_S, Failover, RpcRequest
from assay_protocol.rpc_errors import is_indexing, is_revert, lacks_block, revert_data

T = TypeVar("T")

MALFORMED = (LookupError, TypeError, ValueError, AttributeError, OverflowError, DecodingError)
"""What reading a value of the wrong shape can raise."""
_TRIES = 4


class NoBatchError(ChainError):
    """The endpoint takes requests only one at a time."""


class LagError(RefusalError):
    """An RPC server lacks a block that another has shown. The next request may reach one that has it."""


def connect(*urls: str, timeout_s: float = TIMEOUT_S) -> Web3:
    """The first URL is preferred, and the others are fallbacks. Nothing is sent until the first request."""
    return Web3(Failover(urls, timeout_s), middleware=[])


def request(web3: Web3, method: str, *parameters: Any) -> Any:
    return Rpc(web3).request(method, *parameters)


class Rpc:
    def __init__(self, web3: Web3, chain_id: int | None = None) -> None:
        self.web3, self._chain_id = web3, chain_id
        self.calls: Counter[str] = Counter()
        """The number of requests by method. Each member of a batch counts, and a retry does not."""
        self._head: tuple[Header, float] | None = None

    def request(self, method: str, *parameters: Any) -> Any:
        return self.ask(lambda result: result, method, *parameters)

    def ask(self, parse: Callable[[Any], T], method: str, *parameters: Any) -> T:
        return self.ask_together(parse, [(method, parameters)])

    def ask_together(self, parse: Callable[..., T], requests: Sequence[RpcRequest]) -> T:
        """`parse` takes the results in order. They come from one endpoint, in one reply."""
        for tries_left in reversed(range(_TRIES)):
            self.calls.update(method for method, _ in requests)
            replies = self._exchange(requests)
            if len(replies) < len(requests):
                raise NoBatchError("the endpoint refused a batch of requests")
            try:
                return parse(*_results([method for method, _ in requests], replies))
            except LagError:
                if not tries_left:
                    raise
            except MALFORMED:
                if not (isinstance(self.web3.provider, Failover) and self.web3.provider.report_malformed_reply()):
                    break
        raise ChainError(f"{requests[0][0]} failed: the reply was malformed")

    def tell_fallbacks(self, method: str, *parameters: Any) -> None:
        if isinstance(self.web3.provider, Failover):
            self.web3.provider.tell_others((method, parameters), self._chain_id)

    def head(self, max_age_s: float = 0) -> Header:
        if self._head is None or time.monotonic() - self._head[1] >= max_age_s:
            self._head = self.ask(header_of, "eth_getBlockByNumber", "latest", False), time.monotonic()
        return self._head[0]

    def header(self, number: int) -> Header | None:
        return self.ask(lambda found: header_at(number, found), "eth_getBlockByNumber", hex(number), False)

    def known_header(self, number: int) -> Header:
        return self.ask(lambda found: known_header(number, found), "eth_getBlockByNumber", hex(number), False)

    def block(self, number: int | None = None) -> Block:
        return (self.head() if number is None else self.known_header(number)).block

    def receipt(self, transaction: bytes) -> Receipt | None:
        return self.ask(_receipt_of, "eth_getTransactionReceipt", f"0x{transaction.hex()}")

    def nonce(self, address: str, block: int | str) -> int:
        return self.ask(quantity, "eth_getTransactionCount", address, hex(block) if isinstance(block, int) else block)

    def _exchange(self, requests: Sequence[RpcRequest]) -> list[Any]:
        provider = self.web3.provider
        if isinstance(provider, Failover):
            return provider.exchange(requests, self._chain_id)
        try:
            return [provider.make_request(RPCEndpoint(method), parameters) for method, parameters in requests]
        except (Web3Exception, OSError, ValueError) as error:
            raise ChainError(f"{requests[0][0]} failed: {type(error).__name__}") from None


def quantity(text: Any) -> int:
    if not text.startswith("0x") or len(text) > 66:
        raise ValueError("not a quantity")
    return int(text, 16)


def bytes_of(text: Any, size: int | None = None) -> bytes:
    found = bytes.fromhex(text[2:])
    if not text.startswith("0x") or size not in (None, len(found)):
        raise ValueError("not the bytes that were expected")
    return found


def header_of(found: Any) -> Header:
    block = Block(quantity(found["number"]), bytes_of(found["hash"], 32), quantity(found["timestamp"]))
    base_fee_wei = None if found.get("baseFeePerGas") is None else quantity(found["baseFeePerGas"])
    return Header(block, bytes_of(found["parentHash"], 32), base_fee_wei, found.get("transactions") == [])


def header_at(number: int, found: Any) -> Header | None:
    if found is None:
        return None
    if (header := header_of(found)).block.number != number:
        raise ValueError("another block")
    return header


def known_header(number: int, found: Any) -> Header:
    if (header := header_at(number, found)) is None:
        raise LagError(f"the chain has no block {number}")
    return header


def _receipt_of(found: Any) -> Receipt | None:
    # Some chains give a receipt before its block is complete, with no hash or one of zeros.
    if found is None or found["blockHash"] is None or not any(block_hash := bytes_of(found["blockHash"], 32)):
        return None
    block, gas, status = (quantity(found[key]) for key in ("blockNumber", "gasUsed", "status"))
    created = Address(checksummed(found["contractAddress"])) if found.get("contractAddress") else None
    cost_wei = _cost_wei(found, gas)
    return Receipt(bytes_of(found["transactionHash"], 32), block, gas, bool(status), created, block_hash, cost_wei)


def _cost_wei(receipt: Any, gas: int) -> int:
    keys = "effectiveGasPrice", "l1Fee", "operatorFeeScalar", "operatorFeeConstant"
    price_wei, l1_wei, scalar, constant_wei = (quantity(receipt.get(key) or "0x0") for key in keys)
    # The OP Stack's Jovian upgrade, which added this field, changed the scalar's unit.
    operator_wei = gas * scalar * 100 if "daFootprintGasScalar" in receipt else gas * scalar // 10**6
    return gas * price_wei + l1_wei + operator_wei + constant_wei


def _results(methods: Sequence[str], replies: Sequence[Any]) -> list[Any]:
    pairs = list(zip(methods, replies, strict=True))
    # Some refuse a range past their head in the words that others use for one that is too wide.
    is_behind = any(method == "eth_getBlockByNumber" and each.get("result", ...) is None for method, each in pairs)
    return [_result(method, reply, is_behind) for method, reply in pairs]


def _result(method: str, reply: Any, is_behind: bool) -> Any:
    if not (failure := reply.get("error")):
        return reply["result"]
    if method in ("eth_getTransactionReceipt", "eth_getTransactionByHash") and is_indexing(failure):
        return None
    message = f"{method} failed: {str(failure.get('message'))[:200]!r}"
    if is_revert(failure):
        raise ExecutionError(message, bytes_of(revert_data(failure)))
    raise (LagError if is_behind or lacks_block(failure) else RefusalError)(message)
