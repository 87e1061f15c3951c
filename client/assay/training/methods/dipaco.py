"""DiPaCo (arXiv 2403.10616): each lane trains one path through shared modules, and each module is merged on its own."""

from collections.abc import Sequence
from functools import partial

from assay.models.mixtures.mixture import Mixture, MixtureWeights
from assay.training.methods.diloco import nesterov
from assay.training.methods.mixture.routing import levels_of, route, text_of
from assay.training.methods.parts.lane_task import LaneTasks
from assay.training.methods.parts.merge import Merge
from assay.training.methods.parts.outlier_guard import walk_limits
from assay.training.methods.parts.schedule import MethodResult
from assay.training.methods.parts.sync_intervals import MethodContext, SyncInterval, Timeline
from assay.training.methods.parts.updates import WeightDeltas
from assay.training.plans.model_shards import ModelShards, split
from assay.training.plans.plan_builder import Output


class _Module:
    """The outer steps of one module, over the paths that run through it."""

    def __init__(
        self, context: MethodContext, lanes: LaneTasks, sent: WeightDeltas, mixture: Mixture, level: int, number: int
    ) -> None:
        self._name, specs = f"level {level + 1} module {number + 1} merge", sent.specs[level]
        users = [lane for lane, path in enumerate(mixture.paths) if path[level] == number]
        codec, rule = sent.codecs[level], partial(nesterov, context.training)
        self._merge = Merge(
            context,
            lanes.timeline,
            codec,
            sent.wires[level],
            (specs, specs),
            rule,
            walk_limits(lanes.step_norm(specs)),
            lanes=users,
        )
        self.weights = lanes.first_pieces[level]
        self._state = [self.weights, context.plan_builder.zeros(specs)]

    def merge(self, interval: SyncInterval, deltas: Sequence[Output]) -> Output:
        merged = self._merge.write(interval, self._state, deltas, name=self._name)
        self._state, self.weights = [each.required() for each in merged], merged[0].required(tolerant=True)
        return merged[0]


def write(context: MethodContext) -> MethodResult:
    text, training = text_of(context), context.training
    levels, (router, places) = levels_of(text.learner, training), route(text, training)
    mixture = Mixture("dipaco", tuple(training.modules or ()), 1, router)
    sent = WeightDeltas(context.specs, levels, training.bits)
    lanes, updates = LaneTasks(context, [sent], Timeline(context, lists_all=True), shards=places), list[Output]()
    spots = [(level, number) for level, count in enumerate(mixture.modules) for number in range(count)]
    modules = {spot: _Module(context, lanes, sent, mixture, *spot) for spot in spots}
    for interval in lanes.timeline.sync_intervals:
        starts = [[modules[spot].weights for spot in enumerate(path)] for path in mixture.paths]
        made = [lanes.train_pieces(interval, lane, *pieces) for lane, pieces in enumerate(starts)]
        model = [module.merge(interval, [each[level] for each in made]) for (level, _), module in modules.items()]
        updates += [each for pieces in made for each in pieces]
    lanes.timeline.close()

    first = split(levels, list(zip(text.learner.weights, text.learner.weight_arrays(), strict=True)))
    tensors = {mixture.label(*spot) + name: each for spot in spots for name, each in first[spot[0]]}
    homes = tuple(piece for piece, (level, _) in enumerate(spots) for _ in first[level])
    return MethodResult(ModelShards(tuple(model), homes), updates, lanes, MixtureWeights(mixture, tensors))
