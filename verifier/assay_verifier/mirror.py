"""Mirrors results on a verifier, which accepts connections, for solvers that cannot connect to each other."""

from assay_node.decision_inputs import View
from assay_node.replay_requests import Mirror
from assay_node.task_runner import TaskInputs
from assay_protocol.contract_records import Job, Status
from assay_protocol.plan import Plan


def mirror(view: View, job: Job, plan: Plan) -> None:
    """Fetches the newest results first, as those are what lanes are waiting for."""
    if view.conditions.linked is None:
        return
    for attempt in (each for each in reversed(view.state.active()) if job.latest.get(each.id.task) is each):
        if attempt.status not in (Status.LEASED, Status.CLAIMED) or attempt.solver == view.me:
            continue
        contact = view.state.accounts.contacts.get(attempt.solver, {}).get(attempt.worker)
        if contact and contact.ipfs:
            continue
        task_inputs, awaited = TaskInputs.of(view.state, attempt), _awaited(plan, attempt.id.task)
        if attempt.status is Status.CLAIMED:
            outputs, catalogue = attempt.claim.result.outputs, attempt.claim.catalogue
            view.replies.get(Mirror(task_inputs, outputs, catalogue, awaited))
        elif (heard := view.conditions.solved.get(attempt.worker)) and heard.claim == attempt.id:
            view.replies.get(Mirror(task_inputs, heard.outputs, heard.catalogue, awaited))


def _awaited(plan: Plan, task: int) -> tuple[int, ...]:
    return tuple(each for each in range(plan.leaf_of(task).outputs) if (task, each) not in plan.kept_outputs)
