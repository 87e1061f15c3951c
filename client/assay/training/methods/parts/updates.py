"""Which weights a lane's task starts from, and which update it publishes. All methods share the steps between."""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from assay.training.methods.parts.dense_codec import DenseCodec, codec_for, decoded, difference
from assay.training.plans.model_shards import joined, split
from assay_engine.compiler.graph import Graph, Value
from assay_engine.tensor import Spec


class LaneInputs(NamedTuple):
    """The inputs of a lane's task that an `Exchange` may read."""

    weights: Sequence[Value]
    kept: Sequence[Value]
    """The method's own part of the carry. All zeros is a fresh start."""
    extra: Sequence[Value]
    """One more input, if the method has one."""
    rate: Value
    """The learning rate of its first step."""


class Exchange:
    """The base class starts from the weights that it is given, and publishes those that it ends with."""

    homes: tuple[int, ...] = ()
    """If the weights come in several inputs, which of them has each. A task then publishes an output for each."""

    def begin(self, given: LaneInputs) -> Sequence[Value]:
        return given.weights

    def end(self, given: LaneInputs, weights: Sequence[Value]) -> tuple[Sequence[Value], Sequence[Value]]:
        """What the task publishes, and what it keeps."""
        return weights, given.kept

    def implied(self, given: LaneInputs, published: Sequence[Value]) -> Sequence[Value]:
        """The weights that an output stands for, which a screen tests. It must not read what is kept."""
        return published

    def outputs(self, published: Sequence[Value]) -> Sequence[Sequence[Value]]:
        return [published]


class WeightDelta(Exchange):
    """Publishes the pseudo-gradient: the old weights minus the new."""

    def __init__(self, codec: DenseCodec) -> None:
        self._codec = codec

    def origin(self, given: LaneInputs) -> Sequence[Value]:
        return given.weights

    def end(self, given: LaneInputs, weights: Sequence[Value]) -> tuple[Sequence[Value], Sequence[Value]]:
        return self._codec.encode(difference(self.origin(given), weights)), given.kept

    def implied(self, given: LaneInputs, published: Sequence[Value]) -> Sequence[Value]:
        return difference(self.origin(given), decoded(self._codec, published))


class WeightDeltas(Exchange):
    """Publishes each piece's pseudo-gradient separately, so that a merge fetches only the piece that it merges."""

    def __init__(self, specs: Sequence[Spec], homes: tuple[int, ...], bits: int) -> None:
        self.homes, self.specs = homes, [tuple(each) for each in split(homes, specs)]
        self.codecs = [codec_for(each, bits) for each in self.specs]
        wires = self._encoded(Graph((), (tuple(specs),)).inputs[0])
        self.wires = [tuple(Spec(x.dtype, x.shape) for x in wire) for wire in wires]

    def end(self, given: LaneInputs, weights: Sequence[Value]) -> tuple[Sequence[Value], Sequence[Value]]:
        return [x for wire in self._encoded(difference(given.weights, weights)) for x in wire], given.kept

    def implied(self, given: LaneInputs, published: Sequence[Value]) -> Sequence[Value]:
        deltas = [decoded(*each) for each in zip(self.codecs, self.outputs(published), strict=True)]
        return difference(given.weights, joined(self.homes, deltas))

    def outputs(self, published: Sequence[Value]) -> Sequence[Sequence[Value]]:
        left = iter(published)
        return [list(islice(left, len(wire))) for wire in self.wires]

    def _encoded(self, tensors: Sequence[Value]) -> list[list[Value]]:
        return [codec.encode(piece) for codec, piece in zip(self.codecs, split(self.homes, tensors), strict=True)]
