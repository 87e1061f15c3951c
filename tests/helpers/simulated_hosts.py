"""The machines that daemons run on: their workers, their disks and their share of IPFS."""

import math
from collections import defaultdict
from dataclasses import dataclass, field

from assay_engine.errors import AssayError
from assay_node.daemon import Daemon
from assay_node.risk_policy import Policy
from assay_node.task_runner import TaskRunner
from assay_protocol.errors import UnavailableError
from assay_protocol.ipfs import block_cid
from assay_protocol.store import Store


class Swarm:
    """IPFS in memory. A file can be had while a peer that added or fetched it is online."""

    def __init__(self):
        self.files, self.holders, self.offline = {}, defaultdict(set), set()
        self.changes = 0
        """Goes up whenever a fetch that failed might now succeed."""

    def wipe(self, peer):
        for holders in self.holders.values():
            holders.discard(peer)

    def withdraw(self, cid):
        """Nobody serves the file until its holders, which this returns, are restored."""
        return self.holders.pop(cid, set())

    def restore(self, cid, holders):
        self.holders[cid] |= holders
        self.changes += 1


@dataclass(frozen=True)
class Peer:
    swarm: Swarm
    name: str

    def add(self, data, name=None):
        self.swarm.files[cid := block_cid(data)] = data
        if name:
            self.swarm.changes += not self.swarm.holders[cid] - self.swarm.offline
            self.swarm.holders[cid].add(self.name)
        return cid

    def pinned(self, cids):
        return {}

    def pull(self, cid, max_bytes):
        return len(self.cat(cid, max_bytes))

    def cat(self, cid, max_bytes):
        if not self.swarm.holders[cid] - self.swarm.offline:
            raise UnavailableError(f"no peer has {cid}")
        self.swarm.holders[cid].add(self.name)
        return self.swarm.files[cid][:max_bytes]


class LateWorkers:
    """As with real workers, an answer comes a turn after its question, and a failed one is tried again."""

    def __init__(self, runner, swarm):
        self._runner, self._swarm = runner, swarm
        self._replies, self._failed_at, self._asked = {}, {}, []

    def get(self, request):
        answer = self._replies.get(request)
        if answer is None:
            self._asked.append(request)
        return answer

    def peek(self, request):
        return self._replies.get(request)

    def was_requested(self, request):
        return request in self._replies or request in self._failed_at or request in self._asked

    def has_failed(self, request):
        return request in self._failed_at

    def dispatch(self):
        asked, self._asked, has_news = dict.fromkeys(self._asked), [], False
        for request in (each for each in asked if self._failed_at.get(each) != self._swarm.changes):
            try:
                self._replies[request] = request.execute_in_scope(self._runner)
                # It may have brought what another question lacked.
                self._failed_at = dict.fromkeys(each for each in self._failed_at if each != request)
                has_news = True
            except AssayError:
                has_news |= request not in self._failed_at
                self._failed_at[request] = self._swarm.changes
        return has_news


@dataclass
class Outage:
    start: int
    end: int
    loses_ipfs: bool


@dataclass(eq=False)
class Host:
    name: str
    decide: object
    machine: object
    account: object
    owner: str
    is_honest: bool
    disk: str | None = None
    """The name of a disk that it shares with others."""
    policy: Policy = field(default_factory=Policy)
    daemon: Daemon | None = None
    outages: list[Outage] = field(default_factory=list)
    seen: tuple[int, int] | None = None
    """The versions of the ledger and of the swarm that it last acted on."""
    alarm: float = math.inf

    def start(self, chain, swarm, folder):
        """With no memory, and an empty disk."""
        store = Store(folder / f"{self.disk or self.name}.{len(self.outages)}", Peer(swarm, self.name))
        workers = LateWorkers(TaskRunner(store, self.machine, 1 << 30), swarm)
        signatures, self.seen = chain.signatures, None
        self.daemon = Daemon(chain, self.account, self.decide, workers, self.policy, self.owner, signatures=signatures)
        swarm.offline.discard(self.name)
        swarm.changes += 1

    def crash(self, swarm, outage):
        self.daemon = None
        self.outages.append(outage)
        swarm.offline.add(self.name)
        if outage.loses_ipfs:
            swarm.wipe(self.name)

    def downtime(self, start=0, end=math.inf):
        return sum(max(min(each.end, end) - max(each.start, start), 0) for each in self.outages)
