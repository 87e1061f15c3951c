"""Encrypts content under a job's key: XChaCha20-Poly1305, a chunk at a time, so that a large state is never copied.

The ciphertext is a 16-byte name, and then each chunk with its tag. The name is a keyed hash of the whole content, and
with a chunk's number it makes that chunk's nonce. So equal content keeps one CID, and nothing else repeats a nonce.
"""

import hmac
from collections.abc import Iterator, Sequence

from nacl import bindings
from nacl.exceptions import CryptoError

from assay_engine.errors import MalformedError
from assay_protocol.chunks import chunks_of

CHUNK_BYTES = 1 << 18
_NAME_BYTES, _TAG_BYTES = 16, bindings.crypto_aead_xchacha20poly1305_ietf_ABYTES


def encrypt(key: bytes, plain: Sequence[bytes | memoryview]) -> Iterator[bytes]:
    parts = [memoryview(each).cast("B") for each in plain if len(each)]
    hashed = hmac.new(_subkey(key, b"names"), digestmod="sha256")
    for part in parts:
        hashed.update(part)
    name, size_bytes, secret = hashed.digest()[:_NAME_BYTES], sum(map(len, parts)), _subkey(key, b"chunks")
    yield name
    for number, chunk in enumerate(chunks_of(parts, CHUNK_BYTES)):
        yield bindings.crypto_aead_xchacha20poly1305_ietf_encrypt(
            chunk, *_associated_data_and_nonce(name, number, size_bytes), secret
        )


def decrypt(key: bytes, ciphertext: memoryview) -> memoryview:
    name, body, secret = bytes(ciphertext[:_NAME_BYTES]), ciphertext[_NAME_BYTES:], _subkey(key, b"chunks")
    count, rest = divmod(len(body), CHUNK_BYTES + _TAG_BYTES)
    if rest < _TAG_BYTES:
        raise MalformedError("the encrypted data ends too early")
    plain = bytearray(count * CHUNK_BYTES + rest - _TAG_BYTES)
    for number in range(count + 1):
        chunk = bytes(body[number * (CHUNK_BYTES + _TAG_BYTES) :][: CHUNK_BYTES + _TAG_BYTES])
        try:
            decrypted = bindings.crypto_aead_xchacha20poly1305_ietf_decrypt(
                chunk, *_associated_data_and_nonce(name, number, len(plain)), secret
            )
        except CryptoError:
            raise MalformedError("the data is damaged, or is encrypted under another key") from None
        plain[number * CHUNK_BYTES : number * CHUNK_BYTES + len(decrypted)] = decrypted
    return memoryview(plain).toreadonly()


def encrypted_bytes(plain_bytes: int) -> int:
    return _NAME_BYTES + plain_bytes + _TAG_BYTES * (plain_bytes // CHUNK_BYTES + 1)


def _associated_data_and_nonce(name: bytes, number: int, size_bytes: int) -> tuple[bytes, bytes]:
    """Each chunk's tag covers the total size, so content cannot be cut short."""
    return size_bytes.to_bytes(8), name + number.to_bytes(8)


def _subkey(key: bytes, purpose: bytes) -> bytes:
    return hmac.digest(key, b"assay sealed " + purpose, "sha256")
