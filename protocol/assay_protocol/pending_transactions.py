"""Signs, broadcasts and replaces an account's transactions. Of those with one nonce, at most one is ever mined."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any, NamedTuple

from eth_account.signers.local import LocalAccount

from assay_protocol.chain_types import Block, Call, Receipt
from assay_protocol.errors import ChainError, ExecutionError, RefusalError
from assay_protocol.fees import GWEI, Bid, FeeEstimate, FeeLimits, Fees
from assay_protocol.gas_costs import storage_factor, surcharge_wei
from assay_protocol.rpc import Rpc, quantity
from assay_protocol.rpc_errors import (
    BELOW_BASE,
    ENDPOINT_CAP,
    IN_DOUBT,
    KNOWN,
    NONCE_TAKEN,
    OUTBID,
    SPENT,
    TOO_MUCH_GAS,
)

STUCK_S = 30
RESEND_S = 10.0
"""How often a transaction is broadcast again on a chain that makes no blocks without one."""
_MAX_SENT = 64
# An endpoint that estimates at a price of 0 skips two transfers of value, and the record of what was prepaid.
_PREPAYMENT_GAS = 70_000
# Another transaction may come first and send this one down a dearer path.
_SPARE_GAS = 200_000
# Waiting alone raises a bid to this many times a first bid, and no further.
_MAX_RISE = 4


class Gas(NamedTuple):
    needed: int
    limit: int


class _Ceiling(NamedTuple):
    wei: int
    name: str

    def __str__(self) -> str:
        return f"{self.name} of {_gwei(self.wei)}"


def gas_limit(rpc: Rpc, needed: int) -> int:
    """The gas to offer for a call that was estimated to need that much. What is not used is not charged."""
    return needed * 3 // 2 + math.ceil(_SPARE_GAS * storage_factor(rpc))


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

    @property
    def is_urgent(self) -> bool:
        return self.call is not None and self.call.is_urgent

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
    """The head block's time when a transaction was last sent for this nonce."""
    sent: list[SignedTransaction] = field(default_factory=list)
    sent_at: float = field(default_factory=lambda: time.monotonic())
    min_bid: Bid = field(default_factory=lambda: Bid(0, 0))
    """The least that a replacement must bid."""
    refused_wei: int = 0
    """The last bid that was too low for the chain, or to displace a stranger's transaction."""
    resend_at: float = 0.0
    is_outbid: bool = False
    has_rival: bool = False
    """Whether it was last outbid by another transaction at its nonce, and not by the price of gas."""
    misses: int = 0
    """How often its nonce has been seen spent with no receipt for any of these transactions."""

    def is_stuck(self, head: Block) -> bool:
        """Both clocks must agree. A higher fee helps neither while a chain is stopped, nor while it fills in slots."""
        return head.time >= self.sent_in + STUCK_S and time.monotonic() >= self.sent_at + STUCK_S

    def note_outbid(self, refusal: str, bid: Bid, earlier: Bid, is_capped: bool) -> None:
        """The price needed is unknown, so the bid doubles. A tip is spent in full, and cannot meet a base fee."""
        self.min_bid, self.is_outbid = bid.raised(8), not is_capped
        if BELOW_BASE.search(refusal):
            self.min_bid = self.min_bid._replace(tip_wei=earlier.tip_wei)
        self.has_rival = bool(NONCE_TAKEN.search(refusal))
        if not (self.has_rival and self.sent):
            self.refused_wei = bid.max_fee_wei


