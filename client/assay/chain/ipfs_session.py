"""Opens a client's IPFS session: a kubo, a store, and connections to the peers that hold a job's data."""

import re
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from ipaddress import ip_address
from itertools import islice
from pathlib import Path

from filelock import FileLock, Timeout

from assay.chain.indexer import Indexer
from assay.chain.toolchain.install import provision
from assay.util.errors import InputError
from assay.util.secret_files import write_private
from assay_node.keeper import holders_of
from assay_node.kubo import Kubo, PortSettings, blocks_folder
from assay_node.service.kubo_connections import KuboConnections
from assay_node.service.peers import MAX_PEERS, peers_among
from assay_protocol.claims import Address
from assay_protocol.contract_records import NOBODY, Job
from assay_protocol.errors import UnavailableError
from assay_protocol.ipfs import Ipfs
from assay_protocol.keeping import PLACES
from assay_protocol.peer_addresses import Contact, HostPort, is_dialable
from assay_protocol.polling import attempts
from assay_protocol.store import Store

_START_S, _PREVIEW_S = 120, 10
_PREVIEWS_BYTES = 1 << 29
_HOST_PORT = re.compile(r"(?:([0-9.]{7,15})|\[([0-9a-fA-F:.]{2,45})\])(?::([0-9]{1,5}))?")
# Gossip takes the port after it.
_LAST_PORT = 65534
_IPFS_PORT = 4001


@dataclass(frozen=True)
class IpfsSettings:
    ipfs: str | None = None
    """The API of a kubo that is running. Without one, the session runs its own for as long as it is open."""
    listen: str | None = None
    announce: str | None = None
    allows_private: bool = False


class IpfsSession:
    def __init__(self, folder: Path, settings: IpfsSettings, stack: ExitStack) -> None:
        self.folder, self._allows_private, self.is_embedded = folder, settings.allows_private, settings.ipfs is None
        exposure = parse_exposure(settings.listen, settings.announce, settings.allows_private, settings.ipfs)
        self._exposure = _with_fixed_port(exposure)
        self._kubo: Kubo | None = None
        self.ipfs = Ipfs(api := settings.ipfs or self._embedded(stack), label="builder")
        try:
            self._peer_id = self.ipfs.peer_id()
        except UnavailableError as error:
            raise InputError(f"IPFS does not answer ({error}). Start your kubo, or correct --ipfs") from error
        kubo_blocks = blocks_folder(folder / "ipfs") if self.is_embedded else None
        self.store = Store(folder / "store", self.ipfs, kubo_blocks=kubo_blocks)
        self._links = KuboConnections(self.ipfs, lambda: None)
        self.previews = Store(folder / "glances", Ipfs(api, _PREVIEW_S, "glances"), _PREVIEWS_BYTES, catalogues=4)
        """A bounded store for what is only displayed, as strangers can supply any amount of that."""
        stack.callback(self._links.close)

    @property
    def address(self) -> str | None:
        """Where nodes can dial it."""
        if outside := self._exposure.announce:
            return f"{outside.multiaddress}/p2p/{self._peer_id}"
        return next((each for each in self.ipfs.addresses() if is_dialable(each, self._allows_private)), None)

    def connect(self, indexer: Indexer, jobs: Iterable[Job]) -> None:
        """Dials the jobs' peers, the likeliest holders first. It does not wait, as a fetch asks any peer that comes."""
        parties = []
        for job in jobs:
            totals = indexer.accounting.jobs[job.id]
            solvers = list(reversed(job.workers))
            verifiers = [(each, NOBODY) for each in totals.verifiers][: MAX_PEERS // 2]
            parties += [
                *islice(holders_of(job), PLACES),
                (job.builder, job.builder),
                *solvers[:1],
                *verifiers,
                *solvers,
            ]
        self.dial(parties, indexer.state.accounts.contacts)

    def dial(
        self, parties: Iterable[tuple[Address, Address]], contacts: Mapping[Address, Mapping[Address, Contact]]
    ) -> None:
        """Dials the first few parties. Each is an owner, and its worker if that is known."""
        peers = peers_among(parties, contacts, self._allows_private)
        self._links.want([each for each in dict.fromkeys(peers) if each.id != self._peer_id][:MAX_PEERS])
        if self._kubo:
            self._kubo.restart_if_ended()

    def _embedded(self, stack: ExitStack) -> str:
        """Returns the embedded kubo's API. One process of a home runs that kubo, and the others share it."""
        folder = self.folder / "ipfs"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock, api = FileLock(folder / "lock", 0, thread_local=False), folder / "api"
        for _ in attempts(_START_S, interval_s=0.1):
            with suppress(Timeout):
                stack.enter_context(lock)
                api.unlink(missing_ok=True)
                self._kubo = Kubo(provision().ipfs, folder, self._remembered(folder / "ports"))
                stack.callback(self._kubo.close)
                stack.callback(api.unlink, missing_ok=True)
                write_private(api, self._kubo.address)
                return self._kubo.address
            if self._exposure.listen and _as_text(self._exposure) != _read(folder / "ports"):
                raise InputError("another command of this home runs its IPFS node at another address. Stop that first")
            if address := _read(api):
                return address
        raise InputError(f"{folder}: another command holds it, and its IPFS node has not started. Stop that command")

    def _remembered(self, path: Path) -> PortSettings:
        """Saves or restores the ports. The chain has a job's address, so later commands must serve at the same one."""
        if self._exposure.listen:
            write_private(path, _as_text(self._exposure))
        elif saved := _read(path):
            listen, announce, private = saved.split("\n")
            self._exposure = parse_exposure(listen, announce or None, bool(private) or self._allows_private, None)
        return self._exposure


def _with_fixed_port(exposure: PortSettings) -> PortSettings:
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


def _as_text(exposure: PortSettings) -> str:
    return f"{exposure.listen}\n{exposure.announce or ''}\n{'private' if exposure.allows_private else ''}"


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except FileNotFoundError:
        return ""


def parse_exposure(listen: str | None, announce: str | None, allows_private: bool, ipfs: str | None) -> PortSettings:
    inside = _parse_host_port("--listen", listen, _IPFS_PORT) if listen else None
    public = _parse_host_port("--announce", announce, 0 if inside else _IPFS_PORT) if announce else None
    if inside is None and public and not ipfs:
        raise InputError("--announce: nothing would be listening there. Give --listen too")
    if inside and ipfs and not (public and public.port):
        raise InputError("--ipfs: your kubo has its own ports. Give its public one with --announce IP:PORT")
    if (outside := public or inside) and (outside.host.is_unspecified or not (outside.is_public or allows_private)):
        remedy = "Give this machine's public address with --announce, or --allow-private on a private network"
        raise InputError(f"strangers would not dial {outside.host}. {remedy}")
    if ipfs:
        try:
            Ipfs(ipfs)
        except UnavailableError as error:
            raise InputError(f"--ipfs: {error}. Write it as /ip4/127.0.0.1/tcp/5001") from error
    return PortSettings(inside, public, allows_private)


def _parse_host_port(option: str, text: str, default_port: int) -> HostPort:
    found = _HOST_PORT.fullmatch(text.strip())
    try:
        if found and int(found[3] or 0) <= _LAST_PORT:
            return HostPort(ip_address(found[1] or found[2]), int(found[3] or default_port))
    except ValueError:
        pass
    raise InputError(
        f"{option}: {text[:60]!r} is not a numeric address. Write it as 192.0.2.7:4001 or [2001:db8::7]:4001"
    )
