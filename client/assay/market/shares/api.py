"""The SDK's calls on shares. Each `assay shares` command is one of them."""

from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal

from assay.chain import staking
from assay.chain.balances import tokens_of
from assay.chain.staking import StakingStep
from assay.chain.transactor import Confirm, Transactor
from assay.market.network_view import NetworkView
from assay.market.shares.holdings import Holding, HoldingsReader, ModelShares, shares_of
from assay.util.addresses import parse_address
from assay.util.amounts import as_amount, parse_price, show_tokens
from assay.util.durations import show_time
from assay.util.errors import InputError
from assay.util.field_types import Amount
from assay_protocol.chain import Call
from assay_protocol.claims import Address
from assay_protocol.contract_records import Job, Status

_CLAIM_GAS = 250_000


@dataclass(frozen=True)
class Payout:
    job: int
    withdrawn: Amount
    to: str


class Shareholder:
    def __init__(self, network_view: NetworkView, transactor: Callable[[Confirm], Transactor]) -> None:
        self._network_view, self._transactor = network_view, transactor
        self._chain, self._indexer = network_view.connection.chain, network_view.indexer

    def holdings(self, address: str | None = None) -> list[Holding]:
        """This key's, or another account's, in every model in which it has shares or revenue. The latest is first."""
        holder = parse_address(address) if address else self._network_view.connection.owner
        self._indexer.sync()
        jobs = (job for job in reversed(self._indexer.state.jobs.values()) if job.shares)
        found = (self._register(job).holding(holder) for job in jobs)
        return [each for each in found if each.held or each.claimable or each.revenue]

    def show(self, job: int) -> ModelShares:
        return shares_of(self._chain, self._indexer, self._job(job))

    def claim(self, job: int, *, confirm: Confirm = lambda _: None) -> Holding:
        """Mints all that this key has earned, and first opens the shares if their builder has not."""
        transactor, found = self._transactor(confirm), self._job(job)
        attempts = self._indexer.books.jobs[job].attempts
        if found.terms.equity and not found.shares and any(each.status is Status.SETTLED for each in attempts):
            says = f"open job {job}'s shares, for good, with no royalty and no founder's part"
            transactor.carry_out([StakingStep(says, Call("Models", "open", (job, 0, 0)), gas=_CLAIM_GAS)])
        transactor.carry_out(_claiming(self._register(self._job(job)), transactor.owner))
        return self._register(self._job(job)).holding(transactor.owner)

    def transfer(
        self, job: int, to: str, amount: str | float | Decimal, *, confirm: Confirm = lambda _: None
    ) -> Holding:
        """Revenue that has come so far stays with this key. Returns what it has left."""
        count, receiver = parse_price("SHARES", amount), parse_address(to)
        transactor, register = self._transactor(confirm), self._register(self._job(job))
        self._check_receiver(receiver)
        held, claimable, _ = register.counts(transactor.owner)
        if count > held + claimable:
            raise InputError(f"{transactor.owner} has {show_tokens(held + claimable)} shares of job {job}. Send fewer")
        says = f"send {show_tokens(count)} shares of job {job} to {receiver}, with the revenue that they earn from now"
        claiming = _claiming(register, transactor.owner) if count > held else []
        transactor.carry_out([*claiming, StakingStep(says, register.call("transfer", receiver, count), gas=_CLAIM_GAS)])
        return self._register(self._job(job)).holding(transactor.owner)

    def pay(self, job: int, amount: str | float | Decimal, *, confirm: Confirm = lambda _: None) -> ModelShares:
        """Pays tokens to a model's holders, such as for using its weights elsewhere."""
        tokens = parse_price("TOKENS", amount)
        transactor, register = self._transactor(confirm), self._register(self._job(job))
        if register.is_final and not register.supply:
            raise InputError(f"job {job} ended with no settled work, so it has no holders. Name another")
        transactor.carry_out(paying(transactor, register, tokens))
        return self.show(job)

    def withdraw(self, job: int, to: str | None = None, *, confirm: Confirm = lambda _: None) -> Payout:
        """Claims what this key has earned, and takes out its revenue."""
        transactor, found = self._transactor(confirm), self._job(job)
        register, receiver = self._register(found), parse_address(to) if to else transactor.owner
        self._check_receiver(receiver)
        closing = [] if register.is_final else self._closing(found)
        if not (revenue := register.counts(transactor.owner)[-1]):
            return Payout(job, as_amount(0), receiver)
        says = f"withdraw {show_tokens(revenue)} tokens of job {job}'s revenue to {receiver}"
        steps = [
            *closing,
            *_claiming(register, transactor.owner),
            StakingStep(says, register.call("withdraw", receiver)),
        ]
        before = tokens_of(self._chain, receiver)
        transactor.carry_out(steps)
        return Payout(job, as_amount(tokens_of(self._chain, receiver) - before), receiver)

    def _closing(self, job: Job) -> list[StakingStep]:
        """For a job that is not finished. Refuses unless anyone could finish it now."""
        state, waits = self._indexer.state, f"job {job.id}'s revenue waits until its supply of shares is final"
        if any(each.id.job == job.id for each in state.unsettled()):
            raise InputError(f"{waits}. Run this again once its claims have settled")
        if job.is_open(state.now):
            when = f"`assay job cancel {job.id}`, or after {show_time(job.terms.deadline)}"
            raise InputError(f"{waits}. Run this again once its builder has closed it with {when}")
        return [StakingStep(f"close job {job.id}, whose deadline has passed", Call("Market", "close", (job.id,)))]

    def _check_receiver(self, address: Address) -> None:
        staking.check_outside(self._chain, address)
        for job in self._indexer.state.jobs.values():
            if job.shares and job.shares.address == address:
                raise InputError(f"{address} is the contract of job {job.id}'s shares. Name an account")

    def _job(self, number: int) -> Job:
        self._indexer.sync()
        return self._indexer.job(number)

    def _register(self, job: Job) -> HoldingsReader:
        return HoldingsReader(self._chain, job, self._indexer.state.block.number)


def paying(transactor: Transactor, register: HoldingsReader, tokens: int, inference: int = 0) -> list[StakingStep]:
    says = f"pay {show_tokens(tokens)} tokens to the holders of job {register.job.id}'s shares"
    approving = staking.approving(transactor.chain, transactor.owner, tokens, register.address)
    return [*approving, StakingStep(says, register.call("pay", tokens, inference), tokens)]


def _claiming(register: HoldingsReader, earner: Address) -> list[StakingStep]:
    _, claimable, _ = register.counts(earner)
    says = f"claim {show_tokens(claimable)} shares of job {register.job.id}"
    return [StakingStep(says, register.call("claim", earner, claimable), gas=_CLAIM_GAS)] if claimable else []
