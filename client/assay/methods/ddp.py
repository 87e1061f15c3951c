"""Data parallelism, the baseline: lanes publish each step's gradient, and a merge runs the optimiser on their mean."""

from assay.methods.parts.codecs import Plain
from assay.methods.parts.course import Outcome
from assay.methods.parts.exchange import Exchange
from assay.methods.parts.lane import Lanes
from assay.methods.parts.merge import Arrivals, Bundles
from assay.methods.parts.optimisers import Gradient, optimiser_for
from assay.methods.parts.synchronous import synchronous
from assay.methods.parts.timeline import Site, Timeline
from assay_engine.compiler.graph import Value


def write(site: Site) -> Outcome:
    optimiser = optimiser_for(site.training, site.workload.learner)

    def rule(state: Bundles, arrivals: Arrivals, rate: Value) -> Bundles:
        return arrivals.unless_empty(list(optimiser.step(state[0], arrivals.mean(), state[1], rate)), state)

    lanes = Lanes(site, [Exchange()], Timeline(site, site.training.steps), optimiser=Gradient())
    return synchronous(site, lanes, Plain(), rule, optimiser.state_specs(site.specs))
