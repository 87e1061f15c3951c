"""A verifier can be dialled, so it passes results on between solvers who cannot be."""

from assay_node.checks import Mirror
from assay_node.view import View
from assay_node.workbench import Brief
from assay_protocol.records import Job, Status


def mirror(view: View, job: Job) -> None:
    """The newest first, as that is what lanes are waiting for."""
    if view.conditions.linked is None:
        return
    for attempt in sorted(job.latest.values(), key=lambda each: each.id, reverse=True):
        if attempt.status not in (Status.LEASED, Status.CLAIMED) or attempt.solver == view.me:
            continue
        contact = view.state.accounts.contacts.get(attempt.solver, {}).get(attempt.worker)
        if contact and contact.ipfs:
            continue
        if attempt.status is Status.CLAIMED:
            view.answers.get(
                Mirror(Brief.of(view.state, attempt), attempt.claim.result.outputs, attempt.claim.catalogue)
            )
        elif (heard := view.conditions.solved.get(attempt.worker)) and heard.claim == attempt.id:
            view.answers.get(Mirror(Brief.of(view.state, attempt), heard.outputs, heard.catalogue))
