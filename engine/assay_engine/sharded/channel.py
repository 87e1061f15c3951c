"""The private socket between the coordinator and one rank. A message is JSON, and raw bytes may follow it."""

import json
import socket
import threading
from collections.abc import Sequence
from typing import Any

from assay_engine.tensor import Array

_LENGTH_BYTES = 8


class Channel:
    """A socket's timeout bounds each wait for more bytes, and not a whole transfer."""

    def __init__(self, end: socket.socket) -> None:
        self.socket, self._writing = end, threading.Lock()

    def send(self, kind: str, payload: Sequence[bytes | memoryview] = (), **fields: Any) -> None:
        text = json.dumps({"kind": kind, **fields}).encode()
        with self._writing:
            for chunk in (len(text).to_bytes(_LENGTH_BYTES) + text, *payload):
                rest = memoryview(chunk)
                while rest:
                    rest = rest[self.socket.send(rest) :]

    def receive(self) -> dict[str, Any]:
        message: dict[str, Any] = json.loads(self.read(int.from_bytes(self.read(_LENGTH_BYTES))))
        return message

    def read(self, size_bytes: int) -> bytes:
        data = bytearray(size_bytes)
        self._fill(memoryview(data))
        return bytes(data)

    def read_into(self, array: Array) -> Array:
        self._fill(array.reshape(-1, copy=False).data.cast("B"))
        return array

    def _fill(self, rest: memoryview) -> None:
        while rest:
            if not (count := self.socket.recv_into(rest)):
                raise ConnectionError("the other end has closed")
            rest = rest[count:]
