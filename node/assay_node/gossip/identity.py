"""Derives a node's libp2p identity from the Ed25519 key that signs its messages. The chain ties it to a worker."""

from nacl.signing import SigningKey

KEY_BYTES = 32

# An identity multihash of libp2p's record of an Ed25519 key, up to the key itself.
_PEER_ID_PREFIX = bytes.fromhex("002408011220")


def public_key(seed: bytes) -> bytes:
    return bytes(SigningKey(seed).verify_key)


def peer_id_of(key: bytes) -> bytes:
    return _PEER_ID_PREFIX + key


def key_of(peer_id: bytes) -> bytes | None:
    """Returns None for a peer with another kind of key."""
    key = peer_id[-KEY_BYTES:]
    return key if peer_id == peer_id_of(key) else None
