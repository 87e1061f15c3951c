"""Cuts a model into stages of blocks, and builds each stage's programs. A model that is not cut is one stage."""

from collections.abc import Sequence
from itertools import pairwise

from assay.inference.full_trace import CACHE, FROZEN, TEXT, DecodeTrace, PassKind
from assay.training.methods.pipeline.passes import AFFINITY, affinity
from assay.training.methods.pipeline.stage_layout import even_cuts
from assay.util.errors import InputError
from assay_engine.compiler.decoding import POSITION_AXIS
from assay_engine.compiler.graph import Graph, Value
from assay_engine.compiler.sampling import greedy, sampled
from assay_engine.compiler.splicing import TensorRef, splice
from assay_engine.isa import Instruction, OperandSource
from assay_engine.program import Program
from assay_engine.tensor import DType, Spec, specs_of
from assay_protocol.computation import with_presence

Named = dict[str, list[Value]]

PERMIT = (Spec(DType.I8, (1,)),)
"""The buyer binds this while the text has not ended, so solvers cannot run far past its end. No program reads it."""

_UNCUT = "--stages: this model's blocks do not each keep a cache of their own, so it cannot be cut. Leave it out"


class InferenceStage:
    """A task outputs its result, its cache and the affinity. The last stage makes text, and others activations."""

    def __init__(self, whole: DecodeTrace, blocks: range, settings: Sequence[Spec]) -> None:
        """With no `settings` for sampling, it takes the likeliest token."""
        self._whole, self._blocks, self._is_last = whole, blocks, blocks.stop == whole.blocks
        held = whole.program.inputs[CACHE]
        self._cached = range(2 * blocks.start, len(held) if self._is_last else 2 * blocks.stop)
        reads = whole.reads([each for kind in PassKind for each in self._results(kind)], blocks.start)
        if not reads.cache.issubset(self._cached):
            raise InputError(_UNCUT)
        self._constants = sorted(reads.constants)
        self.weights = [whole.constants[index] for index in self._constants]
        self._cache_specs = tuple(held[index] for index in self._cached)
        self._settings = tuple(settings) if self._is_last else ()

    def inputs(self, kind: PassKind) -> dict[str, tuple[Spec, ...]]:
        """The specs of a task's inputs, by name and in order."""
        whole, first = self._whole, self._blocks.start
        named = {"weights": specs_of(self.weights), "text": whole.program.inputs[TEXT]}
        named |= {"cache": self._cache_specs, "affinity": AFFINITY} if kind is PassKind.DECODE else {}
        named |= {"signal": (whole.signal(kind, first).spec,)} if first else {}
        named |= {"permit": PERMIT} if kind is PassKind.DECODE and not first else {}
        return named | ({"settings": self._settings} if self._settings else {})

    def once(self, kind: PassKind) -> Program:
        """One pass, from a task's inputs to its outputs."""
        graph = Graph((), with_presence(tuple(self.inputs(kind).values())))
        return graph.finish(self._pass(graph, kind, dict(zip(self.inputs(kind), graph.inputs, strict=False))))

    def loop(self) -> tuple[Program, Program]:
        """For a whole model: a program that makes a state of the text and the cache, and a step that can repeat."""
        specs = self.inputs(PassKind.DECODE)
        inputs = with_presence(tuple(specs.values()))
        begin, step = Graph((), inputs), Graph((specs["text"], specs["cache"], AFFINITY), inputs)
        first, given = (dict(zip(specs, each.inputs, strict=False)) for each in (begin, step))
        given["text"], given["cache"], _ = step.state
        return (
            begin.finish([first["text"], first["cache"], affinity(begin)]),
            step.finish(self._pass(step, PassKind.DECODE, given)),
        )

    def _results(self, kind: PassKind) -> list[Instruction]:
        made = self._whole.logits(kind) if self._is_last else self._whole.signal(kind, self._blocks.stop)
        return [made, *(self._whole.cache(kind)[index] for index in self._cached)]

    def _pass(self, graph: Graph, kind: PassKind, given: Named) -> list[list[Value]]:
        bundles = {
            TEXT: enumerate(given["text"]),
            CACHE: zip(self._cached, given.get("cache", ()), strict=False),
            FROZEN: zip(self._constants, given["weights"], strict=True),
        }
        placed = {TensorRef(OperandSource.INPUT, bundle, n): x for bundle, values in bundles.items() for n, x in values}
        if "signal" in given:
            (placed[TensorRef.behind(self._whole.signal(kind, self._blocks.start))],) = given["signal"]
        made, *held = splice(self._whole.program, self._results(kind), graph, placed)
        if kind is PassKind.PREFILL:
            empty = (graph.full(0, each.dtype, each.shape) for each in self._cache_specs)
            held = [whole.update(POSITION_AXIS, 0, part) for whole, part in zip(empty, held, strict=True)]
        return [self._extended(made, given) if self._is_last else [made], held, affinity(graph)]

    def _extended(self, logits: Value, given: Named) -> list[Value]:
        tokens, length = given["text"]
        token = sampled(logits, length, *given["settings"]) if self._settings else greedy(logits)
        return [tokens.update(0, length, token.reshape((1,))), length + 1]


def cut(whole: DecodeTrace, count: int, settings: Sequence[Spec]) -> list[InferenceStage]:
    """Cuts the model so that the largest stage's weights are as small as they can be."""
    if count > whole.blocks:
        raise InputError(f"--stages: the model has {whole.blocks} blocks, and a stage needs one. Give that or fewer")
    if count > 1 and len(whole.program.inputs[CACHE]) != 2 * whole.blocks:
        raise InputError(_UNCUT)
    blocks = range(whole.blocks)
    cuts = even_cuts([_block_bytes(whole, block) for block in blocks], blocks[1:], count) if count > 1 else ()
    ends = [0, *cuts, whole.blocks]
    return [InferenceStage(whole, range(start, stop), settings) for start, stop in pairwise(ends)]


def _block_bytes(whole: DecodeTrace, block: int) -> int:
    """The first block counts the embedding too, and the last the head."""
    end = whole.logits(PassKind.DECODE) if block + 1 == whole.blocks else whole.signal(PassKind.DECODE, block + 1)
    return sum(whole.constants[index].nbytes for index in whole.reads([end], block).constants)
