"""A private job's roles and keys as the chain records them, and the scope that keeps its values apart."""

from dataclasses import dataclass, field
from enum import IntFlag

from assay_engine.errors import AssayError
from assay_protocol.claims import Address

PRIVATE_PREFIX = "sealed:"
"""Precedes the catalogue's CID in a private job's post, so that no job becomes private once work has begun."""


class NoKeyError(AssayError):
    """A private job's data, asked for without its key. That shows nothing about whether the data is served."""


class Roles(IntFlag):
    """As in contracts/Admissions.sol."""

    SOLVER = 1
    VERIFIER = 2
    READER = 4


@dataclass(frozen=True)
class Scope:
    """Roots and CIDs are public, and any job can name them. So a private value is found only by way of its scope."""

    commitment: bytes
    """Commits to the key and to one job. No two scopes share a file."""
    key: bytes | None = field(default=None, repr=False)

    @property
    def prefix(self) -> str:
        """Starts the names of its files and pins."""
        return f"{self.commitment.hex()}-"


@dataclass
class Privacy:
    commitment: bytes = b""
    """Empty until the builder has admitted someone."""
    roles: dict[Address, Roles] = field(default_factory=dict)
    """By owner. One who has been barred is listed with none."""
    envelopes: dict[Address, bytes] = field(default_factory=dict)
    """The job's key, encrypted for each address that may read it."""
    key: bytes | None = field(default=None, repr=False)
    """No event sets it. `Keyholder.unlock` does, in a snapshot of its own process."""

    @property
    def scope(self) -> Scope:
        return Scope(self.commitment, self.key)

    def may_work(self, owner: Address) -> bool:
        return self.admits(owner, Roles.SOLVER) or self.admits(owner, Roles.VERIFIER)

    def admits(self, owner: Address, role: Roles) -> bool:
        return role in self.roles.get(owner, Roles(0))
