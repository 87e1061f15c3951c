"""The view that a role decides from: the chain's state, the node's policy, and its workers' replies."""

import hmac
from collections.abc import Callable, Container, Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple, TypeAlias

from assay_node.gossip.messages import Solved
from assay_node.job_fetch import FetchJob, JobOutline
from assay_node.job_ranking import Rank, awaits_binding, pay_rate, placed, rank_of
from assay_node.profitability import UNPAID, escrow_pays
from assay_node.refusal_list import RefusalList
from assay_node.risk_policy import Policy
from assay_node.worker_pool import WorkerReplies
from assay_node.worker_requests import CheckJob
from assay_protocol.beacon import EVMNET, NoSignatures, Schedule, Signatures
from assay_protocol.chain import Call
from assay_protocol.claims import Address, ClaimId
from assay_protocol.contract_records import Attempt, Form, Job
from assay_protocol.hardware import Hardware
from assay_protocol.plan import Plan
from assay_protocol.settlement import is_spared
from assay_protocol.snapshot import Snapshot

OTHER_REFEREE = "it is pinned to another referee"
CROWDED = "as many jobs as a node considers pay better, or are busier"
UNBOUND = "its builder has not supplied the input of its first task"


@dataclass(frozen=True)
class Conditions:
    """Facts about this node at present that are not on the chain."""

    is_taking_work: bool = True
    is_leaving: bool = False
    is_short_of_gas: bool = False
    """If so, the remaining gas is kept for this node's own calls."""
    gas_price: Fraction = Fraction(0)
    """An amount of the token, with 18 decimals."""
    linked: Container[Address] | None = None
    """The owners whose IPFS peers this node is connected to, unless all nodes share one."""
    absent: Container[Address] = ()
    """The workers that gossip says have gone."""
    solved: Mapping[Address, Solved] = field(default_factory=dict)
    """What each worker last said that it was about to claim. Nothing is staked on it."""
    refusal_list: RefusalList = field(default_factory=RefusalList)
    backdated: Container[ClaimId] = ()
    """The claims whose solvers may have known their seeds."""
    hardware: Hardware | None = None
    """What this node has measured of itself. With none, it is not held to what jobs ask for."""


@dataclass(frozen=True)
class Seeds:
    """The beacon's rounds: when each is due, its seed on the chain, and its signature."""

    schedule: Schedule = EVMNET
    seed_of: Callable[[int], bytes] = lambda _: bytes(32)
    """A round's seed, or zeros until the chain has it."""
    signatures: Signatures = field(default_factory=NoSignatures)
    seating_time_s: int = 0

    def round_for(self, job: Job, claimed_at: int) -> int:
        """The round that decides on a claim's audit."""
        return self.schedule.round_after(max(job.terms.draw_time(claimed_at), job.posted_at + self.seating_time_s))

    def is_published(self, number: int) -> bool:
        return any(self.seed_of(number))


