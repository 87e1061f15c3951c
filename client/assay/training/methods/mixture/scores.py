"""Scores an expert for the gate. Its *answer* is its loss on each target of rows that all experts share."""

import math
from dataclasses import replace

import numpy as np

from assay.training.methods.parts.sync_intervals import MethodContext
from assay.training.objectives.sft import LanguageWorkload
from assay.training.plans.plan_builder import Recipe
from assay.training.plans.trace_cache import TracedPrograms, cached
from assay.training.row_order import first_places
from assay.training.workload import frozen_bundle
from assay_engine.compiler.graph import Graph
from assay_engine.compiler.reductions import total_of_all
from assay_engine.encoding import encode_signature
from assay_engine.program import Program
from assay_engine.tensor import DType, Signature, Spec, specs_of
from assay_protocol.computation import with_presence

_ASKED_TOKENS = 1 << 13


class Scoring:
    """A task reads an expert, the rows, the data and the model's constants. It outputs the losses, and their mean."""

    def __init__(self, context: MethodContext, text: LanguageWorkload) -> None:
        self._plan_builder, self._text, training = context.plan_builder, text, context.training
        batches = min(math.ceil(_ASKED_TOKENS / (text.rows * text.length)), training.steps * training.accumulation)
        starts = first_places(text.order, batches * text.rows, training.seed ^ 1) * text.corpus.stride
        window, stream = starts[:, None] + np.arange(text.length), text.corpus.whole
        self.tokens, counts = stream.tokens[window], stream.loss_mask[window + 1] != 0
        self.shares = (counts / max(counts.sum(), 1)).astype(np.float32)
        """Each target's weight in a mean."""
        self.spec = Spec(DType.F32, (batches, text.rows, text.length))
        fixed = [starts.reshape(batches, -1), self.shares], text.data, frozen_bundle(text.learner)
        self.constants = list(map(context.plan_builder.constant, fixed))
        self._inputs = (context.specs, *map(specs_of, fixed))
        self._state = ((self.spec, Spec(DType.I64, ())),)
        description = ["scores", text.description, encode_signature(self._inputs).hex()]
        (step,) = cached(description, self._step).programs
        self._stages = [(self._begin(), 1), (step, batches), (self._end(), 1)]

    def recipe(self, unread: Signature = ()) -> Recipe:
        """`unread` lists further inputs that the task takes and ignores."""
        inputs = with_presence((*self._inputs, *unread))
        return self._plan_builder.recipe([(replace(program, inputs=inputs), steps) for program, steps in self._stages])

    def _begin(self) -> Program:
        graph = Graph((), self._inputs)
        return graph.finish([[graph.full(0, spec.dtype, spec.shape) for spec in self._state[0]]])

    def _step(self) -> TracedPrograms:
        self._text.check()
        graph = Graph(self._state, self._inputs)
        ((losses, done),), (weights, (starts, _), data, frozen) = graph.state, graph.inputs
        new = self._text.target_losses(weights, frozen, data, starts.take(done))
        return TracedPrograms([graph.finish([[losses.update(0, done, new.unsqueeze(0)), done + 1]])], [])

    def _end(self) -> Program:
        graph = Graph(self._state, self._inputs)
        ((losses, _),), (_, shares) = graph.state, graph.inputs[1]
        return graph.finish([[losses], [total_of_all(losses.reshape(shares.shape) * shares)]])
