"""The training steps that a GPU is measured on: a lane's own program, with seeded weights and tokens."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
import transformers

from assay.training.methods.parts.step_graph import FROZEN_INPUT, SCHEDULE_INPUT, state_signature, step_graph
from assay.training.row_order import whole_rows
from assay.training.workload import weight_specs
from assay_engine.compiler.adamw import AdamW
from assay_engine.compiler.causal_lm import Batch, CausalLm
from assay_engine.compiler.constant_folding import fold_constants
from assay_engine.compiler.graph import Value
from assay_engine.compiler.random_numbers import KEY
from assay_engine.program import Program
from assay_engine.reference import ReferenceBackend
from assay_engine.tensor import Array, Bundle, Bundles, Spec, signature_of, specs_of
from assay_protocol.computation import with_presence

PRECISIONS = ("fast", "precise")

_TOKENS, _DOCUMENT_TOKENS, _STEPS, _RATE = 1 << 20, 5000, 1 << 10, 3e-4
# A prime, so that no two rows of a matrix are the same.
_DRAWN_WEIGHTS = 1_000_003


@dataclass(frozen=True)
class GpuShape:
    title: str
    rows: int
    length: int
    width: int
    inner: int
    layers: int
    heads: int
    shared_heads: int
    vocabulary: int

    @property
    def config(self) -> Any:
        sizes = {"hidden_size": self.width, "intermediate_size": self.inner, "num_hidden_layers": self.layers}
        sizes |= {"num_attention_heads": self.heads, "num_key_value_heads": self.shared_heads}
        sizes |= {"vocab_size": self.vocabulary, "max_position_embeddings": self.length}
        return transformers.AutoConfig.for_model("llama", tie_word_embeddings=True, **sizes)

    def with_layers(self, layers: int) -> "GpuShape":
        """Layers share their kernels, so a few have nearly all that the whole model has."""
        return replace(self, title=f"{self.title}, {layers} of {self.layers} layers", layers=layers)


SHAPES = {
    "smollm2-8x1024": GpuShape("SmolLM2-135M, 8 x 1,024", 8, 1024, 576, 1536, 30, 9, 3, 49152),
    "llama1b-4x2048": GpuShape("Llama 1B, 4 x 2,048", 4, 2048, 2048, 8192, 16, 32, 8, 128256),
}


@dataclass(frozen=True)
class _Options:
    precision: str
    batch_size: int
    accumulation: int = 1


class _RandomText:
    description = None
    place_count = _TOKENS // 2
    order = whole_rows(place_count)

    def __init__(self, shape: GpuShape) -> None:
        with torch.device("meta"):
            module = transformers.AutoModelForCausalLM.from_config(shape.config, attn_implementation="eager")
        # No weight is ever read or written, so these pages are never really taken.
        module = module.to_empty(device="cpu").eval()
        module.tie_weights()
        self.learner, self._length = CausalLm(module), shape.length
        tokens = np.random.PCG64(0).random_raw(_TOKENS) % shape.vocabulary
        self.data: Bundle = [
            tokens.astype("i4"),
            np.ones(_TOKENS, "i1"),
            np.arange(_TOKENS, dtype="i4") % _DOCUMENT_TOKENS,
        ]

    def check(self) -> None:
        """A stock Llama needs none."""

    def batch(self, data: Sequence[Value], places: Value) -> Batch:
        return Batch.of_windows(data, places, self._length)

    def share(self, batch: Sequence[Value]) -> Value:
        return Batch(*batch).counted()

    def counts(self, places: Array) -> Array:
        return np.full(places.shape, self._length)


class _FixedSchedule:
    """Reads its rows and rates from tables, so that the pinned roots depend on the engine alone."""

    def __init__(self, inputs: Sequence[Sequence[Value]]) -> None:
        self._places, self._rates, self._key = inputs[SCHEDULE_INPUT]

    def places(self, done: Value, batch_size: int) -> Value:
        return self._places.take(done)

    def key(self, done: Value) -> Value:
        return self._key + done.to(self._key.dtype)

    def rate(self, step: Value) -> Value:
        return self._rates.take(step)


class TrainingStep:
    """One training step: the gradient, the clipping and AdamW. Its inputs are the same on every machine."""

    def __init__(self, shape: GpuShape, precision: str) -> None:
        text, options, optimiser = _RandomText(shape), _Options(precision, shape.rows), AdamW()
        weights = weight_specs(text)
        self._state = state_signature(weights, options, optimiser)
        places = (np.random.PCG64(1).random_raw(_STEPS * shape.rows) % text.place_count).astype(np.int64)
        schedule = [places.reshape(_STEPS, -1), np.full(_STEPS, _RATE, "f4"), KEY.zeros()]
        # The only constants are the rotary frequencies. These are near the usual ones, and exact.
        frozen = [
            np.ldexp(np.float32(1), -(np.arange(x.numel()) * 13 // x.numel())) for x in text.learner.constants.values()
        ]
        frozen.append(np.zeros(1, np.int8))
        inputs = with_presence((weights, self._state[1], *signature_of([schedule, text.data]), specs_of(frozen)))
        folding, _ = fold_constants(step_graph(text, options, optimiser, inputs, _FixedSchedule)[0], FROZEN_INPUT)
        self.program: Program = folding.program
        self._rest = [schedule, text.data, folding.bundle(frozen, ReferenceBackend()), [np.ones(len(inputs) - 1, "i1")]]

    @cached_property
    def inputs(self) -> Bundles:
        """The first two are what a task starts from. No step reads them."""
        return [*([spec.zeros() for spec in specs] for specs in self._state[:2]), *self._rest]

    def first_state(self) -> Bundles:
        integers = np.random.PCG64(2).random_raw(_DRAWN_WEIGHTS) >> 48
        drawn = integers.astype("f4") * np.float32(2**-20) - np.float32(2**-5)

        def weight(number: int, spec: Spec) -> Array:
            if len(spec.shape) > 1:
                return np.resize(np.roll(drawn, 7919 * number), spec.shape)
            return np.ones(spec.shape, "f4")

        weights, *rest = self._state
        return [[weight(*each) for each in enumerate(weights)], *([spec.zeros() for spec in specs] for specs in rest)]
