"""Counter-based random numbers: each is a hash of a key, the site that draws it, and its position."""

import math

from assay_engine.compiler.graph import Value
from assay_engine.isa import Operand
from assay_engine.tensor import DType, Shape, Spec

KEY = Spec(DType.I32, (2,))

# MurmurHash3's finalising multipliers, as signed numbers.
_FIRST, _SECOND = 0x85EBCA6B - (1 << 32), 0xC2B2AE35 - (1 << 32)


class Noise:
    """Sites are numbered in the order in which they draw, so a step needs one new key and no other state."""

    def __init__(self, key: Value) -> None:
        self._key, self._sites = key, 0
        self._uniforms: set[Operand] = set()

    def events(self, shape: Shape, chance: float) -> Value:
        """Flags, each set with this chance."""
        if chance >= 1:
            return self._key.graph.full(1, DType.I8, shape)
        return self._words(shape) < math.floor(chance * 2**32) - 2**31

    def uniform(self, shape: Shape) -> Value:
        """Floats in [0, 1)."""
        result = ((self._words(shape) >> 8) + 2**23).to(DType.F32) * 2.0**-24
        self._uniforms.add(result.view)
        return result

    def integers(self, shape: Shape, bound: int) -> Value:
        """I64s in [0, bound), for a bound of up to 2^32."""
        return (((self._words(shape) >> 1) + 2**30).to(DType.I64) * bound) >> 31

    def drew(self, value: Value) -> bool:
        return value.view in self._uniforms

    def _words(self, shape: Shape) -> Value:
        """Rows and columns are hashed well on their own, which leaves five operations for each element."""
        graph, self._sites = self._key.graph, self._sites + 1
        keys = _mixed(_mixed(self._key) + self._sites)
        columns = _mixed(_mixed(graph.iota(math.prod(shape[-1:]))) ^ keys.at(0, 0)).reshape(shape[-1:])
        rows = _mixed(_mixed(graph.iota(math.prod(shape[:-1]))) ^ keys.at(0, 1))
        words = (rows.reshape((*shape[:-1], 1) if shape else ()) + columns) * _FIRST
        return (words ^ (words >> 15)) * _SECOND


def _mixed(x: Value) -> Value:
    """A permutation of the integers in which every bit affects every other."""
    x = _folded(x, 16) * _FIRST
    return _folded(_folded(x, 13) * _SECOND, 16)


def _folded(x: Value, shift: int) -> Value:
    return x ^ ((x >> shift) & ((1 << (32 - shift)) - 1))
