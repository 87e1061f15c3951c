"""What a node does about a result that it needs and nobody serves: it computes that again from the chain's record."""

from collections.abc import Iterable
from typing import TypeVar

from assay_node.checks import IsServed, Rebuild
from assay_node.hearings import SERVING_S
from assay_node.questions import Question
from assay_node.view import View
from assay_node.workbench import Exhibit
from assay_protocol.records import Attempt

A = TypeVar("A")


def ask_about(view: View, attempt: Attempt, question: Question[A]) -> A | None:
    """The answer to a question that needs the attempt's inputs."""
    answer = view.answers.get(question)
    if view.answers.has_failed(question):
        recover(view, _parents(view, attempt))
    return answer


def recover(view: View, claims: Iterable[Attempt]) -> None:
    """Gets their outputs onto this node's disk, going back as far as data is missing."""
    waiting, seen = list(claims), set()
    while waiting:
        attempt = waiting.pop()
        if attempt.id in seen or not view.is_past(attempt.claim.time + SERVING_S):
            continue
        seen.add(attempt.id)
        exhibit = Exhibit.of(view.state, attempt)
        if view.answers.get(IsServed(exhibit, (attempt.id.packed,))) is False:
            rebuild = Rebuild(exhibit.brief)
            view.answers.get(rebuild)
            if view.answers.has_failed(rebuild):
                waiting += _parents(view, attempt)


def _parents(view: View, attempt: Attempt) -> list[Attempt]:
    return [view.state.attempts[edge.parent] for edge in attempt.edges]
