"""Starts or resumes a devnet, and keeps it running until it is stopped."""

import hashlib
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from assay.chain.connect import deployment_text, load_deployment
from assay.chain.deploy import DeployParameters, deploy
from assay.chain.devnet_dir import DevnetDir, DevnetRecord
from assay.chain.keys import Keyring
from assay.chain.running_devnet import bypass_proxies, keyed_home
from assay.chain.toolchain.artifacts import Artifact, compile_contracts
from assay.chain.toolchain.install import ToolError, provision
from assay.devnet import beacon, servers
from assay.devnet.control import Devnet
from assay.devnet.node_homes import ASSAY_COMMAND, inherited_environment, staked_home
from assay.devnet.persistence import ChainSaver, persistent_anvil
from assay.util.amounts import TOKEN
from assay.util.errors import InputError
from assay.util.secret_files import write_private
from assay_node.processes import supervised
from assay_protocol import calls
from assay_protocol.claims import Address
from assay_protocol.contract_records import NOBODY
from assay_protocol.deployment import FORMAT, ContractName
from assay_protocol.errors import ChainError
from assay_protocol.ledger import Ledger
from assay_protocol.peer_addresses import Contact

NODE_STAKE = 10**9 * TOKEN

_COMMANDS = {"solver": ["solve"], "verifier": ["verify", "--listen", "127.0.0.1:0"]}
_TREASURY_WEI = 10**6 * TOKEN
_SAVE_S = 2.0
# A save takes longer as the chain grows. It is given at most one part in this many of the time.
_SAVE_SHARE = 20
_POLL_S = 0.25
_NODE_GRACE_S, _MEASURING_S = 15, 60
# About what two kubos on one machine reach. A node would otherwise count on a home link.
_LOOPBACK_MBIT = 1000

Say = Callable[[str], None]
Process = subprocess.Popen[bytes]


class DevnetNodes(NamedTuple):
    """How many nodes the devnet runs itself."""

    solvers: int
    verifiers: int
    threads: int
    """The threads of each node."""


@dataclass
class DevnetProcesses:
    folder: DevnetDir
    environment: dict[str, str]
    saver: ChainSaver
    servers: dict[str, Process]
    nodes: dict[Path, Process]
    """Keyed by the paths of their logs."""
    say: Say

    def serve(self, block_time_s: float) -> None:
        """Mines blocks and saves the chain, until it is interrupted or a server stops."""
        mine_at = save_at = time.monotonic()
        while True:
            self._check_alive()
            if time.monotonic() >= mine_at:
                mine_at = time.monotonic() + block_time_s
                self.saver.mine()
            if (started := time.monotonic()) >= save_at:
                self.saver.save()
                save_at = started + max(_SAVE_S, _SAVE_SHARE * (time.monotonic() - started))
            time.sleep(min(max(mine_at - time.monotonic(), 0), _POLL_S))

    def _check_alive(self) -> None:
        for name, process in self.servers.items():
            if process.poll() is not None:
                place = self.folder.path / name
                raise ToolError(f"{name} stopped with status {process.returncode}. See the log in {place}, and restart")
        for log in [log for log, process in self.nodes.items() if process.poll() is not None]:
            self.say(f"{log.parent.name} stopped with status {self.nodes.pop(log).returncode}. See {log}")


