"""A solver's worker process with a cheating machine. Its arguments say which."""

import sys

import numpy as np

from assay.devnet.cheats.machines import Liar, Lie, Poisoner, Skipper, flip_bit, later_half
from assay_engine.commitments import bundle_root
from assay_engine.tensor import Array
from assay_node.worker_main import SOLVER_REQUESTS, serve
from assay_protocol.computation import Computation, Machine

MODULE = "assay.devnet.cheats.worker"
# It changes the number by about one part in three thousand, and is not lost when the moments are rounded.
FLIPPED_BIT = 12


def _flip_largest(gradient: Array) -> Array:
    return flip_bit(gradient, int(np.argmax(np.abs(gradient))), FLIPPED_BIT)


def _flipper(honest: Machine, position: str, root: str, instruction: str) -> Machine:
    """Alters `instruction` in the task that has `root` as its input at `position`."""

    def lie_in(computation: Computation) -> Lie | None:
        is_target = bundle_root(computation.inputs[int(position)]).hex() == root
        # In the last training step, so that no later one can wash the change out.
        return Lie(computation.steps - 2, int(instruction), _flip_largest) if is_target else None

    return Liar(honest, lie_in)


def _machine(honest: Machine, kind: str, *arguments: str) -> Machine:
    if kind == "flip":
        return _flipper(honest, *arguments)
    return Skipper(honest, later_half) if kind == "skip" else Poisoner(honest, float(arguments[0]))


if __name__ == "__main__":
    serve(SOLVER_REQUESTS, lambda honest: _machine(honest, *sys.argv[1:]))
