"""Measures what a branch has paid the coalition, and what it has cost the honest parties."""

from collections.abc import Container
from dataclasses import dataclass

from assay.bench.economics.chain_fixture import ChainFixture
from assay_node.replay_requests import Replay
from assay_protocol.claims import Address, ClaimId
from assay_protocol.contract_records import Status


@dataclass(frozen=True)
class Losses:
    """What the honest parties lose. A seat's work and gas count only if it gets neither a fee nor a bounty."""

    builder: float = 0
    """What it pays, apart from audit fees, beyond one price for each true result and what is kept for reruns."""
    solver: float = 0
    """What it lacks of one price for each of its claims."""
    seat_tokens: float = 0
    replays: float = 0
    """By seats and by the solver, in tasks."""
    seat_gas: float = 0


@dataclass(frozen=True)
class Takings:
    tokens: float
    gas: float
    """The coin that the coalition has lost, over the price of gas."""
    delay_s: float
    """How much later than a window after its first attempt the first task settled, if it did."""
    losses: Losses


class Accounts:
    """Notes everybody's coin before a branch is played."""

    def __init__(self, fixture: ChainFixture, has_builder: bool) -> None:
        self._fixture, self._market, self._has_builder = fixture, fixture.market, has_builder
        self._builder, self._price = Address(self._market.builder.address), self._market.terms.rate
        owners = self._builder, *fixture.coalition, *(each.address for each in fixture.verifiers)
        self._coin_wei = {each: self._coin_of(each) for each in owners}
        self._gas_wei = int(fixture.chain.request("eth_maxPriorityFeePerGas"), 16)
        self._first_block = self._market.state.block.number

    def takings(self, false_claims: Container[ClaimId], repairs: int) -> Takings:
        """`repairs` is what the job's repair fund held for reruns when the builder closed it."""
        fixture, market = self._fixture, self._market
        spent = (market.escrow - fixture.network.worth(self._builder)) / self._price
        tokens = sum(each.net for each in fixture.coalition.values()) / self._price
        gas = sum(map(self._gas_of, fixture.coalition))
        if self._has_builder:
            tokens, gas, spent = tokens - spent, gas + self._gas_of(self._builder), 0
        return Takings(tokens, gas, self._delay_s(), self._losses(spent - repairs / self._price, false_claims))

    def _losses(self, spent: float, false_claims: Container[ClaimId]) -> Losses:
        fixture, state = self._fixture, self._market.state
        claims = [each for each in state.attempts.values() if each.was_claimed and not each.id.is_appeal]
        results = sum(each.stands and each.id not in false_claims for each in claims)
        events = fixture.chain.events(self._first_block, state.block.number)
        audits = sum(each.name == "FeeSettled" and each.fields["isPaid"] for each in events)
        fees = audits * claims[0].amounts.audit_fee / self._price
        owed = sum(each.solver == fixture.stranger.address for each in claims)
        unpaid = [each for each in fixture.verifiers if each.net <= 0]
        requests = [each for node in (*unpaid, fixture.stranger) for each in node.workers.replies]
        return Losses(
            builder=max(spent - fees - results, 0),
            solver=max(owed - fixture.stranger.net / self._price, 0),
            seat_tokens=-sum(each.net for each in unpaid) / self._price,
            replays=sum(
                len(each.sample) / each.replay_inputs.segments for each in requests if isinstance(each, Replay)
            ),
            seat_gas=sum(self._gas_of(each.address) for each in unpaid),
        )

    def _delay_s(self) -> int:
        market = self._market
        first, last = next(each for each in market.state.attempts.values() if each.id.task == 0), market.job.latest[0]
        began = first.claim.time if first.was_claimed else first.deadline - market.plan.tasks[0].duration_s
        return last.settled_at - began - market.terms.window_s if last.status is Status.SETTLED else 0

    def _gas_of(self, owner: Address) -> float:
        return (self._coin_wei[owner] - self._coin_of(owner)) / self._gas_wei

    def _coin_of(self, owner: Address) -> int:
        return int(self._fixture.chain.request("eth_getBalance", owner, "latest"), 16)
