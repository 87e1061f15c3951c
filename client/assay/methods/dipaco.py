"""DiPaCo (arXiv 2403.10616): each lane trains one path through shared modules, and each module is merged on its own."""

from collections.abc import Sequence
from functools import partial

from assay.blueprint import Output
from assay.methods.diloco import nesterov
from assay.methods.mixing.routing import levels_of, route, text_of
from assay.methods.parts.course import Outcome
from assay.methods.parts.exchange import Movements
from assay.methods.parts.guard import walk_limits
from assay.methods.parts.lane import Lanes
from assay.methods.parts.merge import Merge
from assay.methods.parts.timeline import Beat, Site, Timeline
from assay.mixtures.mixture import Mixture, Weighted
from assay.pieces import Pieces, split


class _Module:
    """The outer steps of one module, over the paths that run through it."""

    def __init__(self, site: Site, lanes: Lanes, sent: Movements, mixture: Mixture, level: int, number: int) -> None:
        self._lanes, self._name, specs = lanes, f"level {level + 1} module {number + 1} merge", sent.specs[level]
        users = [lane for lane, path in enumerate(mixture.paths) if path[level] == number]
        codec, rule = sent.codecs[level], partial(nesterov, site.training)
        self._merge = Merge(site, lanes.timeline, codec, sent.wires[level], (specs, specs), rule, lanes=users)
        self._step_norm = lanes.step_norm(specs)
        self.weights = lanes.first_pieces[level]
        self._state = [self.weights, site.blueprint.zeros(specs)]

    def merge(self, beat: Beat, movements: Sequence[Output]) -> Output:
        limits = walk_limits(self._step_norm, self._lanes.rates[beat.round])
        merged = self._merge.write(beat, self._state, movements, limits, name=self._name)
        self._state, self.weights = [each.required() for each in merged], merged[0].required(tolerant=True)
        return merged[0]


def write(site: Site) -> Outcome:
    text, training = text_of(site), site.training
    levels, (router, places) = levels_of(text.learner, training), route(text, training)
    mixture = Mixture("dipaco", tuple(training.modules or ()), 1, router)
    sent = Movements(site.specs, levels, training.bits)
    # No one merge has every lane's update, so none could cap them all.
    lanes, updates = Lanes(site, [sent], Timeline(site, anchors_on_lanes=True), shards=places), list[Output]()
    spots = [(level, number) for level, count in enumerate(mixture.modules) for number in range(count)]
    modules = {spot: _Module(site, lanes, sent, mixture, *spot) for spot in spots}
    for beat in lanes.timeline.beats:
        starts = [[modules[spot].weights for spot in enumerate(path)] for path in mixture.paths]
        made = [lanes.train_pieces(beat, lane, *pieces) for lane, pieces in enumerate(starts)]
        model = [module.merge(beat, [each[level] for each in made]) for (level, _), module in modules.items()]
        updates += [each for pieces in made for each in pieces]
    # A merge is behind every lane only two rounds later.
    lanes.timeline.cover(lag=2)

    first = split(levels, list(zip(text.learner.weights, text.learner.weight_arrays(), strict=True)))
    tensors = {mixture.label(*spot) + name: each for spot in spots for name, each in first[spot[0]]}
    homes = tuple(piece for piece, (level, _) in enumerate(spots) for _ in first[level])
    return Outcome(Pieces(tuple(model), homes), updates, lanes, Weighted(mixture, tensors))
