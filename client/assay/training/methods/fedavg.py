"""Federated averaging (arXiv 1602.05629): each round averages the lanes' weights, weighted by their token counts."""

from dataclasses import replace

import numpy as np

from assay.training.methods.parts.dense_codec import codec_for, difference
from assay.training.methods.parts.lane_task import LaneTasks
from assay.training.methods.parts.merge import Arrivals, Bundles
from assay.training.methods.parts.schedule import MethodResult
from assay.training.methods.parts.sync_intervals import MethodContext
from assay.training.methods.parts.synchronous import synchronous
from assay.training.methods.parts.updates import WeightDelta
from assay_engine.compiler.graph import Value


def write(context: MethodContext) -> MethodResult:
    codec = codec_for(context.specs, context.training.bits)
    lanes = LaneTasks(context, [WeightDelta(codec)])
    # A merge counts them, as a lane that stated its own count could outweigh the rest.
    counts = context.workload.counts(np.arange(context.workload.place_count))
    weights = None if counts.min() == counts.max() else (counts / counts.max()).astype(np.float32)
    return synchronous(context, lanes, codec, average, limits=replace(lanes.limits, row_weights=weights))


def average(state: Bundles, arrivals: Arrivals, rate: Value) -> Bundles:
    return arrivals.unless_empty([difference(state[0], arrivals.mean())], state)
