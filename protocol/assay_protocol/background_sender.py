"""Sends a daemon's transactions without ever blocking.

A call is signed with the nonce that its account had in the block that it was decided on. So if anything from that key
has been mined since, whoever sent it and whether or not its receipt was seen, the call cannot be mined as well.
"""

from collections.abc import Sequence
from typing import NamedTuple

from eth_account.signers.local import LocalAccount

from assay_protocol.chain import Chain
from assay_protocol.chain_types import Block, Call, Receipt
from assay_protocol.errors import ExecutionError
from assay_protocol.fees import FeeLimits
from assay_protocol.pending_transactions import NonceSlot, PendingTransactions, SignedTransaction, UnsignedTransaction

# A lagging RPC server may deny a block or receipt that exists, so it is believed only after this many denials.
_DENIALS = 3
_QUOTE_AGE_S, _SPIKE_AGE_S = 60.0, 5.0


class Mined(NamedTuple):
    call: Call
    receipt: Receipt


class _Unconfirmed(NamedTuple):
    slot: NonceSlot
    receipt: Receipt


class Sender:
    def __init__(self, chain: Chain, account: LocalAccount, limits: FeeLimits = FeeLimits()) -> None:
        self._chain, self._rpc, self._address, self._limits = chain, chain.rpc, account.address, limits
        self._transactions = PendingTransactions(chain.rpc, account, chain.deployment.chain_id, limits)
        self._slots: dict[int, NonceSlot] = {}
        """By nonce. There are several only after a reorganisation."""
        self._unconfirmed: list[_Unconfirmed] = []
        self._last: Receipt | None = None
        self._nonce: tuple[Block, int] | None = None
        self._checked: Block | None = None
        self._denials = 0
        self.spent_wei = 0

    @property
    def pending(self) -> Call | None:
        """The call in flight. One that is being cancelled still is, as it may yet be mined."""
        sent = (signed for _, slot in sorted(self._slots.items()) for signed in reversed(slot.sent))
        return next((signed.unsigned.call for signed in sent if signed.unsigned.call), None)

    @property
    def unconfirmed(self) -> int:
        return len(self._unconfirmed)

    @property
    def alert(self) -> str | None:
        return self._transactions.alert

    def fee_wei(self) -> int:
        return self._transactions.fees.price_wei(_QUOTE_AGE_S)

    def prioritised(self, calls: Sequence[Call]) -> list[Call]:
        """While gas costs more than the cap, urgent calls go first, as the others would hold them up."""
        is_mixed = len({call.is_urgent for call in calls}) > 1
        if is_mixed and self._transactions.fees.quote(_SPIKE_AGE_S).base_wei > self._limits.cap_wei:
            return sorted(calls, key=lambda call: not call.is_urgent)
        return list(calls)

    def advance(self, call: Call | None, seen: Block) -> Mined | None:
        """Takes one step towards mining `call`, which was decided on block `seen`. Returns any call that was mined.

        Raises RevertError for a call that fails in simulation or on the chain, and ChainError for an outage.
        """
        self._confirm(seen)
        self._slots = {nonce: slot for nonce, slot in self._slots.items() if slot.sent or call}
        if call is None and not self._slots:
            self._transactions.alert = None
            return None
        for slot in sorted(self._slots.values(), key=lambda each: each.nonce):
            if found := self._transactions.find(slot):
                return self._record_mined(slot, *found)
        if self._is_behind(seen) or not self._clear_below(nonce := self._nonce_at(seen)):
            return None
        if nonce not in self._slots and call:
            return self._begin(nonce, call, seen)
        if self._slots:
            self._retry(self._slots.get(nonce) or self._open(nonce, seen), call, seen)
        return None

    def _begin(self, nonce: int, call: Call, seen: Block) -> Mined | None:
        if self._rpc.nonce(self._address, "pending") > nonce:
            # Another process with this key, or one that was killed, has a transaction pending. It gets the usual time.
            self._open(nonce, seen)
            return None
        slot = NonceSlot(nonce, seen.time)
        try:
            self._submit(slot, call, seen)
        finally:
            if slot.sent or slot.is_outbid:
                self._slots[nonce] = slot
        found = self._transactions.find(slot)
        return self._record_mined(slot, *found) if found else None

    def _open(self, nonce: int, seen: Block) -> NonceSlot:
        return self._slots.setdefault(nonce, NonceSlot(nonce, seen.time))

    def _retry(self, slot: NonceSlot, call: Call | None, seen: Block) -> None:
        if slot.is_stuck(seen) or slot.is_outbid:
            # The pending state may hold the very transaction that is to be replaced.
            self._submit(slot, call, seen, "latest")
        elif not slot.sent:
            if self._rpc.nonce(self._address, "pending") <= slot.nonce:
                self._submit(slot, call, seen)
        elif slot.sent[-1].unsigned.call == call:
            self._transactions.resend(slot)
        elif self._transactions.is_lost(slot):
            self._submit(slot, call, seen, "latest")

    def _submit(self, slot: NonceSlot, call: Call | None, seen: Block, *block: str) -> None:
        cancellation = UnsignedTransaction({"to": self._address})
        unsigned = UnsignedTransaction(self._chain.encode(call), seen.pin_for(call), call) if call else cancellation
        try:
            gas = self._transactions.estimate(unsigned, *block)
        except ExecutionError as error:
            raise (self._chain.refusal(call, error.data) if call else error) from None
        # Calls that a reorganisation left at later nonces would follow this one and might repeat it, so cancel them.
        for later in self._slots.values():
            if later.nonce > slot.nonce and later.sent and later.sent[-1].unsigned.call:
                self._transactions.submit(later, cancellation, self._transactions.estimate(cancellation))
        self._transactions.submit(slot, unsigned, gas)

    def _record_mined(self, slot: NonceSlot, signed: SignedTransaction, receipt: Receipt) -> Mined | None:
        self._slots.pop(slot.nonce, None)
        self._transactions.alert, self._denials = None, 0
        if receipt == self._last:
            return None
        self._last = receipt
        self.spent_wei += receipt.cost_wei
        if self._limits.confirmations > 1:
            self._unconfirmed.append(_Unconfirmed(slot, receipt))
        if (call := signed.unsigned.call) and not receipt.succeeded:
            raise self._chain.refusal(call, self._transactions.replay(signed, receipt), was_mined=True)
        return Mined(call, receipt) if call else None

    def _confirm(self, seen: Block) -> None:
        """Checks the unconfirmed receipts, once a block. One that was reorganised away is in flight again."""
        while self._unconfirmed and seen != self._checked:
            slot, receipt = self._unconfirmed[-1]
            if (header := self._rpc.header(receipt.block)) is None:
                if not self._is_gone(receipt, seen):
                    return
            elif header.block.hash == receipt.block_hash:
                safe = seen.number - self._limits.confirmations + 1
                self._unconfirmed = [each for each in self._unconfirmed if each.receipt.block > safe]
                self._checked, self._denials = seen, 0
                return
            self._unconfirmed.pop()
            self.spent_wei -= receipt.cost_wei
            self._last = self._unconfirmed[-1].receipt if self._unconfirmed else None
            self._slots[slot.nonce], slot.resend_at, slot.misses = slot, 0.0, 0

    def _is_behind(self, seen: Block) -> bool:
        """Whether `seen` is older than the last receipt, and that receipt is still on the chain."""
        if self._last is None or seen.number >= self._last.block:
            return False
        if (header := self._rpc.header(self._last.block)) is None:
            return not self._is_gone(self._last, seen)
        self._denials = 0
        return header.block.hash == self._last.block_hash

    def _is_gone(self, receipt: Receipt, seen: Block) -> bool:
        """Whether a receipt whose block the endpoint lacks was reorganised away.

        That takes several denials, or a `seen` that has gone back, as a ledger goes back only when it is sure.
        """
        self._denials += seen.number < receipt.block
        return self._denials >= _DENIALS or (self._nonce is not None and seen.number < self._nonce[0].number)

    def _nonce_at(self, seen: Block) -> int:
        if self._nonce is None or self._nonce[0] != seen:
            self._nonce = seen, self._rpc.nonce(self._address, seen.number)
        return self._nonce[1]

    def _clear_below(self, nonce: int) -> bool:
        """Drops the nonces that other transactions have used. Returns whether all below `nonce` are dropped."""
        for slot in [each for each in self._slots.values() if each.nonce < nonce]:
            slot.misses += 1
            if slot.misses >= _DENIALS or not slot.sent:
                del self._slots[slot.nonce]
        return all(each >= nonce for each in self._slots)
