"""Finds out whether a job's builder serves it, before the job may take any of a node's time."""

import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from time import monotonic
from typing import ClassVar

from assay_engine.merkle import Root
from assay_node.task_runner import TaskRunner
from assay_node.worker_requests import WorkerKind, WorkerRequest
from assay_protocol.contract_records import Job
from assay_protocol.errors import UnavailableError
from assay_protocol.ipfs import LEAST_BYTES_PER_SECOND, Cid
from assay_protocol.plan import MAX_PLAN_BYTES
from assay_protocol.plan_rule import NO_RULE, Rule
from assay_protocol.privacy import Scope
from assay_protocol.store import BUNDLE, MAX_CATALOGUE_BYTES, MAX_PROGRAM_BYTES, PLAN, PROGRAM, Link, Store
from assay_protocol.task import Need, Origin, Task, decode_recipe

# What a job has for all of its files, beyond the time that their bytes take.
_SLACK_S = 60
_TURN_WAIT_S = 20
_turns: defaultdict[int, threading.Lock] = defaultdict(threading.Lock)


@dataclass(frozen=True)
class JobOutline:
    """What a node remembers of a job that it could fetch. It is small, however large the plan is."""

    size_bytes: int
    """Of the plan and its programs."""
    work: int
    first: Task
    """The first task, which waits for no other."""


@dataclass(frozen=True)
class FetchJob(WorkerRequest[JobOutline]):
    """Has IPFS fetch a job's plan and programs. Many of these run at once, so that waiting on one holds up no other."""

    worker_kind: ClassVar[WorkerKind] = WorkerKind.FETCHES

    plan: Root
    tasks: int
    catalogue: Cid
    scope: Scope | None
    needs_inputs: bool
    """Whether the start of each constant that the first task reads must be served too."""
    rule: Rule = NO_RULE

    @staticmethod
    def of(job: Job) -> "FetchJob":
        # A private job may have inputs that only a lane's holder has.
        terms, needs_inputs = job.terms, not job.latest and not job.privacy
        return FetchJob(terms.plan, terms.tasks, job.catalogue, job.scope, needs_inputs, terms.rule)

    def store_scope(self) -> Scope | None:
        return self.scope

    def execute(self, runner: TaskRunner) -> JobOutline:
        store, started = runner.store, monotonic()
        runner.require_room(0)
        with _turn(store.pull(self.catalogue, MAX_CATALOGUE_BYTES)):
            link = store.locate(PLAN, self.plan, self.catalogue, MAX_PLAN_BYTES)
        size_bytes = _pull_whole(store, link)
        with _turn(size_bytes):
            work, first, programs = self._read_plan(store)

        def require_time() -> None:
            if monotonic() > started + _SLACK_S + size_bytes / LEAST_BYTES_PER_SECOND:
                raise UnavailableError("its files are served too slowly")

        for root in programs:
            require_time()
            size_bytes += _pull_whole(store, store.locate(PROGRAM, root, self.catalogue, MAX_PROGRAM_BYTES))
        for each in first.inputs if self.needs_inputs else ():
            if (each.origin, each.need) == (Origin.CONSTANT, Need.REQUIRED):
                require_time()
                store.pull(store.locate(BUNDLE, each.root, self.catalogue, 1 << 64).cid, 1)
        return JobOutline(size_bytes, work, first)

    def _read_plan(self, store: Store) -> tuple[int, Task, set[Root]]:
        plan = store.look(PLAN, self.plan, self.catalogue, MAX_PLAN_BYTES).with_rule(self.rule, self.tasks)
        recipes = {leaf.recipe for leaf in plan.leaves}
        return plan.work, plan.tasks[0], {stage.program for each in recipes for stage in decode_recipe(each)}


def _pull_whole(store: Store, link: Link) -> int:
    if store.pull(link.cid, link.size) < link.size:
        raise UnavailableError(f"{link.cid} ended before its {link.size:,} bytes")
    return link.size


@contextmanager
def _turn(size_bytes: int) -> Iterator[None]:
    """Files of like size are decoded one at a time. That bounds the memory, and no small one waits for a large one."""
    lock = _turns[size_bytes.bit_length() // 3]
    if not lock.acquire(timeout=_TURN_WAIT_S):
        raise UnavailableError(f"too many other jobs have a file of about {size_bytes:,} bytes to be read")
    try:
        yield
    finally:
        lock.release()
