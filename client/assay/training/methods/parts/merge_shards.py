"""Cuts a group's mean into equal shards, merges each shard over the groups, and joins them into the round's step.

A shard's bundle ends with two numbers: the weight of the updates behind it, and the norm of the whole mean.
"""

import math
from collections.abc import Sequence
from itertools import accumulate

from assay.training.methods.parts.dense_codec import BLOCK, DenseCodec, UpdateCodec, Wire, codec_for, decoded
from assay.training.methods.parts.outlier_guard import clip_factors
from assay.training.methods.parts.sparse_codec import SparseCodec
from assay.training.methods.parts.tensor_stacks import concatenated
from assay.training.methods.parts.ternary_codec import TERNARY_BLOCK, encode_ternary, ternary_mean
from assay_engine.compiler.graph import Graph, Value
from assay_engine.compiler.reductions import norm_of_all, total_of_all
from assay_engine.compiler.top_k import padded
from assay_engine.tensor import DType, Spec


class Shards:
    """The means of dense updates keep those updates' bits. The means of sparse ones are ternary."""

    def __init__(self, codec: UpdateCodec, wire: tuple[Spec, ...], count: int) -> None:
        graph = Graph((), (wire,))
        one = graph.full(1.0, DType.F32)
        self._codec, self._count = codec, count
        block = self._block = TERNARY_BLOCK if isinstance(codec, SparseCodec) else BLOCK
        self._shapes = [each.shape for each in self._mean(codec.sum(graph.inputs, one.expand((1,))), one)]
        # Tensors differ in scale, so each begins a block.
        self._starts = [0, *accumulate(math.ceil(math.prod(each) / block) for each in self._shapes)]
        self._blocks = math.ceil(self._starts[-1] / count)
        shard = Spec(DType.F32, (self._blocks, block))
        self._dense: DenseCodec | None = None if isinstance(codec, SparseCodec) else codec_for([shard], codec.bits)
        encoded = self._encoded(Graph((), ((shard,),)).inputs[0][0])
        self.specs = tuple(Spec(each.dtype, each.shape) for each in (*encoded, one, one))

    def cut(self, sums: Sequence[Value], weight: Value) -> list[list[Value]]:
        """A group's outputs, from the sum of its updates."""
        mean = self._mean(sums, _or_one(weight))
        flat = (padded(each.reshape((math.prod(each.shape),)), self._block) for each in mean)
        pieces = [each.reshape((each.shape[0] // self._block, self._block)) for each in flat]
        if spare := self._count * self._blocks - self._starts[-1]:
            pieces.append(weight.graph.full(0.0, DType.F32, (spare, self._block)))
        norm, firsts = norm_of_all(mean), range(0, self._count * self._blocks, self._blocks)
        return [[*self._encoded(_rows(pieces, first, first + self._blocks)), weight, norm] for first in firsts]

    def merge(self, groups: Sequence[Wire]) -> list[Value]:
        """One shard of the step, from that shard of each group. A group is clipped as a lane is, among three or more.

        So lanes that are a majority of their own group gain no more than that group's share.
        """
        weights, norms = (concatenated([each[at].reshape((1,)) for each in groups], 0) for at in (-2, -1))
        is_there, one, endless = weights > 0.0, norms.like(1.0), norms.like(math.inf)
        least = (total_of_all(is_there) < 3).where(endless, 0.0)
        clips, is_kept = clip_factors(norms, is_there, (least, endless, one, one))
        weight, wires = total_of_all(weights * is_kept), [each[:-2] for each in groups]
        if self._dense is None:
            mean = ternary_mean(wires, clips)
        else:
            (mean,) = self._dense.mean(self._dense.sum(wires, clips * weights), _or_one(weight))
        return [*self._encoded(mean), weight, weight.like(0.0)]

    def join(self, shards: Sequence[Wire]) -> tuple[list[Value], Value]:
        """The mean of all updates, in the shapes of the weights, and its weight."""
        pieces, mean = [self._decoded(each[:-2]) for each in shards], []
        for shape, start, stop in zip(self._shapes, self._starts, self._starts[1:], strict=False):
            flat = _rows(pieces, start, stop).reshape(((stop - start) * self._block,))
            mean.append(flat.slice(0, 0, math.prod(shape)).reshape(shape))
        return self._codec.tiles.join(mean) if isinstance(self._codec, SparseCodec) else mean, shards[0][-2]

    def _mean(self, sums: Sequence[Value], weight: Value) -> list[Value]:
        """Sparse updates stay in their tiles, as a cosine transform's inverse would fill every entry."""
        codec = self._codec
        return codec.tile_means(sums, weight) if isinstance(codec, SparseCodec) else codec.mean(sums, weight)

    def _encoded(self, blocks: Value) -> list[Value]:
        return self._dense.encode([blocks]) if self._dense else encode_ternary(blocks)

    def _decoded(self, wire: Wire) -> Value:
        if self._dense:
            return decoded(self._dense, wire)[0]
        return ternary_mean([wire], wire[0].like(1.0).expand((1,)))


def _or_one(weight: Value) -> Value:
    return weight.equals(0.0).where(1.0, weight)


def _rows(pieces: Sequence[Value], start: int, stop: int) -> Value:
    """A range of the rows that the pieces have when they are put end to end."""
    firsts = accumulate((each.shape[0] for each in pieces), initial=0)
    ranges = ((x, max(start - at, 0), min(stop - at, x.shape[0])) for x, at in zip(pieces, firsts, strict=False))
    return concatenated([piece.slice(0, low, high) for piece, low, high in ranges if low < high], 0)
