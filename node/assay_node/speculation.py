"""Starts a solver's next task before the chain has granted it. Only time is at risk: a lease fixes the real inputs.

The worker requests are the same ones that the leases will make, so after a right guess the replies are already there.
"""

from collections import ChainMap
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import cast

from assay_node.decision_inputs import View
from assay_node.profitability import CHEAP_SHARE
from assay_node.task_runner import TaskInputs
from assay_node.task_selection import (
    in_hand,
    parents_of,
    prepare_request,
    solve_of,
    solve_request,
    worth_replaying,
    would_take,
)
from assay_node.worker_requests import Prepare, Solve
from assay_protocol.claims import Assignment, ClaimId, Result
from assay_protocol.contract_records import Attempt, Claim, Job, Standing, Status
from assay_protocol.ipfs import Cid
from assay_protocol.market_rules import offer_of
from assay_protocol.plan import Plan
from assay_protocol.task import Origin, Task

# These bound a pass over a stranger's plan, as dispute moves wait for each pass to end.
_MAX_LANES, _MAX_PREDICTED = 8, 256


def speculate(view: View, jobs: list[tuple[Job, Plan]]) -> tuple[int, set[int]] | None:
    """Works towards the next task of a lane that this node holds. While it does, returns the job and the tasks."""
    for job, plan in jobs:
        for task in islice(_next_in_my_lanes(view, job, plan), _MAX_LANES):
            if (begun := in_hand(view, job, task)) and not all(each.stands for each in parents_of(begun)):
                continue
            speculation = _Speculation(view, job, plan, task)
            if speculation.is_under_way():
                return job.id, speculation.tasks
    return None


def prepare_takeover(view: View, jobs: list[tuple[Job, Plan]]) -> None:
    """Fetches and compiles one task that an absent solver has leased, or has the first right to lease."""
    absent = view.conditions.absent
    for job, plan in jobs:
        for attempt in (each for each in _last_attempts(view, job) if each.worker in absent):
            task, request = plan.tasks[attempt.id.task], None
            if attempt.status is Status.LEASED:
                request = Prepare(TaskInputs.of(view.state, attempt), task.segments)
            elif (successor := plan.successors.get(task.index)) and (offer := offer_of(job, successor, view.me)):
                task, request = successor, prepare_request(job, offer)
            if request and would_take(view, job, plan, task):
                view.replies.get(request)
                return


def _last_attempts(view: View, job: Job) -> list[Attempt]:
    return [each for each in view.state.active() if job.latest.get(each.id.task) is each]


def _next_in_my_lanes(view: View, job: Job, plan: Plan) -> Iterator[Task]:
    for attempt in _last_attempts(view, job):
        is_mine = attempt.worker == view.worker and (attempt.stands or attempt.status is Status.LEASED)
        successor = plan.successors.get(attempt.id.task) if is_mine else None
        if successor and successor.index not in job.latest and plan.is_for(view.policy.stage, successor.index):
            # A task that needs no lease is not on the chain until it is done, and the one after it need not wait.
            is_done = view.policy.skips_leases and _solved_unleased(view, job, successor)
            yield plan.successors.get(successor.index, successor) if is_done else successor


def _solved_unleased(view: View, job: Job, task: Task) -> tuple[Result, Cid] | None:
    offer = offer_of(job, task, view.me)
    return view.replies.peek(solve_of(job, offer)) if offer else None


def _holders_attempt(job: Job, task: Task) -> Attempt | None:
    """The attempt that the holder of a task's lane would make, if it claimed the task with no lease."""
    holder = None if task.carrier is None else job.latest.get(task.carrier)
    if holder is None or (offer := offer_of(job, task, holder.solver)) is None:
        return None
    return Attempt(ClaimId(job.id, task.index, 1), holder.solver, offer.assignment, (), 0, worker=holder.worker)


