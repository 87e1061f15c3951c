"""The SDK's calls on bonus pools. Each `assay bonus` command is one of them."""

from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal

from assay.chain import staking
from assay.chain.balances import tokens_of
from assay.chain.keys import Keyring
from assay.chain.reads import read_all
from assay.chain.staking import TransactionStep
from assay.chain.transactor import Confirm, Transactor
from assay.market.bonus.pools import (
    MAX_PART,
    Pool,
    PoolRecord,
    PoolSummary,
    find_pool,
    grants_of,
    grants_to,
    pool_numbers,
    pool_record,
    read_pools,
)
from assay.market.ipfs_cache import fetch_plan
from assay.market.network_view import NetworkView
from assay.market.privacy.unlock import unlock
from assay.util.addresses import parse_address
from assay.util.amounts import as_amount, parse_part, parse_price, show_tokens
from assay.util.errors import InputError
from assay.util.home import home
from assay.util.units import parse_duration, show_duration, show_time
from assay.util.validation import Amount
from assay_protocol.chain import Call
from assay_protocol.claims import Address
from assay_protocol.contract_records import BASIS_POINTS

_GAS = 250_000


@dataclass(frozen=True)
class BonusPayment:
    paid: Amount
    to: Address
    waiting: Amount
    """What unfinished jobs hold: a solver's bonus so far, or the promises that may yet come back to a pool."""


