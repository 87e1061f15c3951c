"""The programs that fit a gate to the experts' losses, and that join each expert to its gate parameters."""

import math
from collections.abc import Sequence

import numpy as np

from assay.models.mixtures.mixture import FIRST_GATE, Mixture
from assay.training.methods.mixture.scores import Scoring
from assay.training.methods.parts.dense_codec import chosen
from assay.training.methods.parts.tensor_stacks import concatenated
from assay_engine.compiler.adamw import AdamW
from assay_engine.compiler.graph import Graph, Value
from assay_engine.compiler.maths import absolute
from assay_engine.compiler.reductions import maximum, softmax, total, total_of_all
from assay_engine.program import Program
from assay_engine.tensor import Bundle, DType, Spec, specs_of
from assay_protocol.computation import Stages, with_presence

_STEPS, _RATE = 100, 0.1
# No loss may outweigh the logit of an expert that is left out.
_MAX_LOSS, _LEFT_OUT = 1e4, -1e30


class ExpertGate:
    """A task reads each expert's losses, and then the `terms`. It outputs every expert's part of the gate."""

    def __init__(self, mixture: Mixture, scoring: Scoring) -> None:
        self._experts, self._top_k = len(mixture.paths), mixture.top_k
        ranks, lags = (each.reshape(-1, self._experts) for each in mixture.router.standings(scoring.tokens))
        self.terms: Bundle = [(self._experts - ranks).astype(np.int32), lags, scoring.shares.reshape(-1, 1)]
        self.no_answer: Bundle = [np.full(scoring.spec.shape, np.inf, np.float32)]
        """Stands in for the losses of an expert that did not answer."""
        self._inputs = with_presence((*[(scoring.spec,)] * self._experts, specs_of(self.terms)))

    def stages(self) -> Stages:
        begin = self._begin()
        graph = Graph(begin.result_signature, self._inputs)
        parameters, _, (answered, *_) = graph.state
        end = graph.finish([[concatenated([x.unsqueeze(1) for x in (answered.to(DType.F32), *parameters)], 1)]])
        return [(begin, 1), (self._step(Graph(begin.result_signature, self._inputs)), _STEPS), (end, 1)]

    def _begin(self) -> Program:
        graph = Graph((), self._inputs)
        *answers, (priorities, *_), _ = graph.inputs
        answered = concatenated([(total_of_all(absolute(x)) < math.inf).reshape((1,)) for (x,) in answers], 0)
        losses = concatenated([x.reshape((priorities.shape[0], 1)) for (x,) in answers], 1)
        losses = answered.where(losses.at_least(0.0).at_most(_MAX_LOSS), 0.0)
        priorities, least = answered.where(priorities, 0), priorities.like(self._experts + 1)
        for _ in range(self._top_k):
            least = maximum((priorities < least).where(priorities, 0), [1])
        is_chosen = priorities > (least - 1).at_least(0)

        parameters = [graph.full(each, DType.F32, (self._experts,)) for each in FIRST_GATE[1:]]
        specs = AdamW().state_specs([Spec(x.dtype, x.shape) for x in parameters])
        moments = [graph.full(0, spec.dtype, spec.shape) for spec in specs]
        return graph.finish([parameters, moments, [answered, is_chosen, losses, graph.full(_STEPS, DType.F32)]])

    def _step(self, graph: Graph) -> Program:
        """One step of Adam on the mixture's loss, at a rate that falls evenly to zero."""
        (biases, sharpnesses), moments, (answered, is_chosen, losses, left) = graph.state
        _, lags, shares = graph.inputs[-2]
        logits = is_chosen.where(biases - sharpnesses * lags, _LEFT_OUT)
        errors = (softmax(logits, 1) - softmax(logits - losses, 1)) * shares
        gradients = [_by_expert(errors), -_by_expert(errors * lags)]
        parameters, moments = AdamW().step([biases, sharpnesses], gradients, moments, left * (_RATE / _STEPS))
        return graph.finish([parameters, moments, [answered, is_chosen, losses, left - 1.0]])


def _by_expert(x: Value) -> Value:
    return total(x, [0]).reshape(x.shape[1:])


def expert_output(specs: Sequence[Spec], experts: int, is_trained: bool) -> Program:
    """A task reads the gate, an expert's number, its first weights and, if it `is_trained`, its last.

    It outputs the expert with its part of the gate. One that is missing keeps its first weights, so the model is whole
    without it.
    """
    gate, number = Spec(DType.F32, (experts, len(FIRST_GATE))), Spec(DType.I64, ())
    graph = Graph((), with_presence(((gate,), (number,), *[tuple(specs)] * (1 + is_trained))))
    (rows,), (index,), first, *last, (presence,) = graph.inputs
    own = rows.take(index)
    answered = own.at(0, 0).equals(1.0) & presence.at(0, 2 + is_trained)
    weights = chosen(answered, last[0], first) if is_trained else first
    return graph.finish([[*weights, answered.where(own, 0.0)]])
