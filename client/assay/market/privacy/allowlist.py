"""Reports who is admitted to a private job, and whom it still lacks. Neither needs the job's key."""

from dataclasses import dataclass

from assay_protocol.contract_records import Job
from assay_protocol.privacy import Privacy, Roles


@dataclass(frozen=True)
class Guest:
    owner: str
    roles: list[str]
    """None at all for one that has been barred from new work. It keeps the job's key."""


@dataclass(frozen=True)
class Access:
    admitted: list[Guest]
    keys: int
    """How many keys, besides its builder's, have been given the job's."""
    is_unlocked: bool
    """Whether this report was made with the job's key."""


def names_of(roles: Roles) -> list[str]:
    return [str(each.name).lower() for each in Roles if each in roles]


def access_in(privacy: Privacy) -> Access:
    guests = [Guest(owner, names_of(roles)) for owner, roles in privacy.roles.items()]
    return Access(guests, len(privacy.envelopes), privacy.key is not None)


def shortage_of(job: Job) -> str | None:
    """Says which nodes a private job's builder must still admit, if any."""
    if (privacy := job.privacy) is None:
        return None
    admit = f"Its builder does that with `assay job admit {job.id}"
    verifiers = {owner for owner in privacy.roles if privacy.admits(owner, Roles.VERIFIER)} | job.seats.keys()
    if len(verifiers) < (needed := job.terms.min_verifiers):
        return f"It is private, and has admitted {len(verifiers)} of its {needed} verifiers. {admit} --verifier OWNER`"
    if not any(privacy.admits(owner, Roles.SOLVER) and owner not in job.seats for owner in privacy.roles):
        return f"It is private, and has admitted no solver. {admit} --solver OWNER`"
    return None
