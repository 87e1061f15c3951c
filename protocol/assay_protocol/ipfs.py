"""A kubo node's API, with every read bounded in size and time."""

import re
import warnings
from typing import NewType, Protocol

import ipfshttpclient
import requests

from assay_protocol.errors import UnavailableError

Cid = NewType("Cid", str)

# kubo also takes paths and names here, and would resolve them over DNS for whoever wrote them.
_CID = re.compile(r"b[a-z2-7]{40,120}")
LEAST_BYTES_PER_SECOND = 1 << 18
_FAILURES = (ipfshttpclient.exceptions.Error, requests.RequestException)

# ipfshttpclient passes urllib3 an argument that it no longer needs, and users can do nothing about it.
warnings.filterwarnings("ignore", "The 'strict' parameter", FutureWarning)


class Blobs(Protocol):
    def add(self, data: bytes) -> Cid: ...

    def cat(self, cid: Cid, max_bytes: int) -> bytes:
        """Up to `max_bytes` of a file. It may be cut short, so the caller checks what it gets."""


class Ipfs:
    def __init__(self, multiaddress: str, patience_s: float = 20) -> None:
        try:
            self._client = ipfshttpclient.Client(multiaddress)
        except (*_FAILURES, ValueError) as error:
            raise UnavailableError(f"{multiaddress[:80]!r} is not the multiaddress of an IPFS API") from error
        self._patience_s = patience_s

    def add(self, data: bytes) -> Cid:
        try:
            return Cid(self._client.add_bytes(data, opts={"cid-version": 1}, timeout=self._timeout_s(len(data))))
        except _FAILURES as error:
            raise UnavailableError(f"IPFS did not take the data: {error}") from error

    def cat(self, cid: Cid, max_bytes: int) -> bytes:
        if not _CID.fullmatch(cid):
            raise UnavailableError(f"{cid[:80]!r} is not a version 1 CID in base 32")
        timeout_s = self._timeout_s(max_bytes)
        try:
            # A large file may take long, but one that nobody has should not.
            self._client.block.stat(cid, opts={"timeout": f"{self._patience_s:.1f}s"}, timeout=self._patience_s + 5)
            limits = {"length": max_bytes, "timeout": f"{timeout_s:.1f}s"}
            return bytes(self._client.cat(cid, opts=limits, timeout=timeout_s + 5))
        except _FAILURES as error:
            raise UnavailableError(f"IPFS could not fetch {cid}: {error}") from error

    def _timeout_s(self, size_bytes: int) -> float:
        return self._patience_s + size_bytes / LEAST_BYTES_PER_SECOND
