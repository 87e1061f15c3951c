"""The SDK's calls on shares. Each `assay shares` command is one of them."""

from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal

from assay import staking
from assay.amounts import as_amount, parse_price, show_tokens
from assay.durations import show_time
from assay.errors import InputError
from assay.field_types import Amount
from assay.funds import tokens_of
from assay.jobs.outlook import Outlook
from assay.keys import parse_address
from assay.purse import Confirm, Purse
from assay.shares.register import Holding, ModelShares, Register, shares_of
from assay.staking import Step
from assay_protocol.chain import Call
from assay_protocol.records import Job, Status
from assay_protocol.statements import Address

_CLAIM_GAS = 250_000


@dataclass(frozen=True)
class Payout:
    job: int
    withdrawn: Amount
    to: str


class Shareholder:
    def __init__(self, outlook: Outlook, purse: Callable[[Confirm], Purse]) -> None:
        self._outlook, self._purse = outlook, purse
        self._chain, self._chronicle = outlook.connection.chain, outlook.chronicle

    def holdings(self, address: str | None = None) -> list[Holding]:
        """This key's, or another account's, in every model in which it has shares or revenue. The latest is first."""
        holder = parse_address(address) if address else self._outlook.connection.owner
        self._chronicle.sync()
        jobs = (job for job in reversed(self._chronicle.state.jobs.values()) if job.shares)
        found = (self._register(job).holding(holder) for job in jobs)
        return [each for each in found if each.held or each.claimable or each.revenue]

    def show(self, job: int) -> ModelShares:
        return shares_of(self._chain, self._chronicle, self._job(job))

    def claim(self, job: int, *, confirm: Confirm = lambda _: None) -> Holding:
        """Mints all that this key has earned, and first opens the shares if their builder has not."""
        purse, found = self._purse(confirm), self._job(job)
        attempts = self._chronicle.books.jobs[job].attempts
        if found.terms.equity and not found.shares and any(each.status is Status.SETTLED for each in attempts):
            says = f"open job {job}'s shares, for good, with no royalty and no founder's part"
            purse.carry_out([Step(says, Call("Models", "open", (job, 0, 0)), gas=_CLAIM_GAS)])
        purse.carry_out(_claiming(self._register(self._job(job)), purse.owner))
        return self._register(self._job(job)).holding(purse.owner)

    def transfer(
        self, job: int, to: str, amount: str | float | Decimal, *, confirm: Confirm = lambda _: None
    ) -> Holding:
        """Revenue that has come so far stays with this key. Returns what it has left."""
        count, receiver = parse_price("SHARES", amount), parse_address(to)
        purse, register = self._purse(confirm), self._register(self._job(job))
        self._check_receiver(receiver)
        held, claimable, _ = register.counts(purse.owner)
        if count > held + claimable:
            raise InputError(f"{purse.owner} has {show_tokens(held + claimable)} shares of job {job}. Send fewer")
        says = f"send {show_tokens(count)} shares of job {job} to {receiver}, with the revenue that they earn from now"
        claiming = _claiming(register, purse.owner) if count > held else []
        purse.carry_out([*claiming, Step(says, register.call("transfer", receiver, count), gas=_CLAIM_GAS)])
        return self._register(self._job(job)).holding(purse.owner)

    def pay(self, job: int, amount: str | float | Decimal, *, confirm: Confirm = lambda _: None) -> ModelShares:
        """Pays tokens to a model's holders, such as for using its weights elsewhere."""
        tokens = parse_price("TOKENS", amount)
        purse, register = self._purse(confirm), self._register(self._job(job))
        if register.is_final and not register.supply:
            raise InputError(f"job {job} ended with no settled work, so it has no holders. Name another")
        purse.carry_out(paying(purse, register, tokens))
        return self.show(job)

    def withdraw(self, job: int, to: str | None = None, *, confirm: Confirm = lambda _: None) -> Payout:
        """Claims what this key has earned, and takes out its revenue."""
        purse, found = self._purse(confirm), self._job(job)
        register, receiver = self._register(found), parse_address(to) if to else purse.owner
        self._check_receiver(receiver)
        closing = [] if register.is_final else self._closing(found)
        if not (revenue := register.counts(purse.owner)[-1]):
            return Payout(job, as_amount(0), receiver)
        says = f"withdraw {show_tokens(revenue)} tokens of job {job}'s revenue to {receiver}"
        steps = [*closing, *_claiming(register, purse.owner), Step(says, register.call("withdraw", receiver))]
        before = tokens_of(self._chain, receiver)
        purse.carry_out(steps)
        return Payout(job, as_amount(tokens_of(self._chain, receiver) - before), receiver)

    def _closing(self, job: Job) -> list[Step]:
        """For a job that is not finished. Refuses unless anyone could finish it now."""
        state, waits = self._chronicle.state, f"job {job.id}'s revenue waits until its supply of shares is final"
        if any(each.id.job == job.id for each in state.unsettled()):
            raise InputError(f"{waits}. Run this again once its claims have settled")
        if job.is_open(state.now):
            when = f"`assay job cancel {job.id}`, or after {show_time(job.terms.deadline)}"
            raise InputError(f"{waits}. Run this again once its builder has closed it with {when}")
        return [Step(f"close job {job.id}, whose deadline has passed", Call("Market", "close", (job.id,)))]

    def _check_receiver(self, address: Address) -> None:
        staking.check_outside(self._chain, address)
        for job in self._chronicle.state.jobs.values():
            if job.shares and job.shares.address == address:
                raise InputError(f"{address} is the contract of job {job.id}'s shares. Name an account")

    def _job(self, number: int) -> Job:
        self._chronicle.sync()
        return self._chronicle.job(number)

    def _register(self, job: Job) -> Register:
        return Register(self._chain, job, self._chronicle.state.block.number)


def paying(purse: Purse, register: Register, tokens: int, inference: int = 0) -> list[Step]:
    says = f"pay {show_tokens(tokens)} tokens to the holders of job {register.job.id}'s shares"
    approving = staking.approving(purse.chain, purse.owner, tokens, register.address)
    return [*approving, Step(says, register.call("pay", tokens, inference), tokens)]


def _claiming(register: Register, earner: Address) -> list[Step]:
    _, claimable, _ = register.counts(earner)
    says = f"claim {show_tokens(claimable)} shares of job {register.job.id}"
    return [Step(says, register.call("claim", earner, claimable), gas=_CLAIM_GAS)] if claimable else []
