"""Faults that strike a running job. Each scenario waits for proof that its fault was felt, and then lifts it.

In each, a false challenger goes for the stake of a solver that is still there: during the fault, or just after it.
"""

import signal
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from assay.bench.faults.disk import SmallDisk
from assay.bench.faults.rpc_proxy import RpcProxy
from assay.bench.harness.fleet import FleetNode
from assay.bench.harness.in_process import RATE, Marketplace
from assay.bench.network.jobs import BenchJobs
from assay.bench.network.testbed import Testbed, slanderer
from assay.devnet.local_network import localnet
from assay_protocol.claims import Address
from assay_protocol.contract_records import Attempt, Status, Turn

# All data is on this machine, so whatever does not start arriving soon will not.
_FETCH_PATIENCE_S = "6"
_OUTAGE_S = 600


@dataclass(frozen=True)
class ScenarioResult:
    name: str
    finished: bool
    same_model: bool
    """As one machine gives."""
    disputes_won: int
    """By honest solvers, on the referee's verdict."""
    honest_stake_lost: float
    """By slashing, in tokens."""
    deposits_lost: float
    """By missed leases and audits."""


class Scenario:
    """A verifier and a job. Solvers have no listening port."""

    def __init__(self, stage: Testbed, work: BenchJobs, stack: ExitStack) -> None:
        self.stage, self.work, self.stack = stage, work, stack
        self.options = ["--backend", work.backend, "--fetch-patience", _FETCH_PATIENCE_S]
        self.market: Marketplace

    def solver(self, rpc_url: str | None = None) -> FleetNode:
        return self.stage.join("solve", *self.options, rpc_url=rpc_url)

    def begin(self, solvers: int, rpc_url: str | None = None) -> list[FleetNode]:
        """Starts the verifier, these solvers and any that were hired before, and posts the job."""
        hired = [self.solver(rpc_url) for _ in range(solvers)]
        self.verifier = self.stage.join("verify", *self.options, rpc_url=rpc_url)
        self.stage.start(*self.stage.members)
        self.market = self.stage.post(self.work.plan_builder)
        self.challenger = slanderer(self.market, lambda claim: claim.solver in self._present())
        return hired

    def challenge(self) -> None:
        """Returns once the challenger has begun its one dispute."""
        self.stage.drive(self.challenger, lambda: self.stage.state.disputes, skips=True)

    def see_out_the_dispute(self) -> None:
        self.challenge()
        self.stage.drive(self.challenger, lambda: not self.stage.state.open_disputes())

    def wait_for_a_claim(self) -> None:
        self.stage.wait(lambda: any(each.was_claimed for each in self.stage.state.attempts.values()))

    def _present(self) -> set[Address]:
        return {each.address for each in self.stage.members if each.process}

    def wait_for(self, lease: Attempt, *statuses: Status, skips: bool = False) -> None:
        self.stage.wait(lambda: self.stage.state.attempts[lease.id].status in statuses, skips=skips)

    def wait_for_fault(self, member: FleetNode, kind: str) -> None:
        self.stage.wait(lambda: (report := member.report()) and kind in report.faults)

    def wait_until_well(self, *members: FleetNode) -> None:
        """Retries go by this machine's clock, so the chain's must not be moved on while one is due."""
        self.stage.wait(lambda: all((r := each.report()) and not r.faults and not r.warnings for each in members))


def killed_in_a_task(play: Scenario) -> None:
    """For good. The other solver notices, and takes the lane when the lease runs out."""
    stage, solvers = play.stage, play.begin(2)
    with stage.caught_training(solvers, play.market.plan) as (victim, lease):
        victim.end(signal.SIGKILL)
    (other,) = (each for each in solvers if each is not victim)
    stage.wait(lambda: (report := other.report()) and victim.worker in report.absent_peers)
    play.wait_for(lease, Status.EXPIRED, skips=True)


def killed_in_a_dispute(play: Scenario) -> None:
    """After its first move against a false challenger. It is back ten minutes later."""
    stage, (solver,) = play.stage, play.begin(1)
    challenger = play.challenger
    stage.drive(challenger, lambda: any(len(each.positions) > 1 for each in stage.state.disputes.values()))
    solver.end(signal.SIGKILL)
    stage.drive(challenger, lambda: stage.state.open_disputes()[0].turn is Turn.DEFENDER)
    stage.network.skip(_OUTAGE_S)
    solver.start()


def half_leave(play: Scenario) -> None:
    """Two of four are stopped, and those at work first."""
    stage, solvers = play.stage, play.begin(4)
    with stage.caught_training(solvers, play.market.plan) as (first, _):
        second = max((each for each in solvers if each is not first), key=lambda each: each.is_doing("Solve"))
        for each in (first, second):
            each.signal(signal.SIGTERM)
    for each in (first, second):
        each.end(None)


