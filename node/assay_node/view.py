"""All that a decision may look at."""

from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from typing import TypeAlias

from assay_node.answers import Answers
from assay_node.policy import Policy, Purse
from assay_node.questions import Survey
from assay_protocol.chain import Call
from assay_protocol.ledger import Snapshot
from assay_protocol.plan import Plan
from assay_protocol.records import Job
from assay_protocol.statements import Address


@dataclass(frozen=True)
class View:
    state: Snapshot
    me: Address
    referees: Container[Address]
    """The referees whose rules this node knows. Under any other, its stake would be the builder's to take."""
    policy: Policy
    purse: Purse
    answers: Answers
    refused: Container[Call] = ()
    """Calls that have just reverted."""

    def plan_of(self, job: Job) -> Plan | None:
        return self.answers.get(Survey.of(job))

    def open_jobs(self) -> list[tuple[Job, Plan]]:
        """Those that this node has surveyed, and found fit to stake on."""
        jobs = (job for job in self.state.jobs.values() if job.is_open(self.state.now) and self.policy.accepts(job))
        return [(job, plan) for job in jobs if job.terms.referee in self.referees and (plan := self.plan_of(job))]


Decide: TypeAlias = Callable[[View], Iterator[Call]]
"""Yields the calls that are due, the most pressing first."""
