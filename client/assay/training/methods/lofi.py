"""lo-fi (arXiv 2210.11948): lanes train apart, and are averaged once, at the end. A round is only where a task ends."""

import math
from collections.abc import Sequence

from assay.training.learning_rate_schedule import learning_rates
from assay.training.methods.fedavg import average
from assay.training.methods.parts.dense_codec import codec_for
from assay.training.methods.parts.lane_task import LaneTasks
from assay.training.methods.parts.merge import Merge
from assay.training.methods.parts.outlier_guard import NormLimits
from assay.training.methods.parts.schedule import MethodResult
from assay.training.methods.parts.sync_intervals import MethodContext, Timeline
from assay.training.methods.parts.updates import Exchange, LaneInputs, WeightDelta
from assay_engine.compiler.graph import Value

_SAMPLED_RATES = 1 << 16


class _FromFirstWeights(WeightDelta):
    def origin(self, given: LaneInputs) -> Sequence[Value]:
        return given.extra


def write(context: MethodContext) -> MethodResult:
    codec, merges = codec_for(context.specs, context.training.bits), context.training.lanes > 1
    exchanges = [Exchange(), _FromFirstWeights(codec)] if merges else [Exchange()]
    lanes = LaneTasks(context, exchanges, Timeline(context, tail=int(merges)), extra=context.specs if merges else ())
    timeline, first = lanes.timeline, lanes.first_weights
    starts, extra = [first] * context.training.lanes, [first] if merges else []
    for interval in timeline.sync_intervals:
        kind = int(merges and interval is timeline.sync_intervals[-1])
        made = [lanes.train(interval, lane, x, *extra, exchange=kind) for lane, x in enumerate(starts)]
        starts = [each.required() for each in made]
    model = made[0]
    if merges:
        merge = Merge(context, timeline, codec, lanes.wire_specs(1), (context.specs,), average, _limits(context, lanes))
        (model,) = merge.write(interval, [first], made)
    timeline.close()
    return MethodResult(model, made, lanes)


def _limits(context: MethodContext, lanes: LaneTasks) -> NormLimits:
    """An update is the walk of every step of the job."""
    every = -(-context.training.rounds * context.training.steps // _SAMPLED_RATES)
    walk = math.sqrt(every * math.fsum(rate * rate for rate in learning_rates(context.training, every).tolist()))
    return NormLimits(lanes.limits.least_median * walk)
