"""Data parallelism, the baseline: lanes publish each step's gradient, and a merge runs the optimiser on their mean."""

from assay.training.methods.parts.dense_codec import Float32Codec
from assay.training.methods.parts.lane_task import LaneTasks
from assay.training.methods.parts.merge import Arrivals, Bundles
from assay.training.methods.parts.optimisers import GradientOnly, optimiser_for
from assay.training.methods.parts.schedule import MethodResult
from assay.training.methods.parts.sync_intervals import MethodContext, Timeline
from assay.training.methods.parts.synchronous import synchronous
from assay.training.methods.parts.updates import Exchange
from assay_engine.compiler.graph import Value


def write(context: MethodContext) -> MethodResult:
    optimiser = optimiser_for(context.training, context.workload.learner)

    def rule(state: Bundles, arrivals: Arrivals, rate: Value) -> Bundles:
        return arrivals.unless_empty(list(optimiser.step(state[0], arrivals.mean(), state[1], rate)), state)

    lanes = LaneTasks(context, [Exchange()], Timeline(context, context.training.steps), optimiser=GradientOnly())
    return synchronous(context, lanes, Float32Codec(), rule, optimiser.state_specs(context.specs))
