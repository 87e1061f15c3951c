"""The main loop of a worker process. It reads a request from each line of stdin and replies on stdout, in JSON."""

import json
import os
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any, get_type_hints

from pydantic import BaseModel, ConfigDict, TypeAdapter

from assay_engine.backend_interface import Backend
from assay_engine.backends import Choice, choose_backend
from assay_engine.errors import AssayError
from assay_node.benchmark import run_benchmark
from assay_node.drift import MeasureDrift
from assay_node.keeping_requests import KEEPING_REQUESTS
from assay_node.lane_requests import EncryptLaneData, HasJoined
from assay_node.lazy_machine import LazyMachine
from assay_node.logs import LogFormat, configure
from assay_node.measurements import Measurements
from assay_node.replay_requests import IsServed, Pick, Rebuild, Replay, Restore
from assay_node.speed_monitor import ComputeEvent, TimedIpfs, TimedMachine
from assay_node.task_runner import Capacity, TaskRunner
from assay_node.worker_requests import CheckJob, Open, OpenBackend, Prepare, Solve, WorkerRequest
from assay_protocol.computation import Machine
from assay_protocol.disk_cache import DiskCache
from assay_protocol.store import Store

SOLVER_REQUESTS = (
    OpenBackend,
    CheckJob,
    Prepare,
    Solve,
    Open,
    Replay,
    Pick,
    IsServed,
    Rebuild,
    Restore,
    HasJoined,
    EncryptLaneData,
    MeasureDrift,
    *KEEPING_REQUESTS,
)
COMPUTE_EVENT, CHOICE = b"compute ", b"choice "


class WorkerSettings(BaseModel):
    folder: Path
    cache: Path
    ipfs_address: str
    memory_bytes: int
    backend: str = "auto"
    threads: int = 1
    devices: int = 1
    ipfs_patience_s: float = 20
    pin_label: str = ""
    kubo_blocks: Path | None = None
    disk_bytes: int = 1 << 62
    away_s: int = 0
    stall_s: float = 120
    """How long past its expected end a run may go before it shows as stalled."""
    log_format: LogFormat | None = None
    lanes: Path | None = None
    measurements: Path | None = None
    bandwidth: float | None = None
    """In Mbit/s, if the operator has stated it."""


class RequestFailedError(AssayError):
    """A request that a worker refused or could not finish."""


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    # Wrapped in a list, as a dataclass on its own takes no configuration.
    return TypeAdapter(list[kind], config=ConfigDict(ser_json_bytes="hex", val_json_bytes="hex"))


def _reply_adapter(request: WorkerRequest[Any]) -> TypeAdapter[Any]:
    return _adapter(get_type_hints(request.execute)["return"])


def encode_request(request: WorkerRequest[Any]) -> bytes:
    kind: type = type(request)
    return kind.__name__.encode() + b" " + _adapter(kind).dump_json([request]) + b"\n"


def decode_request(line: bytes, requests: Sequence[type]) -> WorkerRequest[Any]:
    name, _, body = line.partition(b" ")
    (kind,) = (each for each in requests if each.__name__.encode() == name)
    request: WorkerRequest[Any] = _adapter(kind).validate_json(body)[0]
    return request


def decode_reply(request: WorkerRequest[Any], line: bytes) -> Any:
    status, _, body = line.partition(b" ")
    if status != b"reply":
        raise RequestFailedError(json.loads(body))
    return _reply_adapter(request).validate_json(body)[0]


def decode_choice(line: bytes) -> Choice:
    choice: Choice = _adapter(Choice).validate_json(line.removeprefix(CHOICE))[0]
    return choice


def serve(requests: Sequence[type], machine_from: Callable[[Machine], Machine] = lambda machine: machine) -> None:
    """Handles requests until stdin closes."""
    settings, send = open_pipes()
    handle_requests(sys.stdin.buffer, send, settings, requests, machine_from)


def open_pipes() -> tuple[WorkerSettings, Callable[[bytes], None]]:
    """Returns the settings, which are the first line of stdin, and a function that sends the daemon a line."""
    # Whatever a library prints must not land among the replies.
    replies, lock = os.fdopen(os.dup(1), "wb"), threading.Lock()
    os.dup2(2, 1)
    settings = WorkerSettings.model_validate_json(sys.stdin.buffer.readline())
    if settings.log_format:
        configure(settings.log_format)

    def send(line: bytes) -> None:
        with lock:
            replies.write(line + b"\n")
            replies.flush()

    return settings, send


def handle_requests(
    lines: Iterable[bytes],
    send: Callable[[bytes], None],
    settings: WorkerSettings,
    requests: Sequence[type],
    machine_from: Callable[[Machine], Machine] = lambda machine: machine,
) -> None:
    """Sends one reply for each line. Compute events, and the choice of a back end, may come before it."""

    def open_backend() -> Backend:
        kept = DiskCache(settings.cache)
        backend, choice = choose_backend(settings.backend, settings.threads, kept, settings.devices, has_deadlines=True)
        send(CHOICE + _adapter(Choice).dump_json([choice]))
        return backend

    def measure() -> None:
        measurements.note_benchmark(run_benchmark(exact, settings.threads, exact.accelerator() is not None))

    def report(event: ComputeEvent) -> None:
        send(COMPUTE_EVENT + json.dumps(event).encode())

    exact, measurements = LazyMachine(open_backend), Measurements(settings.measurements, settings.bandwidth)
    machine = TimedMachine(machine_from(exact), report, measurements)
    ipfs = TimedIpfs(settings.ipfs_address, settings.ipfs_patience_s, settings.pin_label, measurements)
    store = Store(settings.folder, ipfs, settings.disk_bytes, ThreadPoolExecutor(2), kubo_blocks=settings.kubo_blocks)
    capacity = Capacity(
        settings.disk_bytes, settings.away_s, measurements.hardware, settings.devices, exact.accelerator, measure
    )
    runner = TaskRunner(store, machine, settings.memory_bytes, capacity, settings.lanes)
    for line in lines:
        reply = reply_to(decode_request(line, requests), runner)
        # Before the reply, which may set another worker going. If the GPU has failed, this worker then ends.
        try:
            exact.release()
        finally:
            send(reply)


def reply_to(request: WorkerRequest[Any], runner: TaskRunner) -> bytes:
    try:
        return b"reply " + _reply_adapter(request).dump_json([request.execute_in_scope(runner)])
    except (AssayError, OSError, MemoryError) as error:
        return b"failure " + json.dumps(str(error) or type(error).__name__).encode()


if __name__ == "__main__":
    serve(SOLVER_REQUESTS)
