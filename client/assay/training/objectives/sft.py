"""Supervised fine-tuning (SFT) and pretraining: a causal language model learns to predict the next token."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch

from assay.config.job_file import JobFile
from assay.data.corpus import Corpus
from assay.data.packing import lay_out
from assay.data.sources import Sources
from assay.models.export import Package
from assay.models.export_package import package_of
from assay.models.loading import Model, load_model
from assay.models.mixtures.mixture import MixtureWeights
from assay.training.data_report import data_report
from assay.training.default_rates import with_default_rate
from assay.training.objectives.training_setup import ModelOrigin, TrainingSetup
from assay.training.plans.trace_cache import TracedPrograms, cached
from assay.training.row_order import RowOrder, text_windows, whole_rows
from assay.training.workload import frozen_bundle
from assay_engine.backend_interface import Backend
from assay_engine.compiler.causal_lm import Batch, CausalLm, PackingError
from assay_engine.compiler.graph import Graph, Value
from assay_engine.compiler.matmul import Precision
from assay_engine.compiler.tracing import trace
from assay_engine.encoding import encode_signature
from assay_engine.program import Program
from assay_engine.tensor import Array, Bundle, Signature, signature_of


def set_up(job: JobFile, sources: Sources, shown: int) -> "SftSetup":
    model = load_model(job)
    return SftSetup(job, model, sources, lay_out(job, model, sources, shown))


class SftSetup(TrainingSetup):
    def __init__(self, job: JobFile, model: Model, sources: Sources, corpus: Corpus) -> None:
        self.model, self.corpus = model, corpus
        origin = ModelOrigin(
            model.name,
            "scratch" if model.is_scratch else "folder" if model.folder else "hub",
            model.revision,
            model.folder,
        )
        data_name = sources.files[0].path.name if sources.files else ""
        super().__init__(with_default_rate(job, model), origin, data_name, data_report(job, model, sources, corpus))

    @cached_property
    def workload(self) -> "LanguageWorkload":
        return LanguageWorkload(self.job, self.model, self.corpus)

    def package(self, mixture: MixtureWeights | None = None) -> Package:
        return package_of(self.model, mixture, self.corpus.end_tokens)

    def held_out_loss(self, backend: Backend, weights: Bundle) -> float:
        return self.workload.held_out_loss(backend, weights)


class LanguageWorkload:
    def __init__(self, job: JobFile, model: Model, corpus: Corpus) -> None:
        self.corpus, self.length, self.rows = corpus, job.data.sequence_length, job.training.batch_size
        self.earlier, self.vocabulary = model.earlier, int(model.module.get_input_embeddings().num_embeddings)
        self.learner, self.data = CausalLm(model.module, corpus.is_packed), corpus.whole.bundle
        self.place_count = corpus.split - self.length if corpus.stride == 1 else corpus.split // corpus.stride
        self.description = {
            "config": {key: each for key, each in model.module.config.to_dict().items() if key != "_name_or_path"},
            "tensors": [list(self.learner.weights), list(self.learner.constants)],
            "adapters": job.model.adapters,
            "sequences": [self.length, corpus.is_packed, corpus.stride, self.place_count],
        }
        self._job = job
        self._loss_program: Program | None = None

    def check(self) -> None:
        try:
            self.learner.check(self.length)
        except PackingError as error:
            remedy = "Set packing = false" if self.corpus.stride > 1 else "Join the files into one"
            raise self._job.error("data.train", f"{error}. {remedy}") from error

    @property
    def order(self) -> RowOrder[int]:
        return whole_rows(self.place_count) if self.corpus.stride > 1 else text_windows(self.corpus.split, self.length)

    def batch(self, data: Sequence[Value], places: Value) -> Batch:
        return Batch.of_windows(data, places * self.corpus.stride if self.corpus.stride > 1 else places, self.length)

    def share(self, batch: Sequence[Value]) -> Value:
        return Batch(*batch).counted()

    def counts(self, places: Array) -> Array:
        return self.corpus.train.counts(places * self.corpus.stride, self.length)

    def target_losses(
        self, weights: Sequence[Value], frozen: Sequence[Value], data: Sequence[Value], starts: Value
    ) -> Value:
        """The cross-entropy of each target of each window, whether it counts or not."""
        learner, own = self.learner, self.learner.weights | self.learner.constants

        def losses(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
            named = {name: given.to(own[name].dtype) for name, given in zip(own, tensors, strict=False)}
            tokens, targets, _, positions = (each.long() for each in tensors[len(own) :])
            options = {"use_cache": False, **({"position_ids": positions} if learner.is_packed else {})}
            logits = torch.func.functional_call(learner.module, named, (tokens,), options).logits
            return [-logits.log_softmax(-1).gather(-1, targets.unsqueeze(-1)).squeeze(-1)]

        with learner.in_mode(training=False):
            arguments = [*weights, *frozen[:-1], *Batch.of_windows(data, starts, self.length)]
            return trace(losses, arguments, Precision.PRECISE, module=learner.module)[0]

    def held_out_loss(self, backend: Backend, weights: Bundle) -> float:
        """The mean cross-entropy in nats, over consecutive windows of the held-out tokens. NaN if there are none."""
        stream, frozen = self.corpus.held_out, frozen_bundle(self.learner)
        total, count = 0.0, 0
        for first in range(0, len(stream) - 1, self.rows * self.length):
            starts = first + self.length * np.arange(self.rows, dtype=np.int64)
            inputs = [weights, frozen, stream.bundle, [starts]]
            self._loss_program = self._loss_program or self._compile_loss(signature_of(inputs))
            backend.prepare(self._loss_program)
            counted = stream.counted(starts, self.length)
            total += float(backend.run(self._loss_program, [], inputs)[0][0]) * counted
            count += counted
        return total / count if count else math.nan

    def _compile_loss(self, inputs: Signature) -> Program:
        def build() -> TracedPrograms:
            graph = Graph((), inputs)
            weights, frozen, stream, (starts,) = graph.inputs
            loss = self.learner.loss(
                weights, frozen[:-1], Batch.of_windows(stream, starts, self.length), Precision.PRECISE
            )
            return TracedPrograms([graph.finish([[loss]])], [])

        return cached(["loss", self.description, encode_signature(inputs).hex()], build).programs[0]
