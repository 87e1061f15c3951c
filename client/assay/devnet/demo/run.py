"""Runs the demo. It acts as the builder and moves the clock; the nodes decide everything else for themselves."""

import os
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from assay.chain import staking
from assay.config.job_file import JobFile, load_job
from assay.config.method_defaults import METHODS
from assay.devnet.demo.behaviours import BEHAVIOURS
from assay.devnet.demo.narration import Narrator
from assay.devnet.demo.participants import IPFS_PATIENCE_S, DemoError, Participant, Participants
from assay.devnet.demo.sample_job import write_sample_job
from assay.devnet.local_network import Localnet, first_alarm, localnet
from assay.market import job_terms
from assay.market.shares.terms import opening
from assay.training.job_compiler import CompiledJob, memory_explained
from assay.training.methods.parts.step_graph import SCHEDULE_INPUT
from assay.training.plans.absent_inputs import absences_in
from assay.training.plans.model_shards import ModelShards
from assay.training.run_job import Say, TrainingReport, conclude, prepare
from assay.util.amounts import TOKEN
from assay.util.home import compile_cache, scratch_folder
from assay_engine.backends import open_backend
from assay_engine.commitments import bundle_root
from assay_engine.tensor import Bundle
from assay_protocol.chain import Call
from assay_protocol.contract_records import Attempt, AuditStage, Job
from assay_protocol.errors import UnavailableError
from assay_protocol.ipfs import Ipfs
from assay_protocol.ledger import Ledger
from assay_protocol.snapshot import Snapshot
from assay_protocol.store import Store

_BLOCK_TIME_S = 0.5
_POLL_S = 0.2
# Twice the usual overshoot, so that the demo passes more deadlines in each skip.
_OVERSHOOT_S = 60
_LEAST_STAKES = 8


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
    shares: float
    """The shares of the model in its wallet at the end."""


@dataclass(frozen=True)
class DemoReport(TrainingReport):
    disputes: list[DisputeReport]
    dropped_claims: int
    accounts: list[AccountReport]
    burned: float


def run_demo(job: JobFile | None, out: Path | None, cheat: str | None, say: Say) -> DemoReport:
    with ExitStack() as stack:
        folder = stack.enter_context(scratch_folder("demo"))
        job = job or load_job(write_sample_job(folder / "job"))
        cheat = _cheat_for(job, cheat)
        if job.federation:
            raise job.error("federation", "the demo has no data holders. Use `assay job run --lane`, or a devnet")
        if job.privacy:
            say("The demo's network is on this machine alone, so it does not encrypt this private job")
        stack.enter_context(memory_explained(job))
        compiled, warnings = prepare(job, out, say, screened=_audit_settings(job).share < 1)
        # Compiled once here, and not by every node at the same time.
        backend = open_backend("auto", cache=compile_cache())
        for program in compiled.plan_builder.programs.values():
            backend.prepare(program)
        network = stack.enter_context(localnet(folder, _BLOCK_TIME_S, say))
        say(f"anvil is at {network.rpc_url}, kubo at {network.ipfs_address}, and the contracts are deployed")
        share = _audit_settings(job).share
        say(f"This demo has {share:.0%} of the work replayed, and moves the chain's clock past each wait")
        demo = _DemoRun(compiled, network, Participants(network, folder, stack), folder, say)
        demo.open(cheat)
        seconds = demo.train()
        weights = demo.model()
        demo.pay_out()
        disputes, accounts = demo.disputes(cheat), demo.accounts()
        dropped, absences = demo.dropped_claims(), absences_in(demo.job)
        burned = network.chain.read(Call("Vault", "burned")) / TOKEN
    with memory_explained(job):
        training = conclude(compiled, backend, weights, bundle_root(weights), seconds, out, absences, warnings)
    return DemoReport(**asdict(training), disputes=disputes, dropped_claims=dropped, accounts=accounts, burned=burned)


def _audit_settings(job: JobFile) -> job_terms.AuditSettings:
    """Chooses a full replay by one verifier, so that no cheat gets away, unless the job file says otherwise."""
    return replace(job_terms.FULL_REPLAY, **job.verification.model_dump(exclude_unset=True))