def late_joiner(play: Scenario) -> None:
    """It starts while the job runs, and is left to finish it when the first solver drains."""
    stage, (first,) = play.stage, play.begin(1)
    play.wait_for_a_claim()
    newcomer = play.solver().start()
    stage.wait(lambda: sum(each.was_claimed for each in stage.state.attempts.values()) > 1)
    first.data_dir.set_draining(True)
    stage.wait(lambda: any(each.solver == newcomer.address for each in stage.state.attempts.values()), skips=True)


def rpc_outage(play: Scenario) -> None:
    """Every node's endpoint is down for ten minutes of the chain's time."""
    stage, proxy = play.stage, play.stack.enter_context(RpcProxy(play.stage.network.rpc_url))
    solvers = play.begin(2, proxy.url)
    play.wait_for_a_claim()
    with stage.caught_training(solvers, play.market.plan):
        proxy.is_down = True
    play.challenge()
    for member in stage.members:
        play.wait_for_fault(member, "chain")
    stage.network.skip(_OUTAGE_S)
    proxy.is_down = False
    play.wait_until_well(*stage.members)


def reorganisation(play: Scenario) -> None:
    """Everything since the job was posted is undone, once a claim has been attested."""
    stage, _ = play.stage, play.begin(2)
    posted_in = stage.state.block.number
    stage.wait(lambda: any(a.was_claimed and a.claim.audit.attestation for a in stage.state.attempts.values()))
    stage.network.chain.request("anvil_reorg", stage.network.chain.block().number - posted_in, [])


def stalled_ipfs(play: Scenario) -> None:
    """A solver's kubo freezes with its connections open, until a fetch has timed out and a dispute is over."""
    stage, (solver,) = play.stage, play.begin(1)
    with stage.caught_training([solver], play.market.plan) as (_, lease):
        play.verifier.signal(signal.SIGSTOP)
    play.wait_for(lease, Status.CLAIMED)
    (kubo,) = solver.children("bin/ipfs")
    kubo.suspend()
    play.verifier.signal(signal.SIGCONT)
    stage.wait(lambda: any(each["question"] == "Mirror" for each in play.verifier.events("failed")))
    play.see_out_the_dispute()
    kubo.resume()
    play.wait_until_well(*stage.members)


def partition(play: Scenario) -> None:
    """A solver loses the chain and every peer in mid-task, and has them again after its lease has been passed on."""
    stage, solvers = play.stage, play.begin(2)
    with stage.caught_training(solvers, play.market.plan) as (victim, lease):
        stage.isolate(victim)
    stage.unwatched = [victim]
    stage.wait(lambda: (report := play.verifier.report()) and victim.worker in report.absent_peers)
    stage.wait(lambda: stage.state.jobs[lease.id.job].latest[lease.id.task].id != lease.id, skips=True)
    stage.mend()
    stage.unwatched, mended_in = [], stage.state.block.number
    stage.wait(lambda: (report := victim.report()) and report.block >= mended_in)
    play.wait_until_well(victim)


def full_disk(play: Scenario) -> None:
    """A solver's disk, with its store and its kubo, fills in mid-task. Room is made once it has won a dispute."""
    stage, solver = play.stage, play.solver()
    disk = SmallDisk(solver)
    play.begin(0)
    play.wait_for_a_claim()
    with stage.caught_training([solver], play.market.plan):
        disk.fill()
    play.wait_for_fault(solver, "disk")
    play.see_out_the_dispute()
    disk.empty()
    play.wait_until_well(solver)


def no_gossip(play: Scenario) -> None:
    play.options.append("--no-gossip")
    play.begin(2)


SCENARIOS: dict[str, Callable[[Scenario], None]] = {
    "solver killed in mid-task": killed_in_a_task,
    "solver killed in mid-dispute": killed_in_a_dispute,
    "half the solvers leave": half_leave,
    "late joiner": late_joiner,
    "RPC outage": rpc_outage,
    "reorganisation": reorganisation,
    "stalled IPFS peer": stalled_ipfs,
    "partition": partition,
    "full disk": full_disk,
    "gossip off": no_gossip,
}


def run_scenario(name: str, work: BenchJobs, folder: Path) -> ScenarioResult:
    with ExitStack() as stack:
        stage = Testbed(stack.enter_context(localnet(folder / "network", block_time_s=1)), folder, stack)
        SCENARIOS[name](play := Scenario(stage, work, stack))
        play.see_out_the_dispute()
        stage.finish(play.market)
        found = stage.outcome_of(play.market, work)
    tokens = {key: found[key] / RATE for key in ("honest_stake_lost", "deposits_lost")}
    return ScenarioResult(name=name, **found | tokens)
