"""Tells the operator why a node skips a job, and which worker requests are failing."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from assay_node.decision_inputs import OTHER_REFEREE, View
from assay_node.job_fetch import FetchJob
from assay_node.replay_requests import Replay, Restore
from assay_node.worker_requests import Move, OpenBackend, Prepare, Solve, WorkerRequest
from assay_protocol.chain import Call, Chain
from assay_protocol.claims import Address
from assay_protocol.deployment import RUNTIME
from assay_protocol.errors import ChainError

MAX_REASONS = 32

_WARNINGS: dict[type, str] = {
    Move: "cannot make a dispute move",
    Solve: "cannot finish a task",
    Replay: "cannot verify a claim",
    Restore: "cannot serve a claim",
    Prepare: "cannot start a task",
    OpenBackend: "cannot open its back end",
}
# A referee is a stranger's code.
_READ_GAS = 50_000


def warnings_of(failing: Mapping[WorkerRequest[Any], str]) -> list[str]:
    found = (f"{text}: {why}" for kind, text in _WARNINGS.items() for q, why in failing.items() if isinstance(q, kind))
    return list(dict.fromkeys(found))[:MAX_REASONS]


class SkipReasons:
    def __init__(self, chain: Chain) -> None:
        self._chain = chain
        self._runtimes: dict[Address, str] = {}

    def of(self, view: View, failing: Mapping[WorkerRequest[Any], str]) -> dict[int, str]:
        """Returns the reason for each of the latest skipped jobs that are open and still have work."""
        jobs = [job for job in view.state.jobs.values() if job.is_open(view.state.now) and not job.is_complete]
        reasons = (
            (job, view.declined.get(job.id) or failing.get(view.job_check(job)) or failing.get(FetchJob.of(job)))
            for job in jobs
        )
        latest = [(job, reason) for job, reason in reasons if reason][-MAX_REASONS:]
        foreign = {job.terms.referee for job, reason in latest if reason == OTHER_REFEREE}
        self._runtimes = {each: self._runtimes.get(each) or self._runtime_of(each) for each in foreign}
        ours = f"this node plays runtime {RUNTIME}, under referee {self._chain.deployment.address('Referee')}"
        return {
            job.id: f"it needs {self._runtimes[job.terms.referee]}, under referee {job.terms.referee}, and {ours}"
            if reason == OTHER_REFEREE
            else reason
            for job, reason in latest
        }

    def _runtime_of(self, referee: Address) -> str:
        request = {**self._chain.encode(Call("Referee", "RUNTIME")), "to": referee, "gas": hex(_READ_GAS)}
        with suppress(ChainError, ValueError, TypeError):
            return f"runtime {int(self._chain.request('eth_call', request, 'latest')[:66], 16)}"
        return "an unknown runtime"
