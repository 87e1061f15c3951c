"""Measures each stage's work, bytes and memory from the programs that `swarm` would write."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from assay.training.methods.parts.sync_intervals import MethodContext, MethodError, Timeline
from assay.training.methods.pipeline.full_trace import FROZEN, WEIGHTS, trace_whole
from assay.training.methods.pipeline.optimiser_step import OptimiserStep, StepKind, step_kind
from assay.training.methods.pipeline.passes import PassPrograms
from assay.training.methods.pipeline.stage_layout import StageLayout, is_tied, lay_out, possible_cuts
from assay.training.placement.links import Floats
from assay.training.placement.stage_costs import Estimates, RoundSchedule, StageCost, extended
from assay.training.plans.plan_builder import PlanBuilder
from assay_engine.program import Program
from assay_engine.validation import signature_bytes
from assay_protocol.computation import Stages
from assay_protocol.pricing import demand_of, units_of


class MeasuredCosts:
    """Uses every key of the job's `[training]` except its lanes, stages and cuts."""

    def __init__(self, context: MethodContext) -> None:
        training = context.training
        self._context, self._whole = context, trace_whole(context)
        self._cuts = tuple(possible_cuts(self._whole))
        if not self._cuts:
            raise MethodError("this model has no place for a cut. Use another method")
        self._schedule = RoundSchedule(training.steps, training.waves, is_tied(self._whole))
        self._ends = 0, *self._cuts, self._whole.blocks + 1
        self._kinds = [self._kind(piece) for piece in range(len(self._cuts) + 1)]
        self._probes: dict[tuple[object, ...], Floats] = {}

    def measure(self, lanes: int, cuts: Sequence[int]) -> StageCost:
        layout = lay_out(self._whole, len(cuts) + 1, cuts)
        return StageCost(*np.array([self._stage(layout, each, [lanes])[0] for each in range(len(cuts) + 1)]).T)

    def estimates(self) -> Estimates:
        """Measuring every run would take hours. Blocks repeat, so there are few kinds of piece, and of pair."""
        count = len(self._kinds)
        singles = np.array([self._probe(start, start + 1) for start in range(count)])
        # Two pieces that are the whole model are no stage.
        pairs = np.array([self._probe(x, x + 2) for x in range(count - 1)]) if count > 2 else singles[:1]
        tables = [extended(singles[:, lanes], pairs[:, lanes], self._schedule.is_tied) for lanes in range(3)]
        return Estimates(self._schedule, self._cuts, np.array(tables))

    def _kind(self, piece: int) -> object:
        program, layers = self._whole.program, self._whole.layers[self._ends[piece] : self._ends[piece + 1]]
        weights = [program.state[WEIGHTS][index] for each in layers for index in sorted(each.weights)]
        constants = [program.inputs[FROZEN][index] for each in layers for index in sorted(each.constants)]
        return piece == 0, piece == len(self._cuts), tuple(weights), frozenset(Counter(constants).items())

    def _probe(self, start: int, stop: int) -> Floats:
        if (kind := tuple(self._kinds[start:stop])) not in self._probes:
            cuts = [self._ends[each] for each in (start, stop) if 0 < each < len(self._kinds)]
            self._probes[kind] = self._stage(lay_out(self._whole, len(cuts) + 1, cuts), int(start > 0), (1, 2, 3))
        return self._probes[kind]

    def _stage(self, layout: StageLayout, stage: int, lane_counts: Sequence[int]) -> Floats:
        """The stage's `StageCost` fields, for each number of lanes."""
        passes, stages = self._passes(layout, stage), max(layout.homes) + 1
        updates, rows = OptimiserStep(self._context_for(1, stages), layout.homes, stage), []
        programs: dict[StepKind, Program] = {}
        for lanes in lane_counts:
            context = self._context_for(lanes, stages)
            kinds = Counter(step_kind(context.training, step) for step in range(self._schedule.steps))
            programs |= {kind: updates.program(*kind) for kind in kinds if kind not in programs}
            own = {
                "update_work": units_of([(programs[kind], count) for kind, count in kinds.items()]) / kinds.total(),
                "update_memory_bytes": max(_memory_bytes([(programs[kind], 1)]) for kind in kinds),
            }
            closing = next((programs[kind] for kind in kinds if kind.closes), None)
            fields = passes | own | (_merge(context, updates, closing) if closing else {})
            rows.append([fields.get(name, 0.0) for name in StageCost._fields])
        return np.array(rows, np.float64)

    def _passes(self, layout: StageLayout, stage: int) -> dict[str, float]:
        fields, waves = {"pass_memory_bytes": 0.0}, self._schedule.waves
        for each in (each for each in layout.passes if each.stage == stage):
            programs = PassPrograms(layout, each, self._context.training)
            last, names = programs.stages(is_last_wave=True)
            earlier = programs.stages(is_last_wave=False)[0] if programs.continues_sums else last
            name = "backward_work" if each.learns else "head_work" if each.has_loss else "forward_work"
            fields[name] = (units_of(last) + (waves - 1) * units_of(earlier)) / waves
            fields["pass_memory_bytes"] = max(fields["pass_memory_bytes"], *map(_memory_bytes, (last, earlier)))
            if each.sends:
                sent = last[-1][0].result_signature[names.index("sent")]
                fields["returned_bytes" if each.sends.is_gradient else "sent_bytes"] = signature_bytes((sent,))
        return fields

    def _context_for(self, lanes: int, stages: int) -> MethodContext:
        training = self._context.training.model_copy(update={"lanes": lanes, "stages": stages, "rounds": 1})
        return replace(self._context, plan_builder=PlanBuilder(), training=training)


def _merge(context: MethodContext, updates: OptimiserStep, closing: Program) -> dict[str, float]:
    wire = closing.result_signature[0]
    updates.merge(context, Timeline(context), wire)
    (recipe,) = context.plan_builder.recipes.values()
    return {
        "merge_work": units_of(recipe.stages),
        "merge_memory_bytes": recipe.demand.memory_bytes,
        "update_bytes": signature_bytes((wire,)),
    }


def _memory_bytes(stages: Stages) -> int:
    return demand_of(stages, 1).memory_bytes
