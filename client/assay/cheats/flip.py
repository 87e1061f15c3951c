"""A solver's worker that flips one bit of one gradient, in one task, and then defends the result."""

import sys

import numpy as np

from assay.cheats.liar import Liar, Lie, flip_bit
from assay_engine.commitments import bundle_root
from assay_engine.merkle import Root
from assay_engine.tensor import Array
from assay_node.worker import SOLVER_QUESTIONS, serve
from assay_protocol.computation import Computation

# It changes the number by about one part in three thousand, and is not lost when the moments are rounded.
FLIPPED_BIT = 12


def worker(position: int, root: Root, instruction: int) -> tuple[str, ...]:
    """A worker that alters `instruction` in the task that has `root` as its input at `position`."""
    return "assay.cheats.flip", str(position), root.hex(), str(instruction)


def _flip_largest(gradient: Array) -> Array:
    return flip_bit(gradient, int(np.argmax(np.abs(gradient))), FLIPPED_BIT)


def _main(position: str, root: str, instruction: str) -> None:
    def lie_in(computation: Computation) -> Lie | None:
        is_target = bundle_root(computation.inputs[int(position)]).hex() == root
        # In the last training step, so that no later one can wash the change out.
        return Lie(computation.steps - 2, int(instruction), _flip_largest) if is_target else None

    serve(SOLVER_QUESTIONS, lambda honest: Liar(honest, lie_in))


if __name__ == "__main__":
    _main(*sys.argv[1:])
