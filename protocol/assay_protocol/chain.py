"""A deployment of the contracts, behind calls, transactions and events."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import requests
from eth_account.signers.local import LocalAccount
from web3 import HTTPProvider, Web3
from web3.exceptions import Web3Exception
from web3.types import RPCEndpoint

from assay_protocol.abi import Interface, checksummed, decode_error
from assay_protocol.deployment import ContractName, Deployment
from assay_protocol.errors import ChainError, RevertError
from assay_protocol.statements import Address

MAX_GAS = 1 << 24
_RPC_TIMEOUT_S = 30
_RECEIPT_TIMEOUT_S = 120
_FIRST_POLL_S, _LAST_POLL_S = 0.0005, 1.0
# The calls that put tokens at risk. Each checks a pin, as in contracts/libraries/Branch.sol.
_PINNED = {"fund", "enlist", "resume", "lease", "claim", "expire", "attest", "demand", "seal"}
_PINNED |= {"challenge", "challengeAttestation"}


@dataclass(frozen=True)
class Call:
    contract: ContractName
    function: str
    arguments: tuple[Any, ...] = ()

    def __str__(self) -> str:
        return f"{self.contract}.{self.function}"


@dataclass(frozen=True)
class Block:
    number: int
    hash: bytes
    time: int

    def pin_for(self, call: Call) -> bytes:
        """What to append to a call, so that it reverts on any branch that lacks this block."""
        return self.hash[:11] + bytes([self.number % 256]) if call.function in _PINNED else b""


@dataclass(frozen=True)
class Event:
    name: str
    fields: Mapping[str, Any]
    transaction: bytes


@dataclass(frozen=True)
class Receipt:
    transaction: bytes
    block: int
    gas: int
    succeeded: bool
    created: Address | None


class _ExecutionError(ChainError):
    def __init__(self, message: str, data: bytes) -> None:
        super().__init__(message)
        self.data = data


def connect(rpc_url: str) -> Web3:
    provider = HTTPProvider(rpc_url, {"timeout": _RPC_TIMEOUT_S}, exception_retry_configuration=None)
    return Web3(provider, middleware=[])


def request(web3: Web3, method: str, *parameters: Any) -> Any:
    try:
        reply: Any = web3.provider.make_request(RPCEndpoint(method), parameters)
    except (Web3Exception, requests.RequestException, OSError, ValueError) as error:
        raise ChainError(f"{method} failed: {error}") from error
    if (failure := reply.get("error")) is None:
        return reply.get("result")
    message, data = f"{method} failed: {str(failure.get('message'))[:200]!r}", failure.get("data")
    if failure.get("code") == 3 or "revert" in message:
        raise _ExecutionError(message, _bytes(data) if isinstance(data, str) and data.startswith("0x") else b"")
    raise ChainError(message)


def transact(web3: Web3, account: LocalAccount, chain_id: int, fields: Mapping[str, str], pin: bytes = b"") -> Receipt:
    """Sends a transaction that succeeds in simulation, and waits until it is mined."""
    estimate = int(request(web3, "eth_estimateGas", {**fields, "from": account.address}), 16)
    tip = int(request(web3, "eth_maxPriorityFeePerGas"), 16)
    transaction: dict[str, Any] = {
        **fields,
        # Left out of the simulation, which may run in the very block that it names, and could not read that hash.
        "data": fields["data"] + pin.hex(),
        "chainId": chain_id,
        "nonce": int(request(web3, "eth_getTransactionCount", account.address, "pending"), 16),
        # Another transaction may come first and send this one down a dearer path.
        "gas": min(estimate * 3 // 2 + 200_000, MAX_GAS),
        "maxPriorityFeePerGas": tip,
        "maxFeePerGas": 2 * int(request(web3, "eth_getBlockByNumber", "latest", False)["baseFeePerGas"], 16) + tip,
    }
    sent = request(web3, "eth_sendRawTransaction", account.sign_transaction(transaction).raw_transaction.to_0x_hex())
    deadline, poll_s = time.monotonic() + _RECEIPT_TIMEOUT_S, _FIRST_POLL_S
    while (found := request(web3, "eth_getTransactionReceipt", sent)) is None:
        if time.monotonic() > deadline:
            raise ChainError(f"transaction {sent} was not mined in {_RECEIPT_TIMEOUT_S} s")
        time.sleep(poll_s)
        poll_s = min(1.5 * poll_s, _LAST_POLL_S)
    block, gas, status = (int(found[key], 16) for key in ("blockNumber", "gasUsed", "status"))
    created = Address(checksummed(found["contractAddress"])) if found.get("contractAddress") else None
    return Receipt(_bytes(sent), block, gas, bool(status), created)


class Chain:
    def __init__(self, web3: Web3, deployment: Deployment) -> None:
        self.web3, self.deployment = web3, deployment
        self._interfaces = {name: Interface(each.abi) for name, each in deployment.contracts.items()}
        self._emitters = {
            deployment.address(name).lower(): interface
            for name, interface in self._interfaces.items()
            if name != "Token"
        }

    def request(self, method: str, *parameters: Any) -> Any:
        return request(self.web3, method, *parameters)

    def read(self, call: Call) -> Any:
        try:
            reply = self.request("eth_call", self.encode(call), "latest")
        except _ExecutionError as error:
            raise self._refusal(call, error) from error
        values = self._interfaces[call.contract].functions[call.function].outputs.decode(_bytes(reply))
        return values[0] if len(values) == 1 else values

    def send(self, account: LocalAccount, call: Call, seen: Block | None = None) -> Receipt:
        """`seen` is the block that the call was decided on. It must be among the last 256 when the call is mined."""
        pin = seen.pin_for(call) if seen else b""
        try:
            receipt = transact(self.web3, account, self.deployment.chain_id, self.encode(call), pin)
        except _ExecutionError as error:
            raise self._refusal(call, error) from error
        if not receipt.succeeded:
            raise RevertError(str(call), "Overtaken")
        return receipt

    def encode(self, call: Call) -> dict[str, str]:
        data = self._interfaces[call.contract].encode_call(call.function, call.arguments)
        return {"to": self.deployment.address(call.contract), "data": f"0x{data.hex()}"}

    def block(self, number: int | None = None) -> Block:
        found = self.request("eth_getBlockByNumber", "latest" if number is None else hex(number), False)
        if found is None:
            raise ChainError(f"the chain has no block {number}")
        return Block(int(found["number"], 16), _bytes(found["hash"]), int(found["timestamp"], 16))

    def events(self, first_block: int, last_block: int) -> list[Event]:
        wanted = {"fromBlock": hex(first_block), "toBlock": hex(last_block), "address": list(self._emitters)}
        return [self._event(log) for log in self.request("eth_getLogs", wanted)]

    def gas_used(self, transaction: bytes) -> int:
        return int(self.request("eth_getTransactionReceipt", f"0x{transaction.hex()}")["gasUsed"], 16)

    def _event(self, log: Mapping[str, Any]) -> Event:
        interface = self._emitters[log["address"].lower()]
        name, fields = interface.decode_event([_bytes(topic) for topic in log["topics"]], _bytes(log["data"]))
        return Event(name, fields, _bytes(log["transactionHash"]))

    def _refusal(self, call: Call, error: _ExecutionError) -> RevertError:
        return RevertError(str(call), *decode_error(list(self._interfaces.values()), error.data))


def _bytes(text: str) -> bytes:
    return bytes.fromhex(text[2:])
