"""Compiles a lane task's screen: a test of whether its update clearly raises the loss on unpredictable rows."""

import math
from dataclasses import dataclass

from assay.config.job_file import TrainingTable
from assay.training.methods.parts.dense_codec import difference
from assay.training.methods.parts.step_graph import FROZEN_INPUT
from assay.training.methods.parts.step_program import unpack_inputs
from assay.training.methods.parts.updates import Exchange
from assay.training.plans.trace_cache import TracedPrograms, cached
from assay.training.workload import Workload
from assay_engine.commitments import program_root
from assay_engine.compiler.constant_folding import Folding
from assay_engine.compiler.graph import Graph
from assay_engine.compiler.maths import absolute
from assay_engine.compiler.matmul import Precision
from assay_engine.compiler.random_numbers import Noise
from assay_engine.compiler.reductions import norm_of_all
from assay_engine.encoding import encode_signature
from assay_engine.errors import UnsupportedModelError
from assay_engine.program import Program
from assay_engine.tensor import Signature
from assay_engine.validation import validate
from assay_protocol.task import SCREEN_KEY

MARGIN = 0.01
"""The share by which the loss may rise. A builder's loss has no fixed unit."""
_NEARBY_SHARE, _NEARBY_MARGIN = 1 / 64, MARGIN / 4


@dataclass(frozen=True)
class Screen:
    program: Program
    added: list[int]
    """Constants that only evaluation reads, which must follow the step's in the task's input."""


def compile_screen(
    workload: Workload,
    training: TrainingTable,
    exchange: Exchange,
    number: int,
    folding: Folding,
    task: Signature,
    own_rows: bool = False,
) -> Screen:
    """`task` is a lane task's inputs, with the constants not yet folded, its presence flags and its outputs.

    `number` tells the method's exchanges apart. With `own_rows` it draws from the task's rows and not from all, as an
    honest update for one shard of the data may well be worse on the others.
    """

    def build() -> TracedPrograms:
        try:
            # Three losses, for the price of two batches.
            unfolded = _unfolded(workload, training, exchange, task, max(2 * training.batch_size // 3, 1), own_rows)
        except UnsupportedModelError:
            # A builder's loss may be written for one size of batch.
            unfolded = _unfolded(workload, training, exchange, task, training.batch_size, own_rows)
        program, added = folding.share(unfolded, FROZEN_INPUT)
        validate(program)
        return TracedPrograms([program], [added])

    folded = [folding.kept, folding.derivation and program_root(folding.derivation).hex()]
    options = training.model_dump(include={"method", "batch_size", "precision", "bits", "top_k", "fragments"})
    options |= {"homes": exchange.homes, "own_rows": own_rows}
    description = ["screen", workload.description, options, number, folded, encode_signature(task).hex()]
    traced = build() if workload.description is None else cached(description, build)
    return Screen(traced.programs[0], traced.indices[0])


def _unfolded(
    workload: Workload, training: TrainingTable, exchange: Exchange, task: Signature, rows: int, own_rows: bool
) -> Program:
    graph = Graph((), (*task, (SCREEN_KEY,)))
    outputs = 3 + max(exchange.homes, default=0)
    inputs, (published, _, _, *more, (key,)) = graph.inputs[: -outputs - 1], graph.inputs[-outputs - 1 :]
    _, carry, (*_, places), data, frozen, *_ = inputs
    count = math.prod(places.shape) if own_rows else workload.place_count
    drawn = Noise(key).integers((rows,), count)
    # Every loss sees the same rows, so most of the luck of the draw cancels.
    batch = workload.batch(data, places.reshape((count,)).take(drawn) if own_rows else drawn)
    given = unpack_inputs(inputs, len(carry), exchange.homes)
    start, end = given.weights, exchange.implied(given, [x for each in (published, *more) for x in each])
    # Random first weights are nearly symmetric, so an update and its negation can both end at a lower loss. Only
    # the negation starts uphill.
    nearby = [old + (new - old) * _NEARBY_SHARE for old, new in zip(start, end, strict=True)]
    before, *afterwards = (
        workload.learner.loss(weights, frozen[:-1], batch, Precision(training.precision), key + 1)
        for weights in (start, nearby, end)
    )
    # No comparison holds of a NaN. The norm covers the weights that these rows do not reach.
    is_harmless = norm_of_all(difference(start, end)) < math.inf
    for after, margin in zip(afterwards, (_NEARBY_MARGIN, MARGIN), strict=True):
        is_harmless &= (absolute(after) < math.inf) & ((after > before + absolute(before) * margin) ^ 1)
    return graph.finish([[is_harmless ^ 1]])
