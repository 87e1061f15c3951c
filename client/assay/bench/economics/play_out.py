"""Plays one branch of a strategy on the contracts. Chance is steered, and real nodes are the honest side."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import zip_longest

from assay.bench.economics.chain_fixture import SEGMENT_STEPS, ChainFixture
from assay.bench.economics.model import CROWD
from assay.bench.economics.outcomes import GameEvent as E
from assay.bench.economics.play import Play
from assay.bench.economics.takings import Accounts, Takings
from assay.bench.harness.in_process import STAKE, Node
from assay.devnet import beacon
from assay.devnet.cheats.machines import Skipper
from assay.devnet.cheats.roles import answering, taking
from assay_engine.errors import AssayError
from assay_engine.merkle import Root
from assay_node import solver
from assay_node.decision_inputs import View
from assay_node.disputes import pursue_challenges
from assay_node.permissionless_calls import upkeep
from assay_node.replay_requests import Pick, Replay
from assay_node.task_runner import ReplayInputs, TaskInputs
from assay_node.task_selection import prepare_request
from assay_node.worker_requests import Open, Solve
from assay_protocol import calls
from assay_protocol.chain import Call
from assay_protocol.claims import ClaimId
from assay_protocol.contract_records import Attempt, Status
from assay_protocol.errors import RevertError
from assay_protocol.job_keys import Keyholder
from assay_protocol.market_rules import Offer, offer_of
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
        return accounts.takings(run.false_claims, run.repairs)


def _riding(view: View) -> Iterator[Call]:
    """Defends nothing, and sees its own challenges through."""
    return answering(pursue_challenges, {Pick: lambda *_: 0})(view)


def _colluding(view: View) -> Iterator[Call]:
    yield from _riding(view)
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
        self._own = [fixture.reset(each, _riding if play.rides else _colluding) for each in fixture.coalition.values()]
        # A task that it took by itself would get a draw that nobody had chosen.
        stranger = fixture.reset(fixture.stranger, taking(solver.decide, lambda *_: False))
        self._strangers = [stranger] if E.STRANGER in path else []
        # The false segments come last, as an auditor may replay its way to those that it has drawn.
        steps = SEGMENT_STEPS * fixture.segments
        skipped = range(max(steps - SEGMENT_STEPS * play.false_segments, 1), steps)
        fixture.cheat.runner.machine = Skipper(self._market.machine, lambda _: skipped)
        self._task, self._claimant, self._found = 0, fixture.cheat, set[ClaimId]()
        self.false_claims, self.repairs = set[ClaimId](), 0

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
            case E.CLAIM | E.TRUE | E.TRIVIAL | E.HIDE | E.STRANGER | E.COPY:
                self._claim(event, following)
            case E.LEASE_ALL:
                for _ in range(self._play.job.lanes):
                    self._lease(fixture.cheat)
            case _ if event in _DRAWS:
                self._draw(event, following)
            case E.CENSOR:
                self._skip_to(self.attempt.claim.time + market.terms.audit_time_s + 2)
                fixture.cheat.send(calls.draw(self.attempt))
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
            case E.FOUND:
                self._found.add(self.attempt.id)
            case E.OTHER:
                self._lose_on_another_claim()
            case E.THROW:
                self._challenge_for_whole_bounty(market.job.latest[0])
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

    def _offer(self, node: Node, restart: bool = False) -> Offer:
        """The first task that is open. Another's first refusal is waited out, but a restart's patience is not."""
        market = self._market
        offer = next(each for task in market.plan.tasks if (each := offer_of(market.job, task, node.address, restart)))
        if not restart and offer.opens_at > market.state.now:
            self._skip_to(offer.opens_at)
        self._task = offer.task.index
        return offer

    def _lease(self, node: Node, restart: bool = False) -> None:
        node.send(calls.lease(self._market.number, self._market.plan, self._offer(node, restart), node.address))

    def _claim(self, event: E, following: E | None) -> None:
        fixture, market = self._fixture, self._market
        others = {E.STRANGER: fixture.stranger, E.COPY: fixture.accomplice, E.TRIVIAL: fixture.accomplice}
        node = others.get(event, fixture.cheat)
        is_holder, self._claimant = event is E.TRIVIAL and self._claimant is node, node
        claim = self._claim_with_no_lease(node) if is_holder else self._claim_under_lease(node, event)
        if following in _DRAWS:
            fixture.claim_for(following, node, claim, self._task, self._play.false_segments)
        else:
            node.send(claim)
        if event in (E.CLAIM, E.HIDE) and self._play.false_segments:
            self.false_claims.add(market.job.latest[self._task].id)

    def _claim_with_no_lease(self, node: Node) -> Call:
        market, offer = self._market, self._offer(node)
        ready = prepare_request(market.job, offer)
        solved = Solve(ready.task_inputs, ready.segments).execute_in_scope(node.runner)
        return calls.solve(market.number, market.plan, offer, node.address, *solved)

    def _claim_under_lease(self, node: Node, event: E) -> Call:
        """Of the leases that are held already, it takes the last."""
        fixture, market = self._fixture, self._market
        dropped = self.attempt.claim if event is E.COPY else None
        if held := [each.id.task for each in market.state.unsettled() if each.status is Status.LEASED]:
            self._task = max(held)
        else:
            self._lease(node)
        if dropped:
            return calls.claim(self.attempt.id, dropped.result, dropped.catalogue)
        solve = Solve(TaskInputs.of(self._state_for(node), self.attempt), market.plan.tasks[self._task].segments)
        result, catalogue = solve.execute_in_scope((fixture.accomplice if event is E.TRUE else node).runner)
        if event is E.HIDE:
            fixture.blobs.hidden |= {catalogue}
        return calls.claim(self.attempt.id, result, catalogue)

    def _draw(self, event: E, following: E | None) -> None:
        fixture, attempt = self._fixture, self.attempt
        number, sender = fixture.round_of(attempt), self._seats[0] if self._play.rides else self._claimant
        self._skip_to(number)
        sender.send(calls.submit_round(number, beacon.sign(number)))
        for _ in range(_BLOCKS_TRIED if following is E.REMINE else 1):
            fixture.network.skip(1)
            if (drawn := fixture.draw_event(attempt, self._play.false_segments)) is not event:
                raise AssayError(f"the draw changed with its block, from '{event}' to '{drawn}'")
        if event is not E.SPARED:
            sender.send(calls.draw(attempt))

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

    def _challenge_for_whole_bounty(self, spared: Attempt) -> None:
        """Half of a bounty is held back until the claim has had its draw."""
        self._seats[0].send(calls.draw(spared))
        self._fixture.accomplice.send(calls.challenge(spared, 0, self._fixture.accomplice.address))

    def _lose_on_another_claim(self) -> None:
        """While the disputes' clocks run, each of its claims is settled if the market allows that."""
        fixture, market, accomplice = self._fixture, self._market, self._fixture.accomplice
        mine = (each for each in market.state.unsettled() if each.solver == fixture.cheat.address)
        claims = sorted(mine, key=lambda each: each.claim.time)
        fixture.network.skip(_SPARE_S)
        self._challenge_for_whole_bounty(claims[-1])
        (dispute,) = market.state.open_disputes()
        market.run(*self._seats)
        for claim in claims[:-1]:
            if claim.id in self._found:
                accomplice.send(calls.challenge_attestation(claim, claim.claim.audit.segments[0], accomplice.address))
            self._skip_to(claim.deadline + 1)
            for call in calls.conclude(claim.id), calls.settle(claim):
                with suppress(RevertError):
                    self._seats[0].send(call)
        self._skip_to(dispute.deadline + 1)
        market.run(accomplice)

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
        *_, self.repairs, _ = self._fixture.chain.read(Call("Market", "jobs", (self._market.number,)))
        self._fixture.chain.send(self._market.builder, Call("Market", "close", (self._market.number,)))

    def _wait(self, until: Callable[[], bool], *others: Node) -> None:
        self._market.finish(*others, *self._seats, until=until)
        if not until():
            raise AssayError("the honest nodes did not do what the model expects")

    def _skip_to(self, time: int) -> None:
        self._fixture.network.skip_past(time, overshoot_s=0)
