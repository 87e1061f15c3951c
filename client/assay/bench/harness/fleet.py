"""Runs real nodes on a private network, each a process with its own keys, disk and kubo. For benchmarks and tests."""

import json
import math
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from signal import Signals
from typing import Any, Self, TypeVar

import psutil
from eth_account.signers.local import LocalAccount

from assay.bench.harness.in_process import STAKE, Marketplace
from assay.chain.connect import deployment_text
from assay.chain.keys import Keyring
from assay.devnet.local_network import OVERSHOOT_S, Localnet, first_alarm
from assay.devnet.node_homes import ASSAY_COMMAND, inherited_environment
from assay.market import job_terms
from assay.training.plans.plan_builder import PlanBuilder
from assay.util.home import compile_cache
from assay_engine.backends import open_backend
from assay_engine.errors import AssayError
from assay_node.processes import spawn, stop
from assay_node.service.data_dir import DataDir
from assay_node.service.status_report import StatusReport
from assay_protocol import calls
from assay_protocol.claims import Address
from assay_protocol.computation import ExactMachine
from assay_protocol.ipfs import Ipfs
from assay_protocol.ledger import Ledger
from assay_protocol.peer_addresses import Contact
from assay_protocol.polling import attempts
from assay_protocol.snapshot import Snapshot

T = TypeVar("T")

TIMEOUT_S = 300.0
_POLL_S = 0.2
# Nodes must have rested this long before the clock moves, as one may be about to make a connection.
_IDLE_S = 1.5


class FleetError(AssayError):
    """A node stopped unexpectedly, or a wait timed out."""


