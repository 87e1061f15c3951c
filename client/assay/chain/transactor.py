"""One key's transactions, with the question that comes before them."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from eth_account.signers.local import LocalAccount

from assay.chain import staking
from assay.chain.indexer import Indexer
from assay.chain.receipts import emitted
from assay.chain.staking import StakingStep
from assay_protocol import calls
from assay_protocol.blocking_sender import PATIENCE_S
from assay_protocol.chain import Call, Chain
from assay_protocol.chain_types import Receipt
from assay_protocol.claims import Address
from assay_protocol.contract_records import Job, Status
from assay_protocol.errors import ChainError, RevertError

T = TypeVar("T")

Confirm = Callable[[list[str]], None]
"""Is told what is about to be done, and raises an error to stop it."""

_MAX_EXPIRIES = 100
_OLDEST_PIN = 128


@dataclass(frozen=True)
class Transactor:
    chain: Chain
    indexer: Indexer
    account: LocalAccount
    confirm: Confirm
    say: Callable[[str], None]
    warnings: list[str] = field(default_factory=list, kw_only=True)
    """For the report on what it does."""

    def warn(self, text: str) -> None:
        """It is said at once, as that may be before the user is asked."""
        self.warnings.append(text)
        self.say(f"warning: {text}")

    @property
    def owner(self) -> Address:
        return Address(self.account.address)

    def ask(self, steps: Sequence[StakingStep], *notes: str) -> None:
        self.confirm([*notes, *staking.described(self.chain, self.owner, steps)])

    def carry_out(self, steps: Sequence[StakingStep], *notes: str) -> None:
        """Asks first, unless there is nothing to do."""
        if steps:
            self.ask(steps, *notes)
            self.send(steps)

    def send(self, steps: Sequence[StakingStep], *races: str) -> bool:
        """Whether all were mined. One that reverts with an error among `races` is passed over."""
        is_whole = True
        for step in steps:
            try:
                staking.send(self.chain, self.account, [step], self.say, self.call)
            except RevertError as error:
                if error.name not in races:
                    raise
                is_whole = False
        return is_whole

    def call(self, call: Call, nonce: int | None = None) -> Receipt:
        """It is pinned to the branch that was last read, and returns once the chronicle has its events."""
        if self.chain.block().number > self.indexer.state.block.number + _OLDEST_PIN:
            self.indexer.sync()
        receipt = self.chain.send(self.account, call, self.indexer.state.block, nonce)
        # An endpoint may give a receipt before it gives that block's events.
        deadline = time.monotonic() + PATIENCE_S
        self.indexer.sync()
        while self.indexer.state.block.number < receipt.block and time.monotonic() < deadline:
            time.sleep(0.5)
            self.indexer.sync()
        return receipt

    def event_of(self, first: Sequence[StakingStep], last: StakingStep, name: str) -> Mapping[str, Any]:
        """Sends them all, and returns the fields of the last one's event of that name."""
        assert isinstance(last.action, Call)
        self.send(first)
        receipt = self.call(last.action)
        self.say(f"Done: {last.says}")
        return emitted(self.chain, receipt, name)

    def send_once(self, call: Callable[[], Call], find: Callable[[], T | None], lost: str) -> tuple[T, bool]:
        """Sends the call unless `find` has what it makes. Returns that, and whether it was this call that made it.

        A call that an earlier run left on its way has this nonce too, so only one of them can be mined.
        """
        nonce, failure = self.catch_up(), None
        if (earlier := find()) is None:
            try:
                self.call(call(), nonce=nonce)
            except (ChainError, RevertError) as error:
                failure = error
                self.indexer.sync()
        if (found := find()) is None:
            raise failure or ChainError(lost)
        return found, earlier is None and failure is None

    def catch_up(self) -> int:
        """Reads the chain up to a block that has all the account's transactions, and returns its next nonce."""
        deadline, has_said = time.monotonic() + PATIENCE_S, False
        while True:
            pending = self.chain.rpc.nonce(self.owner, "pending")
            self.indexer.sync()
            if (mined := self.chain.rpc.nonce(self.owner, self.indexer.state.block.number)) >= pending:
                return mined
            if time.monotonic() > deadline:
                raise ChainError(f"transaction {mined} of {self.owner} is still not mined. Run this again once it is")
            if not has_said:
                self.say("Waiting for an earlier transaction of this account")
            has_said = True
            time.sleep(0.5)

    def expiring(self, job: Job) -> list[StakingStep]:
        attempts, now = self.indexer.books.jobs[job.id].attempts, self.indexer.state.now
        overdue = [each for each in attempts if each.status is Status.LEASED and each.deadline < now]
        return [
            StakingStep(f"end the missed lease on task {e.id.task}", calls.expire(e)) for e in overdue[:_MAX_EXPIRIES]
        ]
