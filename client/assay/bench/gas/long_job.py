"""Measures all the gas of a long job. The contracts see only roots, so no task is run."""

import random
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from assay.bench.harness.in_process import InlineWorkers
from assay.bench.network.jobs import llama
from assay.devnet.local_network import Localnet
from assay.market import job_terms
from assay_engine.merkle import Root
from assay_engine.reference import ReferenceBackend
from assay_node.daemon import Daemon
from assay_node.decision_inputs import Conditions, Decide, View
from assay_node.permissionless_calls import upkeep
from assay_node.risk_policy import Policy
from assay_node.task_runner import TaskRunner
from assay_node.task_selection import needs_no_lease
from assay_protocol import calls
from assay_protocol.background_sender import Mined
from assay_protocol.chain import Call
from assay_protocol.claims import Address, Result
from assay_protocol.computation import ExactMachine
from assay_protocol.contract_records import AuditStage, Job, Status
from assay_protocol.ipfs import Cid, Ipfs
from assay_protocol.ledger import Ledger
from assay_protocol.market_rules import offer_of, open_tasks
from assay_protocol.store import Store
from assay_protocol.task import Task

LANES, ROUNDS, ROUND_S, SEGMENTS = 8, 100, 600, 8

_FUNDS, _RATE = 10**27, 10**16
_SETTLING_ROUNDS = 24 * 3600 // ROUND_S
_CID = Cid("bafkrei" + "q" * 52)


@dataclass(frozen=True)
class LongJobGas:
    lanes: int
    rounds: int
    by_call: dict[str, int]
    """The whole job's, from its post until its last seat is vacated."""
    audits: int

    @property
    def lane_round(self) -> int:
        return self.share(sum(self.by_call.values()))

    def share(self, gas: int) -> int:
        return round(gas / (self.lanes * self.rounds))


def long_job_gas(network: Localnet, folder: Path, lanes: int = LANES, rounds: int = ROUNDS) -> LongJobGas:
    """The plan is DiLoCo's, at the default audits. Worker keys sign, and the nodes' own code decides on all upkeep."""
    return _LongJob(network, folder, lanes, rounds).measure()


class _LongJob:
    def __init__(self, network: Localnet, folder: Path, lanes: int, rounds: int) -> None:
        self._network, self._lanes, self._rounds = network, lanes, rounds
        self._ledger, self._random, self._gas = Ledger(network.chain), random.Random(0), Counter[str]()
        self._builder = llama(folder, 32, 1, lanes=lanes, rounds=rounds, steps=16).plan_builder
        plan = self._builder.plan()
        # A tiny model's round has one segment, and a real one's several.
        leaves = (each if each.quorum else replace(each, segments=SEGMENTS) for each in plan.leaves)
        self._plan, self._round = replace(plan, leaves=tuple(leaves)), 0
        self._terms = job_terms.terms_for(network.chain, self._builder, self._plan, _RATE, job_terms.AuditSettings())
        store = Store(folder / "store", Ipfs(network.ipfs_address))
        self._workers = InlineWorkers(TaskRunner(store, ExactMachine(ReferenceBackend()), memory_bytes=0))
        self._verifiers = [self._node(self._verify) for _ in range(self._terms.min_verifiers)]
        self._solvers = [self._node(partial(self._solve, lane)) for lane in range(lanes)]

    def measure(self) -> LongJobGas:
        chain = self._network.chain
        posting = job_terms.post_call(self._terms, _FUNDS, _CID)
        self._gas["post"] = chain.send(self._network.account(_FUNDS), posting).gas
        self._number = chain.read(Call("Market", "jobCount"))
        self._run()
        while self._job.seats:
            if self._round > self._rounds + _SETTLING_ROUNDS:
                raise RuntimeError("the job had not settled a day after its last round")
            self._network.skip(ROUND_S)
            self._round += 1
            self._run()
        audits = sum(each.claim.audit.attestation for each in self._job.latest.values())
        return LongJobGas(self._lanes, self._rounds, dict(self._gas.most_common()), audits)

    @property
    def _job(self) -> Job:
        return self._ledger.snapshot.jobs[self._number]

    def _run(self) -> None:
        self._ledger.sync()
        while sum(map(self._step, (*self._verifiers, *self._solvers))):
            pass

    def _step(self, node: Daemon) -> bool:
        state = self._ledger.snapshot
        mined = node.send(state, node.due_calls(state, True, Conditions())[1])
        if isinstance(mined, Exception):
            raise mined
        if isinstance(mined, Mined):
            self._gas[mined.call.function] += mined.receipt.gas
            self._ledger.sync()
        return mined is not None

    def _solve(self, lane: int, view: View) -> Iterator[Call]:
        job, plan = self._job, self._plan
        for lease in (each for each in view.state.active() if each.status is Status.LEASED and each.solver == view.me):
            yield calls.claim(lease.id, self._result(plan.tasks[lease.id.task]), _CID)
        for task in map(plan.tasks.__getitem__, open_tasks(job, plan)):
            round_, holder = self._builder.places[task.index]
            is_mine = lane == (round_ % self._lanes if holder is None else holder)
            offer = offer_of(job, task, view.me) if is_mine and round_ < self._round else None
            if offer and offer.opens_at <= view.state.now:
                if holder is None or needs_no_lease(view, job, plan, offer, is_solved=True):
                    yield calls.solve(job.id, plan, offer, view.me, self._result(task), _CID)
                else:
                    yield calls.lease(job.id, plan, offer, view.me)
        yield from upkeep(view, ())

    def _verify(self, view: View) -> Iterator[Call]:
        job = self._job
        if view.me not in job.seats and not job.closed:
            yield calls.enlist(job, view.me)
        for attempt in (each for each in view.state.active() if each.was_claimed):
            if (attempt.claim.audit.stage, attempt.claim.audit.verifier) == (AuditStage.DRAWN, view.me):
                yield calls.attest(attempt.id, self._roots(len(attempt.claim.audit.segments)))
        yield from upkeep(view, ())
        if view.me in job.seats and job.closed and not any(each.id.job == job.id for each in view.state.active()):
            yield Call("Audits", "vacate", (job.id, view.me))

    def _node(self, decide: Decide) -> Daemon:
        network = self._network
        owner, key = network.account(_FUNDS), network.account(0)
        network.stake(owner, _FUNDS)
        network.authorise(owner, key)
        policy, me = Policy(skips_leases=True), Address(owner.address)
        return Daemon(network.chain, key, decide, self._workers, policy, me, signatures=network.signatures)

    def _result(self, task: Task) -> Result:
        return Result(self._roots(task.segments - 1), self._roots(task.outputs))

    def _roots(self, count: int) -> tuple[Root, ...]:
        return tuple(Root(self._random.randbytes(32)) for _ in range(count))
