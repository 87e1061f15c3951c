"""lo-fi (arXiv 2210.11948): lanes train apart, and are averaged once, at the end. A round is only where a task ends."""

from collections.abc import Sequence

from assay.methods.fedavg import average
from assay.methods.parts.codecs import codec_for
from assay.methods.parts.course import Outcome
from assay.methods.parts.exchange import Exchange, Given, Movement
from assay.methods.parts.guard import walk_limits
from assay.methods.parts.lane import Lanes
from assay.methods.parts.merge import Merge
from assay.methods.parts.timeline import Site
from assay_engine.compiler.graph import Value


class _FromFirstWeights(Movement):
    def origin(self, given: Given) -> Sequence[Value]:
        return given.extra


def write(site: Site) -> Outcome:
    codec, merges = codec_for(site.specs, site.training.bits), site.training.lanes > 1
    lanes = Lanes(site, [Exchange(), *[_FromFirstWeights(codec)] * merges], extra=site.specs * merges)
    timeline, first = lanes.timeline, lanes.first_weights
    starts = [first] * site.training.lanes
    for beat in timeline.beats:
        kind = int(merges and beat is timeline.beats[-1])
        made = [lanes.train(beat, lane, x, *[first] * merges, exchange=kind) for lane, x in enumerate(starts)]
        starts = [each.required() for each in made]
    model = made[0]
    if merges:
        merge = Merge(site, timeline, codec, lanes.wire_specs(1), (site.specs,), average)
        (model,) = merge.write(beat, [first], made, walk_limits(lanes.step_norm(), lanes.rates.reshape(-1)))
    timeline.cover()
    return Outcome(model, made, lanes)
