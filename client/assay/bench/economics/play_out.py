"""One branch of a play, acted out on the contracts. Chance is steered, and the real nodes do all the rest."""

from collections.abc import Sequence
from itertools import zip_longest

from assay.bench.economics.chain_fixture import ChainFixture
from assay.bench.economics.model import ChanceEvent, Opening, Strategy
from assay.devnet.cheats.roles import rubber_stamping, withholding
from assay_node import solver
from assay_node.decision_inputs import Decide
from assay_protocol import calls
from assay_protocol.contract_records import SEED_BLOCKS, AuditStage
from assay_protocol.ipfs import Cid
from assay_protocol.market_rules import offer_of
from assay_verifier import verifier


def act_out(arena: ChainFixture, play: Strategy, path: Sequence[ChanceEvent]) -> float:
    """What the coalition has won once the job has come to rest. The chain is then put back."""
    with arena.undone():
        episode = Episode(arena, play, path)
        episode.act()
        arena.market.finish(*episode.seats)
        return arena.winnings


class Episode:
    def __init__(self, arena: ChainFixture, play: Strategy, path: Sequence[ChanceEvent]) -> None:
        self._arena, self._market, self._play, self._path = arena, arena.market, play, path
        self.seats = arena.honest_seats(spot_checks=ChanceEvent.CHECKED in path)
        self._catalogue = Cid("")

    def act(self) -> None:
        self._open()
        for event, following in zip_longest(self._path, self._path[1:]):
            self._enact(event, following)

    def _open(self) -> None:
        arena, opening = self._arena, self._play.opening
        node = arena.stranger if opening in (Opening.STAMP, Opening.FRAME) else arena.cheat
        decide = withholding(solver.decide) if opening in (Opening.WITHHOLD, Opening.SELF_DROP) else solver.decide
        self._catalogue = arena.claim(node, decide, 0, self._play.false_segments)
        if opening is Opening.STAMP:
            self._enact(ChanceEvent.OWN_MISS, ChanceEvent.STAMP)
        elif opening in (Opening.FRAME, Opening.SELF_DROP):
            self._spare(0)
            for task in self._market.plan.tasks[1:]:
                arena.claim(node, solver.decide, task.index)
                self._spare(task.index)
            arena.accomplice.send(calls.demand(arena.attempt.id, arena.accomplice.address))

    def _enact(self, event: ChanceEvent, following: ChanceEvent | None) -> None:
        arena, attempt = self._arena, self._arena.attempt
        match event:
            case (
                ChanceEvent.SPARED
                | ChanceEvent.HONEST_HIT
                | ChanceEvent.HONEST_MISS
                | ChanceEvent.OWN_HIT
                | ChanceEvent.OWN_MISS
            ):
                arena.mine_seed(lambda: arena.draw_event(attempt, self._play.false_segments) is event)
                # Until the draw is made, no part of the bounty is kept for an honest verifier.
                if following is not ChanceEvent.EXPIRE and (event, following) != (
                    ChanceEvent.HONEST_HIT,
                    ChanceEvent.CONFESS,
                ):
                    arena.cheat.send(calls.draw(attempt.id))
            case ChanceEvent.EXPIRE:
                arena.network.mine(SEED_BLOCKS + 1)
                arena.cheat.send(calls.draw(attempt.id))
            case ChanceEvent.ABSENT:
                arena.network.skip(attempt.claim.audit.deadline + 1 - self._market.state.now)
                resume = calls.resume(self._market.job, arena.colluder.address)
                arena.send_together(arena.colluder, calls.redraw(attempt.id), resume)
            case ChanceEvent.ATTEST | ChanceEvent.STAMP:
                self._attest(rubber_stamping(verifier.decide) if event is ChanceEvent.STAMP else verifier.decide)
            case ChanceEvent.CHECKED:
                self._market.run(*self.seats, until=lambda: bool(self._market.state.seals))
            case ChanceEvent.CAPTURED | ChanceEvent.OUTVOTED:
                self._hear(event)
            case ChanceEvent.CONFESS:
                self._confess()
            case ChanceEvent.COPY:
                self._copy()

    def _attest(self, decide: Decide) -> None:
        colluder = self._arena.cast(self._arena.colluder, decide)
        self._market.run(colluder, until=lambda: self._arena.attempt.claim.audit.stage is AuditStage.ATTESTED)

    def _spare(self, task: int) -> None:
        attempt = self._market.job.latest[task]
        self._arena.mine_seed(lambda: self._arena.draw_event(attempt, 0) is ChanceEvent.SPARED)
        self._arena.cheat.send(calls.draw(attempt.id))

    def _hear(self, event: ChanceEvent) -> None:
        arena = self._arena
        self._market.finish(*self.seats, until=lambda: bool(arena.attempt.claim.hearings))
        attempt = arena.attempt
        arena.mine_seed(lambda: arena.committee_event(attempt) is event)
        arena.accomplice.send(calls.convene(attempt.id))
        if event is ChanceEvent.CAPTURED:
            hearing, wants_drop = arena.attempt.claim.hearings[-1], self._play.opening is not Opening.WITHHOLD
            arena.colluder.send(calls.vote(attempt.id, hearing, arena.colluder.address, wants_drop))

    def _confess(self) -> None:
        """The accomplice challenges whatever is false, and its friends do not answer. Nobody else moves meanwhile."""
        arena, attempt, accomplice = self._arena, self._arena.attempt, self._arena.accomplice
        if self._play.false_segments:
            accomplice.send(calls.challenge(attempt, 0, accomplice.address))
        if ChanceEvent.STAMP in self._path:
            accomplice.send(calls.challenge_attestation(attempt, attempt.claim.audit.segments[0], accomplice.address))
        arena.network.skip(self._market.terms.clock_s + 1)
        for dispute in self._market.state.open_disputes():
            accomplice.send(calls.finish(dispute))

    def _copy(self) -> None:
        """Claims the dropped task again, with the roots that are on chain already. Nothing is computed."""
        market, copier = self._market, self._arena.accomplice
        market.finish(*self.seats, until=lambda: self._arena.attempt.has_fallen)
        dropped, offer = market.job.latest[0], offer_of(market.job, market.plan.tasks[0], copier.address)
        assert offer is not None
        copier.send(calls.lease(market.number, market.plan, offer, copier.address))
        copier.send(calls.claim(market.job.latest[0].id, dropped.claim.result, self._catalogue))
        self._spare(0)
