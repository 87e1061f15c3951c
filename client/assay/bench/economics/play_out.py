"""Plays one branch of a strategy on the contracts. Chance is steered, and real nodes are the honest side."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import zip_longest

from assay.bench.economics.chain_fixture import SEGMENT_STEPS, ChainFixture
from assay.bench.economics.model import CROWD, Play
from assay.bench.economics.outcomes import GameEvent as E
from assay.bench.economics.takings import Accounts, Takings
from assay.bench.harness.in_process import STAKE, Node
from assay.devnet import beacon
from assay.devnet.cheats.machines import Skipper
from assay.devnet.cheats.roles import answering
from assay_engine.errors import AssayError
from assay_engine.merkle import Root
from assay_node import solver
from assay_node.decision_inputs import View
from assay_node.disputes import pursue_challenges
from assay_node.permissionless_calls import upkeep
from assay_node.replay_requests import Pick, Replay
from assay_node.task_runner import ReplayInputs, TaskInputs
from assay_node.worker_requests import Open, Solve
from assay_protocol import calls
from assay_protocol.chain import Call
from assay_protocol.contract_records import Attempt, AuditStage
from assay_protocol.errors import RevertError
from assay_protocol.job_keys import Keyholder
from assay_protocol.market_rules import offer_of
from assay_protocol.snapshot import Snapshot
from assay_verifier import verifier

_DRAWS = E.SPARED, E.HONEST_HIT, E.HONEST_MISS, E.OWN_HIT, E.OWN_MISS, E.RERUN
_BLOCKS_TRIED = 16
# Less than its moves in a flood cost, so it is convicted unless they are repaid.
_DEFENDERS_GAS = 1_000_000
# What is sent "in the last second" must still be in time on a busy machine, as the chain's clock runs on.
_SPARE_S = 60


def play_out(fixture: ChainFixture, play: Play, path: Sequence[E]) -> Takings:
    """Plays one branch until the job has ended, and reverts the chain."""
    with fixture.undone():
        accounts, run = Accounts(fixture, play.has_builder), BranchRun(fixture, play, path)
        run.play()
        run.finish()
        return accounts.takings(bool(play.false_segments))


def _colluding(view: View) -> Iterator[Call]:
    """Defends nothing. It sees its own challenges through, and makes its own upkeep calls."""
    yield from answering(pursue_challenges, {Pick: lambda *_: 0})(view)
    yield from upkeep(view, ())


def _seated(view: View) -> Iterator[Call]:
    """What a verifier pays to leave any job is no loss to a cheat."""
    return (each for each in verifier.decide(view) if each.function not in ("vacate", "withdraw"))


class BranchRun:
    def __init__(self, fixture: ChainFixture, play: Play, path: Sequence[E]) -> None:
        self._fixture, self._market, self._play, self._path = fixture, fixture.market, play, path
        fixture.blobs.hidden = frozenset()
        first, second = fixture.verifiers
        self._seats = [fixture.reset(first, _seated, E.CHECKED in path), fixture.reset(second, _seated)]
        own = [fixture.reset(each, _colluding) for each in fixture.coalition.values()]
        self._own = [each for each in own if each is not fixture.cheat or E.RIDE not in path]
        stranger = fixture.reset(fixture.stranger, solver.decide)
        self._strangers = [stranger] if E.STRANGER in path else []
        fixture.cheat.runner.machine = Skipper(
            self._market.machine, lambda _: range(1, SEGMENT_STEPS * play.false_segments)
        )
        self._task, self._claimant = 0, fixture.cheat

    @property
    def attempt(self) -> Attempt:
        """The last attempt at the task in play."""
        return self._market.job.latest[self._task]

    def play(self) -> None:
        for event, following in zip_longest(self._path, self._path[1:]):
            self._play_event(event, following)

    def finish(self) -> None:
        nodes = *self._strangers, *self._own, *self._seats
        self._market.finish(*nodes)
        if not self._market.job.closed:
            self._close()
            self._market.finish(*nodes)

    def _play_event(self, event: E, following: E | None) -> None:
        fixture, market = self._fixture, self._market
        match event:
            case E.CLAIM | E.HIDE | E.RIDE | E.STRANGER | E.COPY:
                self._claim(event, following)
            case _ if event in _DRAWS:
                self._draw(event, following)
            case E.CENSOR:
                self._skip_to(self.attempt.claim.time + market.terms.audit_time_s + 2)
                fixture.cheat.send(calls.draw(self.attempt.id))
            case E.SERVE:
                fixture.blobs.hidden = frozenset()
            case E.REPORTED:
                self._wait(lambda: bool(self.attempt.claim.reporters))
            case E.DROPPED:
                self._wait(lambda: any(each.has_fallen for each in market.job.latest.values()))
                fixture.blobs.hidden = frozenset()
            case E.VOIDED:
                self._wait(lambda: not market.state.unsettled(), fixture.cheat)
            case E.ATTEST | E.STAMP:
                self._attest(event)
            case E.ABSENT:
                self._skip_to(self.attempt.claim.audit.deadline + 1)
                self._claimant.send(calls.redraw(self.attempt.id))
            case E.CONFESS:
                self._confess()
            case E.ENLIST:
                # With the colluder's, that is three fifths of the weight.
                fixture.network.stake(fixture.accomplice.account, STAKE)
                fixture.accomplice.send(calls.enlist(market.job, fixture.accomplice.address))
            case E.REPORT:
                fixture.colluder.send(calls.report(self.attempt.id, fixture.colluder.address))
                with suppress(RevertError):
                    fixture.accomplice.send(calls.report(self.attempt.id, fixture.accomplice.address))
            case E.CLOSE:
                self._close()
            case E.RESTART:
                with suppress(RevertError):
                    self._lease(fixture.cheat, restart=True)
            case E.FLOOD:
                self._flood()
            case E.SPIN:
                self._spin()
            case E.IDLE:
                self._lease(fixture.cheat)
                self._skip_to(self.attempt.deadline + 1)
                fixture.stranger.send(calls.expire(self.attempt))

    def _lease(self, node: Node, restart: bool = False) -> None:
        """Leases the first task that is open."""
        market = self._market
        offer = next(each for task in market.plan.tasks if (each := offer_of(market.job, task, node.address, restart)))
        node.send(calls.lease(market.number, market.plan, offer, node.address))
        self._task = offer.task.index

    def _claim(self, event: E, following: E | None) -> None:
        fixture, market = self._fixture, self._market
        node = self._claimant = {E.STRANGER: fixture.stranger, E.COPY: fixture.accomplice}.get(event, fixture.cheat)
        dropped = self.attempt.claim if event is E.COPY else None
        self._lease(node)
        if dropped:
            result, catalogue = dropped.result, dropped.catalogue
        else:
            solve = Solve(TaskInputs.of(self._state_for(node), self.attempt), market.plan.tasks[self._task].segments)
            result, catalogue = solve.execute_in_scope(node.runner)
        if event is E.HIDE:
            fixture.blobs.hidden |= {catalogue}
        claim = calls.claim(self.attempt.id, result, catalogue)
        if following in _DRAWS:
            fixture.claim_for(following, node, claim, self._task, self._play.false_segments)
        else:
            node.send(claim)

    def _draw(self, event: E, following: E | None) -> None:
        fixture, attempt = self._fixture, self.attempt
        if E.RIDE in self._path:
            self._wait(lambda: self.attempt.claim.audit.stage is not AuditStage.PENDING)
            return
        number = fixture.round_of(attempt)
        self._skip_to(number)
        self._claimant.send(calls.submit_round(number, beacon.sign(number)))
        for _ in range(_BLOCKS_TRIED if following is E.REMINE else 1):
            fixture.network.skip(1)
            if (drawn := fixture.draw_event(attempt, self._play.false_segments)) is not event:
                raise AssayError(f"the draw changed with its block, from '{event}' to '{drawn}'")
        self._claimant.send(calls.draw(attempt.id))

    def _attest(self, event: E) -> None:
        audit = self.attempt.claim.audit
        node, witnesses = self._fixture.coalition[audit.verifier], tuple(Root(b"\xab" * 32) for _ in audit.segments)
        if event is E.ATTEST:
            witnesses = Replay.audit(self._state_for(node), self.attempt).execute_in_scope(node.runner).witnesses
        node.send(calls.attest(self.attempt.id, witnesses))

    def _confess(self) -> None:
        """The accomplice is the first to challenge whatever can be shown false, and its friends do not answer."""
        attempt, accomplice = self._market.job.latest[0], self._fixture.accomplice
        if self._play.false_segments:
            accomplice.send(calls.challenge(attempt, 0, accomplice.address))
        if E.STAMP in self._path:
            accomplice.send(calls.challenge_attestation(attempt, attempt.claim.audit.segments[0], accomplice.address))

    def _flood(self) -> None:
        fixture = self._fixture
        coin_wei = _DEFENDERS_GAS * int(fixture.chain.request("eth_maxPriorityFeePerGas"), 16)
        fixture.chain.request("anvil_setBalance", fixture.stranger.address, hex(coin_wei))
        for _ in range(CROWD):
            fixture.accomplice.send(calls.challenge(self.attempt, 0, fixture.accomplice.address))

    def _spin(self) -> None:
        """Challenges as the window ends, and answers as the defender's clock does. The challenger's then runs out."""
        cheat, accomplice, attempt = self._fixture.cheat, self._fixture.accomplice, self.attempt
        self._market.run(*self._seats)
        self._skip_to(attempt.deadline - _SPARE_S)
        accomplice.send(calls.challenge(attempt, 0, accomplice.address))
        (dispute,) = self._market.state.open_disputes()
        opening = Open(ReplayInputs.of(self._market.state, attempt), 0, tuple(dispute.positions)).execute(cheat.runner)
        self._skip_to(dispute.deadline - _SPARE_S)
        cheat.send(calls.open_node(dispute, opening))
        (dispute,) = self._market.state.open_disputes()
        self._skip_to(dispute.deadline + 1)
        cheat.send(calls.finish(dispute))

    def _state_for(self, node: Node) -> Snapshot:
        """The chain's state, with a private job's key in it."""
        Keyholder(node.account, self._fixture.chain.deployment).unlock(self._market.job)
        return self._market.state

    def _close(self) -> None:
        self._fixture.chain.send(self._market.builder, Call("Market", "close", (self._market.number,)))

    def _wait(self, until: Callable[[], bool], *others: Node) -> None:
        self._market.finish(*others, *self._seats, until=until)
        if not until():
            raise AssayError("the honest nodes did not do what the model expects")

    def _skip_to(self, time: int) -> None:
        self._fixture.network.skip_past(time, overshoot_s=0)
