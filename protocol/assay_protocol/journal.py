"""Caches finalised events on disk, so that a restart reads only what is new. Any failure counts as a miss.

The file is a line with the format's version, a record of the last final block, a SHA-256 digest, and compressed JSON.
While no event becomes final, only that record is written, in place. It has a digest of its own, which covers the other.
"""

import json
import logging
import os
import stat
import struct
import time
import zlib
from contextlib import suppress
from dataclasses import fields
from hashlib import sha256
from pathlib import Path
from typing import Any

from assay_protocol.atomic_files import remove_abandoned, write_atomically
from assay_protocol.chain_types import Block, Event
from assay_protocol.claims import Address
from assay_protocol.deployment import Deployment
from assay_protocol.peer_addresses import Contact
from assay_protocol.reorg_history import Final
from assay_protocol.snapshot import Accounts

MAGIC = b"assay journal 1\n"
_BLOCK = struct.Struct(">Q32sQ")
_RECORD_BYTES = _BLOCK.size + 32
_RETRY_S = 60.0
# A journal that is slow to write is written less often, so that it takes at most this share of a node's time.
_QUICK_S, _TIME_SHARE = 0.25, 0.02
_RECORDS: dict[str, Any] = {each.__name__: each for each in (Final, Block, Event, Accounts, Contact)}

log = logging.getLogger(__name__)


class Journal:
    def __init__(self, path: Path, deployment: Deployment, forgets: bool, owner: Address | None = None) -> None:
        self._path = path
        contracts = sorted((name, each.address, each.abi) for name, each in deployment.contracts.items())
        layout = [[each.name for each in fields(record)] for record in _RECORDS.values()]
        # What was forgotten for one owner may hold another's stake.
        identity = [deployment.chain_id, deployment.first_block, contracts, forgets, owner, layout]
        self._identity = json.dumps(identity, sort_keys=True).encode()
        self._saved: tuple[Final, int] | None = None
        self._block: Block | None = None
        self._digest, self._next_save_at = b"", float("-inf")

    def load(self) -> Final | None:
        try:
            data = self._read()
            record, rest = data[len(MAGIC) :][:_RECORD_BYTES], data[len(MAGIC) + _RECORD_BYTES :]
            digest, body = rest[:32], rest[32:]
            if not data.startswith(MAGIC) or sha256(self._identity + body).digest() != digest:
                raise ValueError("it is damaged, or of another format or deployment")
            final: Final = json.loads(zlib.decompress(body), object_hook=_decoded)
        except FileNotFoundError:
            return None
        except (OSError, ValueError, TypeError, LookupError, zlib.error) as error:
            log.warning("the chain will be read afresh, as %s cannot be used: %s", self._path, error)
            return None
        self._digest, later = digest, Block(*_BLOCK.unpack_from(record))
        if record == self._record(later):
            final.block = later
        self._saved, self._block = (final, 0), final.block
        return final

    def save(self, final: Final, revision: int) -> None:
        is_same = self._saved is not None and self._saved[0] is final and self._saved[1] == revision
        began = time.monotonic()
        if (is_same and self._block == final.block) or began < self._next_save_at:
            return
        try:
            if not (is_same and self._advance(final.block)):
                self._write(final)
        except OSError as error:
            log.warning("a restart will be slower, as %s cannot be written: %s", self._path, error)
            self._next_save_at = began + _RETRY_S
            return
        self._saved, self._block = (final, revision), final.block
        if (took_s := time.monotonic() - began) > _QUICK_S:
            self._next_save_at = began + took_s / _TIME_SHARE

    def _read(self) -> bytes:
        with os.fdopen(os.open(self._path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            status = os.fstat(file.fileno())
            is_private = not status.st_mode & 0o022 and os.geteuid() in (status.st_uid, 0)
            if not stat.S_ISREG(status.st_mode) or not is_private:
                raise ValueError("it is not a file that only this user can write")
            return file.read()

    def _advance(self, block: Block) -> bool:
        """Overwrites the record of the last block. Returns False if the file is no longer the one that was written."""
        with suppress(FileNotFoundError), self._path.open("r+b", buffering=0) as file:
            if os.pread(file.fileno(), 32, len(MAGIC) + _RECORD_BYTES) == self._digest:
                return os.pwrite(file.fileno(), self._record(block), len(MAGIC)) == _RECORD_BYTES
        return False

    def _write(self, final: Final) -> None:
        body = zlib.compress(json.dumps(_encoded(final), separators=(",", ":")).encode(), 1)
        self._saved, self._digest = None, sha256(self._identity + body).digest()
        self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
        remove_abandoned(self._path.parent)
        write_atomically(self._path, [MAGIC, self._record(final.block), self._digest, body])

    def _record(self, block: Block) -> bytes:
        packed = _BLOCK.pack(block.number, block.hash, block.time)
        return packed + sha256(self._digest + packed).digest()


def _encoded(value: Any) -> Any:
    """Whatever JSON lacks becomes an object whose one key names its kind."""
    if isinstance(value, int | str):
        return value
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if (kind := type(value).__name__) in _RECORDS:
        parts = [getattr(value, each.name) for each in fields(value)]
    elif isinstance(value, dict):
        parts = [each for pair in value.items() for each in pair]
    else:
        parts = value
    return {kind: [_encoded(each) for each in parts]}


def _decoded(found: dict[str, Any]) -> Any:
    ((kind, parts),) = found.items()
    if kind == "bytes":
        return bytes.fromhex(parts)
    if kind == "dict":
        return dict(zip(parts[::2], parts[1::2], strict=True))
    return _RECORDS[kind](*parts) if kind in _RECORDS else {"tuple": tuple, "list": list, "set": set}[kind](parts)
