"""The SDK's calls for a sponsor and an operator. Each `assay backing` command is one of them."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice

from assay.chain import staking
from assay.chain.balances import tokens_of
from assay.chain.keys import Keyring
from assay.chain.staking import TransactionStep
from assay.chain.transactor import Confirm, Transactor
from assay.market.backing.deals import Deal, DealTerms, cheat_gain, deals_of, find_deal, position_of, terms_of
from assay.market.backing.free_stake import freeing_steps
from assay.market.network_view import NetworkView
from assay.util.addresses import parse_address
from assay.util.amounts import as_amount, parse_part, parse_price, parse_tokens, round_tokens, show_tokens
from assay.util.errors import InputError
from assay.util.home import home
from assay.util.units import parse_duration, show_duration, show_time
from assay.util.validation import Amount
from assay_protocol.chain import Call
from assay_protocol.claims import Address
from assay_protocol.contract_records import BASIS_POINTS, NOBODY
from assay_protocol.errors import RevertError

Number = str | float | Decimal

_LEAST_NOTICE_S = 24 * 3600
_OFFER_GAS, _SHARES_GAS = 500_000, 350_000
_MAX_FREEING_STEPS = 64


@dataclass(frozen=True)
class Withdrawal:
    withdrawn: Amount
    shares: dict[int, Amount]
    """By job."""
    to: Address
    deal: Deal


class Backing:
    """`client.backing`: deals in which a sponsor stakes for an operator, for a cut of what the operator earns."""

    def __init__(self, view: NetworkView, transactor: Callable[[Confirm], Transactor]) -> None:
        self._view, self._chain, self._transactor = view, view.connection.chain, transactor

    def deals(self, party: str | None = None, *, everyone: bool = False) -> list[Deal]:
        """Lists the deals that an account sponsors or has been offered.

        Args:
            party: The account's address. By default it is this key's.
            everyone: Whether to list every deal on the network instead.

        Returns:
            The deals, the latest first.

        Raises:
            InputError: `party` is not an address, or none is given and there is no key.
            AssayError: The chain cannot be reached.
        """
        whose = None if everyone else parse_address(party) if party else self._view.connection.owner
        return deals_of(self._chain, whose)

    def show(self, deal: str | None = None) -> Deal:
        """Reads one deal.

        Args:
            deal: The deal's address. By default it is the one that this home works for, or else this key's latest.

        Returns:
            Its terms, what each party is due, and what remains at risk.

        Raises:
            InputError: There is no such deal.
            AssayError: The chain cannot be reached.
        """
        return find_deal(self._chain, self._address(deal))

    def offer(
        self,
        operator: str,
        limit: Number,
        *,
        cut: Number = 0.2,
        hold_back: Number = 0.5,
        notice: str = "14d",
        confirm: Confirm = lambda _: None,
    ) -> Deal:
        """Stakes this key's tokens for an operator, who must then accept.

        If the same offer is open already, it is returned and nothing more is staked.

        Args:
            operator: The address of the operator's owner key.
            limit: The tokens to stake, which are the most that the sponsor can lose.
            cut: The sponsor's part of the income, such as 0.2 or "20%".
            hold_back: The part of the operator's income that stays in the deal until it covers the stake.
            notice: The longest that the worker has to finish once the deal is ended, such as "14d". At least a day.
            confirm: Is given a list of what is about to be done, and raises an error to stop it.

        Returns:
            The deal that is on offer.

        Raises:
            InputError: An argument is malformed or out of range, the operator is this key, or this key cannot pay.
            AssayError: The chain cannot be reached, or a transaction fails.
        """
        whom, amount, notice_s = parse_address(operator), self._stake("--limit", limit), parse_duration(notice)
        parts = parse_part("--cut", cut), parse_part("--hold-back", hold_back)
        if notice_s < _LEAST_NOTICE_S:
            raise InputError("--notice: a worker needs time to finish its leases. Give 1d or more")
        staking.check_not_contract(self._chain, whom)
        if whom == (transactor := self._transactor(confirm)).owner:
            raise InputError(f"{whom} is this key. To stake for yourself, run `assay stake add`")
        if waiting := self._on_offer(transactor.owner, (whom, amount, *parts, notice_s)):
            transactor.say("That offer is open already, so nothing was staked. `assay backing raise` adds to it")
            return waiting
        transactor.indexer.sync()
        employer = transactor.indexer.state.accounts.employer_of(whom)
        warnings = [f"offer it to a key that {employer} has named as a WORKER, not to an owner"] if employer else []
        says = f"stake {show_tokens(amount, transactor.symbol)} for {whom}, {_terms_in_words(*parts, notice_s)}"
        approving = staking.approving(self._chain, transactor.owner, amount, self._chain.deployment.address("Backings"))
        step = TransactionStep(says, Call("Backings", "offer", (whom, amount, *parts, notice_s)), amount, _OFFER_GAS)
        transactor.ask([*approving, step], *warnings, _risk(amount, 0, transactor.symbol))
        event = transactor.event_of(approving, step, "Offered")
        return find_deal(self._chain, event["deal"])

    def raise_limit(self, deal: str, amount: Number, *, confirm: Confirm = lambda _: None) -> Deal:
        """Stakes more tokens in a deal that this key sponsors.

        Args:
            deal: The deal's address.
            amount: The tokens to add.
            confirm: Is given a list of what is about to be done, and raises an error to stop it.

        Returns:
            The deal, with its new limit.

        Raises:
            InputError: This key is not the deal's sponsor, notice has been given, or this key cannot pay.
            AssayError: The chain cannot be reached, or a transaction fails.
        """
        tokens, transactor = self._stake("AMOUNT", amount), self._transactor(confirm)
        address, terms = self._as_party(deal, transactor.owner)
        if transactor.owner != terms.sponsor:
            raise InputError(f"only the sponsor, {terms.sponsor}, raises the limit. Give its --keystore")
        if terms.ends_at:
            raise InputError("notice has been given, so the deal takes no more stake. Offer a new one")
        says = f"stake {show_tokens(tokens, transactor.symbol)} more in {address}"
        position = position_of(self._chain, address)
        steps = staking.approving(self._chain, transactor.owner, tokens, self._chain.deployment.address("Backings"))
        steps.append(TransactionStep(says, Call("Backings", "raiseLimit", (address, tokens)), tokens))
        transactor.carry_out(steps, _risk(position.exposed + tokens, position.held, transactor.symbol))
        return find_deal(self._chain, address)

    def accept(
        self, deal: str, worker: str | None = None, *, gas: str = "0.1", confirm: Confirm = lambda _: None
    ) -> Deal:
        """As the operator, puts a worker to work on the sponsor's stake, in place of any earlier one.

        If the worker is this home's, its node works for the deal from its next start.

        Args:
            deal: The deal's address.
            worker: The worker's address. By default it is this home's worker.
            gas: The worker's balance of the gas coin is topped up to this.
            confirm: Is given a list of what is about to be done, and raises an error to stop it.

        Returns:
            The deal, with its worker.

        Raises:
            InputError: The deal is not on offer to this key, there is no worker, this home's node has open work for
                another stake, or this key cannot pay.
            AssayError: The chain cannot be reached, or a transaction fails.
        """
        gas_wei, keyring, transactor = parse_tokens(gas), Keyring(home()), self._transactor(confirm)
        address, terms = self._as_party(deal, transactor.owner)
        if transactor.owner != terms.operator:
            raise InputError(f"the deal is offered to {terms.operator}, and only that key accepts. Give its --keystore")
        is_usable = keyring.owner == transactor.owner and not keyring.is_worker_revoked
        if (key := parse_address(worker) if worker else keyring.worker if is_usable else None) is None:
            raise InputError(
                f"this home has no worker for {transactor.owner}. Give --worker, or run `assay key new --worker`"
            )
        if terms.ends_at and terms.worker == NOBODY:
            raise InputError("the offer has been taken back. Ask the sponsor for a new one")
        staking.check_not_contract(self._chain, key)
        if is_here := key == keyring.worker:
            self._check_free_to_leave(keyring.identity().staker, address)

        terms_said = _terms_in_words(terms.cut, terms.hold_back, terms.notice_s)
        says = f"have the worker {key} use the stake of {terms.sponsor}, {terms_said}"
        steps = [TransactionStep(says, Call("Backings", "accept", (address, key)))] if key != terms.worker else []
        transactor.carry_out([*steps, *staking.topping_up_gas(self._chain, key, gas_wei)])
        if is_here:
            keyring.note_backing(address)
        return find_deal(self._chain, address)

    def end(self, deal: str, *, confirm: Confirm = lambda _: None) -> Deal:
        """Gives notice, so that the deal's node takes no new work. `withdraw` then takes the deal to its end.

        Args:
            deal: The deal's address.
            confirm: Is given a list of what is about to be done, and raises an error to stop it.

        Returns:
            The deal, with the time by which it ends.

        Raises:
            InputError: This key is neither the deal's sponsor nor its operator, or it cannot pay for the gas.
            AssayError: The chain cannot be reached, or a transaction fails.
        """
        transactor = self._transactor(confirm)
        address, terms = self._as_party(deal, transactor.owner)
        if not terms.ends_at:
            last = show_time(self._chain.block().time + terms.notice_s)
            says = f"end {address} for good: its node takes no new work, and must have finished by {last}"
            transactor.carry_out([TransactionStep(says, Call("Backings", "giveNotice", (address,)))])
        return find_deal(self._chain, address)

    def withdraw(
        self, deal: str | None = None, to: str | None = None, *, confirm: Confirm = lambda _: None
    ) -> Withdrawal:
        """Takes this key's tokens and shares out of a deal. After notice, it first frees what stake it can.

        Args:
            deal: The deal's address. By default it is the one that this home works for, or else this key's latest.
            to: The address that gets them. By default it is this key's.
            confirm: Is given a list of what is about to be done, and raises an error to stop it.

        Returns:
            The tokens and shares that were taken, and the deal as it now stands.

        Raises:
            InputError: This key is neither the deal's sponsor nor its operator, `to` is the deal or one of the
                network's contracts, or this key cannot pay for the gas.
            AssayError: The chain cannot be reached, or a transaction fails.
        """
        transactor = self._transactor(confirm)
        address, terms = self._as_party(deal, transactor.owner)
        staking.check_not_contract(self._chain, payee := parse_address(to) if to else transactor.owner)
        if payee == address:
            raise InputError("--to: that is the deal, which would split it again. Name an account")
        if terms.ends_at:
            self._wind_down(transactor, address)

        position, shares = position_of(self._chain, address), self._shares_due(address, transactor.owner)
        due = position.to_sponsor if transactor.owner == terms.sponsor else position.to_operator
        says = f"withdraw {show_tokens(due, transactor.symbol)} to {payee}"
        steps = [TransactionStep(says, Call("Backings", "withdraw", (address, payee)))] if due else []
        for job, amount in shares.items():
            says = f"send {round_tokens(amount)} shares of job {job}'s model to {payee}"
            steps.append(TransactionStep(says, Call("Backings", "takeShares", (address, job, payee)), gas=_SHARES_GAS))
        before = tokens_of(self._chain, payee)
        transactor.carry_out(steps)
        found, keyring = find_deal(self._chain, address), Keyring(home())
        if keyring.backing == address and found.phase == "ended" and not self._has_open_work(address):
            keyring.note_backing(None)
        taken = {job: as_amount(amount) for job, amount in shares.items()}
        return Withdrawal(as_amount(tokens_of(self._chain, payee) - before), taken, payee, found)

    def _wind_down(self, transactor: Transactor, deal: Address) -> None:
        while True:
            self._view.indexer.sync()
            steps = list(islice(freeing_steps(self._chain, self._view.indexer, deal), _MAX_FREEING_STEPS))
            if not steps or not sum(self._attempt(transactor, steps)):
                break
        terms, stake = self._terms(deal), staking.stake_of(self._chain, deal)
        is_idle = not stake.locked and not position_of(self._chain, deal).shortfall
        ends = not terms.has_ended and (is_idle or stake.now >= terms.ends_at)
        if ends or (terms.has_ended and (stake.can_finish_exit or (stake.free and not stake.exiting))):
            says = "take the free stake on its way out of the vault"
            if ends:
                says = f"revoke the worker's key, and {says}"
            transactor.carry_out([TransactionStep(says, Call("Backings", "windDown", (deal,)))])

    def _attempt(self, transactor: Transactor, steps: list[TransactionStep]) -> Iterator[bool]:
        """Yields for each step that succeeds. A step reverts if a node has made the same call first."""
        transactor.ask(steps)
        for step in steps:
            with suppress(RevertError):
                transactor.send([step])
                yield True

    def _shares_due(self, deal: Address, party: Address) -> dict[int, int]:
        self._view.indexer.sync()
        state, books = self._view.indexer.state, self._view.indexer.accounting.jobs
        jobs = [job.id for job in state.jobs.values() if job.terms.equity and deal in books[job.id].settled_by]
        due = {job: self._chain.read(Call("Backings", "sharesDue", (deal, job, party))) for job in jobs}
        return {job: amount for job, amount in due.items() if amount}

    def _has_open_work(self, owner: Address) -> bool:
        self._view.indexer.sync()
        has_dispute = any(each.challenger == owner for each in self._view.indexer.state.open_disputes())
        return has_dispute or staking.stake_of(self._chain, owner).locked > 0

    def _check_free_to_leave(self, staker: Address, deal: Address) -> None:
        if staker != deal and self._has_open_work(staker):
            raise InputError(
                f"this home's node has open work for {staker}, which nobody would defend. Run `assay drain --wait` "
                "first, or give --worker with the key of another ASSAY_HOME"
            )

    def _on_offer(self, sponsor: Address, wanted: tuple[object, ...]) -> Deal | None:
        for deal in (each for each in deals_of(self._chain, sponsor) if each.phase == "offered"):
            terms = self._terms(deal.deal)
            found = terms.operator, terms.limit, terms.cut, terms.hold_back, terms.notice_s
            if (terms.sponsor, found) == (sponsor, wanted):
                return deal
        return None

    def _address(self, deal: str | None) -> Address:
        if deal and deal.isdigit():
            raise InputError("a deal is named by its address, not by a number. `assay backing list` shows yours")
        if deal:
            return parse_address(deal)
        if noted := Keyring(home()).backing:
            return noted
        if not (own := self.deals()):
            raise InputError(f"{self._view.connection.owner} is in no deal. See `assay backing offer --help`")
        return own[0].deal

    def _terms(self, deal: Address) -> DealTerms:
        if (terms := terms_of(self._chain, deal)) is None:
            raise InputError(f"{deal} is no deal on this network. See `assay backing list`")
        return terms

    def _as_party(self, deal: str | None, owner: Address) -> tuple[Address, DealTerms]:
        terms = self._terms(address := self._address(deal))
        if owner not in (terms.sponsor, terms.operator):
            raise InputError(f"the deal is between {terms.sponsor} and {terms.operator}. Give the --keystore of one")
        return address, terms

    def _stake(self, option: str, amount: Number) -> int:
        if (tokens := self._chain.deployment.round_up(parse_price(option, amount))) >= 1 << 128:
            raise InputError(f"{option}: that much cannot be staked. Give less than 3.4e20 tokens")
        return tokens


def _terms_in_words(cut: int, hold_back: int, notice_s: int) -> str:
    parts = f"{100 * cut / BASIS_POINTS:g}% of the income to the sponsor, {100 * hold_back / BASIS_POINTS:g}%"
    return f"with {parts} of the rest held back, and {show_duration(notice_s)} of notice"


def _risk(exposed: int, held: int, symbol: str) -> str:
    loss, gain = show_tokens(exposed - held, symbol), show_tokens(cheat_gain(exposed, held), symbol)
    return f"put {loss} at the operator's mercy: by losing them on purpose, it and an accomplice could gain {gain}"
