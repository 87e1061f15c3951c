"""Converts between plain bytes, which roots cover, and the bytes that are stored on disk and on IPFS.

Stored bytes start with `ASSAY`, a format version and a transform: none, or encrypted under a private job's key.
"""

from collections.abc import Iterable
from itertools import chain
from typing import TypeAlias

from assay_engine.errors import MalformedError
from assay_protocol import cipher

_MAGIC, _VERSION, _PLAIN, _ENCRYPTED = b"ASSAY", 1, 0, 1
_HEADER_BYTES = len(_MAGIC) + 2


Parts: TypeAlias = Iterable[bytes | memoryview]


def pack(plain: bytes, key: bytes | None = None) -> bytes:
    return b"".join(pack_parts([plain], key))


def pack_parts(plain: Parts, key: bytes | None = None) -> Parts:
    """As `pack`, in parts, so that a model's state is never copied just to be stored."""
    if key is None:
        return [_MAGIC + bytes([_VERSION, _PLAIN]), *plain]
    return chain([_MAGIC + bytes([_VERSION, _ENCRYPTED])], cipher.encrypt(key, list(plain)))


def unpack(stored: bytes, key: bytes | None = None) -> bytes:
    return bytes(view(stored, key))


def view(stored: bytes, key: bytes | None = None) -> memoryview:
    """Unpacks without a copy. With a key it refuses plain data, so that no private job passes any on in the clear."""
    if len(stored) < _HEADER_BYTES or not stored.startswith(_MAGIC):
        raise MalformedError("the data was not written by Assay")
    version, transform = stored[len(_MAGIC) : _HEADER_BYTES]
    if version != _VERSION or transform not in (_PLAIN, _ENCRYPTED):
        raise MalformedError(f"the data has format {version} and transform {transform}, which need a later Assay")
    if (transform == _PLAIN) != (key is None):
        raise MalformedError("the data is encrypted" if key is None else "the data of a private job is not encrypted")
    content = memoryview(stored)[_HEADER_BYTES:]
    return content if key is None else cipher.decrypt(key, content)


def max_stored_bytes(plain_bytes: int, key: bytes | None = None) -> int:
    return _HEADER_BYTES + (plain_bytes if key is None else cipher.encrypted_bytes(plain_bytes))
