"""Runs one job on a private network, with the real decision code in this process. For benchmarks and tests."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from eth_account.signers.local import LocalAccount

from assay.chain import staking
from assay.devnet.local_network import Localnet, first_alarm
from assay.market import job_terms, keeping
from assay.market.privacy.admission import PrivateJobOwner
from assay.training.plans.model_shards import ModelShards
from assay.training.plans.plan_builder import Output, PlanBuilder
from assay_engine.errors import AssayError
from assay_engine.tensor import Bundle
from assay_node import solver
from assay_node.daemon import Daemon
from assay_node.decision_inputs import Decide, Seeds
from assay_node.permissionless_calls import GRACE_S
from assay_node.risk_policy import Policy
from assay_node.task_runner import TaskRunner
from assay_node.worker_requests import WorkerRequest
from assay_protocol.chain import Call, Receipt
from assay_protocol.claims import Address
from assay_protocol.computation import Machine
from assay_protocol.contract_records import BASIS_POINTS, AuditStage, Job, Status
from assay_protocol.ipfs import Blobs
from assay_protocol.layout import LAYOUT, Layout
from assay_protocol.ledger import Ledger
from assay_protocol.privacy import Roles
from assay_protocol.snapshot import Snapshot
from assay_protocol.store import Store
from assay_verifier import verifier, whistleblower

A = TypeVar("A")

RATE = 10**18
STAKE = 10**6 * RATE

_MAX_ROUNDS = 10_000
# A local beacon's next round is this near, and nodes that wait only for that have not come to rest.
_SEED_WAIT_S = 2


class InlineWorkers:
    """Runs each worker request at once, in this process, and never retries one."""

    def __init__(self, runner: TaskRunner) -> None:
        self.runner = runner
        self.replies: dict[WorkerRequest[Any], Any] = {}
        self.failures: dict[WorkerRequest[Any], AssayError] = {}

    def get(self, request: WorkerRequest[A]) -> A | None:
        if request not in self.replies and request not in self.failures:
            try:
                self.replies[request] = request.execute_in_scope(self.runner)
            except AssayError as error:
                self.failures[request] = error
        return self.replies.get(request)

    def peek(self, request: WorkerRequest[A]) -> A | None:
        return self.replies.get(request)

    def was_requested(self, request: WorkerRequest[Any]) -> bool:
        return request in self.replies or request in self.failures

    def has_failed(self, request: WorkerRequest[Any]) -> bool:
        return request in self.failures

    def dispatch(self) -> bool:
        return False

    def wait(self, timeout_s: float) -> None:
        """No reply is ever on its way."""

    def close(self) -> None:
        self.replies.clear()


class Node:
    def __init__(
        self,
        market: "Marketplace",
        decide: Decide,
        machine: Machine | None = None,
        *,
        account: LocalAccount | None = None,
        owner: Address | None = None,
        stake: int = STAKE,
        blobs: Blobs | None = None,
        memory_bytes: int = 1 << 30,
        policy: Policy | None = None,
        lanes: Path | None = None,
    ) -> None:
        """Unless it is given an account, it gets a new one with twice STAKE, and stakes `stake` of that."""
        self._network, self.account = market.network, account or market.network.account(2 * STAKE, stake)
        self.address = owner or Address(self.account.address)
        self.runner = TaskRunner(market.new_store(blobs), machine or market.machine, memory_bytes, lanes=lanes)
        self.workers = InlineWorkers(self.runner)
        self.daemon = Daemon(
            market.chain,
            self.account,
            decide,
            self.workers,
            policy or Policy(),
            owner,
            signatures=market.network.signatures,
        )

    def send(self, call: Call) -> Receipt:
        return self._network.chain.send(self.account, call)

    def step(self) -> None:
        self.daemon.step()

    @property
    def net(self) -> int:
        return self._network.worth(self.address) - 2 * STAKE


class Marketplace:
    def __init__(
        self,
        network: Localnet,
        folder: Path,
        plan_builder: PlanBuilder,
        machine: Machine,
        blobs: Blobs,
        audit_settings: job_terms.AuditSettings = job_terms.FULL_REPLAY,
        private: bool = False,
        **terms: Any,
    ) -> None:
        """Posts the job. `terms` replace those that the builder would have chosen."""
        self.network, self.chain, self.plan_builder, self._folder = network, network.chain, plan_builder, folder
        self.machine, self.blobs, self._ledger, self._stores = machine, blobs, Ledger(network.chain), 0
        self.plan, self.store = plan_builder.plan(), self.new_store()
        self.terms = job_terms.terms_for(self.chain, plan_builder, self.plan, RATE, audit_settings)._replace(**terms)
        layout = self._plan_keeping(terms)
        self.escrow = 2 * job_terms.price_of(self.plan, self.terms)
        self.builder = network.account(self.escrow)
        if private:
            self.terms = self.terms._replace(gate=terms.get("gate", self.chain.deployment.address("Admissions")))
            self.store = PrivateJobOwner(self.chain, self.builder).encrypting(self.store, self.terms)
        catalogue = job_terms.publish(self.store, plan_builder, self.plan, [self.store.put(LAYOUT, layout)])
        self.number = job_terms.post(self.chain, self.builder, self.terms, self.escrow, catalogue)

    def _plan_keeping(self, terms: dict[str, Any]) -> Layout:
        """With a `keep_s`, the first output of each last task is kept."""
        layout = keeping.layout_of(self.plan_builder, (Output(each, 0) for each in sorted(self.plan.results)))
        pay = keeping.keep_pay(layout, self.plan, self.terms.rate, self.terms.keep_s)
        self.terms = keeping.with_keeping(self.terms, layout, pay)._replace(**terms)
        return layout

    def admit(self, owner: Address, roles: Roles) -> None:
        """Admits an owner to a private job. Only its enrolled keys get the job's key."""
        steps = PrivateJobOwner(self.chain, self.builder).admitting(self.state, self.job, {owner: roles})
        staking.send(self.chain, self.builder, steps)

    def new_store(self, blobs: Blobs | None = None) -> Store:
        self._stores += 1
        return Store(self._folder / f"store{self._stores}", blobs or self.blobs)

    def solver(self, machine: Machine | None = None, decide: Decide = solver.decide, **options: Any) -> Node:
        return Node(self, decide, machine, **options)

    def verifier(self, machine: Machine | None = None, decide: Decide = verifier.decide, **options: Any) -> Node:
        return Node(self, decide, machine, **options)

    def whistleblower(self, machine: Machine | None = None, **options: Any) -> Node:
        return Node(self, whistleblower.decide, machine, stake=0, **options)

    @property
    def state(self) -> Snapshot:
        self._ledger.sync()
        return self._ledger.snapshot

    @property
    def job(self) -> Job:
        return self.state.jobs[self.number]

    def output(self, output: Output | ModelShards) -> Bundle:
        shards, latest = ModelShards.of(output), self.job.latest
        return shards.joined(
            [job_terms.fetch(self.store, self.plan_builder, latest[x], at)[0] for x, at in shards.outputs]
        )

    def run(self, *nodes: Node, until: Callable[[], bool] = lambda: False) -> None:
        """Lets the nodes take turns until the condition holds, or all of them wait for time to pass."""
        for _ in range(_MAX_ROUNDS):
            was_busy = False
            for node in nodes:
                if until():
                    return
                was_busy |= node.daemon.step()
            if not was_busy:
                alarm = first_alarm(_alarms(nodes))
                if alarm is None or alarm > self.state.now + self._seed_wait_s(nodes):
                    return
                self.network.skip_past(alarm, overshoot_s=1)
        raise AssayError("the nodes never came to rest")

    def _seed_wait_s(self, nodes: tuple[Node, ...]) -> int:
        """Claims that happen to share a second share a round, which may fall to a solver that is not running."""
        deployment, job, running = self.chain.deployment, self.job, {node.address for node in nodes}
        seeds = Seeds(deployment.beacon, seating_time_s=deployment.seating_time_s)
        rounds: dict[bool, set[int]] = {True: set(), False: set()}
        for each in self.state.active():
            if each.status is Status.CLAIMED and each.claim.audit.stage is AuditStage.PENDING:
                rounds[each.solver in running].add(seeds.round_for(job, each.claim.time))
        is_held_up = self.terms.audit_rate == BASIS_POINTS and rounds[True] & rounds[False]
        return _SEED_WAIT_S + (GRACE_S if is_held_up else 0)

    def finish(self, *nodes: Node, until: Callable[[], bool] = lambda: False) -> None:
        """Runs the nodes, skipping each wait, until the condition holds or nothing is left before the deadline."""
        self.run(*nodes, until=until)
        while not until() and (alarm := first_alarm(_alarms(nodes), self.terms.deadline)):
            self.network.skip_past(alarm)
            self.run(*nodes, until=until)


def _alarms(nodes: tuple[Node, ...]) -> list[int | None]:
    return [idle.alarm for node in nodes if (idle := node.daemon.idle)]
