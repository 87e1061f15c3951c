"""Signs, broadcasts and replaces an account's transactions. Of those with one nonce, at most one is ever mined."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from eth_account.signers.local import LocalAccount

from assay_protocol.chain_types import Call, Receipt
from assay_protocol.errors import ChainError, ExecutionError, RefusalError
from assay_protocol.fees import GWEI, Bid, FeeLimits, Fees
from assay_protocol.rpc import Rpc, quantity
from assay_protocol.rpc_errors import BELOW_BASE, IN_DOUBT, KNOWN, NONCE_TAKEN, OUTBID, SPENT

MAX_GAS = 1 << 24
STUCK_BLOCKS = 3
RESEND_S = 10.0
"""How often a transaction is broadcast again on a chain that makes no blocks without one."""
_MAX_SENT = 64
# An endpoint that estimates at a price of 0 skips two transfers of value, and the record of what was prepaid.
_PREPAYMENT_GAS = 150_000


class UnsignedTransaction(NamedTuple):
    fields: Mapping[str, str]
    pin: bytes = b""
    call: Call | None = None

    @property
    def pinned(self) -> dict[str, str]:
        return {**self.fields, "data": self.fields.get("data", "0x") + self.pin.hex()}

    @property
    def prepaid_gas(self) -> int:
        return self.call.prepaid_gas if self.call else 0

    def value_wei(self, bid: Bid) -> int:
        return int(self.fields.get("value", "0x0"), 16) + self.prepaid_gas * bid.max_fee_wei


class SignedTransaction(NamedTuple):
    unsigned: UnsignedTransaction
    gas: int
    hash: bytes
    raw: str
    value_wei: int


@dataclass
class NonceSlot:
    nonce: int
    sent_in: int
    """The head block when a transaction was last sent for this nonce."""
    sent: list[SignedTransaction] = field(default_factory=list)
    min_bid: Bid = field(default_factory=lambda: Bid(0, 0))
    """The least that a replacement must bid."""
    resend_at: float = 0.0
    is_outbid: bool = False
    has_rival: bool = False
    """Whether it was last outbid by another transaction at its nonce, and not by the price of gas."""
    misses: int = 0
    """How often its nonce has been seen spent with no receipt for any of these transactions."""

    def is_stuck(self, head: int) -> bool:
        return head >= self.sent_in + STUCK_BLOCKS


class PendingTransactions:
    def __init__(self, rpc: Rpc, account: LocalAccount, chain_id: int, limits: FeeLimits) -> None:
        self._rpc, self._account, self._chain_id, self._limits = rpc, account, chain_id, limits
        self.fees = Fees(rpc)
        self.alert: str | None = None

    def estimate(self, unsigned: UnsignedTransaction, *block: str) -> int:
        """The pin is left out, as a simulation may run in the very block that it names, and not see that hash."""
        fields = {**unsigned.fields, "from": self._account.address}
        if unsigned.prepaid_gas:
            found = self._estimate_prepaid(unsigned, fields, *block) + _PREPAYMENT_GAS
        else:
            found = self._rpc.ask(quantity, "eth_estimateGas", fields, *block)
        # Another transaction may come first and send this one down a dearer path.
        return min(found * 3 // 2 + 200_000, MAX_GAS) if unsigned.fields.get("data") else found

    def submit(self, slot: NonceSlot, unsigned: UnsignedTransaction, gas: int) -> None:
        """Signs and broadcasts, unless there is cause for an `alert`."""
        quote, cap_wei = self.fees.quote(), self._limits.max_fee_wei
        if quote.base_wei > cap_wei:
            self.alert = (
                f"gas costs {_gwei(quote.base_wei)}, which is above the cap of {_gwei(cap_wei)}. "
                "Nothing is sent until it falls, or the cap is raised"
            )
            return
        bid = quote.bid(cap_wei, slot.min_bid)
        value = unsigned.value_wei(bid)
        transaction: dict[str, Any] = {**unsigned.pinned, **quote.fields(bid), "value": value, "gas": gas}
        encoded = self._account.sign_transaction({**transaction, "chainId": self._chain_id, "nonce": slot.nonce})
        signed = SignedTransaction(unsigned, gas, bytes(encoded.hash), encoded.raw_transaction.to_0x_hex(), value)
        # Noted first, as a broadcast that seems to fail may have gone through.
        before = slot.sent, slot.min_bid, slot.sent_in
        slot.sent = [*(each for each in slot.sent if each.hash != signed.hash), signed][-_MAX_SENT:]
        is_capped, self.alert = bid.max_fee_wei < slot.min_bid.max_fee_wei, None
        slot.min_bid, slot.is_outbid = bid.raised(1), False
        slot.sent_in = self._rpc.head(max_age_s=float("inf")).block.number
        if is_capped:
            self.alert = f"transaction {slot.nonce} is stuck, and its fee has reached the cap of {_gwei(cap_wei)}"
        try:
            self._broadcast(slot, is_repeat=bool(before[0]))
        except RefusalError as error:
            if OUTBID.search(str(error)):
                # The price needed is unknown, so the bid doubles. A tip is spent in full, and cannot meet a base fee.
                slot.sent, slot.min_bid, slot.is_outbid = before[0], bid.raised(8), not is_capped
                if BELOW_BASE.search(str(error)):
                    slot.min_bid = slot.min_bid._replace(tip_wei=before[1].tip_wei)
                slot.has_rival = bool(NONCE_TAKEN.search(str(error)))
                return
            slot.sent, slot.min_bid, slot.sent_in = before
            self._alert_if_underfunded(error, gas * bid.max_fee_wei + value)
            # Bids that nobody saw may have raised it past the balance. A pool that holds one will say so.
            slot.min_bid = Bid(0, 0)
        except ChainError:
            # An outage is no sign that the bid was too low.
            slot.min_bid = bid
            raise

    def resend(self, slot: NonceSlot) -> None:
        """Broadcasts the last transaction again if that is due, in case it was lost."""
        if slot.sent and time.monotonic() >= slot.resend_at:
            try:
                self._broadcast(slot, is_repeat=True)
            except RefusalError:
                slot.resend_at = time.monotonic() + RESEND_S

    def is_lost(self, slot: NonceSlot) -> bool:
        """Whether the pool has nothing at its nonce. It is asked only as often as a resend is due."""
        if time.monotonic() < slot.resend_at:
            return False
        is_pooled = self._rpc.nonce(self._account.address, "pending") > slot.nonce
        slot.resend_at = time.monotonic() + (RESEND_S if is_pooled else 0)
        return not is_pooled

    def find(self, slot: NonceSlot) -> tuple[SignedTransaction, Receipt] | None:
        if len(slot.sent) > 1 and self._rpc.nonce(self._account.address, "latest") <= slot.nonce:
            return None
        receipts = ((signed, self._rpc.receipt(signed.hash)) for signed in reversed(slot.sent))
        return next(((signed, receipt) for signed, receipt in receipts if receipt), None)

    def replay(self, signed: SignedTransaction, receipt: Receipt) -> bytes:
        """What a reverted transaction returns at the end of its block. Empty if that cannot be had."""
        fields = {**signed.unsigned.pinned, "from": self._account.address, "gas": hex(signed.gas)}
        fields["value"] = hex(signed.value_wei)
        try:
            self._rpc.request("eth_call", fields, hex(receipt.block))
        except ChainError as error:
            return error.data if isinstance(error, ExecutionError) else b""
        return b""

    def _estimate_prepaid(self, unsigned: UnsignedTransaction, fields: Mapping[str, str], *block: str) -> int:
        """Names a price and the value that goes with it, or the endpoint might apply a higher price of its own."""
        quote = self.fees.quote()
        bid = quote.bid(1 << 256, Bid(0, 0))
        prices = {key: hex(wei) for key, wei in (quote.fields(bid) | {"value": unsigned.value_wei(bid)}).items()}
        try:
            return self._rpc.ask(quantity, "eth_estimateGas", {**fields, **prices}, *block)
        except ExecutionError:
            raise
        except RefusalError as error:
            # Its own gas is not known yet, and is taken to be no more than what it prepays.
            self._alert_if_underfunded(error, 2 * unsigned.value_wei(bid))
            raise ChainError(self.alert) from None

    def _broadcast(self, slot: NonceSlot, is_repeat: bool) -> None:
        slot.resend_at = 0.0
        try:
            self._rpc.request("eth_sendRawTransaction", slot.sent[-1].raw)
        except RefusalError as error:
            if not KNOWN.search(str(error)) and not SPENT.search(str(error)):
                if IN_DOUBT.search(str(error)) and not OUTBID.search(str(error)):
                    raise ChainError(str(error)) from None
                raise
        else:
            # An endpoint may take transactions and pass none on.
            if is_repeat:
                self._rpc.tell_fallbacks("eth_sendRawTransaction", slot.sent[-1].raw)
        slot.resend_at = time.monotonic() + RESEND_S

    def _alert_if_underfunded(self, error: RefusalError, needed_wei: int) -> None:
        balance_wei = self._rpc.ask(quantity, "eth_getBalance", self._account.address, "latest")
        if balance_wei >= needed_wei:
            raise error
        self.alert = (
            f"{self._account.address} has {balance_wei} wei of the chain's own coin, and needs {needed_wei} for its "
            f"next transaction. Send it at least {needed_wei - balance_wei} wei"
        )


def _gwei(wei: int) -> str:
    return f"{wei / GWEI:g} gwei"
