"""Directs the demo. It plays the builder and the clock; the nodes decide everything else for themselves."""

import os
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path

from assay import builder
from assay.cheats import flip
from assay.compiled import CompiledJob
from assay.demo.cast import Cast, DemoError, Member
from assay.demo.clock import idle_until
from assay.demo.sample import write_sample_job
from assay.demo.story import Story
from assay.home import compile_cache, scratch_folder
from assay.jobfile import JobFile, load_job
from assay.localnet.network import Localnet, localnet
from assay.methods.lane import SCHEDULE_INPUT
from assay.training import Say, TrainingReport, conclude, prepare
from assay_engine.backends import open_backend
from assay_node import solver
from assay_protocol.chain import Call
from assay_protocol.ipfs import Ipfs
from assay_protocol.ledger import Ledger
from assay_protocol.records import Attempt, Job, Outcome
from assay_protocol.store import Store
from assay_verifier import verifier

_BLOCK_TIME_S = 0.5
_POLL_S = 0.2
_DEFENDER_WINS = (Outcome.DEFENDER_RIGHT, Outcome.CHALLENGER_LATE)


@dataclass(frozen=True)
class DisputeReport:
    cheat: str
    winner: str
    moves: int
    gas: int


@dataclass(frozen=True)
class AccountReport:
    name: str
    role: str
    honest: bool
    net: float
    shares: int


@dataclass(frozen=True)
class DemoReport(TrainingReport):
    disputes: list[DisputeReport]
    accounts: list[AccountReport]
    burned: float


def run_demo(job: JobFile | None, out: Path | None, cheat: str, say: Say) -> DemoReport:
    with ExitStack() as stack:
        folder = stack.enter_context(scratch_folder("demo"))
        compiled = prepare(job or load_job(write_sample_job(folder / "job")), out, say)
        # Compiled once here, and not by every node at the same time.
        backend = open_backend("auto", cache=compile_cache())
        for program in compiled.blueprint.programs.values():
            backend.prepare(program)
        network = stack.enter_context(localnet(folder, _BLOCK_TIME_S, say))
        say(f"anvil is at {network.rpc_url}, kubo at {network.ipfs_address}, and the contracts are deployed")
        say("This demo audits every claim in full, and moves the chain's clock past each wait")
        director = _Director(compiled, network, Cast(network, folder, stack), folder, say)
        director.open(cheat)
        seconds = director.train()
        task, output = compiled.outcome.model
        weights, root = builder.fetch(director.store, compiled.blueprint, director.job.latest[task], output)
        director.close()
        disputes, accounts = director.disputes(cheat), director.accounts()
        burned = network.chain.read(Call("Vault", "burned")) / 10**18
    training = conclude(compiled, backend, weights, root, seconds, out)
    return DemoReport(**asdict(training), disputes=disputes, accounts=accounts, burned=burned)


