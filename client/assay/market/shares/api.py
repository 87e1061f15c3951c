"""The SDK's calls on shares. Each `assay shares` command is one of them."""

from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal

from assay.chain import staking
from assay.chain.balances import tokens_of
from assay.chain.staking import TransactionStep
from assay.chain.transactor import Confirm, Transactor
from assay.market.network_view import NetworkView
from assay.market.shares.holdings import Holding, HoldingsReader, ModelShares, earners_of, shares_of
from assay.util.addresses import parse_address
from assay.util.amounts import as_amount, parse_price, show_tokens
from assay.util.errors import InputError
from assay.util.units import show_time
from assay.util.validation import Amount
from assay_protocol.chain import Call
from assay_protocol.claims import Address
from assay_protocol.contract_records import Job

_CLAIM_GAS = 250_000


@dataclass(frozen=True)
class Payout:
    job: int
    withdrawn: Amount
    to: str


class Shareholder:
    """`client.shares`: the shares of models, and the revenue that their holders split."""

    def __init__(self, view: NetworkView, transactor: Callable[[Confirm], Transactor]) -> None:
        self._view, self._transactor = view, transactor
        self._chain, self._indexer = view.connection.chain, view.indexer

    def holdings(self, address: str | None = None) -> list[Holding]:
        """Lists an account's shares and revenue.

        Args:
            address: The account's address. By default it is this key's.

        Returns:
            A holding for each model in which it has shares or revenue, the latest job first.

        Raises:
            InputError: `address` is not an address, or none is given and there is no key.
            AssayError: The chain cannot be reached.
        """
        holder = parse_address(address) if address else self._view.connection.owner
        self._indexer.sync()
        jobs = (job for job in reversed(self._indexer.state.jobs.values()) if job.shares)
        found = (self._reader(job).holding(holder) for job in jobs)
        return [each for each in found if each.held or each.claimable or each.revenue]

    def show(self, job: int) -> ModelShares:
        """Reads a model's shares.

        Args:
            job: The number of the job that trains the model.

        Returns:
            Their terms, their supply, their revenue, and who earned them.

        Raises:
            InputError: The job is unknown, or has no shares.
            AssayError: The chain cannot be reached.
        """
        return shares_of(self._chain, self._indexer, self._job(job))

    def claim(self, job: int, *, confirm: Confirm = lambda _: None) -> Holding:
        """Mints all the shares that this key has earned, and first opens them if the job's builder has not.

        Args:
            job: The job's number.
            confirm: Is given a list of what is about to be done, and raises an error to stop it.

        Returns:
            This key's holding afterwards.

        Raises:
            InputError: The job is unknown or has no shares, or this key cannot pay for the gas.
            AssayError: The chain cannot be reached, or a transaction fails.
        """
        transactor, found = self._transactor(confirm), self._job(job)
        if found.terms.equity and not found.shares and next(earners_of(self._chain, self._indexer, found), None):
            says = f"open job {job}'s shares, for good, with no royalty and no founder's part"
            transactor.carry_out([TransactionStep(says, Call("Models", "open", (job, 0, 0)), gas=_CLAIM_GAS)])
        transactor.carry_out(_claiming(self._reader(self._job(job)), transactor.owner))
        return self._reader(self._job(job)).holding(transactor.owner)

    def transfer(
        self, job: int, to: str, amount: str | float | Decimal, *, confirm: Confirm = lambda _: None
    ) -> Holding:
        """Sends shares to another account, and first claims them if need be. Their revenue so far stays with this key.

        Args:
            job: The job's number.
            to: The address that gets them.
            amount: How many shares to send.
            confirm: Is given a list of what is about to be done, and raises an error to stop it.

        Returns:
            The holding that this key has left.

        Raises:
            InputError: The job has no shares, this key has too few, or `to` is one of the network's contracts.
            AssayError: The chain cannot be reached, or a transaction fails.
        """
        count, receiver = parse_price("SHARES", amount), parse_address(to)
        transactor, reader = self._transactor(confirm), self._reader(self._job(job))
        self._check_receiver(receiver)
        held, claimable, _ = reader.counts(transactor.owner)
        if count > held + claimable:
            raise InputError(f"{transactor.owner} has {show_tokens(held + claimable)} shares of job {job}. Send fewer")
        says = f"send {show_tokens(count)} shares of job {job} to {receiver}, with the revenue that they earn from now"
        claiming = _claiming(reader, transactor.owner) if count > held else []
        transactor.carry_out(
            [*claiming, TransactionStep(says, reader.call("transfer", receiver, count), gas=_CLAIM_GAS)]
        )
        return self._reader(self._job(job)).holding(transactor.owner)

    def pay(self, job: int, amount: str | float | Decimal, *, confirm: Confirm = lambda _: None) -> ModelShares:
        """Pays tokens to a model's holders in proportion to their shares, such as for using its weights elsewhere.

        Args:
            job: The job's number.
            amount: The tokens to pay.
            confirm: Is given a list of what is about to be done, and raises an error to stop it.

        Returns:
            The model's shares, with the new revenue.

        Raises:
            InputError: The job has no shares or ended with no holders, or this key cannot pay.
            AssayError: The chain cannot be reached, or a transaction fails.
        """
        tokens = parse_price("TOKENS", amount)
        transactor, reader = self._transactor(confirm), self._reader(self._job(job))
        if reader.is_final and not reader.supply:
            raise InputError(f"job {job} ended with no settled work, so it has no holders. Name another")
        transactor.carry_out(paying(transactor, reader, tokens))
        return self.show(job)

    def withdraw(self, job: int, to: str | None = None, *, confirm: Confirm = lambda _: None) -> Payout:
        """Claims the shares that this key has earned, and takes out its revenue.

        Args:
            job: The job's number.
            to: The address that gets the tokens. By default it is this key's.
            confirm: Is given a list of what is about to be done, and raises an error to stop it.

        Returns:
            What was withdrawn, which may be nothing, and to whom.

        Raises:
            InputError: The job has no shares, is still open or has unsettled claims, or `to` is one of the network's
                contracts.
            AssayError: The chain cannot be reached, or a transaction fails.
        """
        transactor, found = self._transactor(confirm), self._job(job)
        reader, receiver = self._reader(found), parse_address(to) if to else transactor.owner
        self._check_receiver(receiver)
        closing = [] if reader.is_final else self._closing(found)
        if not (revenue := reader.counts(transactor.owner)[-1]):
            return Payout(job, as_amount(0), receiver)
        says = f"withdraw {show_tokens(revenue, transactor.symbol)} of job {job}'s revenue to {receiver}"
        steps = [
            *closing,
            *_claiming(reader, transactor.owner),
            TransactionStep(says, reader.call("withdraw", receiver)),
        ]
        before = tokens_of(self._chain, receiver)
        transactor.carry_out(steps)
        return Payout(job, as_amount(tokens_of(self._chain, receiver) - before), receiver)

    def _closing(self, job: Job) -> list[TransactionStep]:
        """Returns the step that closes an unfinished job. Refuses unless anyone could close it now."""
        state, waits = self._indexer.state, f"job {job.id}'s revenue waits until its supply of shares is final"
        if any(each.id.job == job.id for each in state.unsettled()):
            raise InputError(f"{waits}. Run this again once its claims have settled")
        if job.is_open(state.now):
            ends = f"has finished or been cancelled, or after {show_time(job.terms.deadline)}"
            raise InputError(f"{waits}. Run this again once the job {ends}")
        return [TransactionStep(f"close job {job.id}, whose deadline has passed", Call("Market", "close", (job.id,)))]

    def _check_receiver(self, address: Address) -> None:
        staking.check_not_contract(self._chain, address)
        for job in self._indexer.state.jobs.values():
            if job.shares and job.shares.address == address:
                raise InputError(f"{address} is the contract of job {job.id}'s shares. Name an account")

    def _job(self, number: int) -> Job:
        self._indexer.sync()
        return self._indexer.job(number)

    def _reader(self, job: Job) -> HoldingsReader:
        return HoldingsReader(self._chain, job, self._indexer.state.block.number)


def paying(transactor: Transactor, reader: HoldingsReader, tokens: int, inference: int = 0) -> list[TransactionStep]:
    tokens = transactor.chain.deployment.round_up(tokens)
    says = f"pay {show_tokens(tokens, transactor.symbol)} to the holders of job {reader.job.id}'s shares"
    approving = staking.approving(transactor.chain, transactor.owner, tokens, reader.address)
    return [*approving, TransactionStep(says, reader.call("pay", tokens, inference), tokens)]


def _claiming(reader: HoldingsReader, earner: Address) -> list[TransactionStep]:
    _, claimable, _ = reader.counts(earner)
    says = f"claim {show_tokens(claimable)} shares of job {reader.job.id}"
    return [TransactionStep(says, reader.call("claim", earner, claimable), gas=_CLAIM_GAS)] if claimable else []
