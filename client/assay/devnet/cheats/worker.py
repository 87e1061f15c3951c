"""A solver's worker process with a cheating machine. Its arguments say which."""

import sys
from collections.abc import Callable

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


def flipper(honest: Machine, instruction: int, is_target: Callable[[Computation], bool] = lambda _: True) -> Machine:
    """Alters `instruction` in the last training step, so that no later one can wash the change out."""
    return Liar(honest, lambda each: Lie(each.steps - 2, instruction, _flip_largest) if is_target(each) else None)


def _machine(honest: Machine, kind: str, *arguments: str) -> Machine:
    if kind == "flip":
        position, root, instruction = arguments
        return flipper(honest, int(instruction), lambda each: bundle_root(each.inputs[int(position)]).hex() == root)
    return Skipper(honest, later_half) if kind == "skip" else Poisoner(honest, float(arguments[0]))


if __name__ == "__main__":
    serve(SOLVER_REQUESTS, lambda honest: _machine(honest, *sys.argv[1:]))
