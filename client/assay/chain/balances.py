"""Reads balances, and checks that an account can pay before anything is sent."""

from typing import Literal

from eth_account.signers.local import LocalAccount

from assay.util.amounts import show_tokens
from assay.util.errors import InputError
from assay_protocol.chain import Call, Chain, transact
from assay_protocol.errors import ChainError
from assay_protocol.rpc import Rpc, quantity

PAYMENT = "payment"
"""What a quote calls a transfer of the gas coin."""


def coins_of(rpc: Rpc, address: str) -> int:
    return rpc.ask(quantity, "eth_getBalance", address, "latest")


def tokens_of(chain: Chain, address: str) -> int:
    """A wallet's balance as an amount, which has 18 decimals whatever the token."""
    return int(chain.read(Call("Token", "balanceOf", (address,)))) * chain.deployment.unit


def token_call(chain: Chain, function: Literal["approve", "transfer"], address: str, amount: int) -> Call:
    """Converts the amount to the token's own units, rounding up as the contracts do when they take it."""
    return Call("Token", function, (address, chain.deployment.round_up(amount) // chain.deployment.unit))


def require_funds(address: str, *needs: tuple[str, int, int]) -> None:
    """Each need is an asset's name, what is held, and what is needed. All shortfalls are named at once."""
    lacks = [
        f"{show_tokens(needed - held)} {asset} (it has {show_tokens(held)}, and needs {show_tokens(needed)})"
        for asset, held, needed in needs
        if held < needed
    ]
    if lacks:
        remedy = "Send it that much, or on a devnet run `assay devnet fund`"
        raise InputError(f"{address} is short of {' and '.join(lacks)}. {remedy}")


def send_coins(chain: Chain, sender: LocalAccount, to: str, amount: int) -> None:
    fields, limits = {"to": to, "value": hex(amount)}, chain.limits_for(sender.address, PAYMENT)
    if not transact(chain.web3, sender, chain.deployment.chain_id, fields, limits=limits).succeeded:
        raise ChainError(f"{to} refused the gas coin. Check that it is a worker's address, and not a contract's")
