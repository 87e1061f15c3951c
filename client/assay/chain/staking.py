"""An owner's dealings with the vault. Each is planned from the chain's state, so what is done already is left out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from eth_account.signers.local import LocalAccount

from assay.chain.balances import coins_of, most_for, require, send_coins, tokens_of
from assay.util.amounts import show_tokens
from assay.util.durations import show_duration, show_time
from assay.util.errors import InputError
from assay_protocol.chain import Call, Chain
from assay_protocol.claims import Address

# Few calls use more than the first, and a sender offers the second on top of its estimate.
_GAS_A_STEP, _GAS_MARGIN = 150_000, 275_000


class StakePosition(NamedTuple):
    free: int
    locked: int
    exiting: int
    exit_at: int
    credits: int
    now: int

    @property
    def is_ripe(self) -> bool:
        return self.exiting > 0 and self.now >= self.exit_at

    @property
    def wait(self) -> str | None:
        if not self.exiting or self.is_ripe:
            return None
        when = f"in {show_duration(self.exit_at - self.now)}, at {show_time(self.exit_at)} by the chain's clock"
        return f"{show_tokens(self.exiting)} tokens are exiting, and can be withdrawn {when}"


class Payment(NamedTuple):
    to: Address
    coins: int


@dataclass(frozen=True)
class StakingStep:
    says: str
    action: Call | Payment
    tokens: int = 0
    """What it takes from the owner's wallet."""
    gas: int = _GAS_A_STEP


def standing(chain: Chain, owner: Address) -> StakePosition:
    head = chain.block()
    free, locked, exiting, exit_at = chain.read(Call("Vault", "stakes", (owner,)), head.number)
    return StakePosition(
        free, locked, exiting, exit_at, chain.read(Call("Vault", "credits", (owner,)), head.number), head.time
    )


def works_for(chain: Chain, worker: Address, owner: Address) -> bool:
    return bool(chain.read(Call("Vault", "worksFor", (worker, owner))))


def authorizing(chain: Chain, owner: Address, worker: Address, gas_wei: int) -> list[StakingStep]:
    _check_worker(owner, worker)
    check_outside(chain, worker)
    steps = []
    if not works_for(chain, worker, owner):
        says = f"authorise the worker {worker} to put the stake at risk"
        steps.append(StakingStep(says, Call("Vault", "setWorker", (worker, True))))
    return steps + fuelling(chain, worker, gas_wei)


def fuelling(chain: Chain, worker: Address, gas_wei: int) -> list[StakingStep]:
    if (lack := gas_wei - coins_of(chain.rpc, worker)) <= 0:
        return []
    return [StakingStep(f"send {show_tokens(lack)} of the gas coin to the worker {worker}", Payment(worker, lack))]


def revoking(chain: Chain, owner: Address, worker: Address) -> list[StakingStep]:
    _check_worker(owner, worker)
    step = StakingStep(f"revoke the worker {worker}", Call("Vault", "setWorker", (worker, False)))
    return [step] if works_for(chain, worker, owner) else []


def staking(chain: Chain, owner: Address, amount: int) -> list[StakingStep]:
    """Put these last, so that a command that failed midway can be run again without staking twice."""
    if not 0 < amount < 1 << 128:
        raise InputError("that amount cannot be staked. Give more than 0 tokens, and less than 3.4e20")
    return [
        *approving(chain, owner, amount),
        StakingStep(f"stake {show_tokens(amount)} tokens", Call("Vault", "stake", (amount,)), amount),
    ]


def approving(chain: Chain, owner: Address, amount: int, contract: Address | None = None) -> list[StakingStep]:
    """For the vault, unless another contract is named."""
    spender, kind = contract or chain.deployment.address("Vault"), "contract" if contract else "vault"
    if (allowed := chain.read(Call("Token", "allowance", (owner, spender)))) >= amount:
        return []
    # Some tokens refuse to change an allowance that is not zero.
    clearing = [StakingStep(f"clear the {kind}'s allowance", Call("Token", "approve", (spender, 0)))] * (allowed > 0)
    says = f"let the {kind} {spender} take {show_tokens(amount)} tokens"
    return [*clearing, StakingStep(says, Call("Token", "approve", (spender, amount)))]


def exiting(chain: Chain, held: StakePosition, amount: int | None) -> list[StakingStep]:
    amount = held.free if amount is None else amount
    if not 0 < amount <= held.free:
        raise InputError(
            f"cannot exit {show_tokens(amount)} tokens: {show_tokens(held.free)} are free, and "
            f"{show_tokens(held.locked)} back open work. Name some of the free stake, or wait for the work to settle"
        )
    says = f"start a wait of {show_duration(chain.read(Call('Vault', 'exitDelay')))} for {show_tokens(amount)} tokens"
    if held.wait:
        says += f", and start it again for the {show_tokens(held.exiting)} that are exiting"
    # A new request would lock a ripe exit up again.
    return [*_finishing(held), StakingStep(says, Call("Vault", "requestExit", (amount,)))]


def withdrawing(chain: Chain, held: StakePosition, to: Address) -> list[StakingStep]:
    check_outside(chain, to)
    amount = held.credits + held.exiting * held.is_ripe
    step = StakingStep(f"withdraw {show_tokens(amount)} tokens to {to}", Call("Vault", "withdraw", (to,)))
    return [*_finishing(held), step] if amount else []


def described(chain: Chain, owner: Address, steps: Sequence[StakingStep]) -> list[str]:
    """What the steps will do and cost. Refuses them if the owner cannot pay."""
    fees = most_for(chain.rpc, sum(step.gas for step in steps) + _GAS_MARGIN, chain.limits)
    coins = fees + sum(step.action.coins for step in steps if isinstance(step.action, Payment))
    tokens = sum(step.tokens for step in steps)
    require(owner, ("tokens", tokens_of(chain, owner), tokens), ("of the gas coin", coins_of(chain.rpc, owner), coins))
    return [*(step.says for step in steps), f"pay up to {show_tokens(fees)} of the gas coin in fees, from {owner}"]


def send(
    chain: Chain,
    owner: LocalAccount,
    steps: Sequence[StakingStep],
    say: Callable[[str], None] = lambda _: None,
    sender: Callable[[Call], object] | None = None,
) -> None:
    """`sender` is for a caller that pins its calls to what it has read."""
    sender = sender or partial(chain.send, owner)
    for step in steps:
        if isinstance(step.action, Payment):
            send_coins(chain, owner, *step.action)
        else:
            sender(step.action)
        say(f"Done: {step.says}")


def _finishing(held: StakePosition) -> list[StakingStep]:
    return [StakingStep(f"finish the exit of {show_tokens(held.exiting)} tokens", Call("Vault", "exit"))] * held.is_ripe


def _check_worker(owner: Address, worker: Address) -> None:
    if worker == owner:
        raise InputError(f"{worker} is the owner, which always acts for itself. Name a worker: see `assay key show`")


def check_outside(chain: Chain, address: Address) -> None:
    for name in (name for name, each in chain.deployment.contracts.items() if each.address == address):
        raise InputError(f"{address} is the {name} contract, and what is sent there is lost. Name an account")
