"""The commonest plan: in each beat every lane starts from the shared weights, and one merge makes the next."""

from collections.abc import Callable, Sequence

from assay.blueprint import Output
from assay.methods.parts.codecs import Codec
from assay.methods.parts.course import Outcome
from assay.methods.parts.guard import Limits
from assay.methods.parts.lane import Lanes
from assay.methods.parts.merge import Merge, Rule
from assay.methods.parts.timeline import Beat, Site
from assay_engine.tensor import Spec


def synchronous(
    site: Site,
    lanes: Lanes,
    codec: Codec,
    rule: Rule,
    state: Sequence[Spec] = (),
    limits: Callable[[Beat], Limits] | None = None,
) -> Outcome:
    """`state` is what the rule keeps beside the weights, from zeros."""
    timeline, specs = lanes.timeline, (lanes.weight_specs, *[tuple(state)] * bool(state))
    merge = Merge(site, timeline, codec, lanes.wire_specs(), specs, rule)
    shared = [lanes.first_weights, *(site.blueprint.zeros(each) for each in specs[1:])]
    start, updates = lanes.first_weights, list[Output]()
    for beat in timeline.beats:
        made = [lanes.train(beat, lane, start) for lane in range(site.training.lanes)]
        merged = merge.write(beat, shared, made, (limits or lanes.limits)(beat), lanes.rate(beat))
        # An update is still worth having if the weights that it started from are later mended.
        shared, start = [each.required() for each in merged], merged[0].required(tolerant=True)
        updates += made
    timeline.cover()
    return Outcome(merged[0], updates, lanes)
