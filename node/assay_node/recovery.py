"""Recomputes, from the chain's record, a result that the node needs and nobody serves."""

from collections.abc import Iterable
from typing import TypeVar

from assay_node.decision_inputs import View
from assay_node.replay_requests import IsServed, Rebuild
from assay_node.task_runner import ReplayInputs
from assay_node.worker_requests import WorkerRequest
from assay_protocol.contract_records import Attempt

A = TypeVar("A")

SERVING_S = 300
"""How long new data may take to be found on IPFS."""


def get_or_recover(view: View, attempt: Attempt, request: WorkerRequest[A]) -> A | None:
    """Returns the reply to a request that needs the attempt's inputs. If the request has failed, recovers those."""
    reply = view.replies.get(request)
    if view.replies.has_failed(request):
        recover(view, _parents(view, attempt))
    return reply


def recover(view: View, claims: Iterable[Attempt]) -> None:
    """Gets the claims' outputs onto this node's disk, going back as far as data is missing."""
    waiting, seen = list(claims), set()
    while waiting:
        attempt = waiting.pop()
        if attempt.id in seen or not view.is_past(attempt.claim.time + SERVING_S):
            continue
        seen.add(attempt.id)
        if serves(view, attempt) is False:
            rebuild = Rebuild(ReplayInputs.of(view.state, attempt).task_inputs)
            view.replies.get(rebuild)
            if view.replies.has_failed(rebuild):
                waiting += _parents(view, attempt)


def serves(view: View, attempt: Attempt, *occasion: int) -> bool | None:
    """Whether all that the claim must serve can be fetched, once that is known. It is tried once for each occasion."""
    return view.replies.get(IsServed(ReplayInputs.of(view.state, attempt), (attempt.id.packed, *occasion)))


def _parents(view: View, attempt: Attempt) -> list[Attempt]:
    return [view.state.attempts[edge.parent] for edge in attempt.edges]
