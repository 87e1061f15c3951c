"""How long a reader waits: for IPFS to describe a job, and for a chain that cannot be read."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from assay.market.job_status import JobStatus
from assay.market.manifest import Manifest
from assay.market.network_view import NetworkView
from assay_protocol.contract_records import Job
from assay_protocol.errors import ChainError

_GLANCE_S, _OUTAGE_S = 3.0, 600.0


def await_manifests(network_view: NetworkView, jobs: Sequence[Job]) -> list[Manifest | None]:
    """None for each that has not come in a few seconds. The first jobs' are fetched first."""
    network_view.connect(jobs)
    for job in reversed(jobs):
        network_view.archive.manifest(job)
    network_view.archive.wait(time.monotonic() + _GLANCE_S)
    return [network_view.archive.manifest(each) for each in jobs]


def await_status(network_view: NetworkView, job: Job, patience_s: float = _GLANCE_S) -> JobStatus:
    until = time.monotonic() + patience_s
    # The description comes first, and says which losses there are to fetch.
    for _ in range(2):
        network_view.status(job)
        network_view.archive.wait(until)
    return network_view.status(job)


class Outage:
    """Lets a loop's reads of the chain fail for ten minutes, once one has succeeded."""

    def __init__(self) -> None:
        self._heard_at: float | None = None
        self.reason: str | None = None
        """Why the last read failed, if it did."""

    @contextmanager
    def waited_out(self) -> Iterator[None]:
        try:
            yield
        except ChainError as error:
            if self._heard_at is None or time.monotonic() > self._heard_at + _OUTAGE_S:
                raise
            self.reason = f"The chain cannot be read just now: {error}"
        else:
            self._heard_at, self.reason = time.monotonic(), None
