"""The program that takes one stage's optimiser step."""

from collections.abc import Sequence

from assay.training.methods.parts.dense_codec import codec_for, difference
from assay.training.methods.parts.optimisers import SCALAR, optimiser_for
from assay.training.methods.parts.position import SCHEDULE_SPECS, Schedule
from assay.training.methods.parts.sync_intervals import MethodContext
from assay.training.methods.pipeline.passes import AFFINITY, affinity
from assay.training.plans.model_shards import joined, split
from assay_engine.compiler.adamw import clip_for
from assay_engine.compiler.graph import Graph
from assay_engine.program import Program
from assay_protocol.computation import with_presence
from assay_protocol.plan_rule import COUNTER_SPECS


class OptimiserStep:
    """A task reads weights, the affinity, the optimiser's state, gradients, a schedule, the counter and squared norms.

    Those are every stage's. With several lanes, a round's first task also outputs the weights that it read (the
    origin), and its last publishes the pseudo-gradient from those. The merge's may have been corrected since, which a
    delta from them would undo.
    """

    def __init__(self, context: MethodContext, homes: Sequence[int], stage: int) -> None:
        self._homes = homes
        places = split(homes, range(len(homes)))
        self.specs = tuple(context.specs[index] for index in places[stage])
        self.optimiser = optimiser_for(context.training, context.workload.learner, places[stage])
        self.state_specs = self.optimiser.state_specs(self.specs)
        self.codec = codec_for(self.specs, context.training.bits)
        self._squares = [(SCALAR,) * len(each) for each in places]

    def program(self, opens_round: bool, closes_round: bool) -> Program:
        """Outputs the weights or their pseudo-gradient, the affinity, the optimiser's state, and perhaps the origin."""
        origin = [self.specs] if closes_round and not opens_round else []
        inputs = (
            self.specs,
            AFFINITY,
            self.state_specs,
            self.specs,
            SCHEDULE_SPECS,
            COUNTER_SPECS,
            *self._squares,
            *origin,
        )
        graph = Graph((), with_presence(inputs))
        weights, _, state, gradients, schedule, counter, *squares = graph.inputs[: len(inputs) - len(origin)]
        # Added in the model's own order, as a sum of floats depends on it.
        clip = clip_for(joined(self._homes, squares))
        new, state = self.optimiser.step(weights, gradients, state, Schedule(schedule, counter).first_rate, clip)
        if closes_round:
            new = self.codec.encode(difference(graph.inputs[-2] if origin else weights, new))
        outputs = [new, affinity(graph), state]
        return graph.finish([*outputs, weights] if opens_round and not closes_round else outputs)
