"""Traces the prompt's prefill and one decoding step as a single program, from which tasks copy their parts.

The model is traced whole however it will be cut. That is why stages give the same tokens.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from assay.inference.loading import InferenceModel
from assay.training.methods.parts.lane_task import folded_bundle
from assay.training.plans.trace_cache import TracedPrograms, cached
from assay_engine.compiler.constant_folding import fold_constants
from assay_engine.compiler.decoding import Decoder
from assay_engine.compiler.graph import Graph
from assay_engine.compiler.splicing import TensorRef, behind
from assay_engine.encoding import encode_signature
from assay_engine.isa import Instruction, OperandSource
from assay_engine.program import Program, copy_of
from assay_engine.tensor import Bundle, DType, Spec, specs_of

TEXT, CACHE, FROZEN = range(3)
"""The bundles of the program's inputs. A text is a row of tokens, and how many of them are written."""


class PassKind(IntEnum):
    PREFILL = 0
    DECODE = 1


class DecodeInputs(NamedTuple):
    cache: frozenset[int]
    constants: frozenset[int]


@dataclass(frozen=True)
class DecodeTrace:
    program: Program
    constants: Bundle
    """Folded, so the weights are already quantised."""

    @property
    def blocks(self) -> int:
        return len(self.program.results[3])

    def logits(self, kind: PassKind) -> Instruction:
        return self.program.results[0][kind]

    def cache(self, kind: PassKind) -> tuple[Instruction, ...]:
        return self.program.results[1 + kind]

    def signal(self, kind: PassKind, blocks: int) -> Instruction:
        """What crosses a cut after that many blocks: the whole tensor that the model's own is a view of."""
        number = TensorRef.behind(self.program.results[3 + kind][blocks - 1]).number
        return copy_of(number, self.program.body[number].spec)

    def reads(self, results: Iterable[Instruction], first_block: int) -> DecodeInputs:
        received = {TensorRef.behind(self.signal(kind, first_block)) for kind in PassKind} if first_block else set()
        needed = [each for each in behind(self.program, results, received) if each.source is OperandSource.INPUT]
        return DecodeInputs(*(frozenset(x.number for x in needed if x.bundle == bundle) for bundle in (CACHE, FROZEN)))


def trace_whole(model: InferenceModel, width: int, capacity: int) -> DecodeTrace:
    """Traces the model for a prompt of up to `width` tokens, in a text of up to `capacity`."""
    decoder = Decoder(model.module)
    frozen = decoder.arrays()
    specs = specs_of(frozen)
    key = ["inference", model.description, list(decoder.tensors), encode_signature((specs,)).hex(), width, capacity]
    traced = cached(key, lambda: _trace(decoder, specs, width, capacity))
    return DecodeTrace(traced.folding.program, folded_bundle(traced.folding, frozen))


def _trace(decoder: Decoder, specs: tuple[Spec, ...], width: int, capacity: int) -> TracedPrograms:
    text = Spec(DType.I32, (capacity,)), Spec(DType.I64, ())
    graph = Graph((), (text, decoder.cache_specs(capacity), specs))
    (tokens, length), cache, frozen = graph.inputs
    last = length - 1
    read = decoder.read(frozen, tokens.slice(0, 0, width), last)
    step = decoder.step(frozen, tokens.take(last), last, cache)
    results = [[read.logits, step.logits], read.cache, step.cache, read.boundaries, step.boundaries]
    folding, _ = fold_constants(graph.finish(results), FROZEN)
    return TracedPrograms.of(folding)
