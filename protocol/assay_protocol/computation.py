"""Runs a task's steps, given its programs and inputs in memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Protocol, TypeAlias

import numpy as np

from assay_engine.backend_interface import Accelerator, Backend
from assay_engine.program import Program
from assay_engine.reference import Traced, interpret
from assay_engine.tensor import Array, Bundles, DType, Signature, Spec, is_remote, signature_of
from assay_protocol.errors import InvalidPlanError

Stages: TypeAlias = Sequence[tuple[Program, int]]
"""Each program of a recipe, with its number of steps."""


def with_presence(inputs: Signature) -> Signature:
    """What a task's programs read: its inputs, then one flag for each that says whether it is present."""
    return (*inputs, (Spec(DType.I8, (len(inputs),)),))


def check_stages(stages: Stages, inputs: Signature) -> None:
    """Raises InvalidPlanError unless the programs chain from an empty state, on these inputs."""
    state: Signature = ()
    for number, (program, steps) in enumerate(stages):
        if program.inputs != with_presence(inputs):
            raise InvalidPlanError(f"the inputs do not have the types and shapes that stage {number} reads")
        if program.state != state or (steps > 1 and program.result_signature != state):
            raise InvalidPlanError(f"stage {number} does not get the state that it reads")
        state = program.result_signature


@dataclass(frozen=True, eq=False)
class Computation:
    stages: Stages
    inputs: Bundles
    """The task's inputs, and then the bundle of presence flags."""

    @staticmethod
    def of(stages: Stages, inputs: Bundles, presence: int) -> "Computation":
        check_stages(stages, signature_of(inputs))
        flags = np.array([(presence >> each) & 1 for each in range(len(inputs))], np.int8)
        return Computation(stages, [*inputs, [flags]])

    @property
    def steps(self) -> int:
        return sum(steps for _, steps in self.stages)

    def segment(self, index: int, segments: int) -> range:
        return range(index * self.steps // segments, (index + 1) * self.steps // segments)

    def runs(self, steps: range) -> Iterator[tuple[Program, int]]:
        """The programs that these steps run, each with how often."""
        first = 0
        for program, count in self.stages:
            overlap = min(steps.stop, first + count) - max(steps.start, first)
            if overlap > 0:
                yield program, overlap
            first += count

    def witness_step(self, steps: range) -> int:
        """The last step of the longest stage. A short closing stage's values follow from the published outputs."""
        counts = [count for _, count in self.runs(steps)]
        _, stop = max(zip(counts, accumulate(counts), strict=True))
        return steps.start + stop - 1

    def program_at(self, step: int) -> Program:
        return next(self.runs(range(step, step + 1)))[0]


class Machine(Protocol):
    def prepare(self, computation: Computation) -> None: ...

    def advance(self, computation: Computation, state: Bundles, steps: range, spend: bool = False) -> Bundles:
        """The state after these steps, from the state before them. With `spend`, `state` may be overwritten."""

    def trace(self, computation: Computation, state: Bundles, step: int) -> Iterator[Traced]:
        """Every instruction of one step. No value is held past its last use, so read each before taking the next."""

    def probe(self, computation: Computation, state: Bundles, step: int, indices: Sequence[int]) -> Sequence[Array]:
        """The results of some instructions of one step."""


class ExactMachine:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def prepare(self, computation: Computation) -> None:
        for program, _ in computation.stages:
            self._backend.prepare(program)

    def advance(self, computation: Computation, state: Bundles, steps: range, spend: bool = False) -> Bundles:
        for program, count in computation.runs(steps):
            state, spend = self._backend.run(program, state, computation.inputs, count, spend), True
        return state

    def trace(self, computation: Computation, state: Bundles, step: int) -> Iterator[Traced]:
        trace = self._backend.trace if isinstance(self._backend, Accelerator) else interpret
        return trace(computation.program_at(step), state, computation.inputs)

    def probe(self, computation: Computation, state: Bundles, step: int, indices: Sequence[int]) -> Sequence[Array]:
        return self._backend.run(computation.program_at(step).probe(indices), state, computation.inputs)[0]


def segment_ends(
    machine: Machine, computation: Computation, segments: int, first: int = 0, state: Bundles = (), keep: bool = False
) -> Iterator[Bundles]:
    """The state after each segment from `first`. Each overwrites the one before, and the last is the task's outputs.

    With `keep`, one that is on a device is not overwritten, so that it can be copied out meanwhile.
    """
    for index in range(first, segments):
        spend = not (keep and is_remote(state))
        state = machine.advance(computation, state, computation.segment(index, segments), spend)
        yield state
