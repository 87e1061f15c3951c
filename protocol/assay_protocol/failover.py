"""A web3 provider over several endpoints. Each request goes to the first that has not failed recently."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from web3.providers import JSONBaseProvider
from web3.types import RPCEndpoint, RPCResponse

from assay_protocol.endpoint import BusyError, Endpoint
from assay_protocol.errors import ChainError, OverloadError
from assay_protocol.rpc_errors import is_revert, refuses_batch

TIMEOUT_S = 8.0
STALL_S = 30.0
"""A head that stands still for this long is compared with the other endpoints'."""
FIRST_BACKOFF_S, LONGEST_BACKOFF_S = 15.0, 300.0
_BUSY_PAUSES_S = (0.05, 0.25, 1.0)
_LONGEST_PAUSE_S = 2.0
# A development chain's own methods can mine thousands of blocks.
_DEVELOPMENT_TIMEOUT_S = 120.0

RpcRequest = tuple[str, Sequence[Any]]

log = logging.getLogger(__name__)


@dataclass
class _EndpointState:
    endpoint: Endpoint
    chain_id: int | None = None
    """None until it has been asked, and again after each failure."""
    retry_at: float = float("-inf")
    backoff_s: float = 0.0
    busy_until: float = float("-inf")


class Failover(JSONBaseProvider):
    def __init__(
        self, urls: Sequence[str], timeout_s: float = TIMEOUT_S, clock: Callable[[], float] = time.monotonic
    ) -> None:
        super().__init__()
        if not urls:
            raise ChainError("no endpoint was given")
        self._all = [_EndpointState(Endpoint(url)) for url in urls]
        self._timeout_s, self._clock, self._last = timeout_s, clock, self._all[0]
        self._chain_id: int | None = None
        self._head, self._head_at = -1, clock()

    def __str__(self) -> str:
        return ", ".join(each.endpoint.origin for each in self._all)

    def make_request(self, method: RPCEndpoint, params: Any) -> RPCResponse:
        reply: RPCResponse = self.exchange([(method, params)])[0]
        return reply

    def exchange(self, requests: Sequence[RpcRequest], chain_id: int | None = None) -> list[Any]:
        """Returns one endpoint's replies. There are fewer replies than requests if it refuses batches.

        Without a `chain_id`, the chain is that of the first endpoint ever to answer.
        """
        failures: list[tuple[str, ChainError]] = []
        refusal = None
        for each in sorted(self._all, key=self._seconds_until_ready):
            if refusal is not None and self._seconds_until_ready(each):
                break
            try:
                self._check_chain(each, chain_id)
                replies = self._ask(each, requests)
            except ChainError as error:
                failures.append((each.endpoint.origin, error))
                self._back_off(each, error)
                continue
            # Another endpoint may have the block, or allow the range, that this one does not.
            if len(replies) < len(requests) or any(map(_is_refusal, replies)):
                refusal = replies if refusal is None else refusal
                continue
            self._last, each.retry_at = each, min(each.retry_at, self._clock())
            if list(requests) == [("eth_getBlockByNumber", ("latest", False))] and self._has_stalled(replies[0]):
                return self.exchange(requests, chain_id)
            return replies
        if refusal is not None:
            return refusal
        kind = OverloadError if any(isinstance(error, OverloadError) for _, error in failures) else ChainError
        raise kind(f"{requests[0][0]} failed: " + "; ".join(f"{origin} {error}" for origin, error in failures))

    def tell_others(self, request: RpcRequest, chain_id: int | None = None) -> None:
        """Asks each ready endpoint but the one that last answered, and ignores what they say."""
        for each in self._ready_others(self._last):
            try:
                self._check_chain(each, chain_id)
                self._ask(each, [request])
            except ChainError as error:
                self._back_off(each, error)

    def report_malformed_reply(self) -> bool:
        """Backs off from the endpoint that answered last. Returns whether another is ready."""
        self._back_off(self._last, ChainError("sent a malformed reply"))
        return bool(self._ready_others(self._last))

    def _check_chain(self, state: _EndpointState, chain_id: int | None) -> None:
        is_returning = state.chain_id is None
        found = state.chain_id or self._number(state, "eth_chainId")
        self._chain_id = self._chain_id or chain_id or found
        if found != (wanted := chain_id or self._chain_id):
            raise ChainError(f"serves chain {found}, not chain {wanted}")
        is_last_ready = is_returning and state is not self._last and not self._seconds_until_ready(self._last)
        if is_last_ready and self._number(state, "eth_blockNumber") < self._head:
            raise ChainError(f"has not reached block {self._head}")
        state.chain_id = found

    def _ask(self, state: _EndpointState, requests: Sequence[RpcRequest]) -> list[Any]:
        """Short waits for a rate limit are made here, but only when no other endpoint is ready."""
        for pause_s in _BUSY_PAUSES_S:
            try:
                return self._ask_once(state, requests)
            except BusyError as error:
                if error.retry_after_s > _LONGEST_PAUSE_S or self._ready_others(state):
                    raise
                time.sleep(max(pause_s, error.retry_after_s))
                state.busy_until = float("-inf")
        return self._ask_once(state, requests)

    def _ask_once(self, state: _EndpointState, requests: Sequence[RpcRequest]) -> list[Any]:
        if (wait_s := state.busy_until - self._clock()) > 0:
            raise BusyError(wait_s)
        payload = [
            {"jsonrpc": "2.0", "id": number, "method": method, "params": parameters}
            for number, (method, parameters) in enumerate(requests)
        ]
        timeout_s = _DEVELOPMENT_TIMEOUT_S if requests[0][0].startswith(("anvil_", "evm_")) else self._timeout_s
        try:
            reply = state.endpoint.post(payload if len(payload) > 1 else payload[0], timeout_s)
        except BusyError as error:
            state.busy_until = self._clock() + error.retry_after_s
            raise
        replies = reply if isinstance(reply, list) else [reply]
        if len(payload) > 1:
            # Some refuse a batch with one error, and some with an error for each of its members.
            replies = [each for each in replies if not refuses_batch(each.get("error") or {})]
            found = ([each for each in replies if each.get("id") == number] for number in range(len(payload)))
            return [matches[0] for matches in found if len(matches) == 1]
        if len(replies) != 1 or not (replies[0].get("id") == 0 or replies[0].get("error")):
            raise ChainError("answered another request")
        return replies

    def _number(self, state: _EndpointState, method: str) -> int:
        (reply,) = self._ask(state, [(method, ())])
        try:
            return int(reply["result"], 16)
        except (KeyError, TypeError, ValueError):
            raise ChainError(f"did not answer {method}") from None

    def _has_stalled(self, reply: Any) -> bool:
        """Notes the head in a reply, and backs off from its endpoint if that is stuck while another is ahead."""
        try:
            head = int(reply["result"]["number"], 16)
        except (KeyError, TypeError, ValueError):
            return False
        if head > self._head:
            self._head, self._head_at = head, self._clock()
        elif self._clock() - self._head_at >= STALL_S:
            self._head, self._head_at = head, self._clock()
            if any(self._is_ahead(other, head) for other in self._ready_others(self._last)):
                self._back_off(self._last, ChainError(f"has stopped at block {head}"))
                return True
        return False

    def _is_ahead(self, state: _EndpointState, head: int) -> bool:
        try:
            self._check_chain(state, None)
            return self._number(state, "eth_blockNumber") > head
        except ChainError as error:
            self._back_off(state, error)
            return False

    def _back_off(self, state: _EndpointState, error: ChainError) -> None:
        now = self._clock()
        if isinstance(error, BusyError):
            state.retry_at = now + max(error.retry_after_s, 1.0)
            return
        if len(self._all) > 1 and now >= state.retry_at:
            log.warning("%s %s", state.endpoint.origin, error)
        failed_recently = now < state.retry_at + LONGEST_BACKOFF_S
        doubled_s = 2 * state.backoff_s if failed_recently else 0
        state.backoff_s = min(max(doubled_s, FIRST_BACKOFF_S), LONGEST_BACKOFF_S)
        state.chain_id, state.retry_at = None, now + state.backoff_s

    def _seconds_until_ready(self, state: _EndpointState) -> float:
        return max(state.retry_at - self._clock(), 0.0)

    def _ready_others(self, state: _EndpointState) -> list[_EndpointState]:
        return [each for each in self._all if each is not state and not self._seconds_until_ready(each)]


def _is_refusal(reply: Any) -> bool:
    return bool(reply.get("error")) and not is_revert(reply["error"])
