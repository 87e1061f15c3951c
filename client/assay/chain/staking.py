"""Plans and sends an owner's transactions with the vault. What the chain shows as done already is left out."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from eth_account.signers.local import LocalAccount

from assay.chain.balances import PAYMENT, coins_of, require_funds, send_coins, token_call, tokens_of
from assay.util.amounts import show_tokens
from assay.util.errors import InputError
from assay.util.units import show_duration, show_time
from assay_protocol.chain import Call, Chain
from assay_protocol.claims import Address
from assay_protocol.deployment import Deployment
from assay_protocol.errors import RefusalError
from assay_protocol.fees import Fees
from assay_protocol.pending_transactions import gas_limit
from assay_protocol.rpc import quantity

# Few calls use more.
_GAS_A_STEP = 150_000
# Some tokens keep an allowance in 96 bits.
_UNLIMITED = 1 << 95


class StakePosition(NamedTuple):
    free: int
    locked: int
    exiting: int
    exit_at: int
    credits: int
    now: int
    deployment: Deployment

    @property
    def can_finish_exit(self) -> bool:
        return self.exiting > 0 and self.now >= self.exit_at

    @property
    def withdrawable(self) -> int:
        return self.deployment.round_down(self.credits + (self.exiting if self.can_finish_exit else 0))

    @property
    def withdrawable_credits(self) -> int:
        """What is too small for the token to transfer stays in the vault, and adds to the next credit."""
        return self.deployment.round_down(self.credits)

    @property
    def wait(self) -> str | None:
        if not self.exiting or self.can_finish_exit:
            return None
        when = f"in {show_duration(self.exit_at - self.now)}, at {show_time(self.exit_at)} by the chain's clock"
        return f"{show_tokens(self.exiting, self.deployment.symbol)} are exiting, and can be withdrawn {when}"


class Payment(NamedTuple):
    to: Address
    coins: int


@dataclass(frozen=True)
class TransactionStep:
    says: str
    action: Call | Payment
    tokens: int = 0
    """What it takes from the owner's wallet."""
    gas: int = _GAS_A_STEP


def stake_of(chain: Chain, owner: Address) -> StakePosition:
    head = chain.block()
    free, locked, exiting, exit_at = chain.read(Call("Vault", "stakes", (owner,)), head.number)
    credits = chain.read(Call("Vault", "credits", (owner,)), head.number)
    return StakePosition(free, locked, exiting, exit_at, credits, head.time, chain.deployment)


def works_for(chain: Chain, worker: Address, owner: Address) -> bool:
    return bool(chain.read(Call("Vault", "worksFor", (worker, owner))))


def authorizing(chain: Chain, owner: Address, worker: Address, gas_wei: int) -> list[TransactionStep]:
    _check_worker(owner, worker)
    check_not_contract(chain, worker)
    steps = []
    if not works_for(chain, worker, owner):
        says = f"authorise the worker {worker} to put the stake at risk"
        steps.append(TransactionStep(says, Call("Vault", "setWorker", (worker, True))))
    return steps + topping_up_gas(chain, worker, gas_wei)


def topping_up_gas(chain: Chain, worker: Address, gas_wei: int) -> list[TransactionStep]:
    if (lack := gas_wei - coins_of(chain.rpc, worker)) <= 0:
        return []
    return [TransactionStep(f"send {show_tokens(lack)} of the gas coin to the worker {worker}", Payment(worker, lack))]


def revoking(chain: Chain, owner: Address, worker: Address) -> list[TransactionStep]:
    _check_worker(owner, worker)
    step = TransactionStep(f"revoke the worker {worker}", Call("Vault", "setWorker", (worker, False)))
    return [step] if works_for(chain, worker, owner) else []


def staking(chain: Chain, owner: Address, amount: int) -> list[TransactionStep]:
    """Put these last, so that a command that failed midway can be run again without staking twice."""
    if not 0 < amount < 1 << 128:
        raise InputError("that amount cannot be staked. Give more than 0 tokens, and less than 3.4e20")
    return [
        *approving(chain, owner, amount),
        TransactionStep(
            f"stake {show_tokens(amount, chain.deployment.symbol)}", Call("Vault", "stake", (amount,)), amount
        ),
    ]


def approving(chain: Chain, owner: Address, amount: int, contract: Address | None = None) -> list[TransactionStep]:
    """Lets a contract take the tokens. That is the vault, unless another is named."""
    spender, kind = contract or chain.deployment.address("Vault"), "contract" if contract else "vault"
    amount = chain.deployment.round_up(amount)
    if (allowed := chain.read(Call("Token", "allowance", (owner, spender)))) * chain.deployment.unit >= amount:
        return []
    says = f"let the {kind} {spender} take {show_tokens(amount, chain.deployment.symbol)}"
    return [*_clearing(spender, allowed), TransactionStep(says, token_call(chain, "approve", spender, amount))]


