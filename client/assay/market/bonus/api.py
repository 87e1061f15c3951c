"""What funders and solvers do with bonus pools. Each `assay bonus` command is one of these calls."""

from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal

from assay.chain import staking
from assay.chain.balances import tokens_of
from assay.chain.batch_reads import read_all
from assay.chain.keys import Keyring
from assay.chain.staking import StakingStep
from assay.chain.transactor import Confirm, Transactor
from assay.market.bonus.pools import (
    MAX_PART,
    Pool,
    PoolSummary,
    Source,
    find_pool,
    pool_numbers,
    promises_of,
    promises_to,
    read_pools,
    source_of,
)
from assay.market.ipfs_cache import fetch_plan
from assay.market.network_view import NetworkView
from assay.market.privacy.unlock import unlock
from assay.util.addresses import parse_address
from assay.util.amounts import as_amount, parse_part, parse_price, show_tokens
from assay.util.durations import parse_duration, show_duration, show_time
from assay.util.errors import InputError
from assay.util.field_types import Amount
from assay.util.home import home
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
    def __init__(self, network_view: NetworkView, transactor: Callable[[Confirm], Transactor]) -> None:
        self._network_view, self._chain, self._transactor = network_view, network_view.connection.chain, transactor

    def pools(self) -> list[PoolSummary]:
        """The latest first."""
        block = self._chain.block().number
        return read_pools(self._chain, pool_numbers(self._chain, block), block)

    def show(self, pool: int) -> Pool:
        return find_pool(self._chain, pool)

    def create(
        self,
        amount: str | float | Decimal,
        *,
        part: str | float | Decimal = 0.25,
        over: str = "180d",
        confirm: Confirm = lambda _: None,
    ) -> Pool:
        """Funds a pool whose bonus starts at `part` of a job's price, and falls to nothing `over` that time."""
        tokens, first, duration_s = parse_price("AMOUNT", amount), parse_part("--part", part), parse_duration(over)
        if not 0 < first <= MAX_PART:
            raise InputError("--part: stakes do not rise with a bonus, so a large one would pay cheats. Give up to 0.5")
        if tokens >= 1 << 128:
            raise InputError("AMOUNT: a pool cannot hold that much. Give less than 3.4e20 tokens")
        transactor = self._transactor(confirm)
        schedule = f"{100 * first / BASIS_POINTS:g}% of a named job's price, falling to nothing"
        says = f"lock {show_tokens(tokens)} tokens in a pool for {show_duration(duration_s)}. It adds {schedule}"
        approving = staking.approving(self._chain, transactor.owner, tokens, self._chain.deployment.address("Bonuses"))
        step = StakingStep(says, Call("Bonuses", "create", (tokens, first, duration_s)), tokens, _GAS)
        transactor.ask([*approving, step])
        return self.show(transactor.event_of(approving, step, "PoolCreated")["pool"])

    def name(self, pool: int, job: int, *, confirm: Confirm = lambda _: None) -> Pool:
        """Promises a job its bonus, for good. It fetches the job's plan, to count the work."""
        transactor, head = self._transactor(confirm), self._chain.block()
        source = self._own(pool, transactor.owner)
        self._network_view.indexer.sync()
        found, promises = self._network_view.indexer.job(job), promises_to(self._chain, job, head.number)
        if pool in promises:
            return self.show(pool)
        if head.time >= source.ends_at:
            raise InputError(f"pool {pool} has tapered to nothing. Run `assay bonus reclaim {pool}`")
        if found.closed:
            raise InputError(f"job {job} is closed. Name one that is open")
        if found.terms.raises:
            raise InputError(f"job {job}'s price has been raised, so its stakes may not cover a bonus. Name another")
        unlock(self._network_view.connection, found)
        self._network_view.connect([found])
        plan = fetch_plan(self._network_view.ipfs_session.store, found)
        work, rate = sum(each.work for each in plan.tasks), found.terms.rate
        amount = self._chain.read(Call("Bonuses", "bonusOn", (pool, work * rate)))
        if not 0 < amount <= source.free:
            lack = f"job {job} would get {show_tokens(amount)} tokens, and pool {pool} has {show_tokens(source.free)}"
            raise InputError(f"{lack}. Name another job, or create another pool")
        # A promise that is spread over little work pays more for each unit of it.
        earlier = sum(each.amount * work // each.work for each in promises.values())
        if (earlier + amount) * BASIS_POINTS > work * rate * MAX_PART:
            raise InputError(f"with other pools', job {job}'s bonus would pass half of its price. Name it later")
        says = f"promise the solvers of job {job} up to {show_tokens(amount)} tokens, for good"
        warning = f"trust that {found.builder} wants job {job} done: it can solve the job itself, and keep the bonus"
        transactor.carry_out(
            [StakingStep(says, Call("Bonuses", "nameJob", (pool, job, work, rate)), gas=_GAS)], warning
        )
        return self.show(pool)

    def claim(self, solver: str | None = None, *, confirm: Confirm = lambda _: None) -> BonusPayment:
        """Has a solver paid by every pool. By default that is the stake that this home works for."""
        transactor, block = self._transactor(confirm), self._chain.block().number
        owner = parse_address(solver) if solver else Keyring(home()).backing or transactor.owner
        self._network_view.indexer.sync()
        worked = {each.id.job for each in self._network_view.indexer.state.attempts.values() if each.solver == owner}
        pools = pool_numbers(self._chain, block)
        named = read_all(self._chain, [Call("Bonuses", "namedBy", (each,)) for each in pools], block)
        grants = [(pool, job) for pool, jobs in zip(pools, named, strict=True) for job in jobs if job in worked]
        owed = read_all(self._chain, [Call("Bonuses", "owed", (*each, owner)) for each in grants], block)
        payee, waiting = self._chain.read(Call("Vault", "payeeOf", (owner,))), 0
        steps: list[StakingStep] = []
        for (pool, job), amount in zip(grants, owed, strict=True):
            if amount and self._is_finished(job):
                says = f"pay {payee} its {show_tokens(amount)} tokens from pool {pool}, for job {job}"
                steps.append(StakingStep(says, Call("Bonuses", "pay", (pool, job, owner)), gas=_GAS))
            else:
                waiting += amount
        return BonusPayment(self._received(transactor, steps, payee), payee, as_amount(waiting))

    def reclaim(self, pool: int, to: str | None = None, *, confirm: Confirm = lambda _: None) -> BonusPayment:
        """Returns to the pool what finished jobs did not earn and, after its end, takes out all that is free."""
        transactor, head = self._transactor(confirm), self._chain.block()
        source = self._own(pool, transactor.owner)
        staking.check_outside(self._chain, payee := parse_address(to) if to else transactor.owner)
        unsettled = {j: each for j, each in promises_of(self._chain, pool, head.number).items() if not each.is_final}
        finished = [job for job in unsettled if self._is_finished(job)]
        steps = [
            StakingStep(f"return to the pool what job {job} did not earn", Call("Bonuses", "finalise", (pool, job)))
            for job in finished
        ]
        if head.time < source.ends_at and not steps:
            raise InputError(f"pool {pool} runs until {show_time(source.ends_at)}. Reclaim it after that")
        if head.time >= source.ends_at and (steps or source.free):
            steps.append(
                StakingStep(f"send what is promised to no job to {payee}", Call("Bonuses", "reclaim", (pool, payee)))
            )
        waiting = sum(each.amount for job, each in unsettled.items() if job not in finished)
        return BonusPayment(self._received(transactor, steps, payee), payee, as_amount(waiting))

    def _is_finished(self, job: int) -> bool:
        return bool(self._chain.read(Call("Market", "isFinished", (job,))))

    def _own(self, pool: int, owner: Address) -> Source:
        if (source := source_of(self._chain, pool)).funder != owner:
            raise InputError(f"pool {pool} is {source.funder}'s, and this key is {owner}'s. Give its --keystore")
        return source

    def _received(self, transactor: Transactor, steps: list[StakingStep], payee: Address) -> Decimal:
        before = tokens_of(self._chain, payee)
        transactor.carry_out(steps)
        return as_amount(tokens_of(self._chain, payee) - before)
