"""A job file turned into a plan: the one place where a builder's model is run as code."""

from dataclasses import dataclass

import numpy as np

from assay.blueprint import Blueprint
from assay.data import Corpus, read_documents, tokenise
from assay.jobfile import JobFile
from assay.methods import diloco, lofi
from assay.methods.lane import Lanes, Outcome, batch_at, frozen_bundle
from assay.models import Model, load_model
from assay_engine.backends import Backend
from assay_engine.compiler.causal_lm import CausalLm
from assay_engine.compiler.graph import Graph
from assay_engine.compiler.matmul import Precision
from assay_engine.errors import UnsupportedModelError
from assay_engine.program import Program
from assay_engine.tensor import Bundle, Signature, signature_of
from assay_engine.validation import signature_bytes
from assay_protocol.errors import InvalidPlanError
from assay_protocol.plan import Plan

_METHODS = {"diloco": (diloco.publish, diloco.write), "lofi": (lofi.publish, lofi.write)}


@dataclass
class CompiledJob:
    job: JobFile
    model: Model
    corpus: Corpus
    blueprint: Blueprint
    plan: Plan
    lanes: Lanes
    outcome: Outcome
    _loss_program: Program | None = None

    @property
    def first_weights(self) -> Bundle:
        return self.blueprint.constants[self.lanes.first_weights.root]

    @property
    def update_bytes(self) -> int:
        return signature_bytes(tuple(map(self.blueprint.specs_of, self.outcome.updates)))

    def held_out_loss(self, backend: Backend, weights: Bundle) -> float:
        """The mean cross-entropy in nats, over consecutive windows of the held-out tokens."""
        stream, length, rows = self.corpus.held_out, self.job.data.sequence_length, self.job.training.batch_size
        frozen = frozen_bundle(CausalLm(self.model.module))
        total, count = 0.0, 0
        for first in range(0, len(stream) - 1, rows * length):
            starts = first + length * np.arange(rows, dtype=np.int64)
            inputs = [weights, frozen, stream.bundle, [starts]]
            self._loss_program = self._loss_program or self._trace_loss(signature_of(inputs))
            counted = stream.counted(starts, length)
            total += float(backend.run(self._loss_program, [], inputs)[0][0]) * counted
            count += counted
        return total / max(count, 1)

    def _trace_loss(self, inputs: Signature) -> Program:
        graph = Graph((), inputs)
        weights, frozen, stream, (starts,) = graph.inputs
        batch = batch_at(stream, starts, self.job.data.sequence_length)
        return graph.finish([[CausalLm(self.model.module).loss(weights, frozen[:-1], batch, Precision.PRECISE)]])


def compile_job(job: JobFile) -> CompiledJob:
    documents = read_documents(job)
    model = load_model(job)
    corpus, blueprint = tokenise(job, model, documents), Blueprint()
    publish, write = _METHODS[job.training.method]
    try:
        lanes = Lanes(blueprint, job, CausalLm(model.module), corpus.train, publish)
    except UnsupportedModelError as error:
        raise job.error("model.base", f"{error}. Choose another architecture") from error
    outcome = write(blueprint, lanes, job.training)
    try:
        plan = blueprint.plan()
    except InvalidPlanError as error:
        raise job.error("training.steps", f"{error}. Use more rounds of fewer steps") from error
    return CompiledJob(job, model, corpus, blueprint, plan, lanes, outcome)


def check_memory(compiled: CompiledJob, memory_bytes: int) -> None:
    needed = max(recipe.demand.memory_bytes for recipe in compiled.blueprint.recipes.values())
    if needed > memory_bytes:
        shortage = f"a task needs {needed / 2**30:,.1f} GiB of memory, and there is {memory_bytes / 2**30:,.1f}"
        raise compiled.job.error("training.batch_size", f"{shortage}. Lower it, or sequence_length")
