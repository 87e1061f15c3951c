"""Machines and the links between them, as arrays that a machine's number indexes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Numbers = NDArray[np.int64]

BYTES_PER_MBIT = 1e6 / 8


@dataclass(frozen=True)
class LinkMatrix:
    names: tuple[str, ...]
    sites: tuple[str, ...]
    memory_bytes: Floats
    speeds: Floats
    """In units of work a second."""
    latency_s: Floats
    byte_s: Floats
    """What one byte takes between two machines. Like the latency, it is 0 from a machine to itself."""
    task_s: float
    """What a task takes beside its work."""

    def __len__(self) -> int:
        return len(self.names)

    def only(self, kept: Sequence[int]) -> "LinkMatrix":
        names, sites = (tuple(each[machine] for machine in kept) for each in (self.names, self.sites))
        rows, pairs = list(kept), np.ix_(kept, kept)
        links = self.latency_s[pairs], self.byte_s[pairs]
        return LinkMatrix(names, sites, self.memory_bytes[rows], self.speeds[rows], *links, self.task_s)


def links_between(links_mbit: Floats, latency_ms: Floats, bandwidth_mbit: Floats) -> tuple[Floats, Floats]:
    """Each pair's latency and time for a byte, from each machine's own link and each pair's route."""
    mbit, is_apart = np.minimum(np.minimum.outer(links_mbit, links_mbit), bandwidth_mbit), 1 - np.eye(len(links_mbit))
    return is_apart * latency_ms / 1000, is_apart / (mbit * BYTES_PER_MBIT)
