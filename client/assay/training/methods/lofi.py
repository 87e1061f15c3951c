"""lo-fi (arXiv 2210.11948): lanes train apart, and are averaged once, at the end. A round is only where a task ends."""

from collections.abc import Sequence

from assay.training.methods.fedavg import average
from assay.training.methods.parts.dense_codec import codec_for
from assay.training.methods.parts.lane_task import LaneTasks
from assay.training.methods.parts.merge import Merge
from assay.training.methods.parts.outlier_guard import walk_limits
from assay.training.methods.parts.schedule import MethodResult
from assay.training.methods.parts.sync_intervals import MethodContext
from assay.training.methods.parts.updates import Exchange, LaneInputs, WeightDelta
from assay_engine.compiler.graph import Value


class _FromFirstWeights(WeightDelta):
    def origin(self, given: LaneInputs) -> Sequence[Value]:
        return given.extra


def write(context: MethodContext) -> MethodResult:
    codec, merges = codec_for(context.specs, context.training.bits), context.training.lanes > 1
    exchanges = [Exchange(), _FromFirstWeights(codec)] if merges else [Exchange()]
    lanes = LaneTasks(context, exchanges, extra=context.specs if merges else ())
    timeline, first = lanes.timeline, lanes.first_weights
    starts, extra = [first] * context.training.lanes, [first] if merges else []
    for interval in timeline.sync_intervals:
        kind = int(merges and interval is timeline.sync_intervals[-1])
        made = [lanes.train(interval, lane, x, *extra, exchange=kind) for lane, x in enumerate(starts)]
        starts = [each.required() for each in made]
    model = made[0]
    if merges:
        merge = Merge(context, timeline, codec, lanes.wire_specs(1), (context.specs,), average)
        (model,) = merge.write(interval, [first], made, walk_limits(lanes.step_norm(), lanes.rates.reshape(-1)))
    timeline.cover()
    return MethodResult(model, made, lanes)
