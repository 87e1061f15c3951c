"""The market's state as of one block."""

from dataclasses import dataclass, field

from assay_protocol.chain_types import Block
from assay_protocol.claims import Address, ClaimId, Subject
from assay_protocol.contract_records import Attempt, Dispute, Job, Status
from assay_protocol.peer_addresses import Contact


@dataclass
class Accounts:
    """The state that belongs to no job: stakes, credits, seals, workers and their addresses."""

    seals: set[tuple[Address, bytes]] = field(default_factory=set)
    credits: dict[Address, int] = field(default_factory=dict)
    staked: dict[Address, int] = field(default_factory=dict)
    """What each owner has put in and neither asked back nor had seized. Lost bonds leave no event, and stay in it."""
    paid: dict[Address, int] = field(default_factory=dict)
    """All that each has ever been credited from the pool."""
    seized: dict[Address, int] = field(default_factory=dict)
    workers: set[tuple[Address, Address]] = field(default_factory=set)
    """Each owner, with a key that it has authorised."""
    contacts: dict[Address, dict[Address, Contact]] = field(default_factory=dict)
    """By owner, and then by key. The latest comes last."""
    notices: dict[Address, bool] = field(default_factory=dict)
    """The sponsors' deals on which notice has been given, each with whether it has ended."""

    def employer_of(self, key: Address) -> Address | None:
        """The owner that named `key` as its worker. As anyone can name any key, None if `key` has stake or workers."""
        if self.staked.get(key) or any(owner == key for owner, _ in self.workers):
            return None
        return min((owner for owner, worker in self.workers if worker == key), default=None)


@dataclass
class Snapshot:
    block: Block
    jobs: dict[int, Job] = field(default_factory=dict)
    attempts: dict[ClaimId, Attempt] = field(default_factory=dict)
    disputes: dict[int, Dispute] = field(default_factory=dict)
    convicted: set[Subject] = field(default_factory=set)
    accounts: Accounts = field(default_factory=Accounts)
    events: int = 0
    """How many events there have been."""

    @property
    def now(self) -> int:
        return self.block.time

    @property
    def seals(self) -> set[tuple[Address, bytes]]:
        return self.accounts.seals

    @property
    def credits(self) -> dict[Address, int]:
        return self.accounts.credits

    def open_disputes(self) -> list[Dispute]:
        return [dispute for dispute in self.disputes.values() if dispute.outcome is None]

    def unsettled(self) -> list[Attempt]:
        """The attempts that still have stake locked."""
        live = Status.LEASED, Status.CLAIMED, Status.DROPPED
        return [each for each in self.attempts.values() if each.status in live]

    def is_disputed(self, subject: Subject) -> bool:
        return any(each.subject == subject for each in self.open_disputes())
