"""DiLoCo (arXiv 2311.08105): lanes train apart for a round, then a Nesterov step applies their mean pseudo-gradient."""

from functools import partial

from assay.config.job_file import TrainingTable
from assay.training.methods.parts.dense_codec import codec_for
from assay.training.methods.parts.lane_task import LaneTasks
from assay.training.methods.parts.merge import Arrivals, Bundles
from assay.training.methods.parts.schedule import MethodResult
from assay.training.methods.parts.scheme import Scheme
from assay.training.methods.parts.sync_intervals import MethodContext
from assay.training.methods.parts.synchronous import synchronous
from assay.training.methods.parts.updates import WeightDelta
from assay_engine.compiler.graph import Value
from assay_engine.tensor import Spec


def write(context: MethodContext) -> MethodResult:
    exchange, codec, rule, _, state = scheme(context.specs, context.training)
    return synchronous(context, LaneTasks(context, [exchange]), codec, rule, state)


def scheme(specs: tuple[Spec, ...], training: TrainingTable) -> Scheme:
    codec = codec_for(specs, training.bits)
    return Scheme(WeightDelta(codec), codec, partial(nesterov, training), state=specs)


def nesterov(training: TrainingTable, state: Bundles, arrivals: Arrivals, rate: Value) -> Bundles:
    """The outer optimiser's step. Its state is the weights and their momentum."""
    weights, velocities = [], []
    for weight, velocity, mean in zip(*state, arrivals.mean(), strict=True):
        velocities.append(velocity * training.outer_momentum + mean)
        weights.append(weight - (mean + velocities[-1] * training.outer_momentum) * training.outer_learning_rate)
    return arrivals.unless_empty([weights, velocities], state)
