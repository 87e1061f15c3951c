"""Describes the hardware that a job asks for or that a node has, and the time that a task may take on it."""

import math
from typing import NamedTuple

from assay_protocol.pricing import Demand

SPEED_CLASSES = {"any": 1, "cpu": 40, "fast-cpu": 300, "gpu": 20_000, "fast-gpu": 100_000}
"""Units of work a second. Each is well under what its kind of machine does: see docs/jobs.md."""
CPU_SPEED = SPEED_CLASSES["cpu"]
LEAST_BANDWIDTH = 10
"""The Mbit/s that a small job asks for."""
USUAL_PRODUCTS = 2 / 3
"""The share of a large model's work that is matrix products. A speed is for this mix."""

# A machine may be busy with a dispute or an audit too.
_SLACK = 2
# The slowest instructions take several times as long to trace as the usual ones, and a stranger may choose them.
TRACE_SLACK = 8
# An older core traces at half the pace of a recent one. An H100 was measured at far more than ten times it.
_CORE_TRACE_PACE, _GPU_TRACE_PACE = 0.5, 10


class Hardware(NamedTuple):
    speed: float = SPEED_CLASSES["any"]
    """In units of work a second."""
    bandwidth: float = LEAST_BANDWIDTH
    """In Mbit/s, each way."""
    trace_pace: float | None = None
    """How many times as quickly as one recent core it traces a step of a dispute, if that has been measured."""
    product_time: float = USUAL_PRODUCTS
    """The share of its time that goes on matrix products, at the usual mix of work."""

    def speed_at(self, products: float) -> float:
        """Returns its units a second, on work of which this share is matrix products."""
        others_time = (1 - self.product_time) * (1 - products) / (1 - USUAL_PRODUCTS)
        return self.speed / (self.product_time * products / USUAL_PRODUCTS + others_time)

    def for_task(self, demand: Demand) -> "Hardware":
        """The same machine, at no more than its speed on this task's mix of work."""
        return self._replace(speed=min(self.speed, self.speed_at(demand.products)))

    @property
    def paced(self) -> "Hardware":
        """What the deadlines of a job that asks for this allow for. A slower node than a "cpu" must meet them too."""
        return Hardware(max(self.speed, CPU_SPEED), self.bandwidth or LEAST_BANDWIDTH)

    def shortfall(self, speed: float, bandwidth: float) -> str | None:
        """Says, with both figures, how this machine falls short of what a job asks for."""
        if self.speed < speed:
            return f"it asks for {speed:,.0f} units of work a second, and this machine does {int(self.speed):,}"
        if self.bandwidth < bandwidth:
            found = f"it asks for a link of {bandwidth:,.0f} Mbit/s, and this node counts on {int(self.bandwidth):,}"
            return f"{found}. If the link is quicker, give --bandwidth"
        return None

    @property
    def bytes_per_second(self) -> float:
        return self.bandwidth * 1e6 / 8

    def compute_s(self, work: float) -> float:
        """Returns the time to allow for this much work, which is more than it should take."""
        return _SLACK * work / self.speed

    def transfer_s(self, size_bytes: int) -> float:
        """Returns the time to allow for moving this many bytes."""
        return _SLACK * size_bytes / self.bytes_per_second

    def trace_s(self, core_s: float) -> float:
        """Returns the time to allow for a trace that takes one recent core `core_s`.

        More threads do not speed a trace up, and a GPU speeds it up far less than it does a fused step.
        """
        assumed = _GPU_TRACE_PACE if self.speed >= SPEED_CLASSES["gpu"] else _CORE_TRACE_PACE
        return TRACE_SLACK * core_s / min(self.trace_pace or assumed, _GPU_TRACE_PACE)

    def task_s(self, demand: Demand) -> int:
        """Returns the time to allow for fetching a task's inputs, running it and serving its outputs."""
        return math.ceil(self.compute_s(demand.work) + self.transfer_s(demand.input_bytes + demand.output_bytes))

    def audit_s(self, demand: Demand) -> int:
        """A stalled checkpoint can cost as long as replaying up to it, and then that replay is still to do."""
        return self.task_s(demand) + math.ceil(self.compute_s(demand.work))

    def dispute_s(self, demand: Demand) -> int:
        """Returns the time to allow for one side of the longest dispute, if it must fetch the inputs again."""
        replays_s = self.compute_s(demand.dispute_work) + self.transfer_s(demand.input_bytes)
        return math.ceil(replays_s + self.trace_s(demand.trace_s))
