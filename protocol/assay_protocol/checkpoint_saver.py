"""Saves a task's checkpoints in order, while its next segment trains where that is possible."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

from assay_engine.tensor import Bundles, is_remote


@contextmanager
def saving(save: Callable[[Bundles], object]) -> Iterator[Callable[[Bundles], None]]:
    """Gives a function to call with each state of `segment_ends(..., keep=True)`. All are saved once the block ends.

    A state on a device is saved by another thread, one at a time. One on the host is saved at once, as the next
    segment overwrites it.
    """
    pending: list[Future[object]] = []

    def finish() -> None:
        while pending:
            pending.pop().result()

    def start(state: Bundles) -> None:
        finish()
        if is_remote(state):
            pending.append(executor.submit(save, state))
        else:
            save(state)

    with ThreadPoolExecutor(1) as executor:
        yield start
        finish()
