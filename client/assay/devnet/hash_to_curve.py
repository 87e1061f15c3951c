"""Hashes a message to BN254's G1 by RFC 9380, with Keccak-256 and the Shallue-van de Woestijne map.

py_ecc has the curve and the expansion of the message, but maps only to BLS12-381.
"""

from typing import Any, NamedTuple, cast

from eth_utils.crypto import keccak
from py_ecc import optimized_bn128 as bn254
from py_ecc.bls.hash import expand_message_xmd
from py_ecc.fields import optimized_bn128_FQ
from py_ecc.typing import Optimized_Point3D

Point = Optimized_Point3D[optimized_bn128_FQ]

_P = bn254.field_modulus
_ELEMENT_BYTES = 48


class _Keccak(NamedTuple):
    """As much of hashlib's interface as py_ecc uses."""

    data: bytes = b""
    digest_size: int = 32
    block_size: int = 136

    def digest(self) -> bytes:
        return keccak(self.data)


def _square_root(value: int, parity: int) -> int | None:
    root = pow(value, (_P + 1) // 4, _P)
    if (root * root - value) % _P:
        return None
    return root if root % 2 == parity else _P - root


# The map's constants, for Z = 1 on the curve y^2 = x^3 + 3.
_C1, _C2, _C3, _C4 = 4, -pow(2, -1, _P), cast(int, _square_root(-12, 0)), -16 * pow(3, -1, _P)


def hash_to_curve(message: bytes, domain: bytes) -> Point:
    uniform = expand_message_xmd(message, domain, 2 * _ELEMENT_BYTES, cast(Any, _Keccak))
    first, second = (int.from_bytes(half) % _P for half in (uniform[:_ELEMENT_BYTES], uniform[_ELEMENT_BYTES:]))
    return bn254.add(_map_to_curve(first), _map_to_curve(second))


def _map_to_curve(u: int) -> Point:
    above, below = 1 + _C1 * u * u, 1 - _C1 * u * u
    inverse = pow(above * below, -1, _P)
    offset = u * below * inverse * _C3
    for x in (_C2 - offset, _C2 + offset, 1 + _C4 * (above * above * inverse) ** 2):
        if (y := _square_root(pow(x, 3, _P) + 3, u % 2)) is not None:
            return bn254.FQ(x), bn254.FQ(y), bn254.FQ.one()
    raise AssertionError("one of the map's three candidates is always on the curve")
