"""Measures the gas of a leased task, a seat and a posting. The contracts see only roots, so no task is run."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, replace
from functools import cached_property
from statistics import fmean

from eth_account.signers.local import LocalAccount

from assay.devnet import beacon
from assay.devnet.local_network import Localnet
from assay.market import job_terms
from assay_engine.merkle import Root
from assay_protocol import calls
from assay_protocol.chain import Call
from assay_protocol.claims import Address, Result
from assay_protocol.contract_records import BASIS_POINTS, NOBODY, Attempt, JobTerms
from assay_protocol.ipfs import Cid
from assay_protocol.ledger import Ledger
from assay_protocol.market_rules import offer_of
from assay_protocol.plan import MAX_INPUTS, Plan
from assay_protocol.task import Input, Need, Origin, Stage, Task, encode_recipe

PLAN_TASKS, SEGMENTS, OUTPUTS, FEW_INPUTS = 100_000, 8, 3, 4

# A draw's gas depends on its seed.
_DRAWS = 12
_FUNDS, _PERIOD_S = 10**27, 3600
_CID = Cid("bafkrei" + "q" * 52)


@dataclass(frozen=True)
class LifecycleGas:
    """The gas of each call in one task's lifecycle."""

    lease: int
    claim: int
    draw: int
    settle: int
    audit: int
    """The verifier's attestation and its payment, if it was drawn."""

    @property
    def total(self) -> int:
        return self.lease + self.claim + self.draw + self.settle + self.audit


class _LongPlan(Plan):
    """A short plan whose Merkle proofs are as long as those of a plan with PLAN_TASKS tasks."""

    @cached_property
    def _encoded_leaves(self) -> list[bytes]:
        return [task.encode() for task in self.leaves] + [b""] * (PLAN_TASKS - len(self.tasks))


class _MeasuredJob:
    """A job shaped like DiLoCo's at its costliest: every input is another task's output, and a worker key signs."""

    def __init__(self, network: Localnet, is_audited: bool, widths: tuple[int, ...]) -> None:
        self._network, self._chain, self._random = network, network.chain, random.Random(0)
        self._ledger, self._is_audited = Ledger(network.chain), is_audited
        self._parents = max(widths)
        self._plan = _LongPlan(tuple(self._tasks(widths)))
        terms = _terms(network, self._plan.root, PLAN_TASKS)._replace(audit_rate=BASIS_POINTS if is_audited else 0)
        self._job = job_terms.post(self._chain, network.account(_FUNDS), terms, _FUNDS, _CID)
        self._verifiers = dict(self._staked() for _ in range(terms.min_verifiers))
        for owner, key in self._verifiers.items():
            self._chain.send(key, Call("Audits", "enlist", (self._job, owner, terms.rate)))
        self.submissions: list[int] = []
        """The gas of each round of the beacon that was brought to the chain."""

    def measure(self) -> list[LifecycleGas]:
        """Measures one task for each count of inputs. One solver runs all, so only the first opens its accounts."""
        self._run(self._plan.tasks[: self._parents], *self._staked())
        solver = self._staked()
        return [self._run((task,), *solver)[0] for task in self._plan.tasks[self._parents :]]

    def report(self) -> int:
        """Measures the first report of a claim. It costs more than any other but the one that drops it."""
        task, (owner, key) = self._plan.tasks[0], next(iter(self._verifiers.items()))
        self._claim(task, *self._staked())
        return self._chain.send(key, calls.report(self._attempt(task).id, owner)).gas

    def _tasks(self, widths: tuple[int, ...]) -> Iterator[Task]:
        recipe = encode_recipe([Stage(self._root(), steps) for steps in (1, 128, 1)])
        given = (Input(Origin.CONSTANT, root=self._root()),)
        task = Task(0, 5000, 160_000, _PERIOD_S, _PERIOD_S, SEGMENTS, OUTPUTS, 0, False, self._root(), recipe, given)
        yield from (replace(task, index=index) for index in range(self._parents))
        for index, width in enumerate(widths, self._parents):
            inputs = tuple(Input(Origin.OUTPUT, Need.OPTIONAL, False, n, 0, self._root()) for n in range(width))
            yield replace(task, index=index, inputs=inputs, quorum=width)

    def _run(self, tasks: Sequence[Task], owner: Address, key: LocalAccount) -> list[LifecycleGas]:
        claimed = [self._claim(task, owner, key) for task in tasks]
        self._submit_rounds(tasks, key)
        draws = [self._chain.send(key, calls.draw(self._attempt(x))).gas if self._is_audited else 0 for x in tasks]
        audits = [self._attest(self._attempt(task)) for task in tasks]
        self._network.skip(2 * _PERIOD_S)
        return [
            LifecycleGas(*start, draw, audit=audit + self._conclude(task), settle=self._settle(task, key))
            for task, start, draw, audit in zip(tasks, claimed, draws, audits, strict=True)
        ]

    def _claim(self, task: Task, owner: Address, key: LocalAccount) -> tuple[int, int]:
        self._ledger.sync()
        offer = offer_of(self._ledger.snapshot.jobs[self._job], task, owner)
        assert offer is not None
        lease = self._chain.send(key, calls.lease(self._job, self._plan, offer, owner))
        result = Result(*(tuple(self._root() for _ in range(count)) for count in (SEGMENTS - 1, OUTPUTS)))
        return lease.gas, self._chain.send(key, calls.claim(self._attempt(task).id, result, _CID)).gas

    def _submit_rounds(self, tasks: Sequence[Task], key: LocalAccount) -> None:
        schedule = self._chain.deployment.beacon
        rounds = sorted({schedule.round_after(self._attempt(task).claim.time) for task in tasks})
        self._network.skip_past(schedule.time_of(rounds[-1]))
        self.submissions += [self._chain.send(key, calls.submit_round(each, beacon.sign(each))).gas for each in rounds]

    def _attest(self, attempt: Attempt) -> int:
        if not self._is_audited:
            return 0
        audit = attempt.claim.audit
        witnesses = [self._root() for _ in audit.segments]
        return self._chain.send(self._verifiers[audit.verifier], calls.attest(attempt.id, witnesses)).gas

    def _conclude(self, task: Task) -> int:
        attempt = self._attempt(task)
        key = self._verifiers.get(attempt.claim.audit.verifier)
        return self._chain.send(key, calls.conclude(attempt.id)).gas if key else 0

    def _settle(self, task: Task, key: LocalAccount) -> int:
        return self._chain.send(key, calls.settle(self._attempt(task))).gas

    def _attempt(self, task: Task) -> Attempt:
        self._ledger.sync()
        return self._ledger.snapshot.jobs[self._job].latest[task.index]

    def _staked(self) -> tuple[Address, LocalAccount]:
        owner, key = self._network.account(_FUNDS), self._network.account(0)
        self._network.stake(owner, _FUNDS)
        return Address(owner.address), self._network.authorise(owner, key)

    def _root(self) -> Root:
        return Root(self._random.randbytes(32))


