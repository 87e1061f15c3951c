"""Finds the block from which to read so as to see every open deadline, without reading any event."""

from assay_protocol.chain import Chain
from assay_protocol.chain_types import Block, Call
from assay_protocol.log_reader import FINAL_DEPTH

_JOBS_PER_READ = 50
# Places in what `Market.jobs` returns.
_UNSETTLED, _POSTED_AT = 1, 7


class StartSearch:
    """Bisects for the last block before the oldest job with unsettled attempts. It resumes after an outage."""

    def __init__(self, chain: Chain, first_job: int, known: Block, head: int) -> None:
        """The jobs before `first_job` are over, and the events up to `known` have been read."""
        self._chain, self._next_job = chain, first_job
        self._job_count: int | None = None
        self._posted_at: float | None = None
        self._before, self._not_before = known, head - FINAL_DEPTH

    def step(self, head: int) -> Block | None:
        """Makes one read. Returns the block once it is found, which is `known` if the job is older than that."""
        if self._posted_at is None:
            self._look_at_jobs(head)
        elif self._before.time >= self._posted_at or self._not_before - self._before.number <= 1:
            return self._before
        elif (middle := self._chain.block((self._before.number + self._not_before) // 2)).time < self._posted_at:
            self._before = middle
        else:
            self._not_before = middle.number
        return None

    def _look_at_jobs(self, head: int) -> None:
        if self._job_count is None:
            self._job_count = int(self._chain.read(Call("Market", "jobCount"), head))
        numbers = range(self._next_job, self._job_count + 1)[:_JOBS_PER_READ]
        if not numbers:
            self._posted_at = float("inf")
            return
        jobs = self._chain.read_some([Call("Market", "jobs", (number,)) for number in numbers], head)
        self._next_job += len(jobs)
        self._posted_at = next((job[_POSTED_AT] for job in jobs if job[_UNSETTLED]), None)
