"""What all methods share: a task of AdamW steps on one lane's batches."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from assay.blueprint import Blueprint, Output
from assay.data import Stream, window_starts
from assay.jobfile import JobFile
from assay_engine.backends import open_backend
from assay_engine.compiler.adamw import AdamW
from assay_engine.compiler.causal_lm import Batch, CausalLm
from assay_engine.compiler.folding import Folding, fold_constants
from assay_engine.compiler.graph import Graph, Value
from assay_engine.compiler.matmul import Precision
from assay_engine.program import Program
from assay_engine.reference import ReferenceBackend
from assay_engine.tensor import Array, Bundle, DType, Signature, Spec, specs_of
from assay_engine.validation import cost_of
from assay_protocol.computation import with_presence
from assay_protocol.plan import Input

MAX_UNSETTLED_ROUNDS = 8
SCHEDULE_INPUT = 2
_FROZEN_INPUT = 4

_INTERPRETED_ELEMENTS = 1 << 26
_FINAL_RATE_SHARE = 0.1
_MAX_WARMUP_STEPS = 1000
_PROGRESS = (Spec(DType.I64, ()), Spec(DType.F32, ()))

Publish = Callable[[Sequence[Value], Sequence[Value]], list[Value]]
"""What a lane hands on, from the weights that it started with and those that it ended with."""


@dataclass(frozen=True)
class Outcome:
    """Where a plan leaves its results."""

    model: Output
    updates: list[Output]


def batch_at(stream: Sequence[Value], starts: Value, length: int) -> Batch:
    """The windows of a stream that begin at `starts`. Past its end there is nothing to learn, as the mask reads 0."""
    tokens, loss_mask, positions = stream
    columns = starts.graph.iota(length, DType.I64)
    places = starts.unsqueeze(-1) + columns
    in_window = positions.take(places).at_most(columns.to(DType.I32))
    return Batch(tokens.take(places), tokens.take(places + 1), loss_mask.take(places + 1), in_window)


def frozen_bundle(model: CausalLm) -> Bundle:
    """The model's constants, and then one byte, as no bundle may be empty."""
    return [*model.constant_arrays(), np.zeros(1, np.int8)]


def _folded(folding: Folding, frozen: Bundle) -> Bundle:
    """Compiling kernels takes longer than interpreting a small derivation. The bits are the same."""
    is_large = folding.derivation and cost_of(folding.derivation).elements > _INTERPRETED_ELEMENTS
    return folding.bundle(frozen, open_backend("cpu") if is_large else ReferenceBackend())


