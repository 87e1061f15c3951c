"""Federated averaging (arXiv 1602.05629): after each round, the mean of the lanes' weights, by what each trained on."""

from dataclasses import replace

from assay.methods.parts.codecs import codec_for, difference
from assay.methods.parts.course import Outcome
from assay.methods.parts.exchange import Movement
from assay.methods.parts.guard import Limits
from assay.methods.parts.lane import Lanes
from assay.methods.parts.merge import Arrivals, Bundles
from assay.methods.parts.synchronous import synchronous
from assay.methods.parts.timeline import Beat, Site
from assay_engine.compiler.graph import Value


def write(site: Site) -> Outcome:
    codec = codec_for(site.specs, site.training.bits)
    lanes = Lanes(site, [Movement(codec)])
    # Counted here, as a lane that stated its own count could outweigh the rest.
    counts = site.workload.counts(lanes.places).sum(axis=(1, 3))

    def limits(beat: Beat) -> Limits:
        return replace(lanes.limits(beat), shares=(counts[beat.round] / max(counts[beat.round].max(), 1)).tolist())

    return synchronous(site, lanes, codec, average, limits=limits)


def average(state: Bundles, arrivals: Arrivals, rate: Value) -> Bundles:
    return arrivals.unless_empty([difference(state[0], arrivals.mean())], state)