@contextmanager
def start(folder: DevnetDir, port: int | None, counts: DevnetNodes, say: Say) -> Iterator[DevnetProcesses]:
    bypass_proxies()
    with ExitStack() as stack:
        stack.enter_context(folder.claimed())
        tools, old = provision(say), folder.read()
        artifacts = compile_contracts(tools, say)
        contracts = hashlib.sha256(
            "".join(artifacts[name].creation_code for name in sorted(artifacts)).encode()
        ).hexdigest()
        if old and old.contracts != contracts:
            say(f"This devnet keeps the contracts of the release that made it. For new ones, move {folder.path} away")
        if old and load_deployment(folder.deployment).format < FORMAT:
            say("It runs no nodes and takes no jobs. You can download its models, and take its tokens out")
            counts = counts._replace(solvers=0, verifiers=0)
        port = _free_port(port or (old.rpc_port if old else 0), "Stop what holds it, or give another --port")
        genesis_time = old.genesis_time if old else int(time.time())
        anvil, saver = stack.enter_context(persistent_anvil(tools, folder, old, port, genesis_time))
        relay_port = _free_port(_relay_port(folder) if old else 0, "Stop what holds it: nodes get their seeds there")
        relay = stack.enter_context(beacon.relay(saver.rpc_url, relay_port))
        if old is None:
            _deploy_contracts(folder, saver, artifacts, relay)
        stack.callback(_save_at_exit, saver, say)
        swarm_port = _free_port(old.swarm_port if old else 0, "Stop what holds it: jobs name it as their source")
        kubo = stack.enter_context(servers.kubo(tools, folder.path / "kubo", swarm_port))
        record = DevnetRecord(
            contracts=old.contracts if old else contracts,
            genesis_time=genesis_time,
            rpc_port=port,
            swarm_port=swarm_port,
            ipfs_api=kubo.address,
            verifiers=counts.verifiers,
        )
        folder.write(record)
        say(f"{'Resumed' if old else 'Made'} a chain at {record.rpc_url}, at block {saver.rpc.block().number:,}")

        network, wanted = Devnet(folder, record), {"verifier": counts.verifiers, "solver": counts.solvers}
        roles = {folder.path / "nodes" / f"{role}-{n + 1}": role for role in wanted for n in range(wanted[role])}
        with network.treasury() as treasury:
            for home in roles:
                staked_home(home, network.chain, treasury, NODE_STAKE)
        environment = folder.export(record)
        nodes = {
            home / "log": stack.enter_context(_node(home, role, counts.threads, environment))
            for home, role in roles.items()
        }
        stack.callback(_stop_together, list(nodes.values()))
        for log in nodes:
            say(f"{log.parent.name} logs to {log}")
        if load_deployment(folder.deployment).format == FORMAT:
            _await_hardware(network, list(roles), list(nodes.values()), say)
        yield DevnetProcesses(folder, environment, saver, {"anvil": anvil.process, "kubo": kubo.process}, nodes, say)


def _await_hardware(network: Devnet, homes: list[Path], processes: list[Process], say: Say) -> None:
    """Quotes go by what nodes announce. So its solvers must have done that, and those of an earlier run withdraw."""
    ledger, deadline = Ledger(network.chain), time.monotonic() + _MEASURING_S

    def is_listed(home: Path) -> bool:
        ledger.sync()
        contacts = ledger.snapshot.accounts.contacts.get(Keyring(home).owner or NOBODY, {})
        return any(each.speed for each in contacts.values())

    for gone in (keyed_home(x) for x in network.folder.path.glob("nodes/*") if x not in homes and is_listed(x)):
        network.chain.send(gone.worker, calls.announce(Address(gone.owner.address), Contact()))
    if any(each.name.startswith("solver") for each in homes):
        say("Waiting for its nodes to measure their speed")
        while not all(map(is_listed, homes)) and time.monotonic() < deadline:
            if any(each.poll() is not None for each in processes):
                return
            time.sleep(_POLL_S)


def _relay_port(folder: DevnetDir) -> int:
    """The port that the deployment names, or 0 if it names none."""
    schedule = load_deployment(folder.deployment).beacon_schedule
    return (urlsplit(schedule.relays[0]).port or 0) if schedule and schedule.relays else 0


def _deploy_contracts(
    folder: DevnetDir, saver: ChainSaver, artifacts: Mapping[ContractName, Artifact], relay: str
) -> None:
    treasury = keyed_home(folder.treasury).owner
    saver.rpc.request("anvil_setBalance", treasury.address, hex(_TREASURY_WEI))
    # Nobody races its nodes for seats, so no draw need wait for them.
    parameters = DeployParameters(beacon=beacon.local_schedule(relay), seating_time_s=0)
    deployment = deploy(saver.rpc.web3, treasury, artifacts, parameters)
    saver.save()
    write_private(folder.deployment, deployment_text(deployment))


def _save_at_exit(saver: ChainSaver, say: Say) -> None:
    try:
        saver.save()
    except ChainError as error:
        say(f"The chain will resume from its last save, as it could not be saved now: {error}")


def _free_port(port: int, remedy: str) -> int:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", port))
        except OSError as error:
            raise InputError(f"port {port}: {error.strerror}. {remedy}") from error
        return int(probe.getsockname()[1])


@contextmanager
def _node(home: Path, role: str, threads: int, variables: Mapping[str, str]) -> Iterator[Process]:
    environment = {**inherited_environment(), **variables, "ASSAY_HOME": str(home)}
    command = [*ASSAY_COMMAND, *_COMMANDS[role], "--threads", str(threads), "--bandwidth", str(_LOOPBACK_MBIT)]
    with (home / "log").open("a") as log, supervised(command, env=environment, stdout=log, stderr=log) as process:
        yield process


def _stop_together(processes: list[Process]) -> None:
    for process in processes:
        process.terminate()
    deadline = time.monotonic() + _NODE_GRACE_S
    for process in processes:
        with suppress(subprocess.TimeoutExpired):
            process.wait(max(deadline - time.monotonic(), 0))