class FleetNode:
    """One home, and the `assay` daemon that runs from it."""

    def __init__(self, fleet: "Fleet", name: str, owner: LocalAccount, arguments: Sequence[str]) -> None:
        self.name, self.owner, self.arguments = name, owner, list(arguments)
        self.home, self.log = fleet.folder / name, fleet.folder / f"{name}.log"
        self.address = Address(owner.address)
        self.prefix: Sequence[str] = ()
        """A wrapper command, such as `nice` or `unshare`, that sets up the process and then executes the daemon."""
        self.environment = {**fleet.environment, "ASSAY_HOME": str(self.home)}
        self.process: subprocess.Popen[bytes] | None = None
        self.home.mkdir(mode=0o700)
        # Compiled once, and not by every node at the same time.
        (self.home / "cache").symlink_to(fleet.cache)

    @property
    def worker(self) -> Address:
        address = Keyring(self.home).worker
        return address or self.address

    @property
    def data_dir(self) -> DataDir:
        """The data directory as the node sees it, which may be through its own mounts."""
        root = f"/proc/{self.process.pid}/root" if self.prefix and self.process else ""
        return DataDir(Path(f"{root}{self.home / 'node'}"))

    def start(self) -> Self:
        with self.log.open("ab") as log:
            self.process = spawn([*self.prefix, *ASSAY_COMMAND, *self.arguments], env=self.environment, stderr=log)
        return self

    def run(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        """Runs another `assay` command from the same home."""
        command = [*ASSAY_COMMAND, *arguments]
        return subprocess.run(command, env=self.environment, capture_output=True, text=True, timeout=TIMEOUT_S)

    def signal(self, number: Signals) -> None:
        if self.process:
            self.process.send_signal(number)

    def end(self, number: Signals | None = Signals.SIGTERM) -> int | None:
        """Stops the node, waits for its children to end too, and returns its exit status."""
        if self.process is None:
            return None
        children, process, self.process = self.children(), self.process, None
        if number:
            process.send_signal(number)
        with suppress(subprocess.TimeoutExpired):
            process.wait(TIMEOUT_S)
        stop(process)
        for _ in attempts(TIMEOUT_S, interval_s=0.02):
            if not any(map(_is_alive, children)):
                break
        return process.returncode

    def children(self, word: str = "") -> list[psutil.Process]:
        """Lists the child processes with `word` in their command line."""
        found = []
        with suppress(psutil.Error):
            for child in psutil.Process(self.process.pid).children() if self.process else ():
                with suppress(psutil.Error):
                    if any(word in each for each in child.cmdline()):
                        found.append(child)
        return found

    def ports(self) -> set[int]:
        """Returns the local ports that the node and its children connect from."""
        found = set()
        for process in [psutil.Process(self.process.pid), *self.children()] if self.process else ():
            with suppress(psutil.Error):
                found |= {each.laddr.port for each in process.net_connections("tcp") if each.laddr}
        return found

    def is_doing(self, request: str) -> bool:
        report = self.report()
        return report is not None and any(each.question == request for each in report.activities)

    def report(self) -> StatusReport | None:
        report = self.data_dir.report() if self.process else None
        return report if report and report.owner == self.address else None

    def events(self, name: str) -> list[dict[str, Any]]:
        lines = (each for each in self.log.read_text(errors="replace").splitlines(True) if each.startswith("{"))
        return [entry for each in lines if each.endswith("}\n") and (entry := json.loads(each))["event"] == name]


class Fleet:
    def __init__(self, network: Localnet, folder: Path) -> None:
        self.network, self.folder, self.cache = network, folder, compile_cache().folder
        self.members: list[FleetNode] = []
        self.unwatched: list[FleetNode] = []
        """The clock moves on without waiting for these."""
        self.builder_ipfs = Ipfs(network.ipfs_address)
        self.ledger, self._jobs = Ledger(network.chain), 0
        self.cache.mkdir(exist_ok=True)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "deployment.json").write_text(deployment_text(network.chain.deployment))
        self.environment = inherited_environment() | {
            "ETH_RPC_URL": network.rpc_url,
            "ASSAY_DEPLOYMENT": str(folder / "deployment.json"),
            "ASSAY_ALLOW_PRIVATE": "1",
            "ASSAY_TOKEN_PRICE": "1",
            "ASSAY_LOG_FORMAT": "json",
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for member in self.members:
            member.end(Signals.SIGKILL)

    def add_node(self, command: str, *options: str, owner: LocalAccount | None = None) -> FleetNode:
        """Adds a node with an authorised worker, not yet started. A new owner has twice STAKE, and stakes half."""
        owner = owner or self.network.account(2 * STAKE, STAKE)
        if command == "verify" and "--listen" not in options:
            options = ("--listen", "127.0.0.1:0", *options)
        arguments = [command, "--threads", "1", *options]
        self.members.append(member := FleetNode(self, f"{command}{len(self.members)}", owner, arguments))
        worker = Keyring(member.home).new_worker(member.address)
        self.network.chain.request("anvil_setBalance", worker.address, hex(100 * 10**18))
        self.network.authorise(owner, worker)
        return member

    def start(self, *members: FleetNode) -> None:
        """Starts the nodes, and returns once all of them would take work."""
        for member in members:
            member.start()
        self.wait(lambda: all((report := each.report()) and report.is_taking_work for each in members))

    def post(
        self, plan_builder: PlanBuilder, audit_settings: job_terms.AuditSettings = job_terms.FULL_REPLAY, **terms: Any
    ) -> Marketplace:
        self._jobs += 1
        ipfs, machine = self.builder_ipfs, ExactMachine(open_backend("reference"))
        market = Marketplace(
            self.network, self.folder / f"job{self._jobs}", plan_builder, machine, ipfs, audit_settings, **terms
        )
        contact = Contact(ipfs=ipfs.addresses()[0])
        self.network.chain.send(market.builder, calls.announce(Address(market.builder.address), contact))
        return market

    @property
    def state(self) -> Snapshot:
        self.ledger.sync()
        return self.ledger.snapshot

    def net(self, member: FleetNode) -> int:
        return self.network.worth(member.address) - 2 * STAKE

    def wait(self, until: Callable[[], T | None], timeout_s: float = TIMEOUT_S, skips: bool = False) -> T:
        """Returns the first true value. With `skips`, the clock moves on whenever every running node waits for it."""
        idle_events, idle_since = None, 0.0
        for _ in attempts(timeout_s, _POLL_S):
            if found := until():
                return found
            self._check_alive()
            alarm = self._alarm() if skips else None
            if alarm is None or idle_events != self.state.events:
                idle_events, idle_since = self.state.events if alarm else None, time.monotonic()
            elif time.monotonic() > idle_since + _IDLE_S:
                self.network.skip_past(alarm)
                idle_events = None
        logs = (f"{each.name}: {each.report()}\n{_tail(each)}" for each in self.members if each.log.exists())
        raise FleetError("\n\n".join(["the nodes did not get there in time", *logs]))

    def finish(self, market: Marketplace, timeout_s: float = TIMEOUT_S) -> None:
        """Waits until every task stands, and nothing is left to settle."""

        def has_settled() -> bool:
            state = self.state
            return state.jobs[market.number].is_complete and all(a.id.job != market.number for a in state.unsettled())

        self.wait(has_settled, timeout_s, skips=True)

    def _alarm(self) -> int | None:
        """Returns the time to skip to, if every node is idle and one waits for a time before the jobs' deadlines."""
        state = self.state
        reports = [each.report() for each in self.members if each.process and each not in self.unwatched]
        if not all(r and r.is_resting and not r.activities and r.now > state.now - OVERSHOOT_S for r in reports):
            return None
        deadlines = [job.terms.deadline for job in state.jobs.values() if job.is_open(state.now)]
        return first_alarm((each.alarm for each in reports if each), min(deadlines, default=math.inf))

    def _check_alive(self) -> None:
        for member in self.members:
            if member.process and member.process.poll() is not None:
                raise FleetError(f"{member.name} ended with status {member.process.returncode}:\n{_tail(member)}")


def _tail(member: FleetNode) -> str:
    return member.log.read_text(errors="replace")[-3000:]


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE
    return False
