"""What every staked role does about disputes against it: answer them, and end those that it has won."""

from collections.abc import Iterator

from assay_node.decision_inputs import View
from assay_node.recovery import ask_about
from assay_node.task_runner import ReplayInputs
from assay_node.worker_requests import Open
from assay_protocol import calls
from assay_protocol.chain import Call
from assay_protocol.contract_records import Turn
from assay_protocol.market_rules import deadline_of


def defend(view: View) -> Iterator[Call]:
    state = view.state
    for dispute in sorted(state.open_disputes(), key=lambda each: deadline_of(state, each)):
        if dispute.defender != view.me or dispute.subject in state.convicted:
            continue
        if dispute.turn is Turn.CHALLENGER and view.is_past(dispute.deadline):
            yield calls.finish(dispute)
        elif dispute.turn is Turn.DEFENDER and state.now <= dispute.deadline:
            attempt = state.attempts[dispute.claim]
            request = Open(ReplayInputs.of(state, attempt), dispute.segment, tuple(dispute.positions))
            if opening := ask_about(view, attempt, request):
                yield calls.open_node(dispute, opening)
