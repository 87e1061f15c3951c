"""Encodes and decodes a contract's calls, events and errors. It parses the ABI once, where web3 does on every call."""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import eth_abi
from eth_abi.exceptions import DecodingError
from eth_utils.abi import collapse_if_tuple
from eth_utils.address import to_checksum_address
from eth_utils.crypto import keccak

checksummed = lru_cache(maxsize=4096)(to_checksum_address)

_MAX_REASON_BYTES = 200
# Solidity's own two errors are in no ABI. A reason is read as bytes, as it need not be UTF-8.
_ERROR, _PANIC = (keccak(text=each)[:4] for each in ("Error(string)", "Panic(uint256)"))


class Fields:
    def __init__(self, fields: Sequence[Any]) -> None:
        self.names = [each["name"] for each in fields]
        self.types = [collapse_if_tuple(each) for each in fields]

    def decode(self, data: bytes) -> list[Any]:
        values = zip(self.types, eth_abi.decode(self.types, data), strict=True)
        return [_with_checksums(value) if "address" in kind else value for kind, value in values]


class AbiFunction(NamedTuple):
    selector: bytes
    inputs: Fields
    outputs: Fields


class Interface:
    def __init__(self, abi: Sequence[Any]) -> None:
        self.functions: dict[str, AbiFunction] = {}
        self.errors: dict[bytes, tuple[str, Fields]] = {}
        self._events: dict[bytes, tuple[str, Fields, Fields]] = {}
        for entry in (each for each in abi if "name" in each):
            name, inputs = entry["name"], Fields(entry["inputs"])
            digest = keccak(text=f"{name}({','.join(inputs.types)})")
            if entry["type"] == "function":
                self.functions[name] = AbiFunction(digest[:4], inputs, Fields(entry["outputs"]))
            elif entry["type"] == "error":
                self.errors[digest[:4]] = name, inputs
            else:
                topics, data = ([each for each in entry["inputs"] if each["indexed"] is flag] for flag in (True, False))
                self._events[digest] = name, Fields(topics), Fields(data)

    def encode_call(self, name: str, arguments: Sequence[Any]) -> bytes:
        function = self.functions[name]
        return function.selector + eth_abi.encode(function.inputs.types, arguments)

    def decode_event(self, topics: Sequence[bytes], data: bytes) -> tuple[str, dict[str, Any]]:
        name, indexed, rest = self._events[topics[0]]
        values = indexed.decode(b"".join(topics[1:])) + rest.decode(data)
        return name, dict(zip(indexed.names + rest.names, values, strict=True))


def decode_error(interfaces: Sequence[Interface], data: bytes) -> tuple[str, tuple[object, ...]]:
    """A call can revert with the error of any contract that it reaches."""
    selector, rest = data[:4], data[4:]
    with suppress(DecodingError, OverflowError):
        if selector == _ERROR:
            return "Error", (eth_abi.decode(["bytes"], rest)[0][:_MAX_REASON_BYTES].decode(errors="replace"),)
        if selector == _PANIC:
            return "Panic", eth_abi.decode(["uint256"], rest)
        for name, fields in (each.errors[selector] for each in interfaces if selector in each.errors):
            return name, tuple(fields.decode(rest))
    return "UnknownError", (f"0x{data[:36].hex()}",)


def _with_checksums(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_with_checksums, value))
    return checksummed(value) if isinstance(value, str) else value
