"""The kinds of processor that kernels are written for."""

import os
from dataclasses import dataclass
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


def host_targets() -> list[Target]:
    """The targets that this processor runs, quickest first, and none quicker than `ASSAY_MAX_CPU_ISA`."""
    names = [target.name for target in TARGETS]
    cap = os.environ.get("ASSAY_MAX_CPU_ISA") or names[0]
    if cap not in names:
        raise BackendError(f"ASSAY_MAX_CPU_ISA is {cap!r}: set it to one of {', '.join(names)}")
    try:
        present = llvm.get_host_cpu_features()
    except RuntimeError:
        present = {}
    return [each for each in TARGETS[names.index(cap) :] if all(map(present.get, each.features))]
