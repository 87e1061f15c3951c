"""A mixture's loss on the held-out text: the same targets as a dense model's, each routed by the tokens before it."""

import math

import numpy as np

from assay.models.mixtures.mixture import MixtureWeights
from assay.training.objectives.sft import LanguageWorkload
from assay.training.plans.trace_cache import TracedPrograms, cached
from assay.training.workload import frozen_bundle
from assay_engine.backend_interface import Backend
from assay_engine.compiler.graph import Graph
from assay_engine.encoding import encode_signature
from assay_engine.program import Program
from assay_engine.tensor import Array, Signature, signature_of

_TOKENS_AT_ONCE = 1 << 15


def held_out_loss(text: LanguageWorkload, backend: Backend, model: MixtureWeights) -> float:
    if not model.answered.any():
        return math.nan
    stream, members, total, count = text.corpus.held_out, _Members(text, backend, model), 0.0, 0
    every = np.arange(0, len(stream) - 1, text.length, dtype=np.int64)
    for starts in np.array_split(every, math.ceil(len(every) / max(_TOKENS_AT_ONCE // text.length, 1))):
        window = starts[:, None] + np.arange(text.length)
        counts = (stream.loss_mask.take(window + 1, mode="clip") != 0) & (window + 1 < len(stream))
        shares = model.log_shares(stream.tokens.take(window, mode="clip"), model.answered)
        mixed = np.full(window.shape, -np.inf)
        for number in range(shares.shape[-1]):
            if (rows := np.isfinite(shares[..., number]).any(1)).any():
                with np.errstate(invalid="ignore"):
                    own = shares[rows, :, number] - members.losses(number, starts[rows])
                    mixed[rows] = np.logaddexp(mixed[rows], own)
        total, count = total - float(mixed[counts].sum()), count + int(counts.sum())
    return total / count if count else math.nan


class _Members:
    def __init__(self, text: LanguageWorkload, backend: Backend, model: MixtureWeights) -> None:
        self._text, self._backend, self._model = text, backend, model
        self._fixed = [frozen_bundle(text.learner), text.corpus.held_out.bundle]
        self._program: Program | None = None

    def losses(self, number: int, starts: Array) -> Array:
        """One member's loss for each target of these windows."""
        text, member, found = self._text, self._model.member(number), []
        for batch in np.resize(starts, (math.ceil(len(starts) / text.rows), text.rows)):
            inputs = [[member[name] for name in text.learner.weights], *self._fixed, [batch]]
            self._program = self._program or self._compiled(signature_of(inputs))
            found.append(self._backend.run(self._program, [], inputs)[0][0].copy())
        return np.concatenate(found)[: len(starts)]

    def _compiled(self, inputs: Signature) -> Program:
        def build() -> TracedPrograms:
            graph = Graph((), inputs)
            weights, frozen, stream, (starts,) = graph.inputs
            return TracedPrograms([graph.finish([[self._text.target_losses(weights, frozen, stream, starts)]])], [])

        (program,) = cached(["target losses", self._text.description, encode_signature(inputs).hex()], build).programs
        self._backend.prepare(program)
        return program
