"""Reads the deployed contracts, sends transactions to them, and decodes their events."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from eth_account.signers.local import LocalAccount
from web3 import Web3

from assay_protocol.abi import Interface, decode_error
from assay_protocol.blocking_sender import BlockingSender, transact
from assay_protocol.chain_types import Block, Call, Event, Receipt
from assay_protocol.deployment import Deployment
from assay_protocol.errors import ChainError, ExecutionError, RevertError
from assay_protocol.fees import Budget, FeeLimits
from assay_protocol.pending_transactions import UnsignedTransaction
from assay_protocol.rpc import NoBatchError, Rpc, bytes_of, connect, known_header, quantity, request

__all__ = ["Block", "Call", "Chain", "Event", "FeeLimits", "Receipt", "connect", "request", "transact"]


class Chain:
    def __init__(self, web3: Web3, deployment: Deployment, limits: FeeLimits = FeeLimits()) -> None:
        self.web3, self.deployment, self.limits = web3, deployment, limits
        self.rpc = Rpc(web3, deployment.chain_id)
        self.calls = self.rpc.calls
        self._quotes: dict[str, tuple[list[str], Budget]] = {}
        self._interfaces = {name: Interface(each.abi) for name, each in deployment.contracts.items()}
        self._emitters = {
            deployment.address(name).lower(): interface
            for name, interface in self._interfaces.items()
            if name != "Token"
        }

    def request(self, method: str, *parameters: Any) -> Any:
        return self.rpc.request(method, *parameters)

    def read(self, call: Call, block: int | None = None) -> Any:
        tag = "latest" if block is None else hex(block)
        try:
            return self.rpc.ask(lambda reply: self._decode(call, reply), "eth_call", self.encode(call), tag)
        except ExecutionError as error:
            raise self.refusal(call, error.data) from error

    def read_some(self, calls: Sequence[Call], block: int) -> list[Any]:
        """The results of all the calls in one batch, or of the first alone where batches are refused."""
        requests = [("eth_call", (self.encode(call), hex(block))) for call in calls]
        try:
            return self.rpc.ask_together(lambda *replies: list(map(self._decode, calls, replies)), requests)
        except NoBatchError:
            return [self.read(calls[0], block)]

    def send(self, account: LocalAccount, call: Call, seen: Block | None = None, nonce: int | None = None) -> Receipt:
        """Sends a call and waits for its confirmations. `seen` is the block that it was decided on, a recent one.

        With a `nonce`, it is sent under that one or not at all.
        """
        unsigned = UnsignedTransaction(self.encode(call), seen.pin_for(call) if seen else b"", call)
        try:
            limits = self.limits_for(account.address, str(call))
            sender = BlockingSender(self.rpc, account, self.deployment.chain_id, unsigned, limits, nonce)
            receipt, returned = sender.wait()
        except ExecutionError as error:
            raise self.refusal(call, error.data) from error
        if not receipt.succeeded:
            raise self.refusal(call, returned, was_mined=True)
        return receipt

    def hold_to_quote(self, address: str, names: Sequence[str], fees_wei: int) -> None:
        """The account's next transactions of these names will cost no more than `fees_wei` in all."""
        self._quotes[address] = list(names), Budget(fees_wei)

    def limits_for(self, address: str, name: str) -> FeeLimits:
        """The limits for the transaction that is sent next. If it was quoted, they include what is left of that."""
        names, budget = self._quotes.get(address, ([], None))
        if name not in names:
            return self.limits
        names.remove(name)
        return replace(self.limits, budget=budget)

    def encode(self, call: Call) -> dict[str, str]:
        data = self._interfaces[call.contract].encode_call(call.function, call.arguments)
        return {"to": call.at or self.deployment.address(call.contract), "data": f"0x{data.hex()}"}

    def refusal(self, call: Call, returned: bytes, was_mined: bool = False) -> RevertError:
        """Decodes revert data into an error. A mined call with no revert data is reported as `Overtaken`."""
        if was_mined and not returned:
            return RevertError(call, "Overtaken", (), was_mined)
        return RevertError(call, *decode_error(list(self._interfaces.values()), returned), was_mined)

    def block(self, number: int | None = None) -> Block:
        return self.rpc.block(number)

    def events(self, first_block: int, last_block: int) -> list[Event]:
        """Reads a short range in one request, from a server that has its last block. Use a `Ledger` for a long one."""
        wanted = self.log_filter(fromBlock=hex(first_block), toBlock=hex(last_block))

        def check(header: Any, logs: Any) -> list[Event]:
            known_header(last_block, header)
            return self.events_of(logs)

        requests = [("eth_getBlockByNumber", (hex(last_block), False)), ("eth_getLogs", (wanted,))]
        try:
            return self.rpc.ask_together(check, requests)
        except NoBatchError:
            return self.rpc.ask(self.events_of, "eth_getLogs", wanted)

    def log_filter(self, **blocks: str) -> dict[str, Any]:
        return {**blocks, "address": list(self._emitters)}

    def events_of(self, logs: Any) -> list[Event]:
        """Decodes logs into events, in the chain's order and without repeats, however an endpoint lists them."""
        if not isinstance(logs, list):
            raise TypeError("not a list of logs")
        placed = {(quantity(log["blockNumber"]), quantity(log["logIndex"])): log for log in logs}
        return [self._event(log) for _, log in sorted(placed.items()) if not log.get("removed")]

    def gas_used(self, transaction: bytes) -> int:
        if (receipt := self.rpc.receipt(transaction)) is None:
            raise ChainError(f"the chain has no transaction 0x{transaction.hex()}")
        return receipt.gas

    def _decode(self, call: Call, reply: Any) -> Any:
        values = self._interfaces[call.contract].functions[call.function].outputs.decode(bytes_of(reply))
        return values[0] if len(values) == 1 else values

    def _event(self, log: Mapping[str, Any]) -> Event:
        interface = self._emitters[log["address"].lower()]
        name, fields = interface.decode_event([bytes_of(topic) for topic in log["topics"]], bytes_of(log["data"]))
        place = quantity(log["blockNumber"]), bytes_of(log["blockHash"], 32)
        return Event(name, fields, bytes_of(log["transactionHash"], 32), *place)
