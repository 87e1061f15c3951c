"""Writes the usual plan: in each sync interval all lanes start from the shared weights, and a merge updates those."""

from collections.abc import Sequence

from assay.training.methods.parts.dense_codec import UpdateCodec
from assay.training.methods.parts.lane_task import LaneTasks
from assay.training.methods.parts.merge import Merge, MergeRule
from assay.training.methods.parts.outlier_guard import NormLimits
from assay.training.methods.parts.schedule import MethodResult
from assay.training.methods.parts.sync_intervals import MethodContext
from assay.training.plans.plan_builder import Output
from assay_engine.tensor import Spec


def synchronous(
    context: MethodContext,
    lanes: LaneTasks,
    codec: UpdateCodec,
    rule: MergeRule,
    state: Sequence[Spec] = (),
    limits: NormLimits | None = None,
) -> MethodResult:
    """`state` is what the rule keeps beside the weights, from zeros."""
    timeline, specs = lanes.timeline, (lanes.weight_specs, tuple(state)) if state else (lanes.weight_specs,)
    merge = Merge(context, timeline, codec, lanes.wire_specs(), specs, rule, limits or lanes.limits)
    shared = [lanes.first_weights, *(context.plan_builder.zeros(each) for each in specs[1:])]
    start, updates = lanes.first_weights, list[Output]()
    for interval in timeline.sync_intervals:
        made = [lanes.train(interval, lane, start) for lane in range(context.training.lanes)]
        merged = merge.write(interval, shared, made)
        # An update is still worth having if the weights that it started from are later corrected.
        shared, start = [each.required() for each in merged], merged[0].required(tolerant=True)
        updates += made
    timeline.close(can_redo=True)
    return MethodResult(merged[0], updates, lanes)
