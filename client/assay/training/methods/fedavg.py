"""Federated averaging (arXiv 1602.05629): each round averages the lanes' weights, weighted by their token counts."""

from dataclasses import replace

from assay.training.methods.parts.dense_codec import codec_for, difference
from assay.training.methods.parts.lane_task import LaneTasks
from assay.training.methods.parts.merge import Arrivals, Bundles
from assay.training.methods.parts.outlier_guard import NormLimits
from assay.training.methods.parts.schedule import MethodResult
from assay.training.methods.parts.sync_intervals import MethodContext, SyncInterval
from assay.training.methods.parts.synchronous import synchronous
from assay.training.methods.parts.updates import WeightDelta
from assay_engine.compiler.graph import Value


def write(context: MethodContext) -> MethodResult:
    codec = codec_for(context.specs, context.training.bits)
    lanes = LaneTasks(context, [WeightDelta(codec)])
    # Counted here, as a lane that stated its own count could outweigh the rest.
    counts = context.workload.counts(lanes.places).sum(axis=(1, 3))

    def limits(interval: SyncInterval) -> NormLimits:
        own = counts[interval.round]
        return replace(lanes.limits(interval), shares=(own / max(own.max(), 1)).tolist())

    return synchronous(context, lanes, codec, average, limits=limits)


def average(state: Bundles, arrivals: Arrivals, rate: Value) -> Bundles:
    return arrivals.unless_empty([difference(state[0], arrivals.mean())], state)
