"""Work that a solver starts before the chain has granted it. Only time is at risk: a lease fixes the real inputs.

The questions are the very ones that the leases will ask, so a right guess is simply found answered.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from assay_node.decision_inputs import View
from assay_node.task_runner import TaskInputs
from assay_node.task_selection import CHEAP_SHARE, preparation, solution, task_inputs_of, worth_replaying, would_take
from assay_node.worker_requests import Prepare, Solve
from assay_protocol.claims import Assignment, ClaimId, Result
from assay_protocol.contract_records import Attempt, Audit, Claim, Job, Standing, Status
from assay_protocol.ipfs import Cid
from assay_protocol.market_rules import offer_of
from assay_protocol.plan import Origin, Plan, Task

# A lane's next task waits on a tree of merges, and those on the other lanes.
_MAX_DEPTH = 4
# A plan is a stranger's, and dispute moves wait for each pass to end.
_MAX_LANES, _MAX_FORESEEN = 8, 256


def run_ahead(view: View, jobs: list[tuple[Job, Plan]]) -> tuple[int, set[int]] | None:
    """Works towards the next task of a lane that this node holds. While it does, returns the job and the tasks."""
    for job, plan in jobs:
        for task in islice(_next_in_my_lanes(view, job, plan), _MAX_LANES):
            guess = _Guess(view, job, plan, task)
            if guess.is_under_way():
                return job.id, guess.tasks
    return None


def stand_by(view: View, jobs: list[tuple[Job, Plan]]) -> None:
    """Fetches and compiles one task that an absent solver holds, or has first refusal of."""
    absent = view.conditions.absent
    for job, plan in jobs:
        for attempt in (each for each in job.latest.values() if each.worker in absent):
            task, request = plan.tasks[attempt.id.task], None
            if attempt.status is Status.LEASED:
                request = Prepare(TaskInputs.of(view.state, attempt), task.segments)
            elif (heir := plan.heirs.get(task.index)) and (offer := offer_of(job, heir, view.me)):
                task, request = heir, preparation(job, offer)
            if request and would_take(view, job, plan, task):
                view.answers.get(request)
                return


def _next_in_my_lanes(view: View, job: Job, plan: Plan) -> Iterator[Task]:
    for index, attempt in job.latest.items():
        is_mine = attempt.worker == view.worker and (attempt.stands or attempt.status is Status.LEASED)
        heir = plan.heirs.get(index) if is_mine else None
        if heir and heir.index not in job.latest and plan.is_for(view.policy.stage, heir.index):
            yield heir


class _Guess:
    """The job as it will be, once the claims that this node has computed or heard of are mined."""

    def __init__(self, view: View, job: Job, plan: Plan, goal: Task) -> None:
        self._view, self._plan, self._goal = view, plan, goal
        self._job, self._budget = replace(job, latest=dict(job.latest)), goal.work * CHEAP_SHARE
        self._is_computing, self.tasks = False, {goal.index}
        self._seen: set[int] = set()

    def is_under_way(self) -> bool:
        view, job, plan, goal = self._view, self._job, self._plan, self._goal
        self._foresee_parents(goal, _MAX_DEPTH)
        offer = offer_of(job, goal, view.me)
        if offer is None or offer.opens_at > view.state.now or not would_take(view, job, plan, goal):
            return self._is_computing
        # A merge that was claimed before this node got to it is checked as any other.
        for parent in worth_replaying(view, plan, offer):
            solved = self._ask(solution(view, plan, parent))
            if solved is None or solved[0] != parent.claim.result:
                return self._is_computing
        ready = preparation(job, offer)
        if not view.answers.get(ready):
            return not view.answers.has_failed(ready)
        self._ask(Solve(ready.task_inputs, goal.segments))
        return self._is_computing

    def _foresee_parents(self, task: Task, depth: int) -> None:
        for index in dict.fromkeys(each.source for each in task.inputs if each.origin is Origin.OUTPUT):
            last = self._job.latest.get(index)
            if depth and not (last and last.stands) and index not in self._seen and len(self._seen) < _MAX_FORESEEN:
                self._seen.add(index)
                self._foresee(self._plan.tasks[index], last, depth)

    def _foresee(self, task: Task, last: Attempt | None, depth: int) -> None:
        view, job, stages = self._view, self._job, self._plan.pipeline_stages
        lease = last if last and last.status is Status.LEASED and last.standing is Standing.CURRENT else None
        if lease and lease.worker == view.worker:
            if solved := view.answers.peek(solution(view, self._plan, lease)):
                self._suppose(lease, *solved)
        elif task.work > self._budget or stages[task.index] != stages[self._goal.index]:
            heard = view.conditions.solved.get(lease.worker) if lease else None
            if lease and heard and heard.claim == lease.id and len(heard.outputs) == task.outputs:
                self._suppose(lease, Result((), heard.outputs), heard.catalogue)
        elif lease:
            self._compute(task, lease, TaskInputs.of(view.state, lease))
        else:
            self._budget -= task.work
            self._foresee_parents(task, depth - 1)
            offer = offer_of(job, task, view.me)
            if offer and offer.opens_at <= view.state.now:
                self._compute(task, self._unleased(task, offer.assignment), task_inputs_of(job, offer))

    def _compute(self, task: Task, attempt: Attempt, task_inputs: TaskInputs) -> None:
        self.tasks.add(task.index)
        if solved := self._ask(Solve(task_inputs, task.segments)):
            self._suppose(attempt, *solved)

    def _ask(self, request: Solve) -> tuple[Result, Cid] | None:
        solved = self._view.answers.get(request)
        self._is_computing |= solved is None and not self._view.answers.has_failed(request)
        return solved

    def _unleased(self, task: Task, assignment: Assignment) -> Attempt:
        return Attempt(ClaimId(self._job.id, task.index, 0), self._view.me, assignment, (), 0)

    def _suppose(self, attempt: Attempt, result: Result, catalogue: Cid) -> None:
        # Its deadline has passed, so that nothing takes it for a claim that could be challenged.
        claim = Claim(self._view.state.now, result, catalogue, Audit(0))
        self._job.latest[attempt.id.task] = replace(attempt, status=Status.CLAIMED, deadline=0, _claim=claim)
