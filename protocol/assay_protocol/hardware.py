"""Describes the hardware that a job asks for or that a node has, and the time that a task may take on it."""

import math
from typing import NamedTuple

from assay_protocol.pricing import Demand

SPEED_CLASSES = {"cpu": 40, "fast-cpu": 300, "gpu": 20_000, "fast-gpu": 100_000}
"""Units of work a second. Each is well under what its kind of machine does: see docs/jobs.md."""
LEAST_BANDWIDTH = 10
"""The Mbit/s that a small job asks for, and that a node assumes until it has seen its link do more."""

# A node that only just meets a job's figures must have room to slow down.
_SLACK = 2
# A trace runs a step one instruction at a time, and hashes every value.
_TRACE_SLOWDOWN = 100
# Past one core's speed a trace gains far less than a fused step does, as the host handles every value.
_CORE_SPEED = 400


class Hardware(NamedTuple):
    speed: float = SPEED_CLASSES["cpu"]
    """In units of work a second."""
    bandwidth: float = LEAST_BANDWIDTH
    """In Mbit/s, each way."""
    trace_speed: float | None = None
    """The units a second of a dispute's traced step, if that has been measured."""

    @property
    def bytes_per_second(self) -> float:
        return self.bandwidth * 1e6 / 8

    def compute_s(self, work: float) -> float:
        """Returns the time to allow for this much work, which is more than it should take."""
        return _SLACK * work / self.speed

    def transfer_s(self, size_bytes: int) -> float:
        """Returns the time to allow for moving this many bytes."""
        return _SLACK * size_bytes / self.bytes_per_second

    def trace_s(self, work: float) -> float:
        """Returns the time to allow for tracing one step of this much work."""
        assumed = min(self.speed, math.sqrt(self.speed * _CORE_SPEED)) / _TRACE_SLOWDOWN
        return _SLACK * work / (self.trace_speed or assumed)

    def task_s(self, demand: Demand) -> int:
        """Returns the time to allow for fetching a task's inputs, running it and serving its outputs."""
        return math.ceil(self.compute_s(demand.work) + self.transfer_s(demand.input_bytes + demand.output_bytes))

    def audit_s(self, demand: Demand) -> int:
        """A stalled checkpoint can cost as long as replaying up to it, and then that replay is still to do."""
        return self.task_s(demand) + math.ceil(self.compute_s(demand.work))

    def dispute_s(self, demand: Demand) -> int:
        """Returns the time to allow for one side of the longest dispute, if it must fetch the inputs again."""
        replays_s = self.compute_s(demand.dispute_work) + self.transfer_s(demand.input_bytes)
        return math.ceil(replays_s + self.trace_s(demand.step_work))
