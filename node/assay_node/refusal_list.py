"""Lists the jobs that an operator refuses. A node still finishes the work that it has already taken."""

from collections.abc import Set
from dataclasses import dataclass

from assay_protocol.claims import Address
from assay_protocol.snapshot import Snapshot


@dataclass(frozen=True)
class RefusalList:
    jobs: Set[int] = frozenset()
    builders: Set[Address] = frozenset()
    fault: str | None = None
    """Why the list cannot be read. It then refuses every job, as any might be on it."""

    def reasons(self, state: Snapshot) -> dict[int, str]:
        """Returns the reason for each job that it refuses."""
        if self.fault:
            return dict.fromkeys(state.jobs, "the refusal list cannot be read")
        # A campaign is its job's builder, and its organiser is its worker from the start, and for good.
        workers = state.accounts.workers if self.builders else ()
        campaigns = {owner for owner, worker in workers if worker in self.builders}
        found = {}
        for job in state.jobs.values():
            if job.id in self.jobs:
                found[job.id] = "it is on the refusal list"
            elif job.builder in self.builders:
                found[job.id] = "its builder is on the refusal list"
            elif job.builder in campaigns:
                found[job.id] = "its organiser is on the refusal list"
        return found
