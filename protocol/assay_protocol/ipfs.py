"""Calls a kubo node's API, with every read bounded in size and time."""

import re
import warnings
from base64 import b32encode
from collections.abc import Iterator, Sequence
from hashlib import sha256
from time import monotonic
from typing import Any, NewType, Protocol

import ipfshttpclient
import requests

from assay_protocol.errors import UnavailableError

Cid = NewType("Cid", str)

LEAST_BYTES_PER_SECOND = 1 << 18
PIN_PREFIX = "assay/"
# A reader asks for ten blocks at a time, so small ones leave a distant link idle.
BLOCK_BYTES = 1 << 20
SHA256_MULTIHASH = b"\x12\x20"
_RAW_CID, _RAW_CID_TEXT = b"\x01\x55", "bafk"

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
    "chunker": f"size-{BLOCK_BYTES}",
}
_DIAL_S, _QUERY_S, _MAINTENANCE_S = 5, 10, 600
_CIDS_PER_REQUEST = 256
_LOOPBACK = "/ip4/127.", "/ip6/::1/"

# ipfshttpclient passes urllib3 an argument that it no longer needs, and users can do nothing about it.
warnings.filterwarnings("ignore", "The 'strict' parameter", FutureWarning)


class Blobs(Protocol):
    def add(self, data: bytes, name: str | None = None) -> Cid:
        """Adds a file. With a name it is pinned, so kept and served. Without, garbage collection may remove it.

        Nothing else pins, as a stranger's links could keep kubo busy for hours, with no way to stop it.
        """

    def cat(self, cid: Cid, max_bytes: int) -> bytes:
        """Up to `max_bytes` of a file. It may be cut short, so the caller checks what it gets."""

    def pull(self, cid: Cid, max_bytes: int) -> int:
        """Fetches up to `max_bytes` of a file for a later `cat`, with none in memory. Returns how many came."""

    def pinned(self, cids: Sequence[Cid]) -> dict[str, Cid]:
        """Those of these files that are pinned, by name. It may list others too."""


class Ipfs:
    def __init__(self, multiaddress: str, patience_s: float = 20, label: str = "") -> None:
        """`label` marks this user's pins, on a kubo that others use too."""
        try:
            self._client = ipfshttpclient.Client(multiaddress)
        except (*_FAILURES, ValueError) as error:
            raise UnavailableError(f"{multiaddress[:80]!r} is not the multiaddress of an IPFS API") from error
        if multiaddress.startswith(_LOOPBACK):
            # No proxy should get this machine's own requests, and looking for one is a third of a small one's cost.
            self._client._client._session_props["trust_env"] = False
        self._patience_s, self._prefix = patience_s, f"{PIN_PREFIX}{label}/"

    def add(self, data: bytes, name: str | None = None) -> Cid:
        pin = {"pin": "false"} if name is None else {"pin": "true", "pin-name": self._prefix + name}
        # A pin waits for a collection to end.
        timeout_s = self._timeout_s(len(data)) + (0 if name is None else _MAINTENANCE_S)
        body, headers = ipfshttpclient.multipart.stream_bytes(data, chunk_size=BLOCK_BYTES)
        try:
            (added,) = self._client._client.request(
                "/add", opts=_LAYOUT | pin, data=body, headers=headers, decoder="json", timeout=timeout_s
            )
            return Cid(added["Hash"])
        except _FAILURES as error:
            raise UnavailableError(f"IPFS did not take the data: {error}") from error

    def cat(self, cid: Cid, max_bytes: int) -> bytes:
        _check_cid(cid)
        is_one_block = cid.startswith(_RAW_CID_TEXT)
        timeout_s = self._patience_s if is_one_block else self._timeout_s(max_bytes)
        try:
            if not is_one_block:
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

    def has_end_of(self, cid: Cid, size_bytes: int) -> bool:
        """Whether a file's last byte is on this machine already, as it is once the file has been fetched."""
        _check_cid(cid)
        try:
            last = {"offset": size_bytes - 1, "length": 1, "offline": "true", "timeout": f"{_QUERY_S}s"}
            return bool(self._client.cat(cid, opts=last, timeout=_QUERY_S + 5))
        except _FAILURES:
            return False

    def pinned(self, cids: Sequence[Cid]) -> dict[str, Cid]:
        try:
            return self._list_pins(PIN_PREFIX, *cids)
        except UnavailableError:
            # kubo lists none of them if one is not pinned.
            return self.pins(is_own=False)

    def pins(self, is_own: bool = True) -> dict[str, Cid]:
        """The pinned CIDs by name: this user's, or else those of every Assay node that uses this kubo."""
        return self._list_pins(self._prefix if is_own else PIN_PREFIX)

    def unpin(self, *cids: Cid) -> None:
        for start in range(0, len(cids), _CIDS_PER_REQUEST):
            self._ask("pin/rm", *cids[start : start + _CIDS_PER_REQUEST], wait_s=_MAINTENANCE_S)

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

    def _list_pins(self, prefix: str, *cids: Cid) -> dict[str, Cid]:
        (listing,) = self._ask("pin/ls", *cids, wait_s=_MAINTENANCE_S, type="recursive", names="true")
        named = ((each.get("Name", ""), Cid(cid)) for cid, each in (listing.get("Keys") or {}).items())
        return {name.rpartition("/")[2]: cid for name, cid in named if name.startswith(prefix)}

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


def block_cid(data: bytes) -> Cid:
    """The CID that `add` gives a file of at most `BLOCK_BYTES`."""
    return Cid("b" + b32encode(_RAW_CID + SHA256_MULTIHASH + sha256(data).digest()).decode().lower().rstrip("="))


def _check_cid(cid: Cid) -> None:
    if not _CID.fullmatch(cid):
        raise UnavailableError(f"{cid[:80]!r} is not a version 1 CID in base 32")
