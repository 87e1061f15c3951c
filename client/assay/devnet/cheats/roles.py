"""Cheats that change what a node sends. Each runs the honest decisions, and feeds them false worker replies."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias, TypeVar

from assay_engine.merkle import Root
from assay_node.decision_inputs import Decide, View
from assay_node.replay_requests import IsServed, Pick, Replay, Replayed
from assay_node.risk_policy import Policy
from assay_node.worker_pool import WorkerReplies
from assay_node.worker_requests import Open, Prepare, Solve, WorkerRequest
from assay_protocol.chain import Call
from assay_protocol.claims import Subject
from assay_protocol.contract_records import Attempt, Job
from assay_protocol.ipfs import Cid
from assay_protocol.market_rules import live_subjects
from assay_protocol.task import Task

A = TypeVar("A")
Fabricate: TypeAlias = Callable[[View, Any], Any]
"""Takes the honest view and a worker request, and returns the reply that the cheat prefers."""

NOWHERE = Cid("bafkrei" + "a" * 52)
"""A well-formed name for a file that nobody has."""


@dataclass(frozen=True)
class _FalseReplies:
    view: View
    kinds: dict[type, Fabricate]

    def get(self, request: WorkerRequest[A]) -> A | None:
        fabricate = self.kinds.get(type(request))
        answer: A | None = fabricate(self.view, request) if fabricate else self.view.replies.get(request)
        return answer

    def peek(self, request: WorkerRequest[A]) -> A | None:
        return self.view.replies.peek(request)

    def was_requested(self, request: WorkerRequest[Any]) -> bool:
        return self.view.replies.was_requested(request)

    def has_failed(self, request: WorkerRequest[Any]) -> bool:
        return self.view.replies.has_failed(request)


def answering(decide: Decide, kinds: dict[type, Fabricate]) -> Decide:
    def with_false_replies(view: View) -> View:
        replies: WorkerReplies = _FalseReplies(view, kinds)
        return replace(view, replies=replies)

    return lambda view: decide(with_false_replies(view))


@dataclass(frozen=True)
class _SelectivePolicy(Policy):
    wants: Callable[[Task], bool] = field(default=lambda _: True)

    def can_lease(self, job: Job, task: Task, stake: int) -> bool:
        return self.wants(task) and super().can_lease(job, task, stake)


def taking(decide: Decide, wants: Callable[[View, Task], bool]) -> Decide:
    """Makes a solver lease only the tasks that it `wants`."""

    def with_policy(view: View) -> View:
        earlier = getattr(view.policy, "wants", lambda _: True)
        limits = {name: value for name, value in vars(view.policy).items() if name != "wants"}
        return replace(view, policy=_SelectivePolicy(**limits, wants=lambda task: earlier(task) and wants(view, task)))

    return lambda view: decide(with_policy(view))


def once(decide: Decide) -> Decide:
    """Makes only one claim, so that no honest earnings hide what the cheating costs."""
    return taking(
        decide, lambda view, _: not any(a.solver == view.me and a.was_claimed for a in view.state.attempts.values())
    )


def in_one_lane(decide: Decide) -> Decide:
    """Takes one task, and then only those that carry on from its own."""

    def wants(view: View, task: Task) -> bool:
        held = {each.id.task for each in view.state.attempts.values() if each.solver == view.me}
        return not held or task.carrier in held

    return taking(decide, wants)


def merging(decide: Decide) -> Decide:
    """Takes only merges, and beats the others to them by leasing before it has fetched anything."""

    def leasing(view: View) -> Iterator[Call]:
        return decide(replace(view, policy=replace(view.policy, skips_leases=False)))

    return answering(taking(leasing, lambda _, task: task.quorum > 0), {Prepare: lambda *_: True})


def copying(decide: Decide) -> Decide:
    """Waits for another lane of its round, and claims that lane's result as its own."""

    def copy(view: View, request: Solve) -> Any:
        mine = request.task_inputs.assignment
        for other in view.state.attempts.values():
            is_sibling = (other.assignment.recipe, other.assignment.inputs[0]) == (mine.recipe, mine.inputs[0])
            if is_sibling and other.was_claimed and other.assignment != mine:
                return other.claim.result, other.claim.catalogue
        return None

    return answering(decide, {Solve: copy})


def withholding(decide: Decide) -> Decide:
    """Claims what its machine gives, and serves none of it."""

    def hide(view: View, request: Solve) -> Any:
        solved = view.replies.get(request)
        return solved and (solved[0], NOWHERE)

    return answering(decide, {Solve: hide})


def challenging_falsely(decide: Decide, is_target: Callable[[Attempt], bool] = lambda _: True) -> Decide:
    """Challenges the earliest open claim, once, without looking at it, and always picks the first child."""

    def accuse(view: View, request: Replay) -> Replayed | None:
        state = view.state
        claims = (
            each for each in state.unsettled() if Subject(each.id) in live_subjects(state, each) and is_target(each)
        )
        first = min(claims, key=lambda each: (each.claim.time, each.id), default=None)
        is_first = first is not None and request == Replay.whole(view.state, first)
        has_tried = any(each.challenger == view.me for each in view.state.disputes.values())
        return Replayed(wrong_segment=request.replay_inputs.segments - 1) if is_first and not has_tried else None

    return answering(decide, {Replay: accuse, Pick: lambda *_: 0, IsServed: lambda *_: True})


def rubber_stamping(decide: Decide) -> Decide:
    """Replays nothing, attests to everything with witnesses that it makes up, and finds all data served."""

    def stamp(view: View, request: Replay) -> Replayed | None:
        mine = (each for each in view.state.attempts.values() if each.was_claimed)
        if not any(a.claim.audit.verifier == view.me and Replay.audit(view.state, a) == request for a in mine):
            return None
        return Replayed(witnesses=tuple(Root(hashlib.sha256(seed or b"").digest()) for _, seed in request.sample))

    return answering(decide, {Replay: stamp, Open: lambda *_: None, IsServed: lambda *_: True})
