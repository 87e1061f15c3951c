"""The kinds of processor that kernels are written for."""

import os
from dataclasses import dataclass, replace
from enum import Enum

import llvmlite.binding as llvm

from assay_engine.errors import BackendError


class Product(Enum):
    """How four int8 products are summed into each 32-bit lane."""

    VNNI = "vnni"
    PAIRS = "pairs"
    PORTABLE = "portable"


@dataclass(frozen=True)
class Target:
    name: str
    features: tuple[str, ...]
    product: Product
    lanes: int
    """The 32-bit lanes of one register."""
    accumulators: int
    """The registers that a matrix product's tile may fill."""

    @property
    def tile_vectors(self) -> int:
        """The most registers across a tile."""
        return 4 if self.accumulators > 8 else 2


_AVX512 = ("avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512vnni")

TARGETS = (
    Target("avx512-vnni", _AVX512, Product.VNNI, lanes=16, accumulators=24),
    Target("avx2", ("avx2",), Product.PAIRS, lanes=8, accumulators=8),
    Target("portable", (), Product.PORTABLE, lanes=4, accumulators=8),
)

_SHA = ("sha", "ssse3", "sse4.1")

# Hashing multiplies nothing, so it can use AVX-512 without VNNI.
HASH_TARGETS = (
    replace(TARGETS[0], name="avx512", features=("avx512f", "avx512bw"), product=Product.PORTABLE),
    replace(TARGETS[2], name="sha", features=_SHA),
    TARGETS[1],
)

# The features that each value of ASSAY_MAX_CPU_ISA allows.
_CAPS = {"avx512-vnni": (*_AVX512, "avx2", *_SHA), "avx2": ("avx2",), "portable": (), "avx2-sha": ("avx2", *_SHA)}


def host_targets() -> list[Target]:
    """The targets that this processor runs, quickest first, and none quicker than `ASSAY_MAX_CPU_ISA`."""
    return _runnable(TARGETS)


def host_hash_targets() -> list[Target]:
    """As `host_targets`, for SHA-256. There may be none."""
    return _runnable(HASH_TARGETS)


def _runnable(targets: tuple[Target, ...]) -> list[Target]:
    cap = os.environ.get("ASSAY_MAX_CPU_ISA") or TARGETS[0].name
    if cap not in _CAPS:
        raise BackendError(f"ASSAY_MAX_CPU_ISA is {cap!r}: set it to one of {', '.join(_CAPS)}")
    try:
        present = llvm.get_host_cpu_features()
    except RuntimeError:
        present = {}
    allowed = set(filter(present.get, _CAPS[cap]))
    return [each for each in targets if allowed.issuperset(each.features)]
