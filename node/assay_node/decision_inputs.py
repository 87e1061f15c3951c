"""The view that a role decides from: the chain's state, the node's policy, and its workers' replies."""

import hmac
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import TypeAlias

from assay_node.gossip.messages import Solved
from assay_node.profitability import UNPAID, escrow_pays
from assay_node.refusal_list import RefusalList
from assay_node.risk_policy import Policy
from assay_node.worker_pool import WorkerReplies
from assay_node.worker_requests import CheckJob
from assay_protocol.chain import Call
from assay_protocol.claims import Address
from assay_protocol.contract_records import Job
from assay_protocol.plan import MAX_TASKS, Plan
from assay_protocol.snapshot import Snapshot

OTHER_REFEREE = "it is pinned to another referee"
MAX_JOBS = 32


@dataclass(frozen=True)
class Conditions:
    """Facts about this node at present that are not on the chain."""

    is_taking_work: bool = True
    is_leaving: bool = False
    is_short_of_gas: bool = False
    """If so, the remaining gas is kept for this node's own calls."""
    gas_price: Fraction = Fraction(0)
    """In the token's smallest units."""
    linked: Container[Address] | None = None
    """The owners whose IPFS peers this node is connected to, unless all nodes share one."""
    absent: Container[Address] = ()
    """The workers that gossip says have gone."""
    solved: Mapping[Address, Solved] = field(default_factory=dict)
    """What each worker last said that it was about to claim. Nothing is staked on it."""
    refusal_list: RefusalList = field(default_factory=RefusalList)


@dataclass(frozen=True)
class View:
    state: Snapshot
    me: Address
    """The owner of the stake."""
    worker: Address
    """The key that signs. It may be the owner's own."""
    referees: Container[Address]
    """The referees whose rules this node knows. Under any other, its stake would be the builder's to take."""
    policy: Policy
    replies: WorkerReplies
    stake: Callable[[], int]
    """Reads the whole stake, free and locked."""
    secret: bytes = field(repr=False)
    refused: Container[Call] = ()
    """Calls that have just reverted."""
    conditions: Conditions = field(default_factory=Conditions)
    private_gates: Container[Address] = ()
    public_key: bytes = b""
    """The public key to which others encrypt a job's key for this node."""
    declined: dict[int, str] = field(default_factory=dict)
    """Why each open job was skipped."""
    alarms: list[int] = field(default_factory=list)
    """The times at which a decision that was put off would change."""

    def is_past(self, time: int) -> bool:
        if self.state.now <= time:
            self.alarms.append(time + 1)
        return self.state.now > time

    def has_hash(self, block: int) -> bool:
        """Whether a contract could read that block's hash yet."""
        if self.state.block.number <= block:
            self.alarms.append(self.state.now)
        return self.state.block.number > block

    def salt(self, *purpose: object) -> bytes:
        """Returns bytes that nobody else can predict, and that are the same after a restart."""
        return hmac.digest(self.secret, repr(purpose).encode(), "sha256")

    def is_chosen(self, share: Fraction, *purpose: object) -> bool:
        return int.from_bytes(self.salt("choice", *purpose), "big") < share * 2**256

    def job_check(self, job: Job) -> CheckJob:
        return CheckJob.of(job, self.policy.stage)

    def plan_of(self, job: Job) -> Plan | None:
        return self.replies.get(self.job_check(job))

    def acceptable_plan(self, job: Job) -> Plan | None:
        """Returns the job's plan if the workers have checked it, and the policy allows risking tokens in it."""
        objection = self._objection(job)
        plan = None if objection else self.plan_of(job)
        if objection := self.policy.objection_to_plan(job, plan) if plan else objection:
            self.declined[job.id] = objection
        return None if objection else plan

    @cached_property
    def unwanted(self) -> dict[int, str]:
        """The jobs in which the operator wants no new work taken, each with the reason."""
        return self.conditions.refusal_list.reasons(self.state)

    @cached_property
    def running_jobs(self) -> set[int]:
        return {each.id.job for each in self.state.unsettled()}

    @cached_property
    def joined_jobs(self) -> set[int]:
        """The jobs in which this node has a seat, or an attempt that is not settled."""
        seated = {job.id for job in self.state.jobs.values() if self.me in job.seats}
        return seated | {each.id.job for each in self.state.unsettled() if each.solver == self.me}

    @cached_property
    def shortlist(self) -> list[Job]:
        """The open jobs that are worth a look. Anyone can post any number, and each costs time in every pass."""
        state, running = self.state, self.running_jobs

        def rank(job: Job) -> tuple[bool, bool, int]:
            return job.id not in self.joined_jobs, self.replies.has_failed(self.job_check(job)), -job.funded

        live = (
            job for job in state.jobs.values() if job.is_open(state.now) and (job.id in running or not job.is_complete)
        )
        chosen: list[Job] = []
        for job in sorted(live, key=rank):
            tasks = job.terms.tasks + sum(each.terms.tasks for each in chosen)
            is_crowded = len(chosen) >= MAX_JOBS or tasks > MAX_TASKS
            if objection := self.unwanted.get(job.id) or self._objection(job):
                self.declined[job.id] = objection
            elif not escrow_pays(job, self.conditions.gas_price):
                self.declined[job.id] = UNPAID
            elif is_crowded and rank(job)[0]:
                self.declined[job.id] = "as many jobs as a node considers are better funded"
            else:
                chosen.append(job)
        return chosen

    def open_jobs(self) -> list[tuple[Job, Plan]]:
        """Returns the acceptable jobs, oldest first. Their plans are requested in the order of the shortlist."""
        found = [(job, plan) for job in self.shortlist if (plan := self.acceptable_plan(job))]
        return sorted(found, key=lambda each: each[0].id)

    def _objection(self, job: Job) -> str | None:
        if objection := self.policy.trust.objection(job, self.private_gates):
            return objection
        return self.policy.objection(job) if job.terms.referee in self.referees else OTHER_REFEREE


Decide: TypeAlias = Callable[[View], Iterator[Call]]
"""Yields the calls that are due, the most pressing first."""
