"""A deployment of the contracts, behind calls, transactions and events."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

import eth_abi
import requests
from eth_abi.exceptions import DecodingError
from eth_account.signers.local import LocalAccount
from eth_typing import ChecksumAddress
from eth_utils.abi import event_abi_to_log_topic, function_abi_to_4byte_selector, get_abi_input_types
from pydantic import BaseModel
from web3 import HTTPProvider, Web3
from web3.contract.contract import ContractFunction
from web3.exceptions import ContractCustomError, ContractLogicError, Web3Exception
from web3.types import BlockIdentifier, TxParams, TxReceipt, Wei

from assay_protocol.errors import ChainError, RevertError
from assay_protocol.statements import Address

ContractName = Literal["Token", "Vault", "Market", "Audits", "Disputes", "Referee"]

MAX_GAS = 1 << 24
_RPC_TIMEOUT_S = 30
_RECEIPT_TIMEOUT_S = 120


class Deployed(BaseModel):
    address: Address
    abi: list[Any]


class Deployment(BaseModel):
    chain_id: int
    first_block: int
    contracts: dict[ContractName, Deployed]

    def address(self, name: ContractName) -> Address:
        return self.contracts[name].address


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


@dataclass(frozen=True)
class Event:
    name: str
    fields: Mapping[str, Any]
    transaction: bytes


def connect(rpc_url: str) -> Web3:
    provider = HTTPProvider(rpc_url, {"timeout": _RPC_TIMEOUT_S}, exception_retry_configuration=None)
    return Web3(provider, middleware=[])


def transact(web3: Web3, account: LocalAccount, fields: TxParams) -> TxReceipt:
    """Sends a transaction that succeeds in simulation, and waits until it is mined."""
    estimate = web3.eth.estimate_gas({**fields, "from": account.address})
    tip = web3.eth.max_priority_fee
    transaction: dict[str, Any] = {
        **fields,
        "chainId": web3.eth.chain_id,
        "nonce": web3.eth.get_transaction_count(account.address, "pending"),
        # Another transaction may come first and send this one down a dearer path.
        "gas": min(estimate * 3 // 2 + 200_000, MAX_GAS),
        "maxPriorityFeePerGas": tip,
        "maxFeePerGas": Wei(2 * web3.eth.get_block("latest")["baseFeePerGas"] + tip),
    }
    sent = web3.eth.send_raw_transaction(account.sign_transaction(transaction).raw_transaction)
    return web3.eth.wait_for_transaction_receipt(sent, _RECEIPT_TIMEOUT_S, poll_latency=0.01)


class Chain:
    def __init__(self, rpc_url: str, deployment: Deployment) -> None:
        self.web3, self.deployment = connect(rpc_url), deployment
        self._contracts = {
            name: self.web3.eth.contract(Web3.to_checksum_address(each.address), abi=each.abi)
            for name, each in deployment.contracts.items()
        }
        entries = [(name, entry) for name, each in deployment.contracts.items() for entry in each.abi]
        self._errors = {
            function_abi_to_4byte_selector(entry): entry for _, entry in entries if entry["type"] == "error"
        }
        self._events = {
            (self._contracts[name].address, event_abi_to_log_topic(entry)): self._contracts[name].events[entry["name"]]
            for name, entry in entries
            if entry["type"] == "event" and name != "Token"
        }

    def read(self, call: Call, block: BlockIdentifier = "latest") -> Any:
        with self._translating(str(call)):
            return self._bind(call).call(block_identifier=block)

    def send(self, account: LocalAccount, call: Call) -> TxReceipt:
        with self._translating(str(call)):
            contract = self._contracts[call.contract]
            data = contract.encode_abi(call.function, call.arguments)
            receipt = transact(self.web3, account, {"to": contract.address, "data": data})
        if not receipt["status"]:
            raise RevertError(str(call), "Overtaken")
        return receipt

    def block(self, number: BlockIdentifier = "latest") -> Block:
        with self._translating("reading a block"):
            found = self.web3.eth.get_block(number)
        return Block(found["number"], bytes(found["hash"]), found["timestamp"])

    def events(self, first_block: int, last_block: int) -> list[Event]:
        addresses: list[ChecksumAddress] = sorted({address for address, _ in self._events})
        with self._translating("reading events"):
            logs = self.web3.eth.get_logs({"fromBlock": first_block, "toBlock": last_block, "address": addresses})
        decoded = (self._events[log["address"], bytes(log["topics"][0])].process_log(log) for log in logs)
        return [Event(each["event"], each["args"], bytes(each["transactionHash"])) for each in decoded]

    def gas_used(self, transaction: bytes) -> int:
        with self._translating("reading a receipt"):
            return self.web3.eth.get_transaction_receipt(Web3.to_hex(transaction))["gasUsed"]

    def _bind(self, call: Call) -> ContractFunction:
        return self._contracts[call.contract].functions[call.function](*call.arguments)

    def _decode_error(self, text: str) -> tuple[str, tuple[object, ...]]:
        try:
            data = bytes.fromhex(text.removeprefix("0x"))
            entry = self._errors[data[:4]]
            return entry["name"], eth_abi.decode(get_abi_input_types(entry), data[4:])
        except (ValueError, KeyError, DecodingError):
            return "UnknownError", (text[:74],)

    @contextmanager
    def _translating(self, action: str) -> Iterator[None]:
        try:
            yield
        except ContractCustomError as error:
            raise RevertError(action, *self._decode_error(str(error.data))) from error
        except ContractLogicError as error:
            raise RevertError(action, "Error", (error.message,)) from error
        except (Web3Exception, requests.RequestException) as error:
            raise ChainError(f"{action} failed: {error}") from error