class Lanes:
    """A task reads weights, a carry, its schedule, the data and the model's constants.

    It outputs what the method publishes, the carry, and its mean loss.
    """

    def __init__(self, blueprint: Blueprint, job: JobFile, model: CausalLm, data: Stream, publish: Publish) -> None:
        self._blueprint, self._training, self._model = blueprint, job.training, model
        self._length, self._optimiser = job.data.sequence_length, AdamW(weight_decay=job.training.weight_decay)
        training = job.training
        shape = (training.rounds, training.steps, training.lanes, training.batch_size)
        self._starts = window_starts(len(data), self._length, math.prod(shape), training.seed).reshape(shape)
        self._rates = learning_rates(job).reshape(shape[:2])
        self.tokens_trained = data.counted(self._starts, self._length)

        weights, frozen = model.weight_arrays(), frozen_bundle(model)
        self.weight_specs = specs_of(weights)
        carry = self._optimiser.state_specs(self.weight_specs)
        self.first_weights = blueprint.constant(weights)
        self._fresh_carry = blueprint.constant([spec.zeros() for spec in carry])
        self._state: Signature = (self.weight_specs, carry, _PROGRESS)
        fixed = map(specs_of, (self._schedule(0, 0), data.bundle, frozen))
        self._inputs = with_presence((self.weight_specs, carry, *fixed))

        unfolded, gradients = self._step()
        folding = fold_constants(unfolded, _FROZEN_INPUT)
        step, self._inputs = folding.program, folding.program.inputs
        self.gradient_indices = [folding.moved[index] for index in gradients if index in folding.moved]
        self._constants = [blueprint.constant(data.bundle), blueprint.constant(_folded(folding, frozen))]
        self.recipe = blueprint.recipe([(self._begin(), 1), (step, training.steps), (self._end(publish), 1)])
        self._carries: dict[int, Output] = {}
        self.losses: list[Output] = []

    def train(self, round_: int, lane: int, weights: Input, voidable_work: int, after: Output | None) -> Output:
        last = self._carries.get(lane)
        carry = last.carried(default=self._fresh_carry.root) if last else self._fresh_carry
        inputs = [weights, carry, self._blueprint.constant(self._schedule(round_, lane)), *self._constants]
        label = f"round {round_ + 1}, lane {lane + 1}"
        outputs = self._blueprint.task(label, self.recipe, inputs, voidable_work=voidable_work, after=after)
        published, self._carries[lane], loss = outputs
        self.losses.append(loss)
        return published

    def exposed_rounds(self, round_: int) -> int:
        """How many later rounds can be claimed before this one has settled."""
        return min(self._training.rounds - 1 - round_, MAX_UNSETTLED_ROUNDS - 1)

    def _schedule(self, round_: int, lane: int) -> Bundle:
        return [np.ascontiguousarray(self._starts[round_, :, lane]), self._rates[round_]]

    def _begin(self) -> Program:
        graph = Graph((), self._inputs)
        return graph.finish([graph.inputs[0], graph.inputs[1], [graph.full(0, spec.dtype) for spec in _PROGRESS]])

    def _step(self) -> tuple[Program, list[int]]:
        graph = Graph(self._state, self._inputs)
        weights, carry, (step, loss_sum) = graph.state
        _, _, (starts, rates), data, frozen, _ = graph.inputs
        batch = batch_at(data, starts.take(step), self._length)
        precision = Precision(self._training.precision)
        loss, gradients = self._model.loss_and_gradients(weights, frozen[:-1], batch, precision)
        weights, carry = self._optimiser.step(weights, gradients, carry, rates.take(step))
        return graph.finish_with_indices([weights, carry, [step + 1, loss_sum + loss]], gradients)

    def _end(self, publish: Publish) -> Program:
        graph = Graph(self._state, self._inputs)
        weights, carry, (_, loss_sum) = graph.state
        return graph.finish([publish(graph.inputs[0], weights), carry, [loss_sum / self._training.steps]])


def anchor_among(rounds: Sequence[Output]) -> Output | None:
    """The round that must have settled before the next one starts, which caps what one conviction can void."""
    return rounds[-MAX_UNSETTLED_ROUNDS] if len(rounds) >= MAX_UNSETTLED_ROUNDS else None


def learning_rates(job: JobFile) -> Array:
    """A linear warm-up, then half a cosine down to a tenth."""
    training = job.training
    total = training.rounds * training.steps
    warmup = min(total // 10, _MAX_WARMUP_STEPS) if training.warmup_steps is None else training.warmup_steps
    steps = np.arange(total, dtype=np.float64)
    angle = np.pi * np.maximum(steps - warmup, 0) / max(total - warmup, 1)
    # A series, because each mathematics library rounds its cosine in its own way.
    cosine = np.polynomial.polynomial.polyval(angle * angle, [(-1) ** k / math.factorial(2 * k) for k in range(14)])
    decay = _FINAL_RATE_SHARE + (1 - _FINAL_RATE_SHARE) * (1 + cosine) / 2
    rates: Array = training.learning_rate * np.where(steps < warmup, (steps + 1) / max(warmup, 1), decay)
    with np.errstate(over="ignore"):
        return rates.astype(np.float32)
