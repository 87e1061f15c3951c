"""What every staked role does about disputes against it: answer them, and end those that it has won."""

from collections.abc import Iterator

from assay_node.questions import Open
from assay_node.recovery import ask_about
from assay_node.view import View
from assay_node.workbench import Exhibit
from assay_protocol import calls
from assay_protocol.chain import Call
from assay_protocol.records import Turn
from assay_protocol.rules import deadline_of


def defend(view: View) -> Iterator[Call]:
    state = view.state
    for dispute in sorted(state.open_disputes(), key=lambda each: deadline_of(state, each)):
        if dispute.defender != view.me or dispute.subject in state.convicted:
            continue
        if dispute.turn is Turn.CHALLENGER and view.is_past(dispute.deadline):
            yield calls.finish(dispute)
        elif dispute.turn is Turn.DEFENDER and state.now <= dispute.deadline:
            attempt = state.attempts[dispute.claim]
            question = Open(Exhibit.of(state, attempt), dispute.segment, tuple(dispute.positions))
            if opening := ask_about(view, attempt, question):
                yield calls.open_node(dispute, opening)
