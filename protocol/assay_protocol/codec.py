"""The one passage between plain bytes, which roots cover, and the bytes on disk and on IPFS.

Stored bytes start with `ASSAY`, a format version and a transform. The only transform so far is none.
"""

from collections.abc import Iterable
from typing import TypeAlias

from assay_engine.errors import MalformedError

_MAGIC, _VERSION, _PLAIN = b"ASSAY", 1, 0
_HEADER = _MAGIC + bytes([_VERSION, _PLAIN])


Parts: TypeAlias = Iterable[bytes | memoryview]


def pack(plain: bytes) -> bytes:
    return b"".join(pack_parts([plain]))


def pack_parts(plain: Parts) -> Parts:
    """A model's state is never copied just to be stored."""
    return [_HEADER, *plain]


def unpack(stored: bytes) -> bytes:
    return bytes(view(stored))


def view(stored: bytes) -> memoryview:
    if len(stored) < len(_HEADER) or not stored.startswith(_MAGIC):
        raise MalformedError("the data was not written by Assay")
    version, transform = stored[len(_MAGIC) : len(_HEADER)]
    if (version, transform) != (_VERSION, _PLAIN):
        raise MalformedError(f"the data has format {version} and transform {transform}, which need a later Assay")
    return memoryview(stored)[len(_HEADER) :]


def max_stored_bytes(plain_bytes: int) -> int:
    return len(_HEADER) + plain_bytes
