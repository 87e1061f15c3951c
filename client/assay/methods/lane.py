"""What all methods share: a task of AdamW steps on one lane's batches."""

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace
from hashlib import sha256

import numpy as np

from assay.blueprint import Blueprint, Output
from assay.home import compile_cache
from assay.jobfile import TrainingTable
from assay.methods.screen import compile_screen
from assay.methods.step import compile_step, state_signature
from assay.methods.workload import WeightMap, Workload
from assay_engine.backends import open_backend
from assay_engine.compiler.folding import Folding
from assay_engine.compiler.graph import Graph
from assay_engine.compiler.learner import Learner
from assay_engine.compiler.noise import KEY
from assay_engine.program import Program
from assay_engine.reference import ReferenceBackend
from assay_engine.tensor import Array, Bundle, specs_of
from assay_engine.validation import cost_of
from assay_protocol.computation import with_presence
from assay_protocol.plan import NO_SCREEN, Input

MAX_UNSETTLED_ROUNDS = 8
SCHEDULE_INPUT = 2

_INTERPRETED_ELEMENTS = 1 << 26
_FINAL_RATE_SHARE = 0.1
_MAX_WARMUP_STEPS = 1000


@dataclass(frozen=True)
class Exchange:
    """How a method's lanes hand their work on."""

    publish: WeightMap
    """What a lane outputs, given the weights that it ended with."""
    implied: WeightMap
    """The weights that such an output stands for."""


@dataclass(frozen=True)
class Outcome:
    """Where a plan leaves its results."""

    model: Output
    updates: list[Output]


def frozen_bundle(model: Learner) -> Bundle:
    """The model's constants, and then one byte, as no bundle may be empty."""
    return [*model.constant_arrays(), np.zeros(1, np.int8)]


def _folded(folding: Folding, frozen: Bundle) -> Bundle:
    """Compiling kernels takes longer than interpreting a small derivation. The bits are the same."""
    is_large = folding.derivation and cost_of(folding.derivation).elements > _INTERPRETED_ELEMENTS
    return folding.bundle(frozen, open_backend("cpu", cache=compile_cache()) if is_large else ReferenceBackend())


class Lanes:
    """A task reads weights, a carry, its schedule, the data and the model's constants.

    It outputs what the method publishes, the carry, and its mean loss.
    """

    def __init__(
        self, blueprint: Blueprint, training: TrainingTable, workload: Workload, exchange: Exchange, screened: bool
    ) -> None:
        self._blueprint, self._training, self._batches = blueprint, training, training.steps * training.accumulation
        shape = (training.rounds, self._batches, training.lanes, training.batch_size)
        self.places = workload.order(math.prod(shape), training.seed).reshape(shape)
        self.rates = learning_rates(training).reshape(training.rounds, training.steps)

        weights, frozen = workload.learner.weight_arrays(), frozen_bundle(workload.learner)
        self.weight_specs = specs_of(weights)
        self._state = state_signature(self.weight_specs, training)
        fixed = map(specs_of, (self._schedule(0, 0), workload.data, frozen))
        self._inputs = with_presence((*self._state[:2], *fixed))
        step = compile_step(workload, training, self._inputs)
        program, folded, self._screen = step.program, _folded(step.folding, frozen), NO_SCREEN
        if screened:
            task = (*self._inputs, *self._end(exchange.publish).result_signature)
            screen = compile_screen(workload, training, exchange.implied, step.folding, task)
            self._screen = blueprint.program(screen.program)
            if screen.added:
                folded = [*folded, *(frozen[index] for index in screen.added)]
                program = replace(program, inputs=screen.program.inputs[: len(self._inputs)])
        self._inputs, self.gradient_indices = program.inputs, step.gradient_indices

        self.first_weights = blueprint.constant(weights)
        self._fresh_carry = blueprint.constant([spec.zeros() for spec in self._state[1]])
        self._constants = [blueprint.constant(workload.data), blueprint.constant(folded)]
        self.recipe = blueprint.recipe([(self._begin(), 1), (program, self._batches), (self._end(exchange.publish), 1)])
        self._carries: dict[int, Output] = {}
        self.losses: list[Output] = []

    def train(self, round_: int, lane: int, weights: Input, voidable_work: int, after: Output | None) -> Output:
        last = self._carries.get(lane)
        carry = last.carried(default=self._fresh_carry.root) if last else self._fresh_carry
        inputs = [weights, carry, self._blueprint.constant(self._schedule(round_, lane)), *self._constants]
        label = f"round {round_ + 1}, lane {lane + 1}"
        published, self._carries[lane], loss = self._blueprint.task(
            label,
            self.recipe,
            inputs,
            place=(round_, lane),
            voidable_work=voidable_work,
            after=after,
            screen=self._screen,
        )
        self.losses.append(loss)
        return published

    def exposed_rounds(self, round_: int) -> int:
        """How many later rounds can be claimed before this one has settled."""
        return min(self._training.rounds - 1 - round_, MAX_UNSETTLED_ROUNDS - 1)

    def _schedule(self, round_: int, lane: int) -> Bundle:
        """Each batch's rows, each step's learning rate, and the key of the task's random numbers."""
        key = sha256(struct.pack(">QQQ", self._training.seed, lane, round_)).digest()[: KEY.size_bytes]
        rows = np.ascontiguousarray(self.places[round_, :, lane])
        return [rows, self.rates[round_], np.frombuffer(key, KEY.dtype.numpy).copy()]

    def _begin(self) -> Program:
        graph = Graph((), self._inputs)
        return graph.finish([*graph.inputs[:2], [graph.full(0, spec.dtype, spec.shape) for spec in self._state[2]]])

    def _end(self, publish: WeightMap) -> Program:
        graph = Graph(self._state, self._inputs)
        weights, carry, (_, loss_sum, *_) = graph.state
        return graph.finish([publish(graph.inputs[0], weights), carry, [loss_sum / self._batches]])


def anchor_among(rounds: Sequence[Output]) -> Output | None:
    """The round that must have settled before the next one starts, which caps what one conviction can void."""
    return rounds[-MAX_UNSETTLED_ROUNDS] if len(rounds) >= MAX_UNSETTLED_ROUNDS else None


def learning_rates(training: TrainingTable) -> Array:
    """A linear warm-up, then half a cosine down to a tenth."""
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
