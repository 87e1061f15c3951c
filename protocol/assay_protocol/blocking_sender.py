"""Sends a transaction and waits for it. It queues behind the account's other transactions, and never replaces one."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from eth_account.signers.local import LocalAccount
from eth_utils.crypto import keccak
from web3 import Web3

from assay_protocol.chain_types import Receipt
from assay_protocol.errors import ChainError
from assay_protocol.fees import FeeLimits
from assay_protocol.pending_transactions import NonceSlot, PendingTransactions, SignedTransaction, UnsignedTransaction
from assay_protocol.rpc import Rpc

PATIENCE_S = 180.0
"""How long to wait for a transaction to be mined, and then for each confirmation."""
_FIRST_POLL_S, _LAST_POLL_S = 0.0005, 1.0
# Until polls are this far apart, only the receipt is asked for.
_RETRY_POLL_S = 0.05
_MAX_MISSES = 20


class Confirmed(NamedTuple):
    receipt: Receipt
    returned: bytes
    """The revert data, if it reverted and the data could be read."""


def transact(
    web3: Web3,
    account: LocalAccount,
    chain_id: int,
    fields: Mapping[str, str],
    pin: bytes = b"",
    limits: FeeLimits = FeeLimits(),
) -> Receipt:
    """Sends a transaction that succeeds in simulation, and waits until it is confirmed."""
    return (
        BlockingSender(Rpc(web3, chain_id), account, chain_id, UnsignedTransaction(fields, pin), limits).wait().receipt
    )


class BlockingSender:
    def __init__(
        self,
        rpc: Rpc,
        account: LocalAccount,
        chain_id: int,
        unsigned: UnsignedTransaction,
        limits: FeeLimits,
        nonce: int | None = None,
        earlier: Sequence[str] = (),
        record: Callable[[SignedTransaction], None] = lambda _: None,
    ) -> None:
        """A caller that keeps each raw transaction given to `record` can resume, by passing them as `earlier`."""
        self._rpc, self._address, self._unsigned, self._limits = rpc, account.address, unsigned, limits
        self._transactions = PendingTransactions(rpc, account, chain_id, limits, record)
        self._gas = self._transactions.estimate(unsigned)
        sent = [SignedTransaction(unsigned, self._gas.limit, keccak(hexstr=raw), raw, 0) for raw in earlier]
        self._slot, self._depth, self._nonce = NonceSlot(nonce or 0, 0, sent), 0, nonce

    def wait(self) -> Confirmed:
        deadline, poll_s, trouble = time.monotonic() + PATIENCE_S, _FIRST_POLL_S, ""
        while time.monotonic() < deadline and self._slot.misses < _MAX_MISSES:
            depth = self._depth
            try:
                if confirmed := self._step(is_slow=poll_s >= _RETRY_POLL_S):
                    if self._limits.budget:
                        self._limits.budget.left_wei -= confirmed.receipt.cost_wei
                    return confirmed
            except ChainError as error:
                # Once anything may be on its way, giving up would invite the caller to send it twice.
                if not self._slot.sent:
                    raise
                trouble = f" ({error})"
            if self._depth > depth:
                deadline = time.monotonic() + PATIENCE_S
            time.sleep(poll_s)
            poll_s = min(1.5 * poll_s, _LAST_POLL_S)
        if not self._slot.sent:
            raise ChainError(f"the endpoint found each fee too low for {PATIENCE_S:g} s. Nothing was sent")
        name = f"transaction 0x{self._slot.sent[-1].hash.hex()}"
        if self._slot.misses >= _MAX_MISSES:
            raise ChainError(f"{name} has no receipt, and its nonce is spent. Is {self._address} in use elsewhere?")
        trouble = f" ({self._transactions.alert})" if self._transactions.alert else trouble
        raise ChainError(f"{name} was not confirmed in {PATIENCE_S:g} s{trouble}. It may yet be: look before retrying")

    def _step(self, is_slow: bool) -> Confirmed | None:
        if not self._slot.sent:
            nonce = self._rpc.nonce(self._address, "pending") if self._nonce is None else self._nonce
            # A bid that was too low for the chain is raised, but never so as to displace another transaction.
            if nonce != self._slot.nonce or self._slot.has_rival:
                self._slot = NonceSlot(nonce, 0)
            self._transactions.submit(self._slot, self._unsigned, self._gas)
            if not self._slot.sent and self._transactions.alert:
                raise ChainError(self._transactions.alert)
        if (found := self._transactions.find(self._slot)) is None:
            if is_slow and self._slot.sent:
                self._retry()
            return None
        signed, receipt = found
        if not self._is_confirmed(receipt):
            return None
        return Confirmed(receipt, b"" if receipt.succeeded else self._transactions.replay(signed, receipt))

    def _is_confirmed(self, receipt: Receipt) -> bool:
        if self._limits.confirmations <= 1:
            return True
        self._depth = max(self._depth, depth := self._rpc.block().number - receipt.block + 1)
        return depth >= self._limits.confirmations and self._rpc.block(receipt.block).hash == receipt.block_hash

    def _retry(self) -> None:
        slot, mined = self._slot, self._rpc.nonce(self._address, "latest")
        slot.misses = slot.misses + 1 if mined > slot.nonce else 0
        is_stuck = slot.is_stuck(self._rpc.block())
        if mined > slot.nonce or not (is_stuck or time.monotonic() >= slot.resend_at) or self._has_other_transaction():
            return
        # Behind another of the account's transactions, a higher fee would not help.
        if is_stuck and mined == slot.nonce:
            self._transactions.submit(slot, self._unsigned, self._gas)
        else:
            self._transactions.resend(slot)

    def _has_other_transaction(self) -> bool:
        """Whether the pool holds something else at this nonce."""
        if self._rpc.nonce(self._address, "pending") <= self._slot.nonce:
            return False
        hashes = (f"0x{signed.hash.hex()}" for signed in reversed(self._slot.sent))
        return not any(self._rpc.request("eth_getTransactionByHash", each) for each in hashes)
