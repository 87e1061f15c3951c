"""lo-fi (arXiv 2210.11948): lanes train apart, and are averaged once, at the end. A round is only where a task ends."""

from collections.abc import Sequence

from assay.training.methods.fedavg import average
from assay.training.methods.parts.dense_codec import codec_for
from assay.training.methods.parts.lane_task import LaneTasks
from assay.training.methods.parts.merge import Merge
from assay.training.methods.parts.outlier_guard import walk_limits
from assay.training.methods.parts.schedule import MethodResult
from assay.training.methods.parts.sync_intervals import MethodContext
from assay.training.methods.parts.updates import Exchange, Given, WeightDelta
from assay_engine.compiler.graph import Value


class _FromFirstWeights(WeightDelta):
    def origin(self, given: Given) -> Sequence[Value]:
        return given.extra


def write(context: MethodContext) -> MethodResult:
    codec, merges = codec_for(context.specs, context.training.bits), context.training.lanes > 1
    lanes = LaneTasks(context, [Exchange(), *[_FromFirstWeights(codec)] * merges], extra=context.specs * merges)
    timeline, first = lanes.timeline, lanes.first_weights
    starts = [first] * context.training.lanes
    for sync_interval in timeline.sync_intervals:
        kind = int(merges and sync_interval is timeline.sync_intervals[-1])
        made = [lanes.train(sync_interval, lane, x, *[first] * merges, exchange=kind) for lane, x in enumerate(starts)]
        starts = [each.required() for each in made]
    model = made[0]
    if merges:
        merge = Merge(context, timeline, codec, lanes.wire_specs(1), (context.specs,), average)
        (model,) = merge.write(sync_interval, [first], made, walk_limits(lanes.step_norm(), lanes.rates.reshape(-1)))
    timeline.cover()
    return MethodResult(model, made, lanes)
