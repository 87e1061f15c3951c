"""DeMo (arXiv 2411.19870): at every step lanes send their momentum's strongest frequencies, and weights move by signs.

With one bit a value, as in DisTrO, only the sign of each frequency is sent.
"""

from collections.abc import Sequence

from assay.config.job_file import TrainingTable
from assay.training.methods.parts.lane_task import LaneTasks
from assay.training.methods.parts.merge import Arrivals, Bundles
from assay.training.methods.parts.optimisers import GradientOnly, apply_steps
from assay.training.methods.parts.schedule import MethodResult
from assay.training.methods.parts.scheme import Scheme
from assay.training.methods.parts.sparse_codec import SparseCodec
from assay.training.methods.parts.sync_intervals import MethodContext, Timeline
from assay.training.methods.parts.synchronous import synchronous
from assay.training.methods.parts.tiles import Tiles
from assay.training.methods.parts.updates import Exchange, LaneInputs
from assay_engine.compiler.adamw import flushed
from assay_engine.compiler.graph import Value
from assay_engine.tensor import Spec


class _Momentum(Exchange):
    """The transform is linear, so the momentum is kept as its coefficients, and a lane never inverts it."""

    def __init__(self, codec: SparseCodec, decay: float) -> None:
        self._codec, self._decay = codec, decay

    def end(self, given: LaneInputs, weights: Sequence[Value]) -> tuple[Sequence[Value], Sequence[Value]]:
        pairs = zip(given.kept, self._codec.tiles.cut(weights), strict=True)
        momenta = [flushed(old * self._decay + gradient * given.rate) for old, gradient in pairs]
        sent = self._codec.encode(momenta)
        return sent.wire, [flags.where(0.0, each) for flags, each in zip(sent.flags, momenta, strict=True)]


def write(context: MethodContext) -> MethodResult:
    exchange, codec, rule, kept, _ = scheme(context.specs, context.training)
    timeline = Timeline(context, context.training.steps)
    lanes = LaneTasks(context, [exchange], timeline, optimiser=GradientOnly(), kept=kept)
    return synchronous(context, lanes, codec, rule)


def scheme(specs: tuple[Spec, ...], training: TrainingTable) -> Scheme:
    codec = SparseCodec(Tiles(specs, with_dct=True), lambda size: min(training.top_k, size), training.bits)

    def rule(state: Bundles, arrivals: Arrivals, rate: Value) -> Bundles:
        steps = [(each > 0.0).where(rate, (each < 0.0).where(-rate, 0.0)) for each in arrivals.mean()]
        return arrivals.unless_empty([apply_steps(state[0], steps, rate * training.weight_decay)], state)

    return Scheme(_Momentum(codec, training.error_decay), codec, rule, kept=codec.tiles.specs)