class _Director:
    def __init__(self, compiled: CompiledJob, network: Localnet, cast: Cast, folder: Path, say: Say) -> None:
        self._compiled, self._network, self._cast, self._say = compiled, network, cast, say
        self._ledger, self._losses = Ledger(network.chain), dict(compiled.lanes.losses)
        self.store = Store(folder / "builder", Ipfs(network.ipfs_address))
        blueprint, plan = compiled.blueprint, compiled.plan
        self._terms = builder.fully_audited_terms(network.chain, blueprint, plan, compiled.job.payment.rate)
        # Half of it is a reserve for reruns, and comes back.
        self._escrow = 2 * builder.price_of(plan, self._terms)
        self._builder = cast.add("The builder", "builder", self._escrow)
        self._number = 0

    @property
    def job(self) -> Job:
        return self._ledger.snapshot.jobs[self._number]

    def open(self, cheat: str) -> None:
        """Posts the job and starts the nodes. A cheat stakes first, so that it gets a task to cheat in."""
        compiled, cast = self._compiled, self._cast
        # Enough to back every task twice, so that no node ever waits for stake.
        stake = 2 * self._terms.rate * sum(task.exposure + task.work for task in compiled.plan.tasks)
        auditor = cast.add("The verifier", "verifier", 3 * stake + 4 * self._terms.bond)
        rogue = None if cheat == "none" else cast.add("The cheat", "solver", stake, is_honest=False)
        count = max(1, min(compiled.job.training.lanes - bool(rogue), max(os.cpu_count() or 1, 2)))
        solvers = [cast.add(f"Solver {number + 1}", "solver", stake) for number in range(count)]

        catalogue = builder.publish(self.store, compiled.blueprint, compiled.plan)
        self._number = builder.post(self._network.chain, self._builder.account, self._terms, self._escrow, catalogue)
        cast.stake(auditor, stake + self._terms.verifier_stake)
        cast.start(auditor, verifier.WORKER)
        for member in solvers:
            cast.start(member, solver.WORKER)
        if rogue:
            self._start_cheat(rogue, stake)
        for member in solvers:
            cast.stake(member, stake)

    def train(self) -> float:
        """Waits until every task has settled. Returns the seconds from the first lease to the last claim."""
        self._watch(lambda: bool(self.job.latest))
        started = finished = time.monotonic()

        def has_settled() -> bool:
            nonlocal finished
            latest = self.job.latest.values()
            if len(latest) < self._terms.tasks or not all(attempt.stands for attempt in latest):
                finished = time.monotonic()
                return False
            return not self._ledger.snapshot.unsettled()

        self._watch(has_settled)
        return finished - started

    def close(self) -> None:
        chain, account = self._network.chain, self._builder.account
        chain.send(account, Call("Market", "close", (self._number,)))
        chain.send(account, Call("Vault", "withdraw", (account.address,)))
        self._watch(lambda: not self.job.seats and not any(self._ledger.snapshot.credits.values()))

    def disputes(self, cheat: str) -> list[DisputeReport]:
        return [
            DisputeReport(
                cheat=cheat,
                winner="defender" if each.outcome in _DEFENDER_WINS else "challenger",
                moves=len(each.transactions),
                gas=sum(map(self._network.chain.gas_used, each.transactions)),
            )
            for each in self._ledger.snapshot.disputes.values()
        ]

    def accounts(self) -> list[AccountReport]:
        cast = self._cast
        return [AccountReport(m.name, m.role, m.is_honest, cast.net(m) / 10**18, shares=0) for m in cast.members]

    def _start_cheat(self, member: Member, stake: int) -> None:
        schedule = self._compiled.plan.tasks[0].inputs[SCHEDULE_INPUT].root
        gradients = self._compiled.lanes.gradient_indices
        self._say(f"The cheat will flip bit {flip.FLIPPED_BIT} of one number in one gradient. No other node is told")
        self._cast.stake(member, stake)
        self._cast.start(member, flip.worker(SCHEDULE_INPUT, schedule, gradients[len(gradients) // 2]))
        self._watch(lambda: bool(self.job.latest))

    def _watch(self, is_done: Callable[[], bool]) -> None:
        """Tells the story, and moves the clock when all are waiting, until the condition holds."""
        members = self._cast.members
        story = Story({each.address: each.name for each in members}, self._compiled.blueprint.labels, self._loss_of)
        workers = [each.address for each in members if each.role != "builder"]
        last_news = time.monotonic()
        while True:
            self._cast.check_alive()
            events, state = self._ledger.sync(), self._ledger.snapshot
            last_news = time.monotonic() if events else last_news
            for line in filter(None, (story.tell(state, event) for event in events)):
                self._say(line)
            if is_done():
                return
            if time.monotonic() > last_news + max(self._terms.clock_s, self._terms.window_s) / 2:
                raise DemoError("the job has stalled. The nodes' warnings above should say why")
            if until := idle_until(state, self.job, self._compiled.plan, workers):
                self._say(f"All are waiting, so the clock moves on {(until - state.now) / 60:,.0f} minutes")
                self._network.skip(until - state.now)
            time.sleep(_POLL_S)

    def _loss_of(self, attempt: Attempt) -> float | None:
        if attempt.id.task not in self._losses:
            return None
        (loss,), _ = builder.fetch(self.store, self._compiled.blueprint, attempt, self._losses[attempt.id.task])
        return float(loss)
