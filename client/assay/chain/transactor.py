"""Sends an account's transactions, after the user confirms them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from eth_account.signers.local import LocalAccount

from assay.chain import staking
from assay.chain.indexer import Indexer
from assay.chain.reads import emitted
from assay.chain.staking import TransactionStep
from assay_protocol import calls
from assay_protocol.blocking_sender import PATIENCE_S
from assay_protocol.chain import Call, Chain
from assay_protocol.chain_types import Receipt
from assay_protocol.claims import Address
from assay_protocol.contract_records import Job, Status
from assay_protocol.errors import ChainError, RevertError
from assay_protocol.polling import attempts

T = TypeVar("T")

Confirm = Callable[[list[str]], None]
"""A function that is given the list of what is about to be done, and raises an error to stop it."""

_MAX_EXPIRIES = 100
_OLDEST_PIN = 128
_POLL_S = 0.5


@dataclass(frozen=True)
class Transactor:
    chain: Chain
    indexer: Indexer
    account: LocalAccount
    confirm: Confirm
    say: Callable[[str], None]
    warnings: list[str] = field(default_factory=list, kw_only=True)
    """All that it has warned of, for the caller's report."""

    def warn(self, text: str) -> None:
        """Records a warning, and prints it at once so that the user sees it before confirming."""
        self.warnings.append(text)
        self.say(f"warning: {text}")

    @property
    def owner(self) -> Address:
        return Address(self.account.address)

    @property
    def symbol(self) -> str:
        return self.chain.deployment.symbol

    def ask(self, steps: Sequence[TransactionStep], *notes: str) -> None:
        self.confirm([*notes, *staking.describe(self.chain, self.owner, steps)])

    def carry_out(self, steps: Sequence[TransactionStep], *notes: str) -> None:
        """Asks the user and then sends the steps. With no steps, it does not ask."""
        if steps:
            self.ask(steps, *notes)
            self.send(steps)

    def send(self, steps: Sequence[TransactionStep], *races: str) -> bool:
        """Returns whether all were mined. A step that reverts with an error named in `races` is skipped."""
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
        """Sends a call that is pinned to the branch that was last read, and waits until the indexer has its events."""
        if self.chain.block().number > self.indexer.state.block.number + _OLDEST_PIN:
            self.indexer.sync()
        receipt = self.chain.send(self.account, call, self.indexer.state.block, nonce)
        # An endpoint may give a receipt before it gives that block's events.
        for _ in attempts(PATIENCE_S, _POLL_S):
            self.indexer.sync()
            if self.indexer.state.block.number >= receipt.block:
                break
        return receipt

    def event_of(self, first: Sequence[TransactionStep], last: TransactionStep, name: str) -> Mapping[str, Any]:
        """Sends them all, and returns the fields of the last one's event of that name."""
        assert isinstance(last.action, Call)
        self.send(first)
        receipt = self.call(last.action)
        self.say(f"Done: {last.says}")
        return emitted(self.chain, receipt, name)

    def send_once(self, call: Callable[[], Call], find: Callable[[], T | None], lost: str) -> tuple[T, bool]:
        """Sends the call unless `find` finds its result on the chain. Returns that, and whether this call made it.

        A call that an earlier run left pending has this nonce too, so only one of them can be mined.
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
        for attempt in attempts(PATIENCE_S, _POLL_S):
            pending = self.chain.rpc.nonce(self.owner, "pending")
            self.indexer.sync()
            if (mined := self.chain.rpc.nonce(self.owner, self.indexer.state.block.number)) >= pending:
                return mined
            if attempt == 0:
                self.say("Waiting for an earlier transaction of this account")
        raise ChainError(f"transaction {mined} of {self.owner} is still not mined. Run this again once it is")

    def expiring(self, job: Job) -> list[TransactionStep]:
        """Returns the steps that end the job's overdue leases, which frees the escrow reserved for them."""
        leases = (x for x in self.indexer.state.unsettled() if x.id.job == job.id and x.status is Status.LEASED)
        overdue = [each for each in leases if each.deadline < self.indexer.state.now]
        return [
            TransactionStep(f"end the missed lease on task {e.id.task}", calls.expire(e))
            for e in overdue[:_MAX_EXPIRIES]
        ]