def approving_all(chain: Chain, owner: Address) -> list[TransactionStep]:
    """Lets the vault take any amount, for an account that pays its bonds from its wallet."""
    vault = chain.deployment.address("Vault")
    if (allowed := chain.read(Call("Token", "allowance", (owner, vault)))) >= _UNLIMITED:
        return []
    approval = TransactionStep("let the vault take this account's bonds", Call("Token", "approve", (vault, 2**256 - 1)))
    return [*_clearing(vault, allowed), approval]


def _clearing(spender: Address, allowed: int) -> list[TransactionStep]:
    """Some tokens refuse to change an allowance that is not zero."""
    step = TransactionStep(f"clear the allowance of {spender}", Call("Token", "approve", (spender, 0)))
    return [step] if allowed else []


def exiting(chain: Chain, held: StakePosition, amount: int | None) -> list[TransactionStep]:
    amount, symbol = held.free if amount is None else amount, chain.deployment.symbol
    if not 0 < amount <= held.free:
        raise InputError(
            f"cannot exit {show_tokens(amount, symbol)}: {show_tokens(held.free, symbol)} are free, and "
            f"{show_tokens(held.locked, symbol)} back open work. Name some of the free stake, or wait for it to settle"
        )
    says = f"start a wait of {show_duration(chain.read(Call('Vault', 'exitDelay')))} for {show_tokens(amount, symbol)}"
    if held.wait:
        says += f", and start it again for the {show_tokens(held.exiting, symbol)} that are exiting"
    # A new request would lock up again an exit whose wait is over.
    return [*_finishing(held), TransactionStep(says, Call("Vault", "requestExit", (amount,)))]


def withdrawing(chain: Chain, held: StakePosition, to: Address) -> list[TransactionStep]:
    check_not_contract(chain, to)
    amount = held.withdrawable
    step = TransactionStep(
        f"withdraw {show_tokens(amount, chain.deployment.symbol)} to {to}", Call("Vault", "withdraw", (to,))
    )
    return [*_finishing(held), step] if amount else []


def describe(chain: Chain, owner: Address, steps: Sequence[TransactionStep]) -> list[str]:
    """Says what the steps will do and cost, and holds them to that cost. Refuses them if the owner cannot pay."""
    fees = _quote(chain, owner, steps)
    coins = fees + sum(step.action.coins for step in steps if isinstance(step.action, Payment))
    tokens = sum(chain.deployment.round_up(step.tokens) for step in steps)
    require_funds(
        owner,
        (chain.deployment.symbol, tokens_of(chain, owner), tokens),
        ("of the gas coin", coins_of(chain.rpc, owner), coins),
    )
    return [*(step.says for step in steps), f"pay up to {show_tokens(fees)} of the gas coin in fees, from {owner}"]


def send(
    chain: Chain,
    owner: LocalAccount,
    steps: Sequence[TransactionStep],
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


def _quote(chain: Chain, owner: Address, steps: Sequence[TransactionStep]) -> int:
    fees = Fees(chain.rpc)
    needs = [max(fees.most_gas(step.gas), _estimate(chain, owner, step)) for step in steps]
    # Each offers more gas than it needs, and the excess comes back.
    largest = max(needs, default=0)
    fees_wei = fees.most_wei(sum(needs) - largest + gas_limit(chain.rpc, largest), chain.limits)
    if steps:
        names = [PAYMENT if isinstance(step.action, Payment) else str(step.action) for step in steps]
        chain.hold_to_quote(owner, names, fees_wei)
    return fees_wei


def _estimate(chain: Chain, owner: Address, step: TransactionStep) -> int:
    """It is 0 for a call whose arguments are not known yet, or that reverts until an earlier step is mined."""
    if isinstance(step.action, Call) and step.action.arguments:
        with suppress(RefusalError):
            return chain.rpc.ask(quantity, "eth_estimateGas", {**chain.encode(step.action), "from": owner})
    return 0


def _finishing(held: StakePosition) -> list[TransactionStep]:
    says = f"finish the exit of {show_tokens(held.exiting, held.deployment.symbol)}"
    return [TransactionStep(says, Call("Vault", "exit"))] if held.can_finish_exit else []


def _check_worker(owner: Address, worker: Address) -> None:
    if worker == owner:
        raise InputError(f"{worker} is the owner, which always acts for itself. Name a worker: see `assay key show`")


def check_not_contract(chain: Chain, address: Address) -> None:
    for name, contract in chain.deployment.contracts.items():
        if contract.address == address:
            raise InputError(f"{address} is the {name} contract, and what is sent there is lost. Name an account")
