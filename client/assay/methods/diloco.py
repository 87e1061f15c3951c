"""DiLoCo (arXiv 2311.08105): lanes train apart for a round, and a merge takes a Nesterov step along their mean."""

from functools import partial

from assay.jobfile import TrainingTable
from assay.methods.parts.codecs import codec_for
from assay.methods.parts.course import Outcome
from assay.methods.parts.exchange import Movement
from assay.methods.parts.lane import Lanes
from assay.methods.parts.merge import Arrivals, Bundles
from assay.methods.parts.synchronous import synchronous
from assay.methods.parts.timeline import Site
from assay_engine.compiler.graph import Value


def write(site: Site) -> Outcome:
    codec = codec_for(site.specs, site.training.bits)
    return synchronous(site, Lanes(site, [Movement(codec)]), codec, partial(nesterov, site.training), site.specs)


def nesterov(training: TrainingTable, state: Bundles, arrivals: Arrivals, rate: Value) -> Bundles:
    """The state is the weights and their momentum."""
    weights, velocities = [], []
    for weight, velocity, mean in zip(*state, arrivals.mean(), strict=True):
        velocities.append(velocity * training.outer_momentum + mean)
        weights.append(weight - (mean + velocities[-1] * training.outer_momentum) * training.outer_learning_rate)
    return arrivals.unless_empty([weights, velocities], state)
