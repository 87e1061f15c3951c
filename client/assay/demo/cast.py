"""The demo's accounts, and the processes behind those that work."""

import subprocess
import sys
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import psutil
from eth_account.signers.local import LocalAccount

from assay.demo.node import Orders
from assay.home import compile_cache
from assay.localnet.network import Localnet
from assay_engine.errors import AssayError
from assay_node.processes import supervised
from assay_node.worker import WorkerSettings
from assay_protocol.chain import Call
from assay_protocol.statements import Address


class DemoError(AssayError):
    """A part of the demo's network that stopped."""


@dataclass
class Member:
    name: str
    role: Literal["builder", "solver", "verifier"]
    is_honest: bool
    account: LocalAccount
    funds: int
    """What it started with."""

    @property
    def address(self) -> Address:
        return Address(self.account.address)


class Cast:
    def __init__(self, network: Localnet, folder: Path, stack: ExitStack) -> None:
        self._network, self._folder, self._stack = network, folder, stack
        self._deployment = folder / "deployment.json"
        self._deployment.write_text(network.chain.deployment.model_dump_json())
        self.members: list[Member] = []
        self._processes = dict(network.servers)

    def add(
        self, name: str, role: Literal["builder", "solver", "verifier"], funds: int, is_honest: bool = True
    ) -> Member:
        self.members.append(Member(name, role, is_honest, self._network.account(funds), funds))
        return self.members[-1]

    def stake(self, member: Member, amount: int) -> None:
        self._network.chain.send(member.account, Call("Vault", "stake", (amount,)))

    def start(self, member: Member, worker: tuple[str, ...]) -> None:
        """Each node has a store of its own, so all that it gets from another passes through IPFS."""
        assert member.role != "builder"
        network, command = self._network, [sys.executable, "-P", "-m", "assay.demo.node"]
        process = self._stack.enter_context(supervised(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL))
        self._processes[member.name], pipe = process, process.stdin
        settings = WorkerSettings(
            folder=self._folder / member.address,
            cache=compile_cache().folder,
            ipfs_address=network.ipfs_address,
            memory_bytes=psutil.virtual_memory().total,
        )
        orders = Orders(
            name=member.name,
            role=member.role,
            key=member.account.key.hex(),
            rpc_url=network.rpc_url,
            deployment=self._deployment,
            worker=worker,
            settings=settings,
        )
        assert pipe is not None
        pipe.write(orders.model_dump_json().encode() + b"\n")
        pipe.flush()

    def check_alive(self) -> None:
        for name, process in self._processes.items():
            if process.poll() is not None:
                raise DemoError(f"{name} stopped with status {process.returncode}")

    def net(self, member: Member) -> int:
        """The change in its tokens, wherever they are held."""
        chain, who = self._network.chain, (member.address,)
        free, locked, exiting, _ = chain.read(Call("Vault", "stakes", who))
        held = chain.read(Call("Token", "balanceOf", who)) + chain.read(Call("Vault", "credits", who))
        return int(held + free + locked + exiting - member.funds)
