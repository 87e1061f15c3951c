"""What a solver keeps while a long job goes on."""

import math
from hashlib import sha256
from unittest.mock import Mock

import pytest

from assay_node.decision_inputs import View
from assay_node.risk_policy import Policy
from assay_node.service.garbage_collector import GarbageCollector
from assay_node.service.retention import files_to_keep
from assay_node.task_runner import TaskInputs
from assay_node.worker_requests import Solve
from assay_protocol.chain_types import Block
from assay_protocol.claims import Assignment, ClaimId, Result
from assay_protocol.contract_records import NOBODY, Attempt, AuditStage, Claim, Job, JobTerms, Status
from assay_protocol.file_store import FileStore
from assay_protocol.plan import MAX_TASKS, Plan
from assay_protocol.plan_rule import Rule
from assay_protocol.snapshot import Snapshot
from assay_protocol.task import NO_SCREEN, Input, Need, Origin, Stage, Task, encode_recipe

ME, OTHER = ("0x" + digit * 40 for digit in "12")
NOW, REPEATS = 1000, 5_000_000


def root(*name):
    return sha256(repr(name).encode()).digest()


RECIPE = encode_recipe([Stage(root("program"), 2)])


def leaf(index, *inputs):
    return Task(index, 1, 1, 600, 60, 2, 2, 0, False, NO_SCREEN, RECIPE, inputs)


def reads(source, output=0, need=Need.REQUIRED, moves=True):
    return Input(Origin.OUTPUT, need, source=source, output=output, moves=moves)


START = Input(Origin.CONSTANT, root=root("weights"))
# Each round has two lanes, which give an update and a carry, and then their merge.
PLAN = Plan(
    (
        leaf(0, START),
        leaf(1, START),
        leaf(2, reads(0, moves=False), reads(1, moves=False)),
        leaf(3, reads(2), reads(0, 1, Need.CARRY)),
        leaf(4, reads(2), reads(1, 1, Need.CARRY)),
        leaf(5, reads(3, need=Need.OPTIONAL), reads(4, need=Need.OPTIONAL)),
    ),
    Rule(3, 3, REPEATS),
)
JOB_FILES = {"job's catalogue", PLAN.root.hex(), root("program").hex(), START.root.hex(), NO_SCREEN.hex()}


def assignment_of(task):
    inputs = tuple(
        root(each.source, each.output) if each.origin is Origin.OUTPUT else each.root for each in task.inputs
    )
    return Assignment(RECIPE, inputs, 2 ** len(inputs) - 1)


def view_after(settled, claimed):
    """This node has run the first lane and the merges, and another the second lane."""
    blank = JobTerms(**dict.fromkeys(JobTerms._fields, 0))
    terms = blank._replace(plan=PLAN.root, tasks=len(PLAN.tasks), deadline=2 * NOW, layout_root=bytes(32))
    job = Job(1, OTHER, terms, 0, "job's catalogue")
    state = Snapshot(Block(1, bytes(32), NOW), jobs={1: job})
    for index in (*settled, *claimed):
        solver, status = OTHER if index % 3 == 1 else ME, Status.SETTLED if index in settled else Status.CLAIMED
        attempt = Attempt(
            ClaimId(1, index, 0), solver, assignment_of(PLAN.tasks[index]), (), NOW, status, worker=solver
        )
        attempt.claim = Claim(0, Result((root(index, "checkpoint"),), (root(index, 0), root(index, 1))), f"of {index}")
        state.attempts[attempt.id] = job.latest[index] = attempt
        attempt.claim.audit.stage = AuditStage.CLOSED if index in settled else AuditStage.PENDING
    end = max(job.latest, default=-1) + 1
    job.unbegun = [*(range(each, each + 1) for each in range(end) if each not in job.latest), range(end, MAX_TASKS)]
    return View(state, ME, ME, {NOBODY}, Policy(), Mock(peek=plan_for), lambda: 0, b"secret")


def plan_for(request):
    return PLAN if request.label == "Survey" else None


def outputs_of(*tasks):
    return {name for each in tasks for name in (f"of {each}", root(each, 0).hex(), root(each, 1).hex())}


def checkpoints_of(*tasks):
    return {root(each, "checkpoint").hex() for each in tasks}


@pytest.mark.parametrize("rounds", [2, 500])
def test_a_solver_keeps_the_unsettled_rounds_and_what_they_read_however_many_have_settled(rounds):
    first = 3 * rounds
    kept = files_to_keep(view_after(range(first), range(first, first + 3)))
    mine = outputs_of(first - 3, first - 1, first, first + 2) | checkpoints_of(first, first + 2)
    assert kept.needed == JOB_FILES | mine | {root(first + 1, 0).hex()}
    assert kept.useful - kept.needed <= outputs_of(first - 2, first + 1) | checkpoints_of(first + 1)
    assert (len(kept.notes), len(kept.served)) == (2, 2)


def test_settled_outputs_stay_for_a_task_that_has_yet_to_begin():
    late = 301
    kept = files_to_keep(view_after(set(range(late + 2)) - {late}, ()))
    # The late lane reads the merge before it, and the next round reads the first lane's carry and the last merge.
    assert kept.needed == outputs_of(late - 2, late - 1, late + 1)


def test_a_task_that_runs_for_long_before_the_chain_hears_of_it_keeps_its_checkpoints(tmp_path):
    file_store, assignment = FileStore(tmp_path), assignment_of(PLAN.tasks[0])
    solve = Solve(TaskInputs(assignment, "job's catalogue", ("job's catalogue",)), 2)
    names = {START.root.hex(), root("program").hex(), *checkpoints_of(0)}
    for name in (*names, "litter"):
        file_store.write(name, [b"value"])
    file_store.note(solve.note, [root(0, "checkpoint")])
    collector = GarbageCollector(file_store, Mock(pins=dict), 0, 0, is_embedded=True)
    collector.sweep(files_to_keep(view_after((), ()), [solve]), math.inf)
    assert file_store.names() == {*names, solve.note}
    collector.sweep(files_to_keep(view_after((), ())), math.inf)
    assert not file_store.names()
