"""Posts to one JSON-RPC server over HTTP. Its URL may hold an API key, so no message shows more than its origin."""

import json
import logging
import re
import threading
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from queue import Empty, SimpleQueue
from typing import Any
from urllib.parse import urlsplit

import requests

from assay_protocol.errors import ChainError, OverloadError
from assay_protocol.rpc_errors import blames_request, limits_rate

MAX_REPLY_BYTES = 32 << 20
MAX_RETRY_AFTER_S = 60.0
_MAX_ABANDONED = 4
_MAX_NESTING = 32
_BRACKETS = bytes.maketrans(b"{}", b"[]"), bytes(set(range(256)) - set(b"[]{}"))
_THREAD = "assay-rpc"

# urllib3 logs whole URLs.
for _name in ("urllib3.connection", "urllib3.connectionpool"):
    logging.getLogger(_name).addFilter(lambda record: record.threadName != _THREAD)


class BusyError(ChainError):
    def __init__(self, retry_after_s: float) -> None:
        super().__init__("limits the rate of requests")
        self.retry_after_s = retry_after_s


def origin_of(url: str) -> str:
    """The part of a URL that is safe to show."""
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
    except ValueError:
        pass
    raise ChainError("an endpoint's URL must be http:// or https://, a host, and then any port and path")


class Endpoint:
    def __init__(self, url: str) -> None:
        self.origin, self._url, self._session = origin_of(url), url, requests.Session()
        # Reading the environment's proxies takes longer than a call to a local chain, so it is done once.
        self._settings: Mapping[str, Any] = self._session.merge_environment_settings(url, {}, True, None, None)
        self._session.trust_env = False
        self._abandoned: list[threading.Thread] = []
        parts = urlsplit(url)
        words = re.split(r"[/?&=:]", f"{parts.netloc.rpartition('@')[0]}/{parts.path}/{parts.query}")
        self._secrets = sorted((each for each in words if len(each) >= 6), key=len, reverse=True)

    def post(self, payload: Any, timeout_s: float) -> Any:
        """Returns the parsed reply. It posts in a thread, as a socket's timeout bounds neither DNS nor a trickle."""
        self._abandoned = [each for each in self._abandoned if each.is_alive()]
        if len(self._abandoned) >= _MAX_ABANDONED:
            raise ChainError("has yet to finish earlier replies")
        outcomes: SimpleQueue[Any] = SimpleQueue()
        body = json.dumps(payload).encode()
        thread = threading.Thread(None, lambda: outcomes.put(self._try(body, timeout_s)), _THREAD, daemon=True)
        thread.start()
        try:
            outcome = outcomes.get(timeout=timeout_s)
        except Empty:
            self._abandoned.append(thread)
            outcome = OverloadError(f"did not answer in {timeout_s:g} s")
        if isinstance(outcome, ChainError):
            raise outcome
        return outcome

    def _try(self, body: bytes, timeout_s: float) -> Any:
        """Errors are returned without their causes, which quote the URL."""
        try:
            return self._exchange(body, timeout_s)
        except ChainError as error:
            return error
        except requests.Timeout:
            return OverloadError(f"did not answer in {timeout_s:g} s")
        except Exception as error:
            return ChainError(f"could not be reached ({type(error).__name__})")

    def _exchange(self, body: bytes, timeout_s: float) -> Any:
        deadline, received = time.monotonic() + timeout_s, bytearray()
        request = requests.Request("POST", self._url, {"Content-Type": "application/json"}, data=body)
        prepared = self._session.prepare_request(request)
        # The adapter follows no redirect, and reads no body before it is asked to.
        with self._session.get_adapter(self._url).send(prepared, timeout=timeout_s, **self._settings) as response:
            for chunk in response.iter_content(1 << 16):
                received += chunk
                if len(received) > MAX_REPLY_BYTES or time.monotonic() > deadline:
                    raise OverloadError(f"sent more than {MAX_REPLY_BYTES >> 20} MiB, or for over {timeout_s:g} s")
        return self._reply(response.status_code, bytes(received), _seconds(response.headers.get("Retry-After", "0")))

    def _reply(self, status: int, body: bytes, retry_after_s: float) -> Any:
        if status == 429:
            raise BusyError(retry_after_s)
        try:
            reply = json.loads(body.decode()) if _is_shallow(body) else None
        except ValueError:
            reply = None
        # A gateway reports a request that was too heavy for the server behind it as its own fault.
        kind = OverloadError if status in (408, 413) or status >= 500 else ChainError
        replies: list[Any] = reply if isinstance(reply, list) else [reply]
        if not all(isinstance(each, dict) and ("result" in each or each.get("error")) for each in replies):
            raise kind(f"did not answer in JSON-RPC (HTTP status {status})")
        failures: list[dict[str, Any]] = []
        for each in (each for each in replies if each.get("error")):
            each["error"] = self._cleaned(each["error"])
            failures.append(each["error"])
        if any(map(limits_rate, failures)):
            raise BusyError(retry_after_s)
        # Servers give a JSON-RPC error all sorts of statuses. With these three, it is always about the request.
        if status not in (200, 400, 413) and not any(map(blames_request, failures)):
            raise kind(f"answered with HTTP status {status}" + (f": {failures[0]['message']!r}" if failures else ""))
        return reply

    def _cleaned(self, failure: Any) -> dict[str, Any]:
        fields = failure if isinstance(failure, dict) else {"message": failure}
        message = str(fields.get("message"))
        for secret in self._secrets:
            message = message.replace(secret, "...")
        return {"code": fields.get("code"), "message": message[:200], "data": fields.get("data")}


def _is_shallow(text: bytes) -> bool:
    """A dependency lifts Python's limit on recursion, so deep JSON would overflow the stack and kill the process."""
    outside_strings = text.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"')[::2]
    brackets = b"".join(outside_strings).translate(*_BRACKETS)
    for _ in range(_MAX_NESTING):
        brackets = brackets.replace(b"[]", b"")
    return not brackets


def _seconds(retry_after: str) -> float:
    try:
        is_number = retry_after.strip().isdecimal()
        seconds = float(retry_after) if is_number else parsedate_to_datetime(retry_after).timestamp() - time.time()
    except (ValueError, OverflowError):
        return 0.0
    return min(max(seconds, 0.0), MAX_RETRY_AFTER_S)
