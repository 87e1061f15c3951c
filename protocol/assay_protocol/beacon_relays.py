"""Fetches a beacon's signatures from drand's HTTP relays. None is trusted, and each has a thread of its own."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import requests
from pydantic import BaseModel, Field, ValidationError

from assay_protocol.beacon import Signatures
from assay_protocol.chain import Call, Chain
from assay_protocol.endpoint import origin_of

MAX_REPLY_BYTES = 1024
_TIMEOUT_S = 10
_FIRST_RETRY_S, _LAST_RETRY_S = 0.25, 16.0
_ROUNDS_KEPT = 1024
# A round is often asked for a moment before a relay has it, which is not worth a warning.
_QUIET_TRIES = 5

log = logging.getLogger(__name__)


class _Reply(BaseModel):
    signature: str = Field(pattern="^[0-9a-fA-F]{128}$")


@dataclass
class _Request:
    """One round, at one relay. The relay's thread writes to it only while it `is_queued`."""

    round: int
    is_queued: bool = False
    signature: bytes | None = None
    fault: str = ""
    tries: int = 0
    retry_at: float = 0.0


class _Relay:
    def __init__(self, url: str, chain_hash: str) -> None:
        self.origin, self._url = origin_of(url), f"{url.removesuffix(f'/{chain_hash}')}/{chain_hash}/public"
        self._queue: deque[_Request] = deque()
        self._thread: threading.Thread | None = None

    def pursue(self, request: _Request, now: float) -> None:
        """Queues the request if its retry is due, and sees that the queue is being worked on."""
        is_due = not request.is_queued and request.signature is None and now >= request.retry_at
        if is_due and len(self._queue) < _ROUNDS_KEPT:
            if request.tries == _QUIET_TRIES:
                log.warning("the beacon's relay %s %s, for round %d", self.origin, request.fault, request.round)
            request.retry_at = now + min(_FIRST_RETRY_S * 2 ** min(request.tries, 16), _LAST_RETRY_S)
            request.is_queued, request.tries = True, request.tries + 1
            self._queue.append(request)
        if self._queue and not (self._thread and self._thread.is_alive()):
            self._thread = threading.Thread(target=self._work, name="assay-relay", daemon=True)
            self._thread.start()

    def _work(self) -> None:
        while self._queue:
            request = self._queue.popleft()
            try:
                request.signature = self._fetch(request.round)
            except ValidationError:
                request.fault = "sent no signature"
            except Exception as error:  # The errors of requests and urllib3 share no base, and quote the URL.
                request.fault = f"could not be reached ({type(error).__name__})"
            request.is_queued = False

    def _fetch(self, round: int) -> bytes:
        url = f"{self._url}/{round}"
        with requests.Session() as session:
            request = session.prepare_request(requests.Request("GET", url, {"Accept-Encoding": "identity"}))
            settings: Mapping[str, Any] = session.merge_environment_settings(url, {}, True, None, None)
            # The adapter follows no redirect, and reads no body before it is asked to.
            with session.get_adapter(url).send(request, timeout=_TIMEOUT_S, **settings) as response:
                return bytes.fromhex(_Reply.model_validate_json(response.raw.read(MAX_REPLY_BYTES)).signature)


@dataclass
class _Round:
    requests: list[_Request]
    signature: bytes | None = None


class RelayedSignatures(Signatures):
    """Asks all the relays at once, and keeps the first answer that the contract accepts. One thread may call it."""

    def __init__(
        self, chain: Chain, relays: Sequence[str] | None = None, clock: Callable[[], float] = time.monotonic
    ) -> None:
        """`relays` take the place of the deployment's."""
        schedule = chain.deployment.beacon
        urls = dict.fromkeys(schedule.relays if relays is None else relays)
        self._chain, self._clock, self._relays = chain, clock, [_Relay(url, schedule.chain_hash) for url in urls]
        self._round = lru_cache(_ROUNDS_KEPT)(lambda round: _Round([_Request(round) for _ in urls]))

    def get(self, round: int) -> bytes | None:
        wanted = self._round(round)
        wanted.signature = wanted.signature or self._first_valid(wanted.requests)
        if wanted.signature is None:
            for relay, request in zip(self._relays, wanted.requests, strict=True):
                relay.pursue(request, self._clock())
        return wanted.signature

    def is_fetching(self, round: int) -> bool:
        return any(each.tries < _QUIET_TRIES for each in self._round(round).requests)

    def _first_valid(self, answers: Sequence[_Request]) -> bytes | None:
        for request in answers:
            if request.signature and not request.is_queued:
                if self._chain.read(Call("Beacon", "verify", (request.round, request.signature))):
                    return request.signature
                request.signature, request.fault = None, "sent a false signature"
        return None
