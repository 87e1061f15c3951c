"""The daemon's cycle: read the chain, decide, and send a transaction.

A daemon keeps nothing that it could not read again, so a restart is just one more read.
"""

import hmac
import logging
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple, Protocol

from eth_account.signers.local import LocalAccount

from assay_node.decision_inputs import Conditions, Decide, Seeds, View
from assay_node.logs import event
from assay_node.risk_policy import Policy
from assay_node.worker_pool import WorkerPool
from assay_protocol.background_sender import Mined
from assay_protocol.beacon import Signatures
from assay_protocol.beacon_relays import RelayedSignatures
from assay_protocol.calls import through_deal
from assay_protocol.chain import Block, Call, Chain
from assay_protocol.claims import Address
from assay_protocol.errors import ChainError, RevertError
from assay_protocol.job_keys import Keyholder
from assay_protocol.lane_access import unlock_lanes
from assay_protocol.ledger import Ledger
from assay_protocol.snapshot import Snapshot

_REVERT_BACKOFF_S = 5
_KEPT_SEEDS = 4096

log = logging.getLogger(__name__)


class IdleState(NamedTuple):
    """After `events` events, at time `now`, the daemon has nothing to do until the next event or the time `alarm`."""

    events: int
    now: int
    alarm: int | None


class CallSender(Protocol):
    def advance(self, call: Call | None, seen: Block) -> Mined | None:
        """Works towards getting the call mined. Raises RevertError for one that is refused."""


@dataclass(frozen=True)
class _BlockingSender:
    """Waits for each receipt, which suits a chain that mines at once."""

    chain: Chain
    account: LocalAccount

    def advance(self, call: Call | None, seen: Block) -> Mined | None:
        return Mined(call, self.chain.send(self.account, call, seen)) if call else None


class Daemon:
    def __init__(
        self,
        chain: Chain,
        account: LocalAccount,
        decide: Decide,
        workers: WorkerPool,
        policy: Policy,
        owner: Address | None = None,
        sender: CallSender | None = None,
        signatures: Signatures | None = None,
    ) -> None:
        """`account` signs the transactions. It owns the stake too, unless it is a worker key of another `owner`."""
        self._chain, self._account, self._decide, self._workers = chain, account, decide, workers
        self._policy, self._me = policy, owner or Address(account.address)
        self._sender = sender or _BlockingSender(chain, account)
        self._seeds_read: dict[int, bytes] = {}
        schedule, seating_time_s = chain.deployment.beacon, chain.deployment.seating_time_s
        self._seeds = Seeds(schedule, self._seed_of, signatures or RelayedSignatures(chain), seating_time_s)
        self._secret = hmac.digest(bytes(account.key), b"assay private choices", "sha256")
        self._stake, self._enrolled_key = cache(self._read_stake), cache(self._read_enrolled_key)
        self._keyholder = Keyholder(account, chain.deployment)
        self._noted: dict[Hashable, int] = {}
        self.refused: dict[Call, int] = {}
        self.idle: IdleState | None = None

    @cached_property
    def _ledger(self) -> Ledger:
        return Ledger(self._chain)

    def run(self, poll_s: float, goes_on: Callable[[], bool] = lambda: True) -> None:
        try:
            while goes_on():
                try:
                    is_busy = self.step()
                except ChainError as error:
                    log.warning("%s", error)
                    is_busy = False
                self._workers.wait(0 if is_busy else poll_s)
        finally:
            self._workers.close()

    def step(self) -> bool:
        """Reads the chain and sends the most urgent call. Returns whether any call was due."""
        self.idle = None
        has_news = bool(self._ledger.sync())
        return self.act(self._ledger.snapshot, has_news)

    def act(self, state: Snapshot, has_news: bool) -> bool:
        _, calls = self.due_calls(state, has_news, Conditions())
        self.send(state, calls)
        return bool(calls)

    def due_calls(self, state: Snapshot, has_news: bool, conditions: Conditions) -> tuple[View, list[Call]]:
        """Runs the role's decisions, hands their requests to the workers, and returns the calls that are due."""
        if has_news:
            self._stake.cache_clear()
            self._enrolled_key.cache_clear()
            published = [(number, seed) for number, seed in self._seeds_read.items() if any(seed)]
            self._seeds_read = dict(published[-_KEPT_SEEDS:])
        for job in state.jobs.values():
            self._keyholder.unlock(job)
            unlock_lanes(job, self._me, self._keyholder)
        if self._me in state.accounts.notices:
            conditions = replace(conditions, is_taking_work=False)
        self.refused = {c: at for c, at in self.refused.items() if at > state.now and not has_news}
        view = View(
            state=state,
            me=self._me,
            worker=Address(self._account.address),
            referees={self._chain.deployment.address("Referee")},
            policy=self._policy,
            replies=self._workers,
            stake=self._stake,
            secret=self._secret,
            refused=self.refused,
            conditions=conditions,
            private_gates=self._chain.deployment.private_gates,
            token_unit=self._chain.deployment.unit,
            public_key=self._keyholder.public_key,
            seeds=self._seeds,
            noted_before=self._noted,
        )
        due = [*self._decide(view), *self._enrolment()]
        self._noted = view.noted
        if state.accounts.notices.get(self._me):
            due = [through_deal(each, self._me) for each in due]
        calls = [call for call in due if call not in self.refused]
        is_computing = self._workers.dispatch()
        alarm = min(view.alarms, default=None)
        self.idle = None if calls or is_computing else IdleState(state.events, state.now, alarm)
        return view, calls

    def send(self, state: Snapshot, calls: Sequence[Call]) -> Mined | RevertError | None:
        try:
            mined = self._sender.advance(calls[0] if calls else None, state.block)
        except RevertError as error:
            log.info("%s", error, extra=event("reverted", call=str(error.call), reason=error.name))
            self.refused[error.call] = state.now + _REVERT_BACKOFF_S
            if error.call.function in ("draw", "clear", "settle"):
                # A reorganisation may have taken a round off the chain.
                self._seeds_read.clear()
            return error
        if mined:
            receipt, hash_ = mined.receipt, f"0x{mined.receipt.transaction.hex()}"
            fields = event("mined", call=str(mined.call), block=receipt.block, gas=receipt.gas, transaction=hash_)
            log.info("sent %s", mined.call, extra=fields)
        return mined

    def _seed_of(self, number: int) -> bytes:
        if number not in self._seeds_read:
            self._seeds_read[number] = bytes(self._chain.read(Call("Beacon", "seeds", (number,))))
        return self._seeds_read[number]

    def _enrolment(self) -> list[Call]:
        is_due = self._policy.trust and self._enrolled_key() != self._keyholder.public_key
        return [self._keyholder.enrolment] if is_due else []

    def _read_enrolled_key(self) -> bytes:
        return bytes(self._chain.read(Call("Admissions", "publicKeys", (self._account.address,))))

    def _read_stake(self) -> int:
        free, locked, *_ = self._chain.read(Call("Vault", "stakes", (self._me,)))
        return int(free + locked)
