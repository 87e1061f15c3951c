"""Sending for a daemon, which never waits.

A call is signed with the nonce that its account had in the block that it was decided on. So if anything from that key
has been mined since, whoever sent it and whether or not its receipt was seen, the call cannot be mined as well.
"""

from typing import NamedTuple

from eth_account.signers.local import LocalAccount

from assay_protocol.chain import Chain
from assay_protocol.chain_types import Block, Call, Receipt
from assay_protocol.errors import ExecutionError
from assay_protocol.fees import FeeLimits
from assay_protocol.pending_transactions import PendingCall, PendingTransactions, SignedAttempt, Slot

__all__ = ["FeeLimits", "Mined", "Sender"]

# A back end that lags denies a block or a receipt that exists. It is believed when it has done so this often.
_DENIALS = 3
_QUOTE_AGE_S = 60.0


class Mined(NamedTuple):
    call: Call
    receipt: Receipt


class _Landed(NamedTuple):
    slot: Slot
    receipt: Receipt


class Sender:
    def __init__(self, chain: Chain, account: LocalAccount, limits: FeeLimits = FeeLimits()) -> None:
        self._chain, self._rpc, self._address, self._limits = chain, chain.rpc, account.address, limits
        self._outbox = PendingTransactions(chain.rpc, account, chain.deployment.chain_id, limits)
        self._slots: dict[int, Slot] = {}
        """By nonce. There are several only after a reorganisation."""
        self._unconfirmed: list[_Landed] = []
        self._last: Receipt | None = None
        self._nonce: tuple[Block, int] | None = None
        self._checked: Block | None = None
        self._denials = 0
        self.spent_wei = 0

    @property
    def pending(self) -> Call | None:
        """The call in flight. One that is being cancelled still is, as it may yet be mined."""
        offers = (offer for _, slot in sorted(self._slots.items()) for offer in reversed(slot.offers))
        return next((offer.order.call for offer in offers if offer.order.call), None)

    @property
    def unconfirmed(self) -> int:
        return len(self._unconfirmed)

    @property
    def alert(self) -> str | None:
        return self._outbox.alert

    def fee_wei(self) -> int:
        quote = self._outbox.fees.quote(_QUOTE_AGE_S)
        return quote.base_wei + quote.tip_wei

    def advance(self, call: Call | None, seen: Block) -> Mined | None:
        """Takes one step towards having `call` mined, which was decided on `seen`. Returns what has been, if anything.

        Raises RevertError for a call that fails in simulation or on the chain, and ChainError for an outage.
        """
        self._confirm(seen)
        self._slots = {nonce: slot for nonce, slot in self._slots.items() if slot.offers or call}
        if call is None and not self._slots:
            self._outbox.alert = None
            return None
        for slot in sorted(self._slots.values(), key=lambda each: each.nonce):
            if found := self._outbox.find(slot):
                return self._land(slot, *found)
        if self._is_behind(seen) or not self._clear_below(nonce := self._nonce_at(seen)):
            return None
        if nonce not in self._slots and call:
            return self._begin(nonce, call, seen)
        if self._slots:
            self._tend(self._slots.get(nonce) or self._open(nonce, seen), call, seen)
        return None

    def _begin(self, nonce: int, call: Call, seen: Block) -> Mined | None:
        if self._rpc.nonce(self._address, "pending") > nonce:
            # A twin's, or one left by a process that was killed. It has as long to be mined as this sender's would.
            self._open(nonce, seen)
            return None
        slot = Slot(nonce, seen.number)
        try:
            self._offer(slot, call, seen)
        finally:
            if slot.offers or slot.is_outbid:
                self._slots[nonce] = slot
        found = self._outbox.find(slot)
        return self._land(slot, *found) if found else None

    def _open(self, nonce: int, seen: Block) -> Slot:
        return self._slots.setdefault(nonce, Slot(nonce, seen.number))

    def _tend(self, slot: Slot, call: Call | None, seen: Block) -> None:
        if slot.is_stuck(seen.number) or slot.is_outbid:
            # The pending state may hold the very transaction that is to be replaced.
            self._offer(slot, call, seen, "latest")
        elif not slot.offers:
            if self._rpc.nonce(self._address, "pending") <= slot.nonce:
                self._offer(slot, call, seen)
        elif slot.offers[-1].order.call == call:
            self._outbox.resend(slot)
        elif self._outbox.is_lost(slot):
            self._offer(slot, call, seen, "latest")

    def _offer(self, slot: Slot, call: Call | None, seen: Block, *block: str) -> None:
        nothing = PendingCall({"to": self._address})
        order = PendingCall(self._chain.encode(call), seen.pin_for(call), call) if call else nothing
        try:
            gas = self._outbox.estimate(order, *block)
        except ExecutionError as error:
            raise (self._chain.refusal(call, error.data) if call else error) from None
        # What a reorganisation has stranded at later nonces would follow this, and might repeat it.
        for later in self._slots.values():
            if later.nonce > slot.nonce and later.offers and later.offers[-1].order.call:
                self._outbox.offer(later, nothing, self._outbox.estimate(nothing))
        self._outbox.offer(slot, order, gas)

    def _land(self, slot: Slot, offer: SignedAttempt, receipt: Receipt) -> Mined | None:
        self._slots.pop(slot.nonce, None)
        self._outbox.alert, self._denials = None, 0
        if receipt == self._last:
            return None
        self._last = receipt
        self.spent_wei += receipt.cost_wei
        if self._limits.confirmations > 1:
            self._unconfirmed.append(_Landed(slot, receipt))
        if (call := offer.order.call) and not receipt.succeeded:
            raise self._chain.refusal(call, self._outbox.replay(offer, receipt), was_mined=True)
        return Mined(call, receipt) if call else None

    def _confirm(self, seen: Block) -> None:
        """Once for each block. A receipt that has been reorganised away is in flight again."""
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
        """Whether `seen` is from before the last receipt, and that still stands."""
        if self._last is None or seen.number >= self._last.block:
            return False
        if (header := self._rpc.header(self._last.block)) is None:
            return not self._is_gone(self._last, seen)
        self._denials = 0
        return header.block.hash == self._last.block_hash

    def _is_gone(self, receipt: Receipt, seen: Block) -> bool:
        """For a receipt whose block the endpoint lacks. A ledger goes back only when it is sure of a reorganisation."""
        self._denials += seen.number < receipt.block
        return self._denials >= _DENIALS or (self._nonce is not None and seen.number < self._nonce[0].number)

    def _nonce_at(self, seen: Block) -> int:
        if self._nonce is None or self._nonce[0] != seen:
            self._nonce = seen, self._rpc.nonce(self._address, seen.number)
        return self._nonce[1]

    def _clear_below(self, nonce: int) -> bool:
        """Gives up on the nonces that others have spent. Returns whether none is left in doubt."""
        for slot in [each for each in self._slots.values() if each.nonce < nonce]:
            slot.misses += 1
            if slot.misses >= _DENIALS or not slot.offers:
                del self._slots[slot.nonce]
        return all(each >= nonce for each in self._slots)
