"""Faults that strike a running job. Each scenario waits for proof that its fault was felt, and then lifts it.

In each, a false challenger goes for the stake of a solver that is still there: during the fault, or just after it.
"""

import signal
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from assay.bench.faults.disk import SmallDisk
from assay.bench.faults.rpc_proxy import RpcProxy
from assay.bench.harness.fleet import FleetError, FleetNode
from assay.bench.harness.in_process import RATE, Marketplace
from assay.bench.network.jobs import BenchJob
from assay.bench.network.junk_jobs import JunkJobs
from assay.bench.network.testbed import Testbed, false_challenger
from assay.devnet.local_network import localnet
from assay.market.job_terms import FULL_REPLAY, AuditSettings
from assay_protocol.claims import Address, ClaimId
from assay_protocol.contract_records import Status, Turn

# All data is on this machine, so whatever does not start arriving soon will not.
_FETCH_PATIENCE_S = "6"
_OUTAGE_S, _FETCHED_S = 600, 30
UNFETCHABLE_JOBS, UNLEASABLE_JOBS = 200, 40
LONG_JOB = "long job"
"""The one scenario that is given a job of many rounds."""


@dataclass(frozen=True)
class ScenarioResult:
    name: str
    finished: bool
    same_model: bool
    """Whether the model is bit-identical to that of a run on one machine."""
    disputes_won: int
    """The disputes that honest solvers won by fraud proof."""
    honest_stake_lost: float
    """The tokens lost by slashing."""
    deposits_lost: float
    """The tokens lost by missed leases and audits."""
    first_lease_s: float | None = None
    """How long the job waited for its first lease, where that is what the scenario measures."""


class Scenario:
    """The nodes and the job of one scenario. Solvers have no listening port."""

    def __init__(self, testbed: Testbed, job: BenchJob, stack: ExitStack) -> None:
        self.testbed, self.job, self.stack = testbed, job, stack
        self.options = ["--backend", job.backend, "--fetch-patience", _FETCH_PATIENCE_S]
        self.audit_settings = FULL_REPLAY
        self.market: Marketplace
        self.first_lease_s: float | None = None

    def solver(self, rpc_url: str | None = None) -> FleetNode:
        return self.testbed.join("solve", *self.options, rpc_url=rpc_url)

    def begin(self, solvers: int, rpc_url: str | None = None) -> list[FleetNode]:
        """Starts the verifier, these solvers and any that were added before, and posts the job."""
        added = self.start_nodes(solvers, rpc_url)
        self.post()
        return added

    def start_nodes(self, solvers: int, rpc_url: str | None = None) -> list[FleetNode]:
        added = [self.solver(rpc_url) for _ in range(solvers)]
        self.verifier = self.testbed.join("verify", *self.options, rpc_url=rpc_url)
        self.testbed.start(*self.testbed.members)
        return added

    def post(self) -> None:
        self.market = self.testbed.post(self.job.plan_builder, self.audit_settings)
        self.challenger = false_challenger(self.market, lambda claim: claim.solver in self._present())

    def challenge(self) -> None:
        """Returns once the challenger has begun its one dispute."""
        self.testbed.drive(self.challenger, lambda: self.testbed.state.disputes, skips=True)

    def finish_dispute(self) -> None:
        self.challenge()
        self.testbed.drive(self.challenger, lambda: not self.testbed.state.open_disputes())

    def wait_for_a_claim(self) -> None:
        self.testbed.wait(lambda: any(each.was_claimed for each in self.testbed.state.attempts.values()))

    def _present(self) -> set[Address]:
        return {each.address for each in self.testbed.members if each.process}

    def wait_for(self, lease: ClaimId, *statuses: Status, skips: bool = False) -> None:
        self.testbed.wait(lambda: self.testbed.state.attempts[lease].status in statuses, skips=skips)

    def wait_for_fault(self, member: FleetNode, kind: str) -> None:
        self.testbed.wait(lambda: (report := member.report()) and kind in report.faults)

    def wait_until_recovered(self, *members: FleetNode) -> None:
        """Waits without skipping the chain's clock, as retries go by this machine's."""
        self.testbed.wait(lambda: all((r := each.report()) and not r.faults and not r.warnings for each in members))


def killed_in_a_task(scenario: Scenario) -> None:
    """Kills a solver for good. The other notices, and takes the lane when the lease runs out."""
    testbed, solvers = scenario.testbed, scenario.begin(2)
    with testbed.paused_in_training(solvers, scenario.market, is_leased=True) as (victim, lease):
        victim.end(signal.SIGKILL)
    (other,) = (each for each in solvers if each is not victim)
    testbed.wait(lambda: (report := other.report()) and victim.worker in report.absent_peers)
    scenario.wait_for(lease, Status.EXPIRED, skips=True)


