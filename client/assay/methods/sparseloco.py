"""SparseLoCo (arXiv 2508.15706): after each round a lane sends the largest part of its movement, and keeps the rest."""

from collections.abc import Sequence

from assay.jobfile import TrainingTable
from assay.methods.fedavg import average
from assay.methods.parts.codecs import decoded, difference
from assay.methods.parts.course import Outcome
from assay.methods.parts.exchange import Exchange, Given
from assay.methods.parts.lane import Lanes
from assay.methods.parts.sparse import Sparse
from assay.methods.parts.synchronous import synchronous
from assay.methods.parts.tiles import Tiles
from assay.methods.parts.timeline import Site
from assay_engine.compiler.adamw import flushed
from assay_engine.compiler.graph import Value
from assay_engine.compiler.selection import MAX_ROW


class _Feedback(Exchange):
    def __init__(self, codec: Sparse, training: TrainingTable) -> None:
        self._codec, self._decay, self._rate = codec, training.error_decay, training.outer_learning_rate

    def end(self, given: Given, weights: Sequence[Value]) -> tuple[Sequence[Value], Sequence[Value]]:
        moved = self._codec.tiles.cut(difference(given.weights, weights))
        errors = [flushed(old * self._decay + new * self._rate) for old, new in zip(given.kept, moved, strict=True)]
        sent = self._codec.encode(errors)
        return sent.wire, difference(errors, sent.values)

    def implied(self, given: Given, published: Sequence[Value]) -> Sequence[Value]:
        return difference(given.weights, decoded(self._codec, published))


def write(site: Site) -> Outcome:
    training = site.training
    codec = Sparse(Tiles(site.specs), lambda size: max(round(size * training.top_k / MAX_ROW), 1), training.bits)
    return synchronous(site, Lanes(site, [_Feedback(codec, training)], kept=codec.tiles.specs), codec, average)
