"""The methods that every back end has, and those that one with device memory adds."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Protocol

from assay_engine.program import Program
from assay_engine.reference import Traced
from assay_engine.tensor import Bundles


class Backend(Protocol):
    def prepare(self, program: Program) -> None:
        """Compiles the program ahead of time, so that its first run is as quick as the rest."""

    def run(self, program: Program, state: Bundles, inputs: Bundles, steps: int = 1, spend: bool = False) -> Bundles:
        """The results of a valid program. Each step's results are the next one's state.

        With `spend`, the caller no longer needs `state`, which may be overwritten. Otherwise results are new arrays.
        A run that goes on from the last one's results, with the same input arrays, takes those to be unchanged.
        """


class Accelerator(ABC):
    """A back end whose device has its own memory. It can also trace a step for a dispute."""

    device_name: str
    memory_bytes: int
    """How much of the device's memory programs may use."""

    @abstractmethod
    def bytes_needed(self, program: Program) -> int:
        """The device memory needed to run a program, and at the same time to defend it in another process."""

    @abstractmethod
    def compile_seconds(self, program: Program, is_prepared: bool = False) -> float:
        """What its first run, or else `prepare`, would spend on compiling, at the pace measured on this machine."""

    @abstractmethod
    def trace_setup_seconds(self, program: Program) -> float:
        """What a trace would spend on compiling, or else on the host if that is quicker."""

    @abstractmethod
    def trace(self, program: Program, state: Bundles, inputs: Bundles) -> Iterator[Traced]:
        """Yields the result of every instruction of one step."""

    @abstractmethod
    def release(self) -> None:
        """Gives the device's memory back, for other processes. Results that are still held move to the host."""