def killed_with_no_lease(scenario: Scenario) -> None:
    """Kills a solver for good in a later round. The other takes the lane when its first refusal is over."""
    testbed, solvers = scenario.testbed, scenario.begin(2)
    with testbed.paused_in_training(solvers, scenario.market, is_leased=False) as (victim, claim):
        # Its kubo still serves, and the verifier fetches the carry that the other will need.
        testbed.network.skip(_FETCHED_S)
        now = testbed.state.now
        testbed.wait(lambda: (r := scenario.verifier.report()) and r.now >= now and r.is_resting and not r.activities)
        victim.end(signal.SIGKILL)
    testbed.wait(lambda: claim in testbed.state.attempts, skips=True)


def killed_in_a_dispute(scenario: Scenario) -> None:
    """Kills a solver after its first move against a false challenger. It is back ten minutes later."""
    testbed, (solver,) = scenario.testbed, scenario.begin(1)
    challenger = scenario.challenger
    testbed.drive(challenger, lambda: any(len(each.positions) > 1 for each in testbed.state.disputes.values()))
    solver.end(signal.SIGKILL)
    testbed.drive(challenger, lambda: testbed.state.open_disputes()[0].turn is Turn.DEFENDER)
    testbed.network.skip(_OUTAGE_S)
    solver.start()


def half_leave(scenario: Scenario) -> None:
    """Stops two of four solvers, choosing those that are at work first."""
    testbed, solvers = scenario.testbed, scenario.begin(4)
    with testbed.paused_in_training(solvers, scenario.market, is_leased=True) as (first, _):
        second = max((each for each in solvers if each is not first), key=lambda each: each.is_doing("Solve"))
        for each in (first, second):
            each.signal(signal.SIGTERM)
    for each in (first, second):
        each.end(None)


def late_joiner(scenario: Scenario) -> None:
    """A second solver starts while the job runs, and is left to finish it when the first one drains."""
    testbed, (first,) = scenario.testbed, scenario.begin(1)
    scenario.wait_for_a_claim()
    newcomer = scenario.solver().start()
    testbed.wait(lambda: sum(each.was_claimed for each in testbed.state.attempts.values()) > 1)
    first.data_dir.set_draining(True)
    testbed.wait(lambda: any(each.solver == newcomer.address for each in testbed.state.attempts.values()), skips=True)


def rpc_outage(scenario: Scenario) -> None:
    """Every node's endpoint is down for ten minutes of the chain's time."""
    testbed, proxy = scenario.testbed, scenario.stack.enter_context(RpcProxy(scenario.testbed.network.rpc_url))
    solvers = scenario.begin(2, proxy.url)
    scenario.wait_for_a_claim()
    with testbed.paused_in_training(solvers, scenario.market):
        proxy.is_down = True
    scenario.challenge()
    for member in testbed.members:
        scenario.wait_for_fault(member, "chain")
    testbed.network.skip(_OUTAGE_S)
    proxy.is_down = False
    scenario.wait_until_recovered(*testbed.members)


def reorganisation(scenario: Scenario) -> None:
    """Everything since the job was posted is undone, once a claim has been attested."""
    testbed, _ = scenario.testbed, scenario.begin(2)
    posted_in = testbed.state.block.number
    testbed.wait(lambda: any(a.was_claimed and a.claim.audit.attestation for a in testbed.state.attempts.values()))
    testbed.network.chain.request("anvil_reorg", testbed.network.chain.block().number - posted_in, [])


def stalled_ipfs(scenario: Scenario) -> None:
    """A solver's kubo freezes with its connections open, until a fetch has timed out and a dispute is over."""
    testbed, (solver,) = scenario.testbed, scenario.begin(1)
    with testbed.paused_in_training([solver], scenario.market, is_leased=True) as (_, lease):
        scenario.verifier.signal(signal.SIGSTOP)
    scenario.wait_for(lease, Status.CLAIMED)
    (kubo,) = solver.children("bin/ipfs")
    kubo.suspend()
    scenario.verifier.signal(signal.SIGCONT)
    testbed.wait(lambda: any(each["question"] == "Mirror" for each in scenario.verifier.events("failed")))
    scenario.finish_dispute()
    kubo.resume()
    scenario.wait_until_recovered(*testbed.members)


