"""Calls a kubo node's API, with every read bounded in size and time."""

import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from time import monotonic
from typing import Any, NewType, Protocol

import ipfshttpclient
import requests

from assay_protocol.errors import UnavailableError

Cid = NewType("Cid", str)

LEAST_BYTES_PER_SECOND = 1 << 18
PIN_PREFIX = "assay/"

# kubo also takes paths and names here, and would resolve them over DNS for whoever wrote them.
_CID = re.compile(r"b[a-z2-7]{40,120}")
_FAILURES = (ipfshttpclient.exceptions.Error, requests.RequestException)
# Stated in full, so that the same bytes get the same CID whatever a kubo's own settings.
_LAYOUT = {
    "cid-version": 1,
    "hash": "sha2-256",
    "raw-leaves": "true",
    "trickle": "false",
    "max-file-links": 174,
    # A reader asks for ten blocks at a time, so small ones leave a distant link idle.
    "chunker": f"size-{1 << 20}",
}
_DIAL_S, _QUERY_S, _MAINTENANCE_S = 5, 10, 600
_PIN_WAITS_S = (_QUERY_S, 60, _MAINTENANCE_S)

# ipfshttpclient passes urllib3 an argument that it no longer needs, and users can do nothing about it.
warnings.filterwarnings("ignore", "The 'strict' parameter", FutureWarning)


class Blobs(Protocol):
    def add(self, data: bytes) -> Cid:
        """Adds a file, which garbage collection may remove until it is pinned."""

    def cat(self, cid: Cid, max_bytes: int) -> bytes:
        """Up to `max_bytes` of a file. It may be cut short, so the caller checks what it gets."""

    def pull(self, cid: Cid, max_bytes: int) -> int:
        """Fetches up to `max_bytes` of a file for a later `cat`, with none in memory. Returns how many came."""

    def pin(self, cid: Cid, name: str) -> bool:
        """Keeps and serves a file, if all of it is on this machine already.

        The CID must be one that `add` gave. A stranger's links could keep kubo busy for hours, with no way to stop it.
        """


class Ipfs:
    def __init__(self, multiaddress: str, patience_s: float = 20, label: str = "") -> None:
        """`label` marks this user's pins, on a kubo that others use too."""
        try:
            self._client = ipfshttpclient.Client(multiaddress)
        except (*_FAILURES, ValueError) as error:
            raise UnavailableError(f"{multiaddress[:80]!r} is not the multiaddress of an IPFS API") from error
        self._patience_s, self._prefix = patience_s, f"{PIN_PREFIX}{label}/"

    def add(self, data: bytes) -> Cid:
        options = {**_LAYOUT, "pin": "false"}
        try:
            return Cid(self._client.add_bytes(data, opts=options, timeout=self._timeout_s(len(data))))
        except _FAILURES as error:
            raise UnavailableError(f"IPFS did not take the data: {error}") from error

    def cat(self, cid: Cid, max_bytes: int) -> bytes:
        _check_cid(cid)
        timeout_s = self._timeout_s(max_bytes)
        try:
            # A large file may take long, but one that nobody has, or that stops coming, should not.
            self._client.block.stat(cid, opts={"timeout": f"{self._patience_s:.1f}s"}, timeout=self._patience_s + 5)
            limits = {"length": max_bytes, "timeout": f"{timeout_s:.1f}s"}
            return bytes(self._client.cat(cid, opts=limits, timeout=self._patience_s + 5))
        except _FAILURES as error:
            raise UnavailableError(f"IPFS could not fetch {cid}: {error}") from error

    def pull(self, cid: Cid, max_bytes: int) -> int:
        started, size_bytes = monotonic(), 0
        for chunk in self._chunks(cid, max_bytes):
            size_bytes += len(chunk)
            # By the bytes that have come, as a stranger can promise any size.
            if monotonic() > started + self._timeout_s(size_bytes):
                raise UnavailableError(f"{cid} is served at under {LEAST_BYTES_PER_SECOND:,} bytes a second")
        return size_bytes

    def _chunks(self, cid: Cid, max_bytes: int) -> Iterator[bytes]:
        _check_cid(cid)
        try:
            with self._client.cat(cid, opts={"length": max_bytes}, stream=True, timeout=self._patience_s) as chunks:
                yield from chunks
        except ipfshttpclient.exceptions.TimeoutError as error:
            raise UnavailableError(f"no peer sent any more of {cid} in {self._patience_s:g} s") from error
        except _FAILURES as error:
            raise UnavailableError(f"IPFS could not fetch {cid}: {error}") from error

    def pin(self, cid: Cid, name: str) -> bool:
        # `pin/add` fetches whatever is missing, even with `offline`. It also waits for a collection, which may take
        # blocks away meanwhile. So a slow one is begun again.
        for wait_s in _PIN_WAITS_S:
            if not self._is_here(cid):
                break
            with suppress(UnavailableError):
                name_and_limit = {"name": self._prefix + name, "timeout": f"{wait_s}s"}
                return bool(self._ask("pin/add", cid, wait_s=wait_s + 5, offline="true", **name_and_limit))
        return False

    def pins(self, is_own: bool = True) -> dict[str, Cid]:
        """The pinned CIDs by name: this user's, or else those of every Assay node that uses this kubo."""
        prefix = self._prefix if is_own else PIN_PREFIX
        (listing,) = self._ask("pin/ls", wait_s=_MAINTENANCE_S, type="recursive", names="true")
        named = ((each.get("Name", ""), Cid(cid)) for cid, each in (listing.get("Keys") or {}).items())
        return {name.rpartition("/")[2]: cid for name, cid in named if name.startswith(prefix)}

    def unpin(self, cid: Cid) -> None:
        self._ask("pin/rm", cid)

    def collect(self) -> None:
        """Deletes all that is not pinned."""
        self._ask("repo/gc", wait_s=_MAINTENANCE_S, silent="true")

    def peer_id(self) -> str:
        return str(self._ask("id")[0]["ID"])

    def addresses(self) -> list[str]:
        """This node's multiaddresses. Each ends in its peer id."""
        return list(self._ask("id")[0]["Addresses"] or ())

    def peers(self) -> set[str]:
        return {each["Peer"] for each in self._ask("swarm/peers")[0].get("Peers") or ()}

    def connect(self, multiaddress: str) -> None:
        """The caller has checked that the address may be dialled."""
        self._ask("swarm/connect", multiaddress, timeout=f"{_DIAL_S}s")

    def _is_here(self, cid: Cid) -> bool:
        # It reads one block at a time, and fails at a missing one. `refs` would hold all of the file in memory.
        with suppress(UnavailableError):
            self._ask("dag/stat", cid, wait_s=_MAINTENANCE_S, offline="true", progress="false")
            return True
        return False

    def _ask(self, command: str, *arguments: str, wait_s: float = _QUERY_S, **options: str) -> list[Any]:
        """Sends a raw API request, as ipfshttpclient's own methods for these commands predate this kubo."""
        try:
            return list(
                self._client._client.request(f"/{command}", arguments, opts=options, decoder="json", timeout=wait_s)
            )
        except _FAILURES as error:
            raise UnavailableError(f"IPFS failed at {command}: {error}") from error

    def _timeout_s(self, size_bytes: int) -> float:
        return self._patience_s + size_bytes / LEAST_BYTES_PER_SECOND


def _check_cid(cid: Cid) -> None:
    if not _CID.fullmatch(cid):
        raise UnavailableError(f"{cid[:80]!r} is not a version 1 CID in base 32")
