"""How a lane's task begins and ends. Between the two, all methods run the same step."""

from collections.abc import Sequence
from typing import NamedTuple

from assay.methods.parts.codecs import WholeCodec, decoded, difference
from assay_engine.compiler.graph import Value


class Given(NamedTuple):
    """What a task was given."""

    weights: Sequence[Value]
    kept: Sequence[Value]
    """The method's own part of the carry. All zeros is a fresh start."""
    extra: Sequence[Value]
    """One more input, if the method has one."""
    rate: Value
    """The learning rate of its first step."""


class Exchange:
    """This one starts from the weights that it is given, and publishes those that it ends with."""

    def begin(self, given: Given) -> Sequence[Value]:
        return given.weights

    def end(self, given: Given, weights: Sequence[Value]) -> tuple[Sequence[Value], Sequence[Value]]:
        """What the task publishes, and what it keeps."""
        return weights, given.kept

    def implied(self, given: Given, published: Sequence[Value]) -> Sequence[Value]:
        """The weights that an output stands for, which a screen tests. It must not read what is kept."""
        return published


class Movement(Exchange):
    """Publishes how far the weights moved, old minus new."""

    def __init__(self, codec: WholeCodec) -> None:
        self._codec = codec

    def origin(self, given: Given) -> Sequence[Value]:
        return given.weights

    def end(self, given: Given, weights: Sequence[Value]) -> tuple[Sequence[Value], Sequence[Value]]:
        return self._codec.encode(difference(self.origin(given), weights)), given.kept

    def implied(self, given: Given, published: Sequence[Value]) -> Sequence[Value]:
        return difference(self.origin(given), decoded(self._codec, published))
