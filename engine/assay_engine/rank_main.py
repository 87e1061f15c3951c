"""The process of one rank of the sharded back end. It serves its coordinator's requests, and ends when that does."""

import ctypes
import logging
import os
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from typing import Any

import numpy as np

from assay_engine.backend_interface import Backend
from assay_engine.backends import open_backend
from assay_engine.errors import AssayError, BackendError
from assay_engine.sharded.channel import Channel
from assay_engine.sharded.parts import Part
from assay_engine.sharded.stepping import Device, Host, Stepper
from assay_engine.tensor import raw_bytes

_PR_SET_PDEATHSIG = 1
_HEARTBEAT_S = 0.25


class _CoordinatorsCache:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    def get(self, key: str) -> bytes | None:
        self._channel.send("get", key=key)
        size_bytes = self._channel.receive()["size_bytes"]
        return None if size_bytes is None else self._channel.read(size_bytes)

    def put(self, key: str, data: bytes) -> None:
        self._channel.send("put", [data], key=key, size_bytes=len(data))


class _CoordinatorsLog(logging.Handler):
    def __init__(self, channel: Channel) -> None:
        super().__init__()
        self._channel = channel

    def emit(self, record: logging.LogRecord) -> None:
        self._channel.send("log", level=record.levelno, text=record.getMessage())


class _Rank:
    def __init__(self, channel: Channel) -> None:
        self._channel, self._is_busy = channel, threading.Event()
        self._parts: dict[int, Part] = {}
        self._backend: Backend | None = None
        self._stepper: Stepper[Any] | None = None

    def serve(self) -> None:
        threading.Thread(target=self._send_heartbeats, daemon=True).start()
        handlers: dict[str, Any] = {"open": self._open, "load": self._load, "run": self._run}
        while True:
            request = self._channel.receive()
            self._is_busy.set()
            # The reply is complete before any of it is sent, or a failure's message could be read as a result.
            payload = handlers[request.pop("kind")](**request) or []
            self._is_busy.clear()
            self._channel.send("done", payload)
            del payload

    def _send_heartbeats(self) -> None:
        with suppress(OSError):
            while self._is_busy.wait():
                self._channel.send("beat", pieces_run=self._stepper.pieces_run if self._stepper else 0)
                time.sleep(_HEARTBEAT_S)
        os._exit(1)

    def _open(self, name: str, threads: int, has_cache: bool, meeting_file: str, rank: int, ranks: int) -> None:
        from assay_engine.cuda.backend import CudaBackend
        from assay_engine.eager.resident import ResidentBackend
        from assay_engine.sharded.gloo import Gloo

        if name in ("torch", "auto"):
            take_gpu(rank, ranks)
        cache = _CoordinatorsCache(self._channel) if has_cache else None
        backend = self._backend = open_backend(name, threads, cache, gpu=rank)
        peers = Gloo(meeting_file, rank, ranks)
        device: Device[Any] = backend if isinstance(backend, ResidentBackend | CudaBackend) else Host(backend)
        self._stepper = Stepper(device, peers)

    def _load(self, number: int, sizes: list[int], is_kept: bool, forgotten: list[int]) -> None:
        assert self._backend is not None
        for each in forgotten:
            del self._parts[each]
        part = self._parts[number] = Part.decode([self._channel.read(size_bytes) for size_bytes in sizes])
        for piece in part.pieces if is_kept else ():
            self._backend.prepare(piece.program)

    def _run(self, number: int, steps: int) -> list[memoryview]:
        assert self._stepper is not None
        results = self._stepper.run(
            self._parts[number], lambda spec: self._channel.read_into(np.empty(spec.shape, spec.dtype.numpy)), steps
        )
        return list(map(raw_bytes, results))


def take_gpu(rank: int, ranks: int) -> None:
    """The `torch` back end opens torch's current device. With no GPU at all, it uses the processor."""
    import torch

    from assay_engine.eager.backend import gpu

    if gpu() is None:
        return
    if (count := torch.accelerator.device_count()) < ranks:
        raise BackendError(f"{ranks} devices were asked for, and torch finds {count}: lower --devices")
    torch.accelerator.set_device_index(rank)


def _main(end: socket.socket) -> None:
    # A coordinator that died before this has closed the socket, which ends a rank too.
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    channel = Channel(end)
    logging.getLogger("assay_engine").addHandler(_CoordinatorsLog(channel))
    try:
        _Rank(channel).serve()
    # Drivers, compilers and gloo raise errors of every type.
    except Exception as error:
        with suppress(OSError):
            channel.send("failed", text=str(error) if isinstance(error, AssayError) else repr(error))
            # It stays until it is killed, so that its peers do not fail too and hide the cause.
            while end.recv(1 << 20):
                pass
    os._exit(1)


if __name__ == "__main__":
    _main(socket.socket(fileno=int(sys.argv[1])))
