"""DeMo (arXiv 2411.19870): at every step lanes send their momentum's strongest frequencies, and weights move by signs.

With one bit a value, as in DisTrO, only the sign of each frequency is sent.
"""

from collections.abc import Sequence

from assay.methods.parts.course import Outcome
from assay.methods.parts.exchange import Exchange, Given
from assay.methods.parts.lane import Lanes
from assay.methods.parts.merge import Arrivals, Bundles
from assay.methods.parts.optimisers import Gradient, descended
from assay.methods.parts.sparse import Sparse
from assay.methods.parts.synchronous import synchronous
from assay.methods.parts.tiles import Tiles
from assay.methods.parts.timeline import Site, Timeline
from assay_engine.compiler.adamw import flushed
from assay_engine.compiler.graph import Value


class _Momentum(Exchange):
    """The transform is linear, so the momentum is kept as its coefficients, and a lane never inverts it."""

    def __init__(self, codec: Sparse, decay: float) -> None:
        self._codec, self._decay = codec, decay

    def end(self, given: Given, weights: Sequence[Value]) -> tuple[Sequence[Value], Sequence[Value]]:
        pairs = zip(given.kept, self._codec.tiles.cut(weights), strict=True)
        momenta = [flushed(old * self._decay + gradient * given.rate) for old, gradient in pairs]
        sent = self._codec.encode(momenta)
        return sent.wire, [flags.where(0.0, each) for flags, each in zip(sent.flags, momenta, strict=True)]


def write(site: Site) -> Outcome:
    training = site.training
    codec = Sparse(Tiles(site.specs, with_dct=True), lambda size: min(training.top_k, size), training.bits)

    def rule(state: Bundles, arrivals: Arrivals, rate: Value) -> Bundles:
        steps = [(each > 0.0).where(rate, (each < 0.0).where(-rate, 0.0)) for each in arrivals.mean()]
        return arrivals.unless_empty([descended(state[0], steps, rate * training.weight_decay)], state)

    exchange, timeline = _Momentum(codec, training.error_decay), Timeline(site, training.steps)
    lanes = Lanes(site, [exchange], timeline, optimiser=Gradient(), kept=codec.tiles.specs)
    return synchronous(site, lanes, codec, rule)
