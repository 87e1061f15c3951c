"""The one passage between plain bytes, which roots cover, and the bytes on disk and on IPFS.

Stored bytes start with `ASSAY`, a format version and a transform. The only transform so far is none.
"""

from assay_engine.errors import MalformedError

_MAGIC, _VERSION, _PLAIN = b"ASSAY", 1, 0
_HEADER = _MAGIC + bytes([_VERSION, _PLAIN])


def pack(plain: bytes) -> bytes:
    return _HEADER + plain


def unpack(stored: bytes) -> bytes:
    if len(stored) < len(_HEADER) or not stored.startswith(_MAGIC):
        raise MalformedError("the data was not written by Assay")
    version, transform = stored[len(_MAGIC) : len(_HEADER)]
    if (version, transform) != (_VERSION, _PLAIN):
        raise MalformedError(f"the data has format {version} and transform {transform}, which need a later Assay")
    return stored[len(_HEADER) :]


def max_stored_bytes(plain_bytes: int) -> int:
    return len(_HEADER) + plain_bytes