class PendingTransactions:
    def __init__(
        self,
        rpc: Rpc,
        account: LocalAccount,
        chain_id: int,
        limits: FeeLimits,
        record: Callable[[SignedTransaction], None] = lambda _: None,
    ) -> None:
        """`record` is given each transaction before it is broadcast."""
        self._rpc, self._account, self._chain_id, self._limits, self._record = rpc, account, chain_id, limits, record
        self.fees = Fees(rpc)
        self.alert: str | None = None

    def estimate(self, unsigned: UnsignedTransaction, *block: str) -> Gas:
        """The pin is left out, as a simulation may run in the very block that it names, and not see that hash."""
        fields = {**unsigned.fields, "from": self._account.address}
        if unsigned.prepaid_gas:
            found = self._estimate_prepaid(unsigned, fields, *block)
            found += math.ceil(_PREPAYMENT_GAS * storage_factor(self._rpc))
        else:
            found = self._rpc.ask(quantity, "eth_estimateGas", fields, *block)
        if not unsigned.fields.get("data"):
            # A rollup that counts its fee for data as gas asks for more of it as its prices move.
            return Gas(found, found * 3 // 2)
        return Gas(found, gas_limit(self._rpc, found))

    def submit(self, slot: NonceSlot, unsigned: UnsignedTransaction, gas: Gas, most_wei: int | None = None) -> None:
        """Signs and broadcasts, unless there is cause for an `alert`. `most_wei` is a further limit on the bid."""
        quote = self.fees.quote()
        ceiling = self._ceiling(slot, unsigned, gas, quote)
        if most_wei is not None:
            ceiling = min(ceiling, _Ceiling(most_wei, "the key's or its endpoint's limit"))
        if quote.base_wei > ceiling.wei:
            self.alert = f"gas costs {_gwei(quote.base_wei)}, which is above {ceiling}. Nothing is sent until it falls"
            return
        bid = quote.bid(ceiling.wei, slot.min_bid)
        signed = self._sign(slot.nonce, unsigned, gas.limit, quote, bid)
        # Noted first, as a broadcast that seems to fail may have gone through.
        self._record(signed)
        before = replace(slot)
        slot.sent = [*(each for each in slot.sent if each.hash != signed.hash), signed][-_MAX_SENT:]
        is_capped, self.alert = bid.max_fee_wei < slot.min_bid.max_fee_wei, None
        slot.min_bid, slot.is_outbid = bid.raised(1), False
        slot.sent_in, slot.sent_at = self._rpc.head(max_age_s=math.inf).block.time, time.monotonic()
        if is_capped:
            self.alert = f"transaction {slot.nonce} is stuck, and its fee has reached {ceiling}"
        try:
            self._broadcast(slot, is_repeat=bool(before.sent))
        except RefusalError as error:
            slot.sent = before.sent
            if OUTBID.search(str(error)):
                slot.note_outbid(str(error), bid, before.min_bid, is_capped)
                return
            slot.min_bid, slot.sent_in, slot.sent_at = before.min_bid, before.sent_in, before.sent_at
            if TOO_MUCH_GAS.search(str(error)) and gas.limit > gas.needed:
                # No request tells a chain's limit for one transaction, so the margin gives way until it fits.
                self.submit(slot, unsigned, Gas(gas.needed, gas.needed + (gas.limit - gas.needed) // 4), most_wei)
            elif most_wei is None and quote.base_wei < (less := self._allowed(error, signed)) < bid.max_fee_wei:
                self.submit(slot, unsigned, gas, less)
            else:
                self._alert_if_underfunded(error, unsigned, gas.limit, bid)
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

    def _ceiling(self, slot: NonceSlot, unsigned: UnsignedTransaction, gas: Gas, quote: FeeEstimate) -> _Ceiling:
        cap = _Ceiling(self._limits.cap_wei, "the cap")
        rise = _Ceiling(_MAX_RISE * max(quote.first_bid_wei, slot.refused_wei), "the limit")
        if unsigned.is_urgent:
            ceiling = max(cap, rise) if self._limits.max_fee_wei is None else cap
        else:
            ceiling = min(cap, rise)
        if budget := self._limits.budget:
            left_wei = max(budget.left_wei - self._surcharge_wei(unsigned, gas.limit), 0)
            return min(ceiling, _Ceiling(left_wei // gas.limit, "the quote's limit"))
        return ceiling

    def _allowed(self, error: RefusalError, signed: SignedTransaction) -> int:
        """The highest bid that avoids this refusal, for an urgent call, which is better sent cheaply than never."""
        if not (unsigned := signed.unsigned).is_urgent:
            return 0
        left_wei = self._balance_wei() - self._surcharge_wei(unsigned, signed.gas)
        allowed_wei = left_wei // (signed.gas + unsigned.prepaid_gas)
        if cap := ENDPOINT_CAP.search(str(error)):
            return min(allowed_wei, int(Decimal(cap[1]) * 10**18) // signed.gas)
        return allowed_wei

    def _sign(
        self, nonce: int, unsigned: UnsignedTransaction, gas: int, quote: FeeEstimate, bid: Bid
    ) -> SignedTransaction:
        value = unsigned.value_wei(bid)
        transaction: dict[str, Any] = {**unsigned.pinned, **quote.fields(bid), "value": value, "gas": gas}
        encoded = self._account.sign_transaction({**transaction, "chainId": self._chain_id, "nonce": nonce})
        return SignedTransaction(unsigned, gas, bytes(encoded.hash), encoded.raw_transaction.to_0x_hex(), value)

    def _balance_wei(self) -> int:
        return self._rpc.ask(quantity, "eth_getBalance", self._account.address, "latest")

    def _surcharge_wei(self, unsigned: UnsignedTransaction, gas: int) -> int:
        return surcharge_wei(self._rpc, len(unsigned.pinned["data"]) // 2, gas)

    def _estimate_prepaid(self, unsigned: UnsignedTransaction, fields: Mapping[str, str], *block: str) -> int:
        """Names a price and the value that goes with it, or the endpoint might apply a higher price of its own."""
        quote = self.fees.quote()
        bid = Bid(quote.first_bid_wei, quote.tip_wei)
        prices = {key: hex(wei) for key, wei in (quote.fields(bid) | {"value": unsigned.value_wei(bid)}).items()}
        try:
            return self._rpc.ask(quantity, "eth_estimateGas", {**fields, **prices}, *block)
        except ExecutionError:
            raise
        except RefusalError as error:
            # Its own gas is not known yet, and is taken to be no more than what it prepays.
            self._alert_if_underfunded(error, unsigned, unsigned.prepaid_gas, bid)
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

    def _alert_if_underfunded(self, error: RefusalError, unsigned: UnsignedTransaction, gas: int, bid: Bid) -> None:
        needed_wei = gas * bid.max_fee_wei + unsigned.value_wei(bid) + self._surcharge_wei(unsigned, gas)
        balance_wei = self._balance_wei()
        if balance_wei >= needed_wei:
            raise error
        self.alert = (
            f"{self._account.address} has {balance_wei} wei of the chain's own coin, and needs {needed_wei} for its "
            f"next transaction. Send it at least {needed_wei - balance_wei} wei"
        )


def _gwei(wei: int) -> str:
    return f"{wei / GWEI:g} gwei"
