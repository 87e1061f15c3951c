"""Makes the demo's accounts, and starts a process for each of its nodes."""

import json
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import psutil
from eth_account.signers.local import LocalAccount

from assay.chain.connect import deployment_text
from assay.devnet.demo.node import NodeArguments
from assay.devnet.local_network import Localnet
from assay.util.home import compile_cache
from assay_engine.errors import AssayError
from assay_node.daemon import IdleState
from assay_node.processes import supervised
from assay_node.worker_main import WorkerSettings
from assay_protocol.claims import Address

Role = Literal["builder", "solver", "verifier", "whistleblower"]

# All data is on the one kubo, so whatever is not found at once is nowhere.
IPFS_PATIENCE_S = 4


class DemoError(AssayError):
    """The demo's job stalled, or one of its processes stopped."""


@dataclass
class Participant:
    name: str
    role: Role
    is_honest: bool
    account: LocalAccount
    funds: int
    """The tokens that it started with."""

    @property
    def address(self) -> Address:
        return Address(self.account.address)


class Participants:
    def __init__(self, network: Localnet, folder: Path, stack: ExitStack) -> None:
        self._network, self._folder, self._stack = network, folder, stack
        self._deployment = folder / "deployment.json"
        self._deployment.write_text(deployment_text(network.chain.deployment))
        self.members: list[Participant] = []
        self.names: dict[Address, str] = {}
        self._processes = dict(network.servers)
        self._idle_files: list[Path] = []

    def add(self, name: str, role: Role, funds: int, is_honest: bool = True) -> Participant:
        self.members.append(Participant(name, role, is_honest, self._network.account(funds), funds))
        self.names[self.members[-1].address] = name
        return self.members[-1]

    def start(
        self, member: Participant, behaviour: str, worker_arguments: tuple[str, ...] = (), poll_s: float = 0.15
    ) -> None:
        """Starts a node. It has a store of its own, so all that it gets from another passes through IPFS.

        A node with a stake signs with a worker's key, which holds no tokens and cannot withdraw.
        """
        key = member.account
        if member.role != "whistleblower":
            key = self._network.authorise(member.account, self._network.account(0))
        self._idle_files.append(self._folder / f"{member.address}.idle")
        network, command = self._network, [sys.executable, "-P", "-m", "assay.devnet.demo.node"]
        process = self._stack.enter_context(supervised(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL))
        self._processes[member.name], pipe = process, process.stdin
        settings = WorkerSettings(
            folder=self._folder / member.address,
            cache=compile_cache().folder,
            ipfs_address=network.ipfs_address,
            memory_bytes=psutil.virtual_memory().total,
            ipfs_patience_s=IPFS_PATIENCE_S,
        )
        arguments = NodeArguments(
            name=member.name,
            behaviour=behaviour,
            worker_arguments=worker_arguments,
            key=key.key.hex(),
            owner=member.address,
            rpc_url=network.rpc_url,
            deployment=self._deployment,
            settings=settings,
            poll_s=poll_s,
            idle_file=self._idle_files[-1],
        )
        assert pipe is not None
        pipe.write(arguments.model_dump_json().encode() + b"\n")
        pipe.flush()

    def check_alive(self) -> None:
        for name, process in self._processes.items():
            if process.poll() is not None:
                raise DemoError(f"{name} stopped with status {process.returncode}")

    def idle_states(self) -> list[IdleState] | None:
        """Returns what each node is waiting for, or None unless all of them are idle."""
        reports = [json.loads(each.read_text()) if each.exists() else None for each in self._idle_files]
        return [IdleState(*each) for each in reports if each] if all(reports) else None

    def net(self, member: Participant) -> int:
        return self._network.worth(member.address) - member.funds