@dataclass(frozen=True)
class TaskGas:
    first: LifecycleGas
    """A solver's first task in a job, which also opens its accounts."""
    unaudited: LifecycleGas
    audited: LifecycleGas
    audit_rate: float
    further_input: int
    beacon_round: int
    """The most that it took to bring a round to the chain. A draw period's claims share that."""
    report: int

    @property
    def mean(self) -> int:
        return round(self.unaudited.total + self.audit_rate * (self.audited.total - self.unaudited.total))


def task_gas(network: Localnet, widest: int = MAX_INPUTS) -> TaskGas:
    first, few, many = _MeasuredJob(network, False, (FEW_INPUTS, FEW_INPUTS, widest)).measure()
    audited_job = _MeasuredJob(network, True, (FEW_INPUTS,) * (1 + _DRAWS))
    _, *drawn = audited_job.measure()
    audited = LifecycleGas(*(round(fmean(part)) for part in zip(*map(astuple, drawn), strict=True)))
    rate = job_terms.AuditSettings().audits(SEGMENTS)[0] / BASIS_POINTS
    further_input = round((many.total - few.total) / (widest - FEW_INPUTS))
    report = _MeasuredJob(network, False, (1,)).report()
    return TaskGas(first, few, audited, rate, further_input, max(audited_job.submissions), report)


def posting_gas(network: Localnet, sizes: tuple[int, ...]) -> dict[int, int]:
    """Measures posting a job, for each number of tasks. Only the calldata's zero bytes differ."""
    poster = network.account(_FUNDS)

    def post(tasks: int) -> int:
        terms = _terms(network, Root(b"\xab" * 32), tasks)
        return network.chain.send(poster, Call("Market", "post", (terms, 10**18, _CID.encode()))).gas

    # A deployment's first job also opens the vault's accounts.
    post(1)
    return {tasks: post(tasks) for tasks in sizes}


def seat_gas(network: Localnet) -> int:
    """Measures taking a job's first seat, which costs the most, and vacating it."""
    chain, poster, verifier = network.chain, network.account(_FUNDS), network.account(_FUNDS)
    terms = _terms(network, Root(b"\xab" * 32), PLAN_TASKS)
    job = job_terms.post(chain, poster, terms, _FUNDS, _CID)
    network.stake(verifier, _FUNDS)
    enlisting = chain.send(verifier, Call("Audits", "enlist", (job, verifier.address, terms.rate)))
    chain.send(poster, Call("Market", "close", (job,)))
    return enlisting.gas + chain.send(verifier, Call("Audits", "vacate", (job, verifier.address))).gas


def _terms(network: Localnet, plan: Root, tasks: int) -> JobTerms:
    audit_settings, referee = job_terms.AuditSettings(), network.chain.deployment.address("Referee")
    # No byte of it is zero, whatever the time.
    deadline = (network.chain.block().time + 100 * 24 * 3600) | 0x010101
    rate, sampled = audit_settings.audits(SEGMENTS)
    return JobTerms(
        plan=plan,
        rate=10**16,
        tasks=tasks,
        deadline=deadline,
        audit_rate=rate,
        audit_segments=sampled,
        min_verifiers=audit_settings.verifiers,
        window_s=_PERIOD_S,
        raises=0,
        equity=0,
        referee=referee,
        clock_s=_PERIOD_S,
        audit_time_s=_PERIOD_S,
        keep_s=30 * 24 * 3600,
        verifier_stake=10**21,
        bond=0,
        gate=NOBODY,
        keep_pay=10**18,
        results=1,
        redo_tasks=1,
        layout_root=Root(b"\xab" * 32),
    )
