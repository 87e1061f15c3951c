"""Traces one batch's loss and gradients as a single program, from which each stage copies its part.

The model is traced whole, exactly as for a lane that holds all of it. That is why cutting it changes no bit.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from assay.training.methods.parts.lane_task import folded_bundle
from assay.training.methods.parts.step_graph import batch_gradient
from assay.training.methods.parts.sync_intervals import MethodContext
from assay.training.plans.trace_cache import TracedPrograms, cached
from assay.training.workload import frozen_bundle
from assay_engine.compiler.block_boundaries import blocks_of, watching
from assay_engine.compiler.constant_folding import fold_constants
from assay_engine.compiler.graph import Graph
from assay_engine.compiler.random_numbers import KEY
from assay_engine.compiler.splicing import TensorRef, behind
from assay_engine.encoding import encode_signature
from assay_engine.isa import Instruction, OperandSource
from assay_engine.program import Program, copy_of
from assay_engine.tensor import Bundle, DType, Signature, Spec, specs_of

WEIGHTS = 0
"""The bundle of the program's state."""
BATCH, DATA, FROZEN = range(3)
"""The bundles of its inputs. The first has the batch's rows and its key."""


class Signal(NamedTuple):
    """What crosses a cut: the activations after some number of blocks, or their gradient."""

    blocks: int
    is_gradient: bool = False


class GradientInputs(NamedTuple):
    weights: frozenset[int]
    constants: frozenset[int]
    """Indices into the folded constants."""


@dataclass(frozen=True)
class GradientTrace:
    program: Program
    constants: Bundle
    """Folded, so frozen weights are already quantised."""

    @property
    def loss(self) -> Instruction:
        return self.program.results[0][0]

    @property
    def share(self) -> Instruction:
        return self.program.results[0][1]

    @property
    def gradients(self) -> tuple[Instruction, ...]:
        return self.program.results[1]

    @property
    def blocks(self) -> int:
        return len(self.program.results[2]) if self.program.results[2:] else 0

    @cached_property
    def signals(self) -> dict[Signal, Instruction]:
        """Each is the whole tensor that the model's own is a view of. No gradient goes where nothing trains."""
        found = {
            Signal(number + 1, bool(is_gradient)): TensorRef.behind(each)
            for is_gradient, results in enumerate(self.program.results[2:])
            for number, each in enumerate(results)
        }
        body = self.program.body
        return {
            name: copy_of(x.number, body[x.number].spec) for name, x in found.items() if x.source is OperandSource.TRACE
        }

    def reads(self, results: Iterable[Instruction], received: Iterable[Signal] = ()) -> GradientInputs:
        needed = behind(self.program, results, {TensorRef.behind(self.signals[each]) for each in received})
        weights, constants = (
            frozenset(each.number for each in needed if each[:2] == kind)
            for kind in ((OperandSource.STATE, WEIGHTS), (OperandSource.INPUT, FROZEN))
        )
        return GradientInputs(weights, constants)

    @cached_property
    def layers(self) -> list[GradientInputs]:
        """What each block's forward pass reads, and then the loss's. The first also has all that comes before it."""
        ends = [*(self.signals[Signal(each + 1)] for each in range(self.blocks)), self.loss]
        return [self.reads([end], [Signal(number)] if number else []) for number, end in enumerate(ends)]


def trace_whole(context: MethodContext) -> GradientTrace:
    workload, training, frozen = context.workload, context.training, frozen_bundle(context.workload.learner)
    inputs = ((Spec(DType.I64, (training.batch_size,)), KEY), specs_of(workload.data), specs_of(frozen))
    description = ["whole", workload.description, training.precision, encode_signature((context.specs, *inputs)).hex()]
    traced = (
        _trace(context, inputs)
        if workload.description is None
        else cached(description, lambda: _trace(context, inputs))
    )
    return GradientTrace(traced.folding.program, folded_bundle(traced.folding, frozen))


def _trace(context: MethodContext, inputs: Signature) -> TracedPrograms:
    context.workload.check()
    graph, blocks = Graph((context.specs,), inputs), blocks_of(context.workload.learner.module)
    (weights,), ((places, key), data, frozen) = graph.state, graph.inputs
    with watching(blocks) as found:
        batch, loss, gradients = batch_gradient(context.workload, context.training, weights, places, key, data, frozen)
    values = [found.values[each] for each in range(len(blocks))]
    flows = [found.gradients.get(each, loss.like(0.0)) for each in range(len(blocks))]
    results = [[loss, context.workload.share(batch)], gradients, *filter(None, (values, flows))]
    folding, _ = fold_constants(graph.finish(results), FROZEN)
    return TracedPrograms.of(folding)
