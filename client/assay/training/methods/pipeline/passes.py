"""Builds the programs of a stage's forward or backward task, which runs once for each batch of a wave."""

from collections.abc import Mapping, Sequence

from assay.config.job_file import TrainingTable
from assay.training.methods.parts.dense_codec import DenseCodec, codec_for, decoded
from assay.training.methods.parts.optimisers import SCALAR
from assay.training.methods.parts.position import BLOCK_SPECS, SCHEDULE_SPECS
from assay.training.methods.parts.step_graph import lane_schedule, means_of, summed
from assay.training.methods.pipeline.full_trace import BATCH, DATA, FROZEN, WEIGHTS, Signal
from assay.training.methods.pipeline.stage_layout import StageLayout, StagePass
from assay_engine.compiler.adamw import squared_norm
from assay_engine.compiler.graph import Graph, Value
from assay_engine.compiler.splicing import TensorRef, splice
from assay_engine.isa import OperandSource
from assay_engine.program import Program
from assay_engine.tensor import DType, Signature, Spec
from assay_protocol.computation import Stages, with_presence
from assay_protocol.plan_rule import COUNTER_SPECS

AFFINITY = (Spec(DType.I8, (1,)),)
"""A one-byte carry that keeps a stage on one solver, by giving that solver first refusal. No program reads it."""
PADDING = Spec(DType.I8, (1,))
"""It ends a stage's constants, as no bundle may be empty."""


def affinity(graph: Graph) -> list[Value]:
    return [graph.full(0, spec.dtype, spec.shape) for spec in AFFINITY]


class PassPrograms:
    """A task reads its stage's weights, the affinity, its schedule, the data, the constants, the counter and its block.

    Then it reads what it receives, and the sums so far if it learns in several waves. `stages` names its outputs.
    """

    def __init__(self, layout: StageLayout, each: StagePass, training: TrainingTable) -> None:
        self._layout, self._pass, self._training = layout, each, training
        self._batches, program = training.accumulation // training.waves, layout.whole.program
        self._weights, self._constants = layout.weights(each.stage), layout.constants(each.stage)
        weights = tuple(program.state[WEIGHTS][index] for index in self._weights)
        constants = (*(program.inputs[FROZEN][index] for index in self._constants), PADDING)
        self.sum_specs = (*weights, SCALAR)
        self.continues_sums = each.learns and training.waves > 1
        given = weights, AFFINITY, SCHEDULE_SPECS, program.inputs[DATA], constants, COUNTER_SPECS, BLOCK_SPECS
        received = map(self._wire_specs, each.receives)
        sums = [self.sum_specs] if self.continues_sums else []
        self._inputs = with_presence((*given, *received, *sums))
        parts = {"progress": (Spec(DType.I64, ()), SCALAR)} | (
            {"sent": self._wire_specs(each.sends)} if each.sends else {}
        )
        self._state = parts | ({"sums": self.sum_specs} if each.learns else {})
        self._begin_and_step: Stages = [(self._begin(), 1), (self._step(), self._batches)]

    def stages(self, is_last_wave: bool) -> tuple[Stages, list[str]]:
        """The programs and their outputs' names. The last wave makes the step's gradients and their squared norms."""
        graph, state = self._graph()
        done, loss_sum = state["progress"]
        outputs = {name: values for name, values in state.items() if name != "progress"}
        if self._pass.learns and is_last_wave:
            sums = outputs.pop("sums")
            means = means_of(sums) if self._training.accumulation > 1 else sums[:-1]
            outputs |= {"gradients": means, "squares": list(map(squared_norm, means))}
        outputs |= {"affinity": affinity(graph)} | (
            {"loss": [loss_sum / done.to(DType.F32)]} if self._pass.has_loss else {}
        )
        return [*self._begin_and_step, (graph.finish(list(outputs.values())), 1)], list(outputs)

    def _graph(self) -> tuple[Graph, dict[str, list[Value]]]:
        graph = Graph(tuple(self._state.values()), self._inputs)
        return graph, dict(zip(self._state, graph.state, strict=True))

    def _begin(self) -> Program:
        graph = Graph((), self._inputs)
        state = {name: [graph.full(0, x.dtype, x.shape) for x in specs] for name, specs in self._state.items()}
        return graph.finish(list((state | ({"sums": graph.inputs[-2]} if self.continues_sums else {})).values()))

    def _step(self) -> Program:
        (graph, state), each = self._graph(), self._pass
        done, loss_sum = state["progress"]
        results = iter(splice(self._layout.whole.program, self._layout.results(each), graph, self._given(graph, done)))
        state["progress"] = [done + 1, loss_sum + next(results) if each.has_loss else loss_sum]
        share = next(results) if each.learns else None
        if each.sends:
            wire = self._codec(each.sends).encode([next(results)])
            state["sent"] = [
                old.update(0, done, new.unsqueeze(0)) for old, new in zip(state["sent"], wire, strict=True)
            ]
        if share:
            # One batch is a step as it stands, as it is in a lane that holds the whole model.
            is_alone = self._training.accumulation == 1
            state["sums"] = [*results, share] if is_alone else summed(state["sums"], list(results), share)
        return graph.finish(list(state.values()))

    def _given(self, graph: Graph, done: Value) -> Mapping[TensorRef, Value]:
        weights, _, _, data, constants, _, _, *received = graph.inputs
        schedule = lane_schedule(graph.inputs)
        batch = [schedule.places(done, self._training.batch_size), schedule.key(done)]

        def placed(
            source: OperandSource, bundle: int, values: Sequence[Value], at: Sequence[int] = ()
        ) -> dict[TensorRef, Value]:
            return {TensorRef(source, bundle, n): x for n, x in zip(at or range(len(values)), values, strict=True)}

        given = placed(OperandSource.STATE, WEIGHTS, weights, self._weights)
        given |= placed(OperandSource.INPUT, BATCH, batch) | placed(OperandSource.INPUT, DATA, data)
        given |= placed(OperandSource.INPUT, FROZEN, constants[:-1], self._constants)
        for signal, wire in zip(self._pass.receives, received, strict=False):
            own = [each.take(done) for each in wire]
            (value,) = own if self._training.activation_bits == 32 else decoded(self._codec(signal), own)
            given[TensorRef.behind(self._layout.whole.signals[signal])] = value
        return given

    def _codec(self, signal: Signal) -> DenseCodec:
        return codec_for([self._layout.whole.signals[signal].spec], self._training.activation_bits)

    def _wire_specs(self, signal: Signal) -> tuple[Spec, ...]:
        """The specs of what a whole wave sends, stacked by batch."""
        signature: Signature = ((self._layout.whole.signals[signal].spec,),)
        wire = self._codec(signal).encode(Graph((), signature).inputs[0])
        return tuple(Spec(each.dtype, (self._batches, *each.shape)) for each in wire)
