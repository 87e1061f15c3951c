"""A worker process: one question a line on stdin, one reply a line on stdout, all in JSON."""

import json
import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any, get_type_hints

from pydantic import BaseModel, ConfigDict, TypeAdapter

from assay_engine.backends import open_backend
from assay_engine.errors import AssayError
from assay_engine.program import Program
from assay_engine.tensor import Bundles
from assay_node.checks import IsServed, Pick, Rebuild, Replay, Restore
from assay_node.lane_questions import HasJoined, SealFor
from assay_node.logs import LogFormat, configure
from assay_node.pace import Gauge, PacedMachine
from assay_node.questions import Open, Prepare, Question, Solve, Survey
from assay_node.workbench import Capacity, Workbench
from assay_protocol.computation import ExactMachine, Machine
from assay_protocol.disk_cache import DiskCache
from assay_protocol.ipfs import Ipfs
from assay_protocol.pricing import COPIES
from assay_protocol.store import Store

SOLVER_QUESTIONS = (Survey, Prepare, Solve, Open, Replay, Pick, IsServed, Rebuild, Restore, HasJoined, SealFor)
PULSE = b"pulse "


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
    disk_bytes: int = 1 << 62
    away_s: int = 0
    stall_s: float = 120
    """How long past its expected end a run may go before it shows as stalled."""
    log_format: LogFormat | None = None
    lanes: Path | None = None


class NoAnswerError(AssayError):
    """A question that a worker refused or could not finish."""


class _LateBackend:
    """A worker that only fetches needs no self-test, and none of a GPU's memory."""

    def __init__(self, settings: WorkerSettings) -> None:
        name, kept = settings.backend, DiskCache(settings.cache)
        self._open = cache(lambda: open_backend(name, settings.threads, kept, settings.devices, has_deadlines=True))

    def prepare(self, program: Program) -> None:
        self._open().prepare(program)

    def run(self, program: Program, state: Bundles, inputs: Bundles, steps: int = 1, spend: bool = False) -> Bundles:
        return self._open().run(program, state, inputs, steps, spend)


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    # Wrapped in a list, as a dataclass on its own takes no configuration.
    return TypeAdapter(list[kind], config=ConfigDict(ser_json_bytes="hex", val_json_bytes="hex"))


def _answer_adapter(question: Question[Any]) -> TypeAdapter[Any]:
    return _adapter(get_type_hints(question.answer)["return"])


def encode_question(question: Question[Any]) -> bytes:
    kind: type = type(question)
    return kind.__name__.encode() + b" " + _adapter(kind).dump_json([question]) + b"\n"


def decode_reply(question: Question[Any], line: bytes) -> Any:
    status, _, body = line.partition(b" ")
    if status != b"answer":
        raise NoAnswerError(json.loads(body))
    return _answer_adapter(question).validate_json(body)[0]


def serve(questions: Sequence[type], machine_from: Callable[[Machine], Machine] = lambda machine: machine) -> None:
    """Answers until stdin closes. The first line holds the settings."""
    # Whatever a library prints must not land among the replies.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    kinds = {kind.__name__.encode(): kind for kind in questions}
    settings = WorkerSettings.model_validate_json(sys.stdin.buffer.readline())
    if settings.log_format:
        configure(settings.log_format)

    def send(line: bytes) -> None:
        replies.write(line + b"\n")
        replies.flush()

    exact = ExactMachine(_LateBackend(settings))
    machine = PacedMachine(machine_from(exact), lambda pulse: send(PULSE + json.dumps(pulse).encode()))
    ipfs = Ipfs(settings.ipfs_address, settings.ipfs_patience_s, settings.pin_label)
    store = Store(settings.folder, ipfs, settings.disk_bytes / COPIES, ThreadPoolExecutor(2))
    capacity = Capacity(settings.disk_bytes, settings.away_s, Gauge(exact), settings.devices)
    bench = Workbench(store, machine, settings.memory_bytes, capacity, settings.lanes)
    for line in sys.stdin.buffer:
        name, _, body = line.partition(b" ")
        question = _adapter(kinds[name]).validate_json(body)[0]
        try:
            send(b"answer " + _answer_adapter(question).dump_json([question.put_to(bench)]))
        except (AssayError, OSError, MemoryError) as error:
            send(b"failure " + json.dumps(str(error) or type(error).__name__).encode())


if __name__ == "__main__":
    serve(SOLVER_QUESTIONS)
