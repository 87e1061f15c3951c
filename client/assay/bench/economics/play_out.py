"""Plays one branch of the model's game tree on the contracts. Chance is steered, and real nodes do all the rest."""

from collections.abc import Sequence
from itertools import zip_longest

from assay.bench.economics.chain_fixture import ChainFixture
from assay.bench.economics.model import GameEvent, Opening, Play
from assay.devnet.cheats.roles import rubber_stamping, withholding
from assay_node import solver
from assay_node.decision_inputs import Decide
from assay_protocol import calls
from assay_protocol.contract_records import SEED_BLOCKS, AuditStage
from assay_protocol.ipfs import Cid
from assay_protocol.market_rules import offer_of
from assay_verifier import verifier


def play_out(fixture: ChainFixture, play: Play, path: Sequence[GameEvent]) -> float:
    """Plays one branch until the nodes are idle, reverts the chain, and returns what the coalition won."""
    with fixture.undone():
        run = BranchRun(fixture, play, path)
        run.play()
        fixture.market.finish(*run.seats)
        return fixture.winnings


class BranchRun:
    def __init__(self, fixture: ChainFixture, play: Play, path: Sequence[GameEvent]) -> None:
        self._fixture, self._market, self._play, self._path = fixture, fixture.market, play, path
        self.seats = fixture.honest_seats(spot_checks=GameEvent.CHECKED in path)
        self._catalogue = Cid("")

    def play(self) -> None:
        self._open()
        for event, following in zip_longest(self._path, self._path[1:]):
            self._play_event(event, following)

    def _open(self) -> None:
        fixture, opening = self._fixture, self._play.opening
        node = fixture.stranger if opening in (Opening.STAMP, Opening.FRAME) else fixture.cheat
        decide = withholding(solver.decide) if opening in (Opening.WITHHOLD, Opening.SELF_DROP) else solver.decide
        self._catalogue = fixture.claim(node, decide, 0, self._play.false_segments)
        if opening is Opening.STAMP:
            self._play_event(GameEvent.OWN_MISS, GameEvent.STAMP)
        elif opening in (Opening.FRAME, Opening.SELF_DROP):
            self._spare(0)
            for task in self._market.plan.tasks[1:]:
                fixture.claim(node, solver.decide, task.index)
                self._spare(task.index)
            fixture.accomplice.send(calls.demand(fixture.attempt.id, fixture.accomplice.address))

    def _play_event(self, event: GameEvent, following: GameEvent | None) -> None:
        fixture, attempt = self._fixture, self._fixture.attempt
        match event:
            case (
                GameEvent.SPARED | GameEvent.HONEST_HIT | GameEvent.HONEST_MISS | GameEvent.OWN_HIT | GameEvent.OWN_MISS
            ):
                fixture.mine_seed(lambda: fixture.draw_event(attempt, self._play.false_segments) is event)
                # Until the draw is made, no part of the bounty is kept for an honest verifier.
                confesses_first = event is GameEvent.HONEST_HIT and following is GameEvent.CONFESS
                if following is not GameEvent.EXPIRE and not confesses_first:
                    fixture.cheat.send(calls.draw(attempt.id))
            case GameEvent.EXPIRE:
                fixture.network.mine(SEED_BLOCKS + 1)
                fixture.cheat.send(calls.draw(attempt.id))
            case GameEvent.ABSENT:
                fixture.network.skip(attempt.claim.audit.deadline + 1 - self._market.state.now)
                resume = calls.resume(self._market.job, fixture.colluder.address)
                fixture.send_together(fixture.colluder, calls.redraw(attempt.id), resume)
            case GameEvent.ATTEST | GameEvent.STAMP:
                self._attest(rubber_stamping(verifier.decide) if event is GameEvent.STAMP else verifier.decide)
            case GameEvent.CHECKED:
                self._market.run(*self.seats, until=lambda: bool(self._market.state.seals))
            case GameEvent.CAPTURED | GameEvent.OUTVOTED:
                self._hear(event)
            case GameEvent.CONFESS:
                self._confess()
            case GameEvent.COPY:
                self._copy()

    def _attest(self, decide: Decide) -> None:
        colluder = self._fixture.set_role(self._fixture.colluder, decide)
        self._market.run(colluder, until=lambda: self._fixture.attempt.claim.audit.stage is AuditStage.ATTESTED)

    def _spare(self, task: int) -> None:
        attempt = self._market.job.latest[task]
        self._fixture.mine_seed(lambda: self._fixture.draw_event(attempt, 0) is GameEvent.SPARED)
        self._fixture.cheat.send(calls.draw(attempt.id))

    def _hear(self, event: GameEvent) -> None:
        fixture = self._fixture
        self._market.finish(*self.seats, until=lambda: bool(fixture.attempt.claim.hearings))
        attempt = fixture.attempt
        fixture.mine_seed(lambda: fixture.committee_event(attempt) is event)
        fixture.accomplice.send(calls.convene(attempt.id))
        if event is GameEvent.CAPTURED:
            hearing, wants_drop = fixture.attempt.claim.hearings[-1], self._play.opening is not Opening.WITHHOLD
            fixture.colluder.send(calls.vote(attempt.id, hearing, fixture.colluder.address, wants_drop))

    def _confess(self) -> None:
        """The accomplice challenges whatever is false, and its friends do not answer. Nobody else moves meanwhile."""
        fixture, attempt, accomplice = self._fixture, self._fixture.attempt, self._fixture.accomplice
        if self._play.false_segments:
            accomplice.send(calls.challenge(attempt, 0, accomplice.address))
        if GameEvent.STAMP in self._path:
            accomplice.send(calls.challenge_attestation(attempt, attempt.claim.audit.segments[0], accomplice.address))
        fixture.network.skip(self._market.terms.clock_s + 1)
        for dispute in self._market.state.open_disputes():
            accomplice.send(calls.finish(dispute))

    def _copy(self) -> None:
        """Claims the dropped task again, with the roots that are on chain already. Nothing is computed."""
        market, copier = self._market, self._fixture.accomplice
        market.finish(*self.seats, until=lambda: self._fixture.attempt.has_fallen)
        dropped, offer = market.job.latest[0], offer_of(market.job, market.plan.tasks[0], copier.address)
        assert offer is not None
        copier.send(calls.lease(market.number, market.plan, offer, copier.address))
        copier.send(calls.claim(market.job.latest[0].id, dropped.claim.result, self._catalogue))
        self._spare(0)
