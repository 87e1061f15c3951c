"""Defines the report that a running node serves at /status, and logs the changes in it."""

import logging

from pydantic import BaseModel

from assay_engine.backends import Choice
from assay_node.logs import event
from assay_node.service.duties import Duty
from assay_protocol.claims import Address
from assay_protocol.deployment import NO_SYMBOL

log = logging.getLogger(__name__)


class Activity(BaseModel):
    question: str
    """The worker request's label."""
    seconds: float
    is_stalled: bool


class StatusReport(BaseModel):
    role: str
    owner: Address
    worker: Address
    symbol: str = NO_SYMBOL
    written_at: float = 0
    """By this machine's clock. Every other time is by the chain's."""
    block: int = 0
    now: int = 0
    faults: dict[str, str] = {}
    """By kind. With none, the node is healthy."""
    warnings: list[str] = []
    backends: list[Choice] = []
    """Empty until a worker has opened one."""
    is_draining: bool = False
    is_taking_work: bool = False
    is_safe_to_stop: bool = False
    is_resting: bool = False
    """Whether it has nothing to do before the next event, or `alarm`."""
    alarm: int | None = None
    activities: list[Activity] = []
    duties: list[Duty] = []
    declined: dict[int, str] = {}
    guarded: dict[int, str] = {}
    proofs_due: dict[int, int] = {}
    """For each job that it keeps, the last second for its next proof."""
    pending: str | None = None
    paid: int = 0
    seized: int = 0
    gas_wei: int = 0
    gas_spent_wei: int = 0
    disk_bytes: int = 0
    ipfs_peers: int = 0
    gossip_peers: list[Address] = []
    absent_peers: list[Address] = []
    computed_s: dict[str, float] = {}
    rpc_calls: dict[str, int] = {}
    gossip_dropped: dict[str, int] = {}

    @property
    def fallbacks(self) -> list[str]:
        return [each.fallback for each in self.backends if each.fallback]

    @property
    def is_drained(self) -> bool:
        return self.is_draining and not self.is_taking_work and self.is_safe_to_stop


def log_changes(before: StatusReport, after: StatusReport) -> None:
    """Logs each change once, and not on every pass."""
    for kind in after.faults.keys() - before.faults.keys():
        log.warning("%s", after.faults[kind], extra=event("fault", kind=kind))
    for kind in before.faults.keys() - after.faults.keys():
        log.info("no longer: %s", before.faults[kind], extra=event("recovered", kind=kind))
    for job in after.declined.keys() - before.declined.keys():
        log.info("passing over job %d: %s", job, after.declined[job], extra=event("declined", job=job))
    for job, guard in after.guarded.items() - before.guarded.items():
        log.info("job %d: %s", job, guard, extra=event("guarded", job=job))
    for worker in set(after.absent_peers) - set(before.absent_peers):
        log.info("%s has gone", worker, extra=event("absent", worker=worker))
    if after.is_drained and not before.is_drained:
        log.info("drained: it is safe to power off", extra=event("drained"))