class Locked(NamedTuple):
    """What a solver's unsettled attempts lock."""

    stakes: dict[int, int]
    """Its collateral in each job."""
    deposits: int
    reruns: set[int]
    """The jobs in which it has an attempt at a task that has had a claim dropped."""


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
    token_unit: int = 1
    """The least amount that the token can transfer."""
    public_key: bytes = b""
    """The public key to which others encrypt a job's key for this node."""
    seeds: Seeds = field(default_factory=Seeds)
    declined: dict[int, str] = field(default_factory=dict)
    """Why each open job was skipped."""
    alarms: list[int] = field(default_factory=list)
    """The times at which a decision that was put off would change."""
    noted_before: Mapping[Hashable, int] = field(default_factory=dict)
    noted: dict[Hashable, int] = field(default_factory=dict)
    """What `since` was asked about in the last pass, and in this one, each with its answer."""

    def since(self, *fact: Hashable) -> int:
        """When this node first noted a fact that it has noted in every pass since. A restart only makes that later."""
        return self.noted.setdefault(fact, self.noted_before.get(fact, self.state.now))

    def is_past(self, time: int) -> bool:
        if self.state.now <= time:
            self.alarms.append(time + 1)
        return self.state.now > time

    def salt(self, *purpose: object) -> bytes:
        """Returns bytes that nobody else can predict, and that are the same after a restart."""
        return hmac.digest(self.secret, repr(purpose).encode(), "sha256")

    def is_chosen(self, share: Fraction, *purpose: object) -> bool:
        return int.from_bytes(self.salt("choice", *purpose), "big") < share * 2**256

    def published(self, number: int) -> bytes | None:
        """A round's seed, if the chain has it. The chain is not asked about a round that is still to come."""
        is_out = self.seeds.schedule.time_of(number) <= self.state.now and self.seeds.is_published(number)
        return self.seeds.seed_of(number) if is_out else None

    def is_spared(self, attempt: Attempt) -> bool:
        """Whether a claim's round is on the chain, and spares it an audit."""
        job = self.state.jobs[attempt.id.job]
        seed = self.published(self.seeds.round_for(job, attempt.claim.time))
        return seed is not None and is_spared(seed, job, attempt.id)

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
    def locked(self) -> Locked:
        mine = [(each, self.state.jobs[each.id.job]) for each in self.state.unsettled() if each.solver == self.me]
        return Locked(
            stakes={job.id: job.collaterals[self.me].stake for _, job in mine},
            deposits=sum(each.amounts.deposit for each, _ in mine if each.form is Form.LEASED),
            reruns={job.id for each, job in mine if each.id.task in job.dropped},
        )

    @cached_property
    def joined_jobs(self) -> set[int]:
        """The jobs in which this node has a seat, or an attempt that is not settled."""
        seated = {job.id for job in self.state.jobs.values() if self.me in job.seats}
        return seated | {each.id.job for each in self.state.unsettled() if each.solver == self.me}

    @cached_property
    def candidates(self) -> list[Job]:
        """The open jobs with work left, against which nothing on the chain speaks."""
        state, found = self.state, []
        for job in state.jobs.values():
            if not job.is_open(state.now) or (job.id not in self.running_jobs and job.is_complete):
                continue
            if objection := self.unwanted.get(job.id) or self._objection(job):
                self.declined[job.id] = objection
            elif not escrow_pays(job, self.conditions.gas_price):
                self.declined[job.id] = UNPAID
            else:
                found.append(job)
        return found

    @cached_property
    def shortlist(self) -> list[Job]:
        """The jobs that this node is in, and then the best of those that it could fetch, as far as it has places."""
        joined = [job for job in self.candidates if job.id in self.joined_jobs]
        ranked = sorted(self._ranks, key=self._ranks.__getitem__)
        # A job that failed its check is checked again now and then, but holds no place meanwhile.
        failed = {each for each in ranked if self.replies.has_failed(self.job_check(self.state.jobs[each]))}
        chosen = placed(self.state.jobs[each] for each in ranked if each not in failed)
        self.declined.update(dict.fromkeys({*ranked} - failed - {job.id for job in chosen}, CROWDED))
        return [*joined, *chosen, *(self.state.jobs[each] for each in ranked if each in failed)]

    def open_jobs(self) -> list[tuple[Job, Plan]]:
        """Returns the acceptable jobs: the doubtful last, and otherwise the best paying and then the oldest first."""

        def cost_of_check(job: Job) -> tuple[bool, int]:
            outline = self._outlines.get(job.id)
            return self.replies.has_failed(self.job_check(job)), outline.size_bytes if outline else 0

        def order(job: Job) -> tuple[bool, int, int]:
            return job.id in self._ranks and self._ranks[job.id].is_doubtful, -pay_rate(job), job.id

        cheapest_first = sorted(self.shortlist, key=cost_of_check)
        found = [(job, plan) for job in cheapest_first if (plan := self.acceptable_plan(job))]
        return sorted(found, key=lambda each: order(each[0]))

    @cached_property
    def _outlines(self) -> dict[int, JobOutline]:
        """Of the candidates that this node is not in, those that it has fetched. It asks for the rest."""
        found = {}
        for job in (each for each in self.candidates if each.id not in self.joined_jobs):
            request = FetchJob.of(job)
            if outline := self.replies.peek(replace(request, needs_inputs=True)) or self.replies.get(request):
                found[job.id] = outline
        return found

    @cached_property
    def _ranks(self) -> dict[int, Rank]:
        ranks, stakers = {}, sum(each > 0 for each in self.state.accounts.staked.values())
        for number, outline in self._outlines.items():
            if awaits_binding(job := self.state.jobs[number], outline):
                self.declined[number] = UNBOUND
                continue
            is_short = job.funded < pay_rate(job) * outline.work or stakers < job.terms.min_verifiers
            is_doubtful = not job.latest and (is_short or outline.first.exposure * job.terms.rate > self.stake())
            ranks[number] = rank_of(job, is_doubtful, self.state.now, self.salt)
        return ranks

    def _objection(self, job: Job) -> str | None:
        if objection := self.policy.trust.objection(job, self.private_gates):
            return objection
        if job.terms.referee not in self.referees:
            return OTHER_REFEREE
        # A node that slows does not leave its lanes for that. Each job's check goes by its deadlines.
        hardware = None if job.id in self.joined_jobs else self.conditions.hardware
        return self.policy.objection(job) or (
            hardware.shortfall(job.terms.speed, job.terms.bandwidth) if hardware else None
        )


Decide: TypeAlias = Callable[[View], Iterator[Call]]
"""Yields the calls that are due, the most pressing first."""
