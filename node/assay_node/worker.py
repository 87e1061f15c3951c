"""A worker process: one question a line on stdin, one reply a line on stdout, all in JSON."""

import json
import os
import sys
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, get_type_hints

from pydantic import BaseModel, ConfigDict, TypeAdapter

from assay_engine.backends import open_backend
from assay_engine.errors import AssayError
from assay_node.checks import IsServed, Pick, Rebuild, Replay
from assay_node.questions import Open, Prepare, Question, Solve, Survey
from assay_node.workbench import Workbench
from assay_protocol.computation import ExactMachine, Machine
from assay_protocol.disk_cache import DiskCache
from assay_protocol.ipfs import Ipfs
from assay_protocol.store import Store

SOLVER_QUESTIONS = (Survey, Prepare, Solve, Open, Replay, Pick, IsServed, Rebuild)


class WorkerSettings(BaseModel):
    folder: Path
    cache: Path
    ipfs_address: str
    memory_bytes: int
    backend: str = "auto"
    threads: int = 1
    ipfs_patience_s: float = 20


class NoAnswerError(AssayError):
    """A question that a worker refused or could not finish."""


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
    machine = machine_from(ExactMachine(open_backend(settings.backend, settings.threads, DiskCache(settings.cache))))
    store = Store(settings.folder, Ipfs(settings.ipfs_address, settings.ipfs_patience_s))
    bench = Workbench(store, machine, settings.memory_bytes)
    for line in sys.stdin.buffer:
        name, _, body = line.partition(b" ")
        question = _adapter(kinds[name]).validate_json(body)[0]
        try:
            reply = b"answer " + _answer_adapter(question).dump_json([question.answer(bench)])
        except (AssayError, OSError) as error:
            reply = b"failure " + json.dumps(str(error)).encode()
        replies.write(reply + b"\n")
        replies.flush()


if __name__ == "__main__":
    serve(SOLVER_QUESTIONS)