class Bonus:
    """`client.bonus`: pools that add a bonus to the pay of the jobs that their funders name."""

    def __init__(self, view: NetworkView, transactor: Callable[[Confirm], Transactor]) -> None:
        self._view, self._chain, self._transactor = view, view.connection.chain, transactor

    def pools(self) -> list[PoolSummary]:
        """Lists the network's bonus pools.

        Returns:
            The pools, the latest first.

        Raises:
            AssayError: The chain cannot be reached.
        """
        block = self._chain.block().number
        return read_pools(self._chain, pool_numbers(self._chain, block), block)

    def show(self, pool: int) -> Pool:
        """Reads one pool.

        Args:
            pool: The pool's number.

        Returns:
            Its funds, its schedule, and the jobs that it has named.

        Raises:
            InputError: There is no such pool.
            AssayError: The chain cannot be reached.
        """
        return find_pool(self._chain, pool)

    def create(
        self,
        amount: str | float | Decimal,
        *,
        part: str | float | Decimal = 0.25,
        over: str = "180d",
        confirm: Confirm = lambda _: None,
    ) -> Pool:
        """Funds a pool, on a schedule that never changes.

        Args:
            amount: The tokens to lock in it.
            part: The bonus at the start, as a part of a job's price, such as 0.25 or "25%". At most 0.5.
            over: The time in which the bonus falls to nothing, such as "180d".
            confirm: Is given a list of what is about to be done, and raises an error to stop it.

        Returns:
            The new pool.

        Raises:
            InputError: An argument is malformed or out of range, or this key cannot pay.
            AssayError: The chain cannot be reached, or a transaction fails.
        """
        tokens = self._chain.deployment.round_up(parse_price("AMOUNT", amount))
        first, duration_s = parse_part("--part", part), parse_duration(over)
        if not 0 < first <= MAX_PART:
            raise InputError("--part: a bonus that is too large makes cheating profitable. Give more than 0, up to 0.5")
        if tokens >= 1 << 128:
            raise InputError("AMOUNT: a pool cannot hold that much. Give less than 3.4e20 tokens")
        transactor = self._transactor(confirm)
        schedule = f"{100 * first / BASIS_POINTS:g}% of a named job's price, falling to nothing"
        locked = show_tokens(tokens, transactor.symbol)
        says = f"lock {locked} in a pool for {show_duration(duration_s)}. It adds {schedule}"
        approving = staking.approving(self._chain, transactor.owner, tokens, self._chain.deployment.address("Bonuses"))
        step = TransactionStep(says, Call("Bonuses", "create", (tokens, first, duration_s)), tokens, _GAS)
        transactor.ask([*approving, step])
        return self.show(transactor.event_of(approving, step, "PoolCreated")["pool"])

    def name(self, pool: int, job: int, *, confirm: Confirm = lambda _: None) -> Pool:
        """Promises a job's solvers the pool's bonus, at today's part. The promise cannot be taken back.

        It fetches the job's plan, to count the work. Naming a job again changes nothing.

        Args:
            pool: The number of a pool that this key funded.
            job: The job's number.
            confirm: Is given a list of what is about to be done, and raises an error to stop it.

        Returns:
            The pool, with its grant to the job.

        Raises:
            InputError: The pool is another's, has ended or has too little left; the job is unknown, is closed or has
                had its price raised; or the job's bonuses would pass half of its price.
            NoKeyError: The job is private, and does not admit this key.
            AssayError: The chain cannot be reached, or a transaction fails.
        """
        transactor, head = self._transactor(confirm), self._chain.block()
        record = self._own(pool, transactor.owner)
        self._view.indexer.sync()
        found, grants = self._view.indexer.job(job), grants_to(self._chain, job, head.number)
        if pool in grants:
            return self.show(pool)
        if head.time >= record.ends_at:
            raise InputError(f"pool {pool} has tapered to nothing. Run `assay bonus reclaim {pool}`")
        if found.closed:
            raise InputError(f"job {job} is closed. Name one that is open")
        if found.terms.raises:
            raise InputError(f"job {job}'s price has been raised, so its stakes may not cover a bonus. Name another")
        unlock(self._view.connection, found)
        self._view.connect([found])
        plan = fetch_plan(self._view.ipfs_session.store, found)
        work, rate = plan.work, found.terms.rate
        amount = self._chain.read(Call("Bonuses", "bonusOn", (pool, work * rate)))
        if not 0 < amount <= record.free:
            bonus, free = (show_tokens(each, transactor.symbol) for each in (amount, record.free))
            lack = f"job {job} would get {bonus}, and pool {pool} has {free}"
            raise InputError(f"{lack}. Name another job, or create another pool")
        # A promise that is spread over little work pays more for each unit of it.
        earlier = sum(each.amount * work // each.work for each in grants.values())
        if (earlier + amount) * BASIS_POINTS > work * rate * MAX_PART:
            raise InputError(f"with other pools', job {job}'s bonus would pass half of its price. Name it later")
        says = f"promise the solvers of job {job} up to {show_tokens(amount, transactor.symbol)}, for good"
        warning = f"trust that {found.builder} wants job {job} done: it can solve the job itself, and keep the bonus"
        transactor.carry_out(
            [TransactionStep(says, Call("Bonuses", "nameJob", (pool, job, work, rate)), gas=_GAS)], warning
        )
        return self.show(pool)

    def claim(self, solver: str | None = None, *, confirm: Confirm = lambda _: None) -> BonusPayment:
        """Has every pool send a solver's bonuses for finished jobs to the solver's payee.

        Args:
            solver: The address that owns the solver's stake. By default it is the deal that this home works for, or
                else this key's.
            confirm: Is given a list of what is about to be done, and raises an error to stop it.

        Returns:
            What was paid and to whom, and what still waits in unfinished jobs.

        Raises:
            InputError: `solver` is not an address, or this key cannot pay for the gas.
            AssayError: The chain cannot be reached, or a transaction fails.
        """
        transactor, block = self._transactor(confirm), self._chain.block().number
        owner = parse_address(solver) if solver else Keyring(home()).backing or transactor.owner
        self._view.indexer.sync()
        worked = {job for job, book in self._view.indexer.accounting.jobs.items() if owner in book.settled_by}
        pools = pool_numbers(self._chain, block)
        named = read_all(self._chain, [Call("Bonuses", "namedBy", (each,)) for each in pools], block)
        grants = [(pool, job) for pool, jobs in zip(pools, named, strict=True) for job in jobs if job in worked]
        owed = read_all(self._chain, [Call("Bonuses", "owed", (*each, owner)) for each in grants], block)
        payee, waiting = self._chain.read(Call("Vault", "payeeOf", (owner,))), 0
        steps: list[TransactionStep] = []
        for (pool, job), amount in zip(grants, owed, strict=True):
            if amount and self._is_finished(job):
                says = f"pay {payee} its {show_tokens(amount, transactor.symbol)} from pool {pool}, for job {job}"
                steps.append(TransactionStep(says, Call("Bonuses", "pay", (pool, job, owner)), gas=_GAS))
            else:
                waiting += amount
        return BonusPayment(self._received(transactor, steps, payee), payee, as_amount(waiting))

    def reclaim(self, pool: int, to: str | None = None, *, confirm: Confirm = lambda _: None) -> BonusPayment:
        """Returns to a pool what finished jobs did not earn and, after the pool's end, takes out all that is free.

        Args:
            pool: The number of a pool that this key funded.
            to: The address that gets the tokens. By default it is this key's.
            confirm: Is given a list of what is about to be done, and raises an error to stop it.

        Returns:
            What was taken out, and what is still promised to unfinished jobs.

        Raises:
            InputError: The pool is another's, it is still running and has nothing to take back, or `to` is one of the
                network's contracts.
            AssayError: The chain cannot be reached, or a transaction fails.
        """
        transactor, head = self._transactor(confirm), self._chain.block()
        record = self._own(pool, transactor.owner)
        staking.check_not_contract(self._chain, payee := parse_address(to) if to else transactor.owner)
        unsettled = {j: each for j, each in grants_of(self._chain, pool, head.number).items() if not each.is_final}
        finished = [job for job in unsettled if self._is_finished(job)]
        steps = [
            TransactionStep(f"return to the pool what job {job} did not earn", Call("Bonuses", "finalise", (pool, job)))
            for job in finished
        ]
        if head.time < record.ends_at and not steps:
            raise InputError(f"pool {pool} runs until {show_time(record.ends_at)}. Reclaim it after that")
        if head.time >= record.ends_at and (steps or record.free):
            steps.append(
                TransactionStep(
                    f"send what is promised to no job to {payee}", Call("Bonuses", "reclaim", (pool, payee))
                )
            )
        waiting = sum(each.amount for job, each in unsettled.items() if job not in finished)
        return BonusPayment(self._received(transactor, steps, payee), payee, as_amount(waiting))

    def _is_finished(self, job: int) -> bool:
        return bool(self._chain.read(Call("Market", "isFinished", (job,))))

    def _own(self, pool: int, owner: Address) -> PoolRecord:
        if (record := pool_record(self._chain, pool)).funder != owner:
            raise InputError(f"pool {pool} is {record.funder}'s, and this key is {owner}'s. Give its --keystore")
        return record

    def _received(self, transactor: Transactor, steps: list[TransactionStep], payee: Address) -> Decimal:
        before = tokens_of(self._chain, payee)
        transactor.carry_out(steps)
        return as_amount(tokens_of(self._chain, payee) - before)
