"""SparseLoCo (arXiv 2508.15706): a lane sends its pseudo-gradient's largest entries, and keeps the rest as error."""

from collections.abc import Sequence

from assay.config.job_file import TrainingTable
from assay.training.methods.fedavg import average
from assay.training.methods.parts.dense_codec import decoded, difference
from assay.training.methods.parts.lane_task import LaneTasks
from assay.training.methods.parts.schedule import MethodResult
from assay.training.methods.parts.scheme import Scheme
from assay.training.methods.parts.sparse_codec import SparseCodec
from assay.training.methods.parts.sync_intervals import MethodContext
from assay.training.methods.parts.synchronous import synchronous
from assay.training.methods.parts.tiles import Tiles
from assay.training.methods.parts.updates import Exchange, LaneInputs
from assay_engine.compiler.adamw import flushed
from assay_engine.compiler.graph import Value
from assay_engine.compiler.top_k import MAX_ROW
from assay_engine.tensor import Spec


class _Feedback(Exchange):
    def __init__(self, codec: SparseCodec, training: TrainingTable) -> None:
        self._codec, self._decay, self._rate = codec, training.error_decay, training.outer_learning_rate

    def end(self, given: LaneInputs, weights: Sequence[Value]) -> tuple[Sequence[Value], Sequence[Value]]:
        moved = self._codec.tiles.cut(difference(given.weights, weights))
        errors = [flushed(old * self._decay + new * self._rate) for old, new in zip(given.kept, moved, strict=True)]
        sent = self._codec.encode(errors)
        return sent.wire, difference(errors, sent.values)

    def implied(self, given: LaneInputs, published: Sequence[Value]) -> Sequence[Value]:
        return difference(given.weights, decoded(self._codec, published))


def write(context: MethodContext) -> MethodResult:
    exchange, codec, rule, kept, _ = scheme(context.specs, context.training)
    return synchronous(context, LaneTasks(context, [exchange], kept=kept), codec, rule)


def scheme(specs: tuple[Spec, ...], training: TrainingTable) -> Scheme:
    codec = SparseCodec(Tiles(specs), lambda size: max(round(size * training.top_k / MAX_ROW), 1), training.bits)
    return Scheme(_Feedback(codec, training), codec, average, kept=codec.tiles.specs)
