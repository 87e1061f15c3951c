"""Waits for a limited time: for IPFS to supply a job's files, and for a chain that cannot be read."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from assay.market.job_status import JobStatus, status_of
from assay.market.manifest import Manifest
from assay.market.network_view import NetworkView
from assay_protocol.contract_records import Job
from assay_protocol.errors import ChainError

_FETCH_S, _OUTAGE_S = 3.0, 600.0


def await_manifests(view: NetworkView, jobs: Sequence[Job]) -> list[Manifest | None]:
    """Returns None for each that has not come in a few seconds. The first jobs' are fetched first."""
    view.connect(jobs)
    for job in reversed(jobs):
        view.cache.manifest(job)
    view.cache.wait(time.monotonic() + _FETCH_S)
    return [view.cache.manifest(each) for each in jobs]


def await_status(view: NetworkView, job: Job, timeout_s: float = _FETCH_S) -> JobStatus:
    until = time.monotonic() + timeout_s
    # The manifest comes first, and says which losses there are to fetch.
    for _ in range(2):
        status_of(view, job)
        view.cache.wait(until)
    return status_of(view, job)


class Outage:
    """Lets a loop's reads of the chain fail for ten minutes, once one has succeeded."""

    def __init__(self) -> None:
        self._heard_at: float | None = None
        self.reason: str | None = None
        """Why the last read failed, if it did."""

    @contextmanager
    def tolerated(self) -> Iterator[None]:
        try:
            yield
        except ChainError as error:
            if self._heard_at is None or time.monotonic() > self._heard_at + _OUTAGE_S:
                raise
            self.reason = f"The chain cannot be read just now: {error}"
        else:
            self._heard_at, self.reason = time.monotonic(), None
