"""Opens a worker's back end only when it is first needed."""

from collections.abc import Callable, Iterator, Sequence

from assay_engine.backend_interface import Accelerator, Backend
from assay_engine.reference import Traced
from assay_engine.tensor import Array, Bundles
from assay_protocol.computation import Computation, ExactMachine


class LazyMachine:
    """A worker that only fetches needs no self-test, and none of a GPU's memory."""

    def __init__(self, open_backend: Callable[[], Backend]) -> None:
        self._open_backend = open_backend
        self._backend: Backend | None = None

    def prepare(self, computation: Computation) -> None:
        ExactMachine(self._opened()).prepare(computation)

    def advance(self, computation: Computation, state: Bundles, steps: range, spend: bool = False) -> Bundles:
        return ExactMachine(self._opened()).advance(computation, state, steps, spend)

    def trace(self, computation: Computation, state: Bundles, step: int) -> Iterator[Traced]:
        return ExactMachine(self._opened()).trace(computation, state, step)

    def probe(self, computation: Computation, state: Bundles, step: int, indices: Sequence[int]) -> Sequence[Array]:
        return ExactMachine(self._opened()).probe(computation, state, step, indices)

    def accelerator(self) -> Accelerator | None:
        backend = self._opened()
        return backend if isinstance(backend, Accelerator) else None

    def release(self) -> None:
        """Gives a GPU's memory back, for the node's other workers. It opens nothing."""
        if isinstance(self._backend, Accelerator):
            self._backend.release()

    def _opened(self) -> Backend:
        if self._backend is None:
            self._backend = self._open_backend()
        return self._backend
