"""The main loop of a long-running node. An outage of the chain, of IPFS or of the disk never ends it."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress

from eth_account.signers.local import LocalAccount

from assay_node.daemon import Daemon
from assay_node.decision_inputs import Conditions, View
from assay_node.gossip.membership import PeerStatus
from assay_node.gossip.messages import Solved
from assay_node.kubo import blocks_folder
from assay_node.logs import event
from assay_node.measurements import Measurements
from assay_node.recovery import get_or_recover
from assay_node.replay_requests import Restore
from assay_node.service.backdated_claims import BackdatedClaims
from assay_node.service.duties import duties_of, guardian_notes, proofs_due
from assay_node.service.garbage_collector import GarbageCollector
from assay_node.service.hardware_entry import HardwareEntry
from assay_node.service.health import InternalErrors, RevertTracker, gas_shortage
from assay_node.service.monitor import Monitor
from assay_node.service.networking import Networking
from assay_node.service.retention import files_to_keep
from assay_node.service.settings import NodeSettings
from assay_node.service.skip_reasons import SkipReasons, warnings_of
from assay_node.service.status_report import Activity, StatusReport, log_changes
from assay_node.task_runner import SPARE_DISK_BYTES, ReplayInputs
from assay_node.worker_pool import SubprocessPool
from assay_node.worker_requests import OpenBackend
from assay_protocol.background_sender import Mined, Sender
from assay_protocol.beacon_relays import RelayedSignatures
from assay_protocol.calls import announce, claimed_by
from assay_protocol.chain import Block, Call, Chain
from assay_protocol.claims import Address
from assay_protocol.contract_records import Status
from assay_protocol.errors import ChainError
from assay_protocol.file_store import FileStore
from assay_protocol.hardware import CPU_SPEED
from assay_protocol.ipfs import Cid, Ipfs
from assay_protocol.ledger import Ledger
from assay_protocol.peer_addresses import Contact
from assay_protocol.rpc import quantity
from assay_protocol.snapshot import Snapshot

_SYNC_S, _STALE_PATIENCE_S = 2.0, 120.0
_BALANCE_S = 15.0
# A lone failed request is no outage.
_OUTAGE_S, _FROZEN_S = 10.0, 300.0
_IDLE_SLOWING = 4
_LEAVING_S, _BENCHMARK_S = 60.0, 60.0

log = logging.getLogger(__name__)


class Service:
    def __init__(
        self, setup: NodeSettings, chain: Chain, account: LocalAccount, owner: Address, stack: ExitStack
    ) -> None:
        self._setup, self._chain, self._owner, self._worker = setup, chain, owner, Address(account.address)
        blank = StatusReport(role=setup.role.name, owner=owner, worker=self._worker, written_at=time.time())
        self._monitor = Monitor(setup.metrics_port, blank.model_copy(update={"faults": {"chain": "starting"}}))
        stack.callback(self._monitor.close)
        setup.data_dir.write_port(self._monitor.port)
        deployment = f"{chain.deployment.chain_id} {chain.deployment.address('Market')}".encode()
        self._networking = Networking(setup.network, setup.data_dir.ipfs, account, deployment, stack)

        kubo_blocks = blocks_folder(setup.data_dir.ipfs) if self._networking.is_embedded else None
        settings = setup.settings.model_copy(
            update={"ipfs_address": self._networking.ipfs_address, "kubo_blocks": kubo_blocks}
        )
        self._workers, self._file_store = SubprocessPool(setup.role.worker, settings), FileStore(settings.folder)
        stack.callback(self._workers.close)
        self._networking.wake, self._woken_at = self._wake, -math.inf
        ipfs = Ipfs(settings.ipfs_address, label=settings.pin_label)
        self._collector = GarbageCollector(
            self._file_store, ipfs, settings.disk_bytes, setup.grace_s, self._networking.is_embedded
        )
        self._sender = Sender(chain, account, chain.limits)
        self._reverts, self._skip_reasons = RevertTracker(), SkipReasons(chain)
        listed = chain.deployment.beacon.relays if setup.uses_listed_relays else ()
        relays = RelayedSignatures(chain, [*setup.relays, *listed])
        self._daemon = Daemon(chain, account, self._decide, self._workers, setup.policy, owner, self._sender, relays)

        self._internal_errors, self._backdated = InternalErrors(), BackdatedClaims(chain.deployment.beacon.lead)
        self._ledger: Ledger | None = None
        self._head: tuple[Block | None, float] = None, math.inf
        self._read: Snapshot | None = None
        self._view: View | None = None
        self._solved: Solved | None = None
        self._outage: tuple[float, str] | None = None
        self._leaves_at, self._balance_at = math.inf, -math.inf
        self._balance_wei = self._fee_wei = self._mined_in = 0
        self._measurements = Measurements(settings.measurements, settings.bandwidth)
        self._hardware_entry = HardwareEntry(verifies=setup.role.name == "verifier")
        self._benchmarks, self._benchmark_at, self._is_measuring = 0, -math.inf, True

    def leave(self) -> None:
        """Takes no more work, releases any lease, and ends the run. A signal handler may call it."""
        self._leaves_at = min(self._leaves_at, time.monotonic() + _LEAVING_S)
        self._workers.wake()

    def run(self) -> StatusReport:
        url = f"http://127.0.0.1:{self._monitor.port}"
        log.info("running as %s, with status at %s/status", self._worker, url, extra=event("started", url=url))
        while time.monotonic() < self._leaves_at:
            if self.is_leaving and self._networking.gossip:
                self._networking.gossip.close()
            peer_status, wait_s = self._networking.peer_status(), self._setup.poll_s
            with suppress(OSError):
                self._networking.maintain_kubo()
            try:
                wait_s = self._step(peer_status)
                self._outage = None
            except ChainError as error:
                self._outage = self._outage[0] if self._outage else time.monotonic(), str(error)
                self._work_offline(peer_status)
            self._publish(peer_status)
            if self.is_leaving and self._has_released_leases():
                break
            self._workers.wait(wait_s)
        return self._monitor.report

    def _wake(self) -> None:
        """Starts the next pass early for a peer's news, but at most once in each polling interval."""
        if time.monotonic() > self._woken_at + self._setup.poll_s:
            self._woken_at = time.monotonic()
            self._workers.wake()

    @property
    def is_leaving(self) -> bool:
        return self._leaves_at < math.inf

    @property
    def _last_read(self) -> Snapshot | None:
        """The last snapshot. It outlasts a failed read, unless the ledger has had to start over."""
        return self._read if self._ledger and self._read is self._ledger.snapshot else None

    def _step(self, peer_status: PeerStatus) -> float:
        """Makes one pass, and returns how long to wait before the next."""
        ledger = self._ledger = self._ledger or Ledger(
            self._chain,
            self._setup.data_dir.journal,
            forgets=True,
            owner=self._owner,
            stale_patience_s=_STALE_PATIENCE_S,
        )
        read_at, before, events = time.time(), ledger.snapshot, ledger.sync(_SYNC_S)
        state = self._read = ledger.snapshot if ledger.is_current else None
        if state is None:
            return 0
        self._backdated.note(state, read_at)
        if state.block != self._head[0]:
            self._head = state.block, time.monotonic()
        if time.monotonic() > self._balance_at + _BALANCE_S:
            self._balance_wei = self._chain.rpc.ask(quantity, "eth_getBalance", self._worker, "latest")
            self._fee_wei, self._balance_at = self._sender.fee_wei(), time.monotonic()
        view, calls = self._due_calls(state, bool(events) or state is not before, peer_status)
        self._collector.note_ipfs(is_down=self._networking.fault is not None)
        with self._internal_errors.contained():
            if ledger.is_whole and self._collector.is_due:
                self._collector.start(files_to_keep(view, self._workers.dispatched))

        outcome = self._daemon.send(state, self._sender.prioritised(calls))
        self._reverts.note(outcome, [*calls, *self._daemon.refused])
        if isinstance(outcome, Mined):
            self._balance_at, self._mined_in = -math.inf, outcome.receipt.block
        if outcome is not None or not ledger.is_whole:
            return 0
        running = view.running_jobs - view.declined.keys()
        is_watching = self._monitor.report.duties or any(state.jobs[each].is_open(state.now) for each in running)
        is_idle = not calls and not self._workers.running_requests() and not is_watching
        return self._setup.poll_s * (_IDLE_SLOWING if is_idle else 1)

    def _due_calls(self, state: Snapshot, has_news: bool, peer_status: PeerStatus) -> tuple[View, list[Call]]:
        faults = self._faults()
        is_held = faults or self._announcement(state) or self._setup.data_dir.is_draining or self.is_leaving
        conditions = Conditions(
            is_taking_work=not is_held and not self._is_measuring,
            is_leaving=self.is_leaving,
            is_short_of_gas="gas" in faults,
            gas_price=self._fee_wei / self._setup.token_price,
            linked=self._networking.connections.linked,
            absent=peer_status.absent,
            solved=peer_status.solved,
            refusal_list=self._setup.refusal_list(),
            backdated=self._backdated.found,
            hardware=self._measurements.hardware() if self._benchmarks and self._setup.role.is_staked else None,
        )
        self._view, calls = self._daemon.due_calls(state, has_news, conditions)
        if claim := next((each for each in calls if each.function in ("claim", "solve")), None):
            *_, outputs, catalogue = claim.arguments
            self._solved = Solved(claimed_by(claim, state), outputs, Cid(catalogue.decode()))
        with self._internal_errors.contained():
            self._networking.update(self._view, peer_status, self._solved, self._workers.fetching)
        return self._view, calls

    def _work_offline(self, peer_status: PeerStatus) -> None:
        """Work goes on from the last snapshot while the chain is out of reach."""
        try:
            if state := self._last_read:
                self._due_calls(state, False, peer_status)
        except ChainError:
            self._workers.dispatch()

    def _decide(self, view: View) -> Iterator[Call]:
        # Dispute moves are yielded first, so they are sent whatever goes wrong in a stranger's job.
        with self._internal_errors.contained():
            yield from self._setup.role.decide(view)
        for claim, occasion in self._collector.unserved.items():
            if (attempt := view.state.attempts.get(claim)) and attempt.status is Status.CLAIMED:
                get_or_recover(view, attempt, Restore(ReplayInputs.of(view.state, attempt), occasion))
        self._measure(view)
        if announcement := self._announcement(view.state):
            yield announcement
        elif self._may_announce(view.state) and view.conditions.hardware and not view.conditions.is_short_of_gas:
            listed = view.state.accounts.contacts.get(self._owner, {}).get(self._worker, Contact())
            entry = self._hardware_entry.correction(listed, view.conditions.hardware, time.monotonic())
            # Otherwise its port is not open yet, or another node has the same key.
            if entry and entry.addresses == self._networking.contact:
                yield announce(self._owner, entry)

    def _measure(self, view: View) -> None:
        """Runs the benchmark at the start, and again now and then for as long as it finds less than a "cpu"."""
        request, now = OpenBackend(self._benchmarks), time.monotonic()
        if now >= self._benchmark_at and view.replies.get(request):
            is_slow = self._measurements.hardware().speed < CPU_SPEED
            self._benchmarks, self._benchmark_at = self._benchmarks + 1, now + _BENCHMARK_S if is_slow else math.inf
        self._is_measuring &= not self._benchmarks and not view.replies.has_failed(request)

    def _announcement(self, state: Snapshot) -> Call | None:
        if not self._may_announce(state):
            return None
        return self._networking.announcement(state.accounts.contacts.get(self._owner, {}), self._owner, self._worker)

    def _may_announce(self, state: Snapshot) -> bool:
        return self._ledger is not None and self._ledger.is_whole and self._is_authorised(state)

    def _is_authorised(self, state: Snapshot) -> bool:
        return self._owner == self._worker or (self._owner, self._worker) in state.accounts.workers

    def _has_released_leases(self) -> bool:
        if self._view is None:
            return self._outage is not None
        state = self._view.state
        has_lease = any(each.worker == self._worker and each.status is Status.LEASED for each in state.unsettled())
        is_bidding = self._sender.pending is not None and self._sender.pending.function in ("lease", "solve")
        return not has_lease and not is_bidding and state.block.number >= self._mined_in

    def _faults(self) -> dict[str, str]:
        ledger, chain_id = self._ledger, self._chain.deployment.chain_id
        state = self._last_read if ledger and ledger.is_whole else None
        stalled = [each.request.label for each in self._workers.running_requests() if each.is_stalled]
        disputes = [d for d in state.open_disputes() if self._owner in (d.defender, d.challenger)] if state else []
        is_unstaked = state and self._setup.role.is_staked and state.accounts.staked.get(self._owner, 0) <= 0
        found = {
            "chain": self._chain_fault(state),
            "key": state and not self._is_authorised(state) and f"{self._owner} has not authorised {self._worker}",
            "stake": is_unstaked and f"{self._owner} has no stake",
            "gas": gas_shortage(self._worker, self._balance_wei, self._fee_wei, chain_id, 1 + len(disputes)),
            "fees": self._sender.alert,
            "reverts": "; ".join(self._reverts.faults()),
            "defect": self._internal_errors.fault(),
            "list": self._setup.refusal_list().fault,
            "ipfs": self._networking.fault,
            "disk": self._file_store.free_bytes() < SPARE_DISK_BYTES and f"{self._setup.data_dir.folder} is full",
            "stalled": stalled and f"{stalled[0]} has stalled: the back end has not answered when it should have",
        }
        return {kind: text for kind, text in found.items() if text and isinstance(text, str)}

    def _chain_fault(self, state: Snapshot | None) -> str | None:
        if self._outage and (state is None or time.monotonic() > self._outage[0] + _OUTAGE_S):
            return self._outage[1]
        if state is None:
            return "catching up with the chain"
        is_frozen = time.monotonic() > self._head[1] + _FROZEN_S
        return f"no block has followed {state.block.number:,} for minutes. Add an endpoint" if is_frozen else None

    def _publish(self, peer_status: PeerStatus) -> None:
        before, view, gossip = self._monitor.report, self._view, self._networking.gossip
        report = StatusReport(
            symbol=self._chain.deployment.symbol,
            role=before.role,
            owner=self._owner,
            worker=self._worker,
            written_at=time.time(),
            faults=self._faults(),
            warnings=[*warnings_of(self._workers.failing), *([gossip.fault] if gossip and gossip.fault else [])],
            backends=self._workers.backends(),
            is_draining=self._setup.data_dir.is_draining,
            activities=[
                Activity(question=each.request.label, seconds=each.seconds, is_stalled=each.is_stalled)
                for each in self._workers.running_requests()
            ],
            pending=str(self._sender.pending) if self._sender.pending else None,
            gas_wei=self._balance_wei,
            gas_spent_wei=self._sender.spent_wei,
            disk_bytes=self._collector.used_bytes,
            ipfs_peers=self._networking.connections.count,
            gossip_peers=sorted(peer_status.present),
            absent_peers=sorted(peer_status.absent),
            computed_s=dict(self._workers.computed_s),
            rpc_calls=dict(self._chain.calls),
            gossip_dropped=dict(gossip.dropped) if gossip else {},
        )
        report.warnings += report.fallbacks
        if view is not None:
            state, accounts = view.state, view.state.accounts
            report.block, report.now = state.block.number, state.now
            report.paid, report.seized = accounts.paid.get(self._owner, 0), accounts.seized.get(self._owner, 0)
            report.duties = duties_of(state, self._owner, peer_status.present.keys() - {self._worker})
            if self._daemon.idle and not self._daemon.refused:
                # A seal that could still be used has a call due.
                report.duties = [each for each in report.duties if each.kind != "seal"]
            report.guarded = guardian_notes(state, report.duties)
            report.proofs_due = proofs_due(state, self._owner, view.seeds.schedule)
            with self._internal_errors.contained():
                report.declined = self._skip_reasons.of(view, self._workers.failing)
            report.is_taking_work = view.conditions.is_taking_work
            if self._owner in accounts.notices:
                report.warnings.append("notice has been given on this stake's deal, so it takes no new work")
            is_sure = "chain" not in report.faults and self._outage is None and state.block.number >= self._mined_in
            is_quiet = self._sender.pending is None and not self._sender.unconfirmed
            if is_sure and is_quiet and (idle := self._daemon.idle):
                report.is_resting, report.alarm = True, idle.alarm
            report.is_safe_to_stop = is_sure and is_quiet and not report.duties
        self._monitor.report = report
        log_changes(before, report)
