"""The commonest plan: in each beat every lane starts from the shared weights, and one merge makes the next."""

from collections.abc import Callable, Sequence

from assay.training.methods.parts.dense_codec import UpdateCodec
from assay.training.methods.parts.lane_task import LaneTasks
from assay.training.methods.parts.merge import Merge, Rule
from assay.training.methods.parts.outlier_guard import NormLimits
from assay.training.methods.parts.schedule import MethodResult
from assay.training.methods.parts.sync_intervals import MethodContext, SyncInterval
from assay.training.plans.plan_builder import Output
from assay_engine.tensor import Spec


def synchronous(
    context: MethodContext,
    lanes: LaneTasks,
    codec: UpdateCodec,
    rule: Rule,
    state: Sequence[Spec] = (),
    limits: Callable[[SyncInterval], NormLimits] | None = None,
) -> MethodResult:
    """`state` is what the rule keeps beside the weights, from zeros."""
    timeline, specs = lanes.timeline, (lanes.weight_specs, *[tuple(state)] * bool(state))
    merge = Merge(context, timeline, codec, lanes.wire_specs(), specs, rule)
    shared = [lanes.first_weights, *(context.plan_builder.zeros(each) for each in specs[1:])]
    start, updates = lanes.first_weights, list[Output]()
    for sync_interval in timeline.sync_intervals:
        made = [lanes.train(sync_interval, lane, start) for lane in range(context.training.lanes)]
        merged = merge.write(
            sync_interval, shared, made, (limits or lanes.limits)(sync_interval), lanes.rate(sync_interval)
        )
        # An update is still worth having if the weights that it started from are later mended.
        shared, start = [each.required() for each in merged], merged[0].required(tolerant=True)
        updates += made
    timeline.cover()
    return MethodResult(merged[0], updates, lanes)
