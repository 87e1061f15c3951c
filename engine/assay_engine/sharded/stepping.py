"""Runs one rank's part of each step. Its state stays on its device from the first step to the last."""

from collections.abc import Callable, Sequence
from typing import Generic, Protocol, TypeVar

from assay_engine.backend_interface import Backend
from assay_engine.program import Program
from assay_engine.sharded.parts import Part, Piece
from assay_engine.tensor import Array, Spec

T = TypeVar("T")


class Device(Protocol[T]):
    def upload(self, array: Array) -> T: ...

    def download(self, tensor: T, spec: Spec) -> Array: ...

    def advance(
        self, program: Program, state: Sequence[Sequence[T]], inputs: Sequence[Sequence[T]], steps: int
    ) -> Sequence[Sequence[T]]:
        """It may overwrite the state."""


class Host:
    """The device of a back end that computes in ordinary memory."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def upload(self, array: Array) -> Array:
        return array

    def download(self, tensor: Array, spec: Spec) -> Array:
        return tensor

    def advance(
        self, program: Program, state: Sequence[Sequence[Array]], inputs: Sequence[Sequence[Array]], steps: int
    ) -> Sequence[Sequence[Array]]:
        return self._backend.run(program, state, inputs, steps, spend=True)


class Peers(Protocol):
    def send(self, array: Array, rank: int, tag: int) -> None:
        """Returns at once. The array must not change until `flush`."""

    def receive(self, spec: Spec, rank: int, tag: int) -> Array: ...

    def flush(self) -> None: ...


class Stepper(Generic[T]):
    def __init__(self, device: Device[T], peers: Peers) -> None:
        self._device, self._peers = device, peers
        self.pieces_run = 0

    def run(self, part: Part, argument: Callable[[Spec], Array], steps: int) -> list[Array]:
        """`argument` yields each of the part's in turn, as an array that nobody else holds."""
        specs = part.specs
        held = {each: self._device.upload(argument(specs[each])) for each in part.arguments}
        for step in range(1 if part.is_whole else steps):
            if step:
                held |= {old: held.pop(result) for old, result in part.renewed}
            for piece in part.pieces:
                self._run(piece, held, specs, steps if part.is_whole else 1)
            self._peers.flush()
        return [self._device.download(held.pop(each), specs[each]) for each in part.results]

    def _run(self, piece: Piece, held: dict[int, T], specs: dict[int, Spec], steps: int) -> None:
        device, program, reads = self._device, piece.program, iter(piece.reads)
        for tensor, rank in piece.receives:
            held[tensor] = device.upload(self._peers.receive(specs[tensor], rank, tensor))
        state, inputs = ([[held[next(reads)] for _ in each] for each in x] for x in (program.state, program.inputs))
        results = device.advance(program, state, inputs, steps)
        written = dict(zip(piece.writes, (each for bundle in results for each in bundle), strict=True))
        for tensor, rank in piece.sends:
            self._peers.send(device.download(written[tensor], specs[tensor]), rank, tensor)
        # A copy of the state is only for sending. Kept in its place, it could be overwritten on its way.
        for tensor in written.keys() - piece.reads:
            held[tensor] = written[tensor]
        for tensor in piece.frees:
            del held[tensor]
        self.pieces_run += 1
