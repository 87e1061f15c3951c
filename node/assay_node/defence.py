"""What every staked role does about disputes: answer those against it, and end those that it has won."""

from collections.abc import Iterator

from assay_node.questions import Open
from assay_node.view import View
from assay_node.workbench import Exhibit
from assay_protocol import calls
from assay_protocol.chain import Call
from assay_protocol.ledger import Snapshot
from assay_protocol.records import AuditStage, Dispute, Status, Turn


def defend(view: View) -> Iterator[Call]:
    state = view.state
    for dispute in sorted(state.open_disputes(), key=lambda each: each.deadline):
        if dispute.defender != view.me or is_moot(state, dispute):
            continue
        if dispute.turn is Turn.CHALLENGER and state.now > dispute.deadline:
            yield calls.finish(dispute)
        elif dispute.turn is Turn.DEFENDER and state.now <= dispute.deadline:
            exhibit = Exhibit.of(state, state.attempts[dispute.claim])
            if opening := view.answers.get(Open(exhibit, dispute.segment, tuple(dispute.positions))):
                yield calls.open_node(dispute, opening)


def is_moot(state: Snapshot, dispute: Dispute) -> bool:
    attempt = state.attempts[dispute.claim]
    if dispute.on_attestation:
        return attempt.claim.audit.stage is AuditStage.CONVICTED
    return attempt.status is Status.CONVICTED
