"""The program that takes one stage's optimiser step."""

from collections.abc import Sequence
from typing import NamedTuple

from assay.config.job_file import TrainingTable
from assay.training.methods import demo, diloco, sparseloco
from assay.training.methods.parts.merge import Merge
from assay.training.methods.parts.optimisers import SCALAR, GradientOnly, optimiser_for
from assay.training.methods.parts.outlier_guard import NO_FLOOR, walk_limits
from assay.training.methods.parts.position import SCHEDULE_SPECS, Schedule
from assay.training.methods.parts.sync_intervals import MethodContext, Timeline
from assay.training.methods.parts.updates import LaneInputs
from assay.training.methods.pipeline.passes import AFFINITY, affinity
from assay.training.plans.model_shards import joined, split
from assay_engine.compiler.adamw import clip_for
from assay_engine.compiler.graph import Graph
from assay_engine.program import Program
from assay_engine.tensor import Spec
from assay_protocol.computation import with_presence
from assay_protocol.plan_rule import COUNTER_SPECS

_SCHEMES = {"diloco": diloco.scheme, "sparseloco": sparseloco.scheme, "demo": demo.scheme}


class StepKind(NamedTuple):
    """Whether a step is the first after a merge, and whether it is the last before one."""

    opens: bool
    closes: bool


def step_kind(training: TrainingTable, step: int) -> StepKind:
    is_merged, is_every_step = training.lanes > 1, training.merge == "demo"
    return StepKind(*(is_merged and (is_every_step or step == each) for each in (0, training.steps - 1)))


class OptimiserStep:
    """A task reads weights, the affinity, the optimiser's state, gradients, a schedule, the counter and squared norms.

    Those are every stage's. With several lanes, a round's first task also outputs the weights that it read (the
    origin), and its last publishes the pseudo-gradient from those. The merge's may have been corrected since, which a
    delta from them would undo. That last task also hands on what a sparse scheme has not sent. In `demo` every task is
    both first and last.
    """

    def __init__(self, context: MethodContext, homes: Sequence[int], stage: int) -> None:
        self._homes = homes
        places = split(homes, range(len(homes)))
        self.specs = tuple(context.specs[index] for index in places[stage])
        training = context.training
        inner = optimiser_for(training, context.workload.learner, places[stage])
        self.optimiser = GradientOnly() if training.merge == "demo" else inner
        self.state_specs = self.optimiser.state_specs(self.specs)
        self.scheme = _SCHEMES[training.merge](self.specs, training)
        self._squares = [(SCALAR,) * len(each) for each in places]

    def program(self, opens_round: bool, closes_round: bool) -> Program:
        """Outputs the weights or the update, the affinity, the optimiser's state, and perhaps the origin or error."""
        kept = [self.scheme.kept] if closes_round and self.scheme.kept else []
        origin = [self.specs] if closes_round and not opens_round else []
        inputs = (self.specs, AFFINITY, self.state_specs, self.specs, SCHEDULE_SPECS, COUNTER_SPECS, *self._squares)
        graph = Graph((), with_presence((*inputs, *origin, *kept)))
        weights, _, state, gradients, schedule, counter, *squares = graph.inputs[: len(inputs)]
        # Added in the model's own order, as a sum of floats depends on it.
        clip, rate = clip_for(joined(self._homes, squares)), Schedule(schedule, counter).first_rate
        new, state = self.optimiser.step(weights, gradients, state, rate, clip)
        if not closes_round:
            return graph.finish([new, affinity(graph), state, *([weights] if opens_round else [])])
        given = LaneInputs(graph.inputs[len(inputs)] if origin else weights, graph.inputs[-2] if kept else (), (), rate)
        update, unsent = self.scheme.exchange.end(given, new)
        return graph.finish([update, affinity(graph), state, *([unsent] if kept else [])])

    def merge(self, context: MethodContext, timeline: Timeline, wire: tuple[Spec, ...]) -> Merge:
        """The stage's merges. Up to the fan-in they are one task, which the planner can place."""
        state = (self.specs, self.scheme.state) if self.scheme.state else (self.specs,)
        sends_gradients = isinstance(self.optimiser, GradientOnly)
        limits = NO_FLOOR if sends_gradients else walk_limits(self.optimiser.step_norm(self.specs))
        return Merge(context, timeline, self.scheme.codec, wire, state, self.scheme.rule, limits, prefers_one=True)