def partition(scenario: Scenario) -> None:
    """A solver loses the chain and every peer in mid-task, and has them again after its lease has been passed on."""
    testbed, solvers = scenario.testbed, scenario.begin(2)
    with testbed.paused_in_training(solvers, scenario.market, is_leased=True) as (victim, lease):
        testbed.isolate(victim)
    testbed.unwatched = [victim]
    testbed.wait(lambda: (report := scenario.verifier.report()) and victim.worker in report.absent_peers)
    testbed.wait(lambda: testbed.state.jobs[lease.job].latest[lease.task].id != lease, skips=True)
    testbed.restore()
    testbed.unwatched, restored_in = [], testbed.state.block.number
    testbed.wait(lambda: (report := victim.report()) and report.block >= restored_in)
    scenario.wait_until_recovered(victim)


def full_disk(scenario: Scenario) -> None:
    """A solver's disk, with its store and its kubo, fills in mid-task. Room is made once it has won a dispute."""
    testbed, solver = scenario.testbed, scenario.solver()
    disk = SmallDisk(solver)
    scenario.begin(0)
    scenario.wait_for_a_claim()
    with testbed.paused_in_training([solver], scenario.market):
        disk.fill()
    scenario.wait_for_fault(solver, "disk")
    scenario.finish_dispute()
    disk.empty()
    scenario.wait_until_recovered(solver)


def no_gossip(scenario: Scenario) -> None:
    scenario.options.append("--no-gossip")
    scenario.begin(2)


def junk_jobs(scenario: Scenario) -> None:
    """Half of the junk is posted before the job, and half after it. More follows until the job has a lease.

    The nodes are paused from the job's posting until the second half is there, so that the job has no head start.
    """
    testbed = scenario.testbed
    junk = JunkJobs(testbed, scenario.job.plan_builder, scenario.stack)
    builders = [junk.silent_builder() for _ in range(UNFETCHABLE_JOBS)]
    for _ in range(UNLEASABLE_JOBS):
        junk.post_unleasable()
    scenario.options.remove("--fetch-patience")
    scenario.options.remove(_FETCH_PATIENCE_S)
    scenario.start_nodes(1)
    for builder in builders[::2]:
        junk.post_unfetchable(builder)
    for member in testbed.members:
        member.signal(signal.SIGSTOP)
    scenario.post()
    for builder in builders[1::2]:
        junk.post_unfetchable(builder)
    for member in testbed.members:
        member.signal(signal.SIGCONT)

    def is_leased() -> bool:
        junk.post_unfetchable(junk.silent_builder())
        return bool(scenario.market.job.latest)

    started = time.monotonic()
    testbed.wait(is_leased)
    scenario.first_lease_s = time.monotonic() - started


def long_job(scenario: Scenario) -> None:
    """Half way through many rounds, all unsettled, a solver and the verifier are killed and started again.

    Audits are sampled, as by default. The clock is not skipped until every round is claimed, so no lane may wait.
    """
    scenario.audit_settings = AuditSettings(verifiers=1)
    testbed, solvers = scenario.testbed, scenario.begin(2)
    market = scenario.market
    testbed.wait(lambda: len(market.job.latest) >= len(market.plan.tasks) // 2)
    last = next(each for each in reversed(market.job.latest.values()) if not market.plan.tasks[each.id.task].quorum)
    victims = next(each for each in solvers if each.address == last.solver), scenario.verifier
    for each in victims:
        each.end(signal.SIGKILL)
    if market.job.is_complete:
        raise FleetError("the job was over before the fault struck")
    testbed.start(*victims)
    testbed.wait(lambda: market.job.is_complete)


SCENARIOS: dict[str, Callable[[Scenario], None]] = {
    "solver killed in mid-task": killed_in_a_task,
    "solver killed with no lease": killed_with_no_lease,
    "solver killed in mid-dispute": killed_in_a_dispute,
    "half the solvers leave": half_leave,
    "late joiner": late_joiner,
    "RPC outage": rpc_outage,
    "reorganisation": reorganisation,
    "stalled IPFS peer": stalled_ipfs,
    "partition": partition,
    "full disk": full_disk,
    "gossip off": no_gossip,
    "junk jobs": junk_jobs,
    LONG_JOB: long_job,
}


def run_scenario(name: str, job: BenchJob, folder: Path) -> ScenarioResult:
    with ExitStack() as stack:
        testbed = Testbed(stack.enter_context(localnet(folder / "network", block_time_s=1)), folder, stack)
        SCENARIOS[name](scenario := Scenario(testbed, job, stack))
        scenario.finish_dispute()
        testbed.finish(scenario.market)
        found = testbed.outcome_of(scenario.market, job)
    tokens = {key: found[key] / RATE for key in ("honest_stake_lost", "deposits_lost")}
    return ScenarioResult(name=name, first_lease_s=scenario.first_lease_s, **found | tokens)
