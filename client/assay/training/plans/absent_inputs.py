"""Records which inputs a job's tasks ran without on a network, so that one machine can repeat the run."""

from collections.abc import Collection, Mapping
from pathlib import Path

from pydantic import BaseModel, ConfigDict, ValidationError

from assay.models.provenance import read_record
from assay.util.errors import InputError
from assay.util.validation import first_fault
from assay_protocol.contract_records import Job
from assay_protocol.plan import Plan
from assay_protocol.task import Need, Origin

Absences = Mapping[int, Collection[int]]
"""The indices of the missing inputs, for each task that lacked any."""


class AbsenceRecord(BaseModel):
    model_config = ConfigDict(protected_namespaces=())

    model_root: str | None = None
    absences: dict[int, list[int]]


def absences_in(job: Job) -> dict[int, list[int]]:
    assignments = ((task, attempt.assignment) for task, attempt in sorted(job.latest.items()))
    lacked = {task: [at for at in range(len(x.inputs)) if not x.presence >> at & 1] for task, x in assignments}
    return {task: places for task, places in lacked.items() if places}


def read_order(path: Path) -> AbsenceRecord:
    try:
        return AbsenceRecord.model_validate(read_record(path))
    except ValidationError as error:
        raise InputError(f"{path}: {first_fault(error)}. Name the assay.json of a model from a network") from None


def check_absences(absences: Absences, plan: Plan) -> None:
    for task, places in absences.items():
        inputs = plan.tasks[task].inputs if 0 <= task < len(plan.tasks) else ()
        spare = {
            at for at, each in enumerate(inputs) if each.origin is Origin.OUTPUT and each.need is not Need.REQUIRED
        }
        if wrong := set(places) - spare:
            raise InputError(f"--order: task {task} cannot go without input {min(wrong)}. The record is of another job")
