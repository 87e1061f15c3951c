"""Cuts tensors into tiles of up to 64 by 64, and optionally takes each tile's cosine transform (DCT)."""

import math
from collections.abc import Sequence

from assay.training.methods.parts.tensor_stacks import Stacks
from assay_engine.compiler.graph import Graph, Value
from assay_engine.compiler.maths import cos
from assay_engine.compiler.matmul import Precision, matmul
from assay_engine.tensor import DType, Spec

_MAX_SIDE = 64


class Tiles:
    def __init__(self, specs: Sequence[Spec], with_dct: bool = False) -> None:
        self._stacks, self._with_dct = Stacks(specs), with_dct
        self._sides = [(_side(rows), _side(columns)) for _, rows, columns in self._stacks.shapes]
        self.specs = tuple(
            Spec(DType.F32, (count, rows * columns // math.prod(sides), math.prod(sides)))
            for (count, rows, columns), sides in zip(self._stacks.shapes, self._sides, strict=True)
        )
        """Each has the shape [tensors, tiles, entries]."""

    def cut(self, tensors: Sequence[Value]) -> list[Value]:
        result = []
        for stack, (height, width), spec in zip(self._stacks.stack(tensors), self._sides, self.specs, strict=True):
            count, rows, columns = stack.shape
            tiles = stack.reshape((count, rows // height, height, columns // width, width)).swap(2, 3)
            result.append(self._transformed(tiles, is_inverse=False).reshape(spec.shape))
        return result

    def join(self, tiled: Sequence[Value]) -> list[Value]:
        stacks = []
        for each, (height, width), (count, rows, columns) in zip(tiled, self._sides, self._stacks.shapes, strict=True):
            tiles = self._transformed(each.reshape((count, rows // height, columns // width, height, width)), True)
            stacks.append(tiles.swap(2, 3).reshape((count, rows, columns)))
        return self._stacks.unstack(stacks)

    def _transformed(self, tiles: Value, is_inverse: bool) -> Value:
        for _ in range(2 if self._with_dct else 0):
            if (side := tiles.shape[-1]) > 1:
                basis, rows = _basis(tiles.graph, side), tiles.reshape((math.prod(tiles.shape[:-1]), side))
                tiles = matmul(rows, basis if is_inverse else basis.swap(0, 1), Precision.PRECISE).reshape(tiles.shape)
            tiles = tiles.swap(-1, -2)
        return tiles


def _side(length: int) -> int:
    return next(each for each in range(_MAX_SIDE, 0, -1) if length % each == 0)


def _basis(graph: Graph, side: int) -> Value:
    """The orthonormal DCT-II, with a row for each frequency."""
    frequency, place = graph.iota(side).unsqueeze(1), graph.iota(side).unsqueeze(0)
    waves = cos((frequency * (place * 2 + 1)).to(DType.F32) * (math.pi / (2 * side))) * math.sqrt(2 / side)
    return frequency.equals(0).where(math.sqrt(1 / side), waves)
