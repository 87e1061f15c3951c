"""A builder's or an onlooker's place on IPFS: a kubo, a store, and connections to those who hold a job's data."""

import time
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock, Timeout

from assay.chain.indexer import Indexer
from assay.chain.toolchain.install import provision
from assay.util.errors import InputError
from assay.util.secret_files import write_private
from assay.util.units import parse_exposure
from assay_node.kubo import Exposure, Kubo
from assay_node.service.kubo_connections import KuboConnections
from assay_node.service.peers import MAX_PEERS, peers_among
from assay_protocol.contract_records import NOBODY, Job
from assay_protocol.errors import UnavailableError
from assay_protocol.ipfs import Ipfs
from assay_protocol.peer_addresses import is_dialable
from assay_protocol.store import Store

_START_S, _GLANCE_S = 120, 10
_GLANCES_BYTES = 1 << 29


@dataclass(frozen=True)
class JobAccess:
    ipfs: str | None = None
    """The API of a kubo that is running. Without one, the depot runs its own for as long as it is open."""
    listen: str | None = None
    announce: str | None = None
    allows_private: bool = False


class IpfsSession:
    def __init__(self, folder: Path, access: JobAccess, stack: ExitStack) -> None:
        self.folder, self._allows_private, self.is_embedded = folder, access.allows_private, access.ipfs is None
        self._exposure = _fixed(parse_exposure(access.listen, access.announce, access.allows_private, access.ipfs))
        self._kubo: Kubo | None = None
        self.ipfs = Ipfs(api := access.ipfs or self._embedded(stack), label="builder")
        try:
            self._peer_id = self.ipfs.peer_id()
        except UnavailableError as error:
            raise InputError(f"IPFS does not answer ({error}). Start your kubo, or correct --ipfs") from error
        self.store, self._links = Store(folder / "store", self.ipfs), KuboConnections(self.ipfs, lambda: None)
        self.glances = Store(folder / "glances", Ipfs(api, _GLANCE_S, "glances"), _GLANCES_BYTES, catalogues=4)
        """For what is only looked at, which strangers supply without end."""
        stack.callback(self._links.close)

    @property
    def address(self) -> str | None:
        """Where nodes can dial it."""
        if outside := self._exposure.announce:
            return f"{outside.multiaddress}/p2p/{self._peer_id}"
        return next((each for each in self.ipfs.addresses() if is_dialable(each, self._allows_private)), None)

    def connect(self, indexer: Indexer, jobs: Iterable[Job]) -> None:
        """It does not wait, as a fetch asks each peer that comes. The latest solvers hold the result."""
        parties = []
        for job in jobs:
            book = indexer.books.jobs[job.id]
            solvers = dict.fromkeys((each.solver, each.worker) for each in reversed(book.attempts))
            verifiers = [(each, NOBODY) for each in book.verifiers][: MAX_PEERS // 2]
            parties += [(job.builder, job.builder), *list(solvers)[:1], *verifiers, *solvers]
        peers = peers_among(parties, indexer.state.accounts.contacts, self._allows_private)
        self._links.want([each for each in dict.fromkeys(peers) if each.id != self._peer_id][:MAX_PEERS])
        if self._kubo:
            self._kubo.tend()

    def _embedded(self, stack: ExitStack) -> str:
        """One process runs it, and any other of this home uses that one's."""
        folder = self.folder / "ipfs"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock, api, deadline = (
            FileLock(folder / "lock", 0, thread_local=False),
            folder / "api",
            time.monotonic() + _START_S,
        )
        while time.monotonic() < deadline:
            with suppress(Timeout):
                stack.enter_context(lock)
                api.unlink(missing_ok=True)
                self._kubo = Kubo(provision().ipfs, folder, self._remembered(folder / "ports"))
                stack.callback(self._kubo.close)
                stack.callback(api.unlink, missing_ok=True)
                write_private(api, self._kubo.address)
                return self._kubo.address
            if self._exposure.listen and _noted(self._exposure) != _read(folder / "ports"):
                raise InputError("another command of this home runs its IPFS node at another address. Stop that first")
            if address := _read(api):
                return address
            time.sleep(0.1)
        raise InputError(f"{folder}: another command holds it, and its IPFS node has not started. Stop that command")

    def _remembered(self, path: Path) -> Exposure:
        """The chain has the address that a job was posted with, so later commands must serve at that one."""
        if self._exposure.listen:
            write_private(path, _noted(self._exposure))
        elif noted := _read(path):
            listen, announce, private = noted.split("\n")
            self._exposure = parse_exposure(listen, announce or None, bool(private) or self._allows_private, None)
        return self._exposure


def _fixed(exposure: Exposure) -> Exposure:
    listen, announce = exposure.listen, exposure.announce
    if listen and not listen.port:
        raise InputError(
            "--listen: the chain records a job's address, so its port cannot change. Give one that is not 0"
        )
    return (
        replace(exposure, announce=announce._replace(port=announce.port or listen.port))
        if listen and announce
        else exposure
    )


def _noted(exposure: Exposure) -> str:
    return f"{exposure.listen}\n{exposure.announce or ''}\n{'private' * exposure.allows_private}"


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except FileNotFoundError:
        return ""
