"""Tensors between the ranks of one machine, over torch.distributed. They pass as bytes, so no bit can change."""

import os
import sys
from datetime import timedelta

import numpy as np
import torch
import torch.distributed as distributed

from assay_engine.tensor import Array, Spec

# A rank may wait for as long as another computes. It is the coordinator that tells a hang from that.
_NEVER = timedelta(days=365)


class Gloo:
    def __init__(self, meeting_file: str, rank: int, ranks: int) -> None:
        # Left alone, gloo listens on the address of the machine's name. A lazy rank would need the file later.
        os.environ |= {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0", "TORCH_GLOO_LAZY_INIT": "0"}
        store = distributed.FileStore(meeting_file, ranks)  # type: ignore[attr-defined]
        distributed.init_process_group("gloo", store=store, rank=rank, world_size=ranks, timeout=_NEVER)
        self._sending: list[tuple[distributed.Work, torch.Tensor]] = []

    def send(self, array: Array, rank: int, tag: int) -> None:
        tensor = _bytes_of(np.require(array, requirements=("C", "W")))
        work = distributed.isend(tensor, rank, tag=tag)
        assert work is not None
        self._sending.append((work, tensor))

    def receive(self, spec: Spec, rank: int, tag: int) -> Array:
        array = np.empty(spec.shape, spec.dtype.numpy)
        distributed.recv(_bytes_of(array), rank, tag=tag)
        return array

    def flush(self) -> None:
        while self._sending:
            self._sending.pop()[0].wait()


def _bytes_of(array: Array) -> torch.Tensor:
    return torch.from_numpy(array.reshape(-1, copy=False).view(np.uint8))
