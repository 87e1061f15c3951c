"""Decides which private jobs a node works in. Their builders choose every verifier, so an operator must opt in."""

from collections.abc import Container
from dataclasses import dataclass

from assay_protocol.claims import Address
from assay_protocol.contract_records import Job
from assay_protocol.privacy import Roles


@dataclass(frozen=True)
class Trust:
    builders: frozenset[Address] = frozenset()
    is_anyone: bool = False

    def __bool__(self) -> bool:
        return self.is_anyone or bool(self.builders)

    def objection(self, job: Job, gates: Container[Address]) -> str | None:
        """Returns any reason to take no new work in the job. Work already begun is defended, whoever is trusted now."""
        if job.privacy is None:
            return None
        if job.terms.gate not in gates:
            return "it is private, behind a gate that this node does not know"
        if not self.is_anyone and job.builder not in self.builders:
            return "it is private. --private or --private-from opts in"
        return None if job.privacy.key else "it is private, and its builder has not given this key the job's key"


def admission_objection(job: Job, owner: Address, role: Roles) -> str | None:
    if job.privacy is None or job.privacy.admits(owner, role):
        return None
    return f"its builder does not admit this stake as a {str(role.name).lower()}"