def _cheat_for(job: JobFile, cheat: str | None) -> str:
    is_split = METHODS[job.training.method].splits
    if cheat is None:
        return "poison" if is_split else "flip"
    if cheat in ("flip", "copy", "bad-merge") and is_split:
        raise job.error("training.method", f"--cheat {cheat} needs lanes that hold the whole model. Try --cheat poison")
    if cheat == "copy" and job.training.lanes == 1:
        raise job.error("training.lanes", "--cheat copy needs another lane to copy. Use two or more")
    if cheat == "bad-merge" and (job.training.method, job.training.lanes) == ("lofi", 1):
        raise job.error("training.method", '--cheat bad-merge needs a merge. Use more lanes, or "diloco"')
    return cheat


class _DemoRun:
    def __init__(
        self, compiled: CompiledJob, network: Localnet, participants: Participants, folder: Path, say: Say
    ) -> None:
        self._compiled, self._network, self._participants, self._say = compiled, network, participants, say
        self._ledger = Ledger(network.chain)
        self.store = Store(folder / "builder", Ipfs(network.ipfs_address, IPFS_PATIENCE_S))
        plan_builder, plan, job = compiled.plan_builder, compiled.plan, compiled.job
        terms = job_terms.terms_for(network.chain, plan_builder, plan, job.payment.rate, _audit_settings(job))
        self._terms = terms._replace(equity=job.payment.equity_points)
        # Half of it is a reserve for reruns, and comes back.
        self._escrow = 2 * job_terms.price_of(plan, self._terms)
        self._builder = participants.add("The builder", "builder", self._escrow)
        self._number, self._skipped_to = 0, 0
        self._narrator = Narrator(participants.names, plan_builder.labels, self._loss_of)

    @property
    def job(self) -> Job:
        return self._ledger.snapshot.jobs[self._number]

    def open(self, cheat: str) -> None:
        """Posts the job and starts the nodes. A cheat stakes first, so that it gets something to cheat in."""
        compiled, participants, terms = self._compiled, self._participants, self._terms
        # Enough for a seat and a collateral, and for bonds and deposits in every lane, so that no node waits for stake.
        stake = (_LEAST_STAKES + compiled.job.training.lanes) * terms.rate * compiled.plan.peak.exposure
        is_lazy = cheat == "lazy-verifier"
        has_lane = cheat not in ("none", "bad-merge", "lazy-verifier")
        count = max(1, min(compiled.job.training.lanes - has_lane, max(os.cpu_count() or 1, 2)))
        verifiers = [participants.add(name, "verifier", stake) for name in _names("verifier", terms.min_verifiers)]
        solvers = [participants.add(name, "solver", stake) for name in _names("solver", count)]
        cheats = (
            [participants.add("The cheat", "verifier" if is_lazy else "solver", stake, False)]
            if cheat != "none"
            else []
        )
        whistleblowers = [participants.add("The whistleblower", "whistleblower", stake)] if is_lazy else []

        catalogue = job_terms.publish(self.store, compiled.plan_builder, compiled.plan)
        self._number = job_terms.post(self._network.chain, self._builder.account, terms, self._escrow, catalogue)
        steps = opening(self._number, compiled.job.payment)
        staking.send(self._network.chain, self._builder.account, steps, self._say)
        for member in (*verifiers, *solvers, *whistleblowers):
            participants.start(member, member.role)
        for member in cheats:
            self._start_cheat(member, cheat)
        # Whoever the cheat competes with waits until it has cheated.
        last = verifiers[-1:] if is_lazy else solvers if has_lane else []
        for member in (each for each in (*cheats, *verifiers, *solvers) if each not in last):
            self._network.stake(member.account, stake)
        if last:
            self._watch(lambda: any(self._has_cheated(each, cheats[0]) for each in self.job.latest.values()))
        for member in last:
            self._network.stake(member.account, stake)

    def train(self) -> float:
        """Waits until the job has finished. Returns the seconds from the first lease to the last claim."""
        self._watch(lambda: bool(self.job.latest))
        started = finished = time.monotonic()

        def has_settled() -> bool:
            nonlocal finished
            if not self.job.is_complete:
                finished = time.monotonic()
            return self.job.is_finished and not self._ledger.snapshot.unsettled()

        self._watch(has_settled)
        return finished - started

    def model(self) -> Bundle:
        shards, plan_builder = ModelShards.of(self._compiled.outcome.model), self._compiled.plan_builder
        fetched = (job_terms.fetch(self.store, plan_builder, self.job.latest[task], at) for task, at in shards.outputs)
        return shards.joined([bundle for bundle, _ in fetched])

    def pay_out(self) -> None:
        chain = self._network.chain
        self._watch(lambda: not self.job.seats)
        for member in self._participants.members:
            if member.role != "whistleblower" and self._ledger.snapshot.credits.get(member.address):
                chain.send(member.account, Call("Vault", "withdraw", (member.address,)))
        self._watch(lambda: not any(self._ledger.snapshot.credits.values()))
        for member in self._participants.members:
            if claimable := self._shares_of(member, "claimable"):
                assert self.job.shares is not None
                chain.send(
                    member.account, Call("Shares", "claim", (member.address, claimable), at=self.job.shares.address)
                )

    def dropped_claims(self) -> int:
        return sum(each.was_claimed and each.lost_deposit for each in self._ledger.snapshot.attempts.values())

    def disputes(self, cheat: str) -> list[DisputeReport]:
        state = self._ledger.snapshot
        return [
            DisputeReport(
                cheat=cheat,
                winner="challenger" if each.subject in state.convicted else "defender",
                moves=len(each.transactions),
                gas=sum(map(self._network.chain.gas_used, each.transactions)),
            )
            for each in state.disputes.values()
        ]

    def accounts(self) -> list[AccountReport]:
        return [
            AccountReport(
                m.name, m.role, m.is_honest, self._participants.net(m) / TOKEN, self._shares_of(m, "balanceOf") / TOKEN
            )
            for m in self._participants.members
        ]

    def _shares_of(self, member: Participant, count: str) -> int:
        shares = self.job.shares
        return self._network.chain.read(Call("Shares", count, (member.address,), at=shares.address)) if shares else 0

    def _start_cheat(self, member: Participant, cheat: str) -> None:
        self._say(f"The cheat will {BEHAVIOURS[cheat].description}. No other node is told")
        target = self._flip_target() if cheat == "flip" else ()
        self._participants.start(member, cheat, target, 0.01 if cheat == "bad-merge" else 0.15)

    def _flip_target(self) -> tuple[str, ...]:
        schedule = self._compiled.plan.tasks[0].inputs[SCHEDULE_INPUT].root
        gradients = self._compiled.lanes.gradient_indices
        return str(SCHEDULE_INPUT), schedule.hex(), str(gradients[len(gradients) // 2])

    @staticmethod
    def _has_cheated(attempt: Attempt, cheat: Participant) -> bool:
        """With sampled audits a lazy verifier may never be drawn, so the first draw has to do."""
        is_drawn = attempt.was_claimed and attempt.claim.audit.stage is not AuditStage.PENDING
        return is_drawn if cheat.role == "verifier" else attempt.solver == cheat.address

    def _watch(self, is_done: Callable[[], bool]) -> None:
        """Narrates the chain's events, and skips the clock whenever all nodes are idle, until the condition holds."""
        while True:
            self._participants.check_alive()
            events, state = self._ledger.sync(), self._ledger.snapshot
            for line in self._narrator.tell(state, events):
                self._say(line)
            if is_done():
                return
            self._skip_a_wait(state)
            time.sleep(_POLL_S)

    def _skip_a_wait(self, state: Snapshot) -> None:
        """Moves the clock on, but only if every node has seen every event and waits for nothing but time."""
        idle_states = self._participants.idle_states()
        if idle_states is None or any(
            each.events != state.events or each.now < self._skipped_to for each in idle_states
        ):
            return
        alarm = first_alarm((each.alarm for each in idle_states), self._terms.deadline)
        if alarm is None:
            raise DemoError("the job has stalled: no node has anything left that it can do")
        if alarm > state.now:
            if alarm - state.now > 2 * _OVERSHOOT_S:
                self._say(f"All are waiting, so the clock moves on {(alarm - state.now) / 60:,.0f} minutes")
            self._skipped_to = alarm + _OVERSHOOT_S
            self._network.skip_past(alarm, _OVERSHOOT_S)

    def _loss_of(self, attempt: Attempt) -> float | None:
        if (output := self._compiled.outcome.lanes.loss_output(attempt.id.task)) is None:
            return None
        try:
            (loss,), _ = job_terms.fetch(self.store, self._compiled.plan_builder, attempt, output)
        except UnavailableError:
            return None
        return float(loss)


def _names(role: str, count: int) -> list[str]:
    return [f"The {role}"] if count == 1 else [f"{role.title()} {number + 1}" for number in range(count)]