class _Speculation:
    """The job as it will be, once the claims that this node has computed or heard of are mined."""

    def __init__(self, view: View, job: Job, plan: Plan, goal: Task) -> None:
        self._view, self._plan, self._goal = view, plan, goal
        self._job = replace(job, latest=cast("dict[int, Attempt]", ChainMap({}, job.latest)))
        self._budget = goal.work * CHEAP_SHARE
        self._is_computing, self.tasks = False, {goal.index}
        self._seen: set[int] = set()

    def is_under_way(self) -> bool:
        view, job, plan, goal = self._view, self._job, self._plan, self._goal
        self._predict_parents(goal)
        offer = offer_of(job, goal, view.me)
        # What it has earned in the job so far goes by the chain, and not by predictions.
        mined = view.state.jobs[job.id]
        if offer is None or offer.opens_at > view.state.now or not would_take(view, mined, plan, goal):
            return self._is_computing
        # A merge that was claimed before this node got to it is checked as any other.
        for parent in worth_replaying(view, plan, offer):
            solved = self._request(solve_request(view, plan, parent))
            if solved is None or solved[0] != parent.claim.result:
                return self._is_computing
        ready = prepare_request(job, offer)
        if not view.replies.get(ready):
            return not view.replies.has_failed(ready)
        self._request(Solve(ready.task_inputs, goal.segments))
        return self._is_computing

    def _predict_parents(self, task: Task) -> None:
        for index in dict.fromkeys(each.source for each in task.inputs if each.origin is Origin.OUTPUT):
            last = self._job.latest.get(index)
            if not (last and last.stands) and index not in self._seen and len(self._seen) < _MAX_PREDICTED:
                self._seen.add(index)
                self._predict(self._plan.tasks[index], last)

    def _predict(self, task: Task, last: Attempt | None) -> None:
        view, job, stages = self._view, self._job, self._plan.pipeline_stages
        lease = last if last and last.status is Status.LEASED and last.standing is Standing.CURRENT else None
        # A tree's groups and shards are left to the solvers whose turn it is, or each would fetch every update.
        is_read = task.index in self._goal.parents
        if lease and lease.worker == view.worker:
            if solved := view.replies.peek(solve_request(view, self._plan, lease)):
                self._assume_claimed(lease, *solved)
        elif not is_read or task.work > self._budget or stages[task.index] != stages[self._goal.index]:
            attempt = lease or (None if last else _holders_attempt(job, task))
            heard = view.conditions.solved.get(attempt.worker) if attempt else None
            if attempt and attempt.worker == view.worker and (solved := _solved_unleased(view, job, task)):
                self._assume_claimed(attempt, *solved)
                self.tasks.add(task.index)
            elif attempt and heard and heard.claim == attempt.id and len(heard.outputs) == task.outputs:
                self._assume_claimed(attempt, Result((), heard.outputs), heard.catalogue)
        elif lease:
            self._compute(task, lease, TaskInputs.of(view.state, lease))
        else:
            self._budget -= task.work
            self._predict_parents(task)
            offer = offer_of(job, task, view.me)
            if offer and offer.opens_at <= view.state.now:
                self._compute(task, self._unleased(task, offer.assignment), prepare_request(job, offer).task_inputs)

    def _compute(self, task: Task, attempt: Attempt, task_inputs: TaskInputs) -> None:
        self.tasks.add(task.index)
        if solved := self._request(Solve(task_inputs, task.segments)):
            self._assume_claimed(attempt, *solved)

    def _request(self, request: Solve) -> tuple[Result, Cid] | None:
        solved = self._view.replies.get(request)
        self._is_computing |= solved is None and not self._view.replies.has_failed(request)
        return solved

    def _unleased(self, task: Task, assignment: Assignment) -> Attempt:
        return Attempt(ClaimId(self._job.id, task.index, 0), self._view.me, assignment, (), 0)

    def _assume_claimed(self, attempt: Attempt, result: Result, catalogue: Cid) -> None:
        # Its deadline has passed, so that nothing takes it for a claim that could be challenged.
        claim = Claim(self._view.state.now, result, catalogue)
        self._job.latest[attempt.id.task] = replace(attempt, status=Status.CLAIMED, deadline=0, _claim=claim)
