"""A JSON-RPC proxy on loopback that misbehaves on demand. Its switches may be changed while it runs."""

import json
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

import requests
from eth_utils.crypto import keccak

Message = dict[str, Any]

# Where each method names the block whose state it reads.
_BLOCK_PARAMETER = {"eth_call": 1, "eth_estimateGas": 1, "eth_getBalance": 1, "eth_getTransactionCount": 1}
_UPSTREAM_TIMEOUT_S = 60


class RpcProxy:
    def __init__(self, upstream_url: str) -> None:
        self.is_down = False
        """Each connection is closed with no reply."""
        self.is_hung = False
        """Requests wait until this is cleared, and are then lost."""
        self.latency_s = 0.0
        self.limit_every = 0
        """Every nth HTTP request gets a 429."""
        self.retry_after_s: int | None = None
        self.garbage: bytes | None = None
        """Sent in place of every reply."""
        self.refuses_batches = False
        self.max_log_blocks: int | None = None
        self.max_logs: int | None = None
        self.lag_blocks = 0
        """It answers as a back end that has yet to see this many blocks."""
        self.lags_alternately = False
        """Only every other HTTP request reaches that back end."""
        self.holds_transactions = False
        """They are acknowledged, and kept in `held` until `release`."""
        self.drops_transactions = False
        self.before: Callable[[Message], Message | None] | None = None
        """Takes each request. If it returns a result or an error, that is the reply and nothing is forwarded."""
        self.after: Callable[[Message, Message], Message | None] | None = None
        """Takes each request and its reply, and may return another. A hook may raise ConnectionError to hang up."""
        self.held: list[str] = []
        self.counts: Counter[str] = Counter()
        self.http_requests = 0
        self._upstream_url, self._lock, self._closed = upstream_url, threading.Lock(), threading.Event()
        self._session = requests.Session()
        self._session.trust_env = False

    def __enter__(self) -> Self:
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (_Handler,), {"proxy": self}))
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._server.shutdown()
        self._server.server_close()
        self._session.close()

    def release(self) -> None:
        """Stops holding transactions, and forwards those that were held, in order."""
        self.holds_transactions, held, self.held = False, self.held, []
        for raw in held:
            self._forward("eth_sendRawTransaction", [raw])

    def respond(self, body: bytes) -> tuple[int, bytes]:
        payload = json.loads(body)
        batch = payload if isinstance(payload, list) else [payload]
        with self._lock:
            self.http_requests = number = self.http_requests + 1
            self.counts.update(each["method"] for each in batch)
        self._closed.wait(self.latency_s)
        was_hung = self.is_hung
        while self.is_hung and not self._closed.wait(0.01):
            pass
        if was_hung or self.is_down or self._closed.is_set():
            raise ConnectionError
        if self.limit_every and number % self.limit_every == 0:
            return 429, b"Too Many Requests"
        if self.garbage is not None:
            return 200, self.garbage
        if batch is payload and self.refuses_batches:
            return 200, json.dumps({"jsonrpc": "2.0", "id": None, **_error("batches are not supported")}).encode()
        lag = 0 if self.lags_alternately and number % 2 else self.lag_blocks
        head = max(int(self._forward("eth_blockNumber", [])["result"], 16) - lag, 0) if lag else None
        replies = [{**self._reply(each, head), "jsonrpc": "2.0", "id": each["id"]} for each in batch]
        return 200, json.dumps(replies if batch is payload else replies[0]).encode()

    def _reply(self, request: Message, head: int | None) -> Message:
        before, after = self.before, self.after
        reply = (before and before(request)) or self._answer(request["method"], list(request.get("params", ())), head)
        return (after and after(request, reply)) or reply

    def _answer(self, method: str, parameters: list[Any], head: int | None) -> Message:
        if method == "eth_sendRawTransaction" and (self.holds_transactions or self.drops_transactions):
            self.held += parameters[:1] if self.holds_transactions else []
            return {"result": f"0x{keccak(hexstr=parameters[0]).hex()}"}
        if method == "eth_getLogs" and self.max_log_blocks and _span(parameters[0]) > self.max_log_blocks:
            return _error(f"eth_getLogs is limited to a range of {self.max_log_blocks} blocks")
        reply = self._forward(method, parameters) if head is None else self._as_of(head, method, parameters)
        if method == "eth_getLogs" and self.max_logs and len(reply.get("result", ())) > self.max_logs:
            return _error(f"query returned more than {self.max_logs} results")
        return reply

    def _as_of(self, head: int, method: str, parameters: list[Any]) -> Message:
        if method == "eth_blockNumber":
            return {"result": hex(head)}
        if method == "eth_getBlockByNumber" and parameters[0] in ("latest", "pending"):
            parameters[0] = hex(head)
        if (position := _BLOCK_PARAMETER.get(method)) is not None:
            tag = (*parameters, "latest")[position]
            if tag.startswith("0x") and int(tag, 16) > head:
                return _error("header not found")
            parameters[position : position + 1] = [tag if tag.startswith("0x") else hex(head)]
        named = method == "eth_getLogs" and parameters[0].get("blockHash")
        if named and self._as_of(head, "eth_getBlockByHash", [named, False]).get("result") is None:
            return _error("unknown block")
        reply = self._forward(method, parameters)
        result = reply.get("result")
        if method == "eth_getLogs" and result:
            return {"result": [log for log in result if int(log["blockNumber"], 16) <= head]}
        is_unseen = isinstance(result, dict) and int(result.get("blockNumber") or result.get("number", "0"), 16) > head
        return {"result": None} if is_unseen else reply

    def _forward(self, method: str, parameters: list[Any]) -> Message:
        request = {"jsonrpc": "2.0", "id": 0, "method": method, "params": parameters}
        reply: Message = self._session.post(self._upstream_url, json=request, timeout=_UPSTREAM_TIMEOUT_S).json()
        return reply


class _Handler(BaseHTTPRequestHandler):
    proxy: RpcProxy
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        # Whichever side has hung up, or if the upstream is gone, the connection just closes.
        with suppress(OSError):
            super().handle()

    def do_POST(self) -> None:
        status, body = self.proxy.respond(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(status)
        if status == 429 and self.proxy.retry_after_s is not None:
            self.send_header("Retry-After", str(self.proxy.retry_after_s))
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any, **__: Any) -> None:
        """Tests have no use for an access log."""


def _span(wanted: Message) -> int:
    return int(wanted["toBlock"], 16) - int(wanted["fromBlock"], 16) + 1 if "fromBlock" in wanted else 1


def _error(message: str) -> Message:
    return {"error": {"code": -32000, "message": message}}
