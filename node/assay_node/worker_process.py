"""Starts one worker process, sends it requests, and notices when it hangs."""

import json
import logging
import math
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import IO, Any, TypeAlias

import psutil

from assay_engine.backends import Choice
from assay_node.processes import spawn, stop
from assay_node.speed_monitor import ComputeEvent
from assay_node.worker_main import CHOICE, COMPUTE_EVENT, WorkerSettings, decode_choice, encode_request
from assay_node.worker_requests import WorkerKind, WorkerRequest

ReplyQueue: TypeAlias = queue.SimpleQueue[tuple["WorkerProcess", bytes | None] | None]
"""Each line that a worker writes, and None when it has ended. A bare None only wakes the reader."""

# How many times its expected length a run may take.
_SLACK = 4
# A run is killed as hung only after this many times the wait that shows it as stalled.
_KILL_OVER_STALL = 5

log = logging.getLogger(__name__)


class WorkerProcess:
    def __init__(self, module: Sequence[str], settings: WorkerSettings, replies: ReplyQueue) -> None:
        self._module, self._settings, self._replies = module, settings, replies
        self._process: subprocess.Popen[bytes] | None = None
        self.request: WorkerRequest[Any] | None = None
        self.requested_at = self.idle_since = self.computed_s = 0.0
        self.stalls_at = self._hangs_at = self._ends_at = math.inf
        self.killed_for: str | None = None
        """Why it was killed. It is empty if its request is not at fault."""
        self.choice: Choice | None = None
        """The back end that its process has opened, if any."""
        self._leeway = 1
        self._writer = ThreadPoolExecutor(1)

    def submit(self, request: WorkerRequest[Any], failures: int) -> None:
        self.request, self.requested_at, self.computed_s, self.killed_for = request, time.monotonic(), 0, None
        self.stalls_at, self._hangs_at, self._ends_at = math.inf, math.inf, self.requested_at + request.limit_s
        # The time allowed doubles with each failure, so that a machine that is merely slow finishes in the end.
        self._leeway = 2 ** min(failures, 16)
        self._send(encode_request(request), request.worker_kind)

    def _send(self, lines: bytes, kind: WorkerKind) -> None:
        if self._process is None:
            command = [sys.executable, "-P", "-m", *self._module]
            self._process = spawn(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            threading.Thread(target=self._relay, args=(self._process.stdout,), daemon=True).start()
            lines = self._settings.model_dump_json().encode() + b"\n" + lines
            # Short of memory, Linux then kills a task before a dispute move, and either before the daemon.
            score = "500" if kind is WorkerKind.MOVES else "1000"
            with suppress(OSError):
                Path(f"/proc/{self._process.pid}/oom_score_adj").write_text(score)
        assert self._process.stdin is not None
        # A frozen worker reads nothing, and must not take its daemon with it.
        self._writer.submit(self._write, self._process.stdin, lines)

    def is_overdue(self, now: float) -> bool:
        return self.request is not None and now > min(self._hangs_at, self._ends_at)

    def memory_bytes(self) -> int:
        """Includes the memory of its ranks."""
        total = 0
        with suppress(psutil.Error):
            if self._process is not None:
                worker = psutil.Process(self._process.pid)
                for process in (worker, *(worker.children() if self._settings.devices > 1 else ())):
                    total += process.memory_info().rss
        return total

    def kill(self, reason: str = "") -> None:
        """The process's exit then arrives on the reply queue."""
        if self._process is not None and self.killed_for is None:
            self.killed_for = reason
            self._process.kill()

    @property
    def is_free(self) -> bool:
        """A killed worker is not free until its exit has been taken from the reply queue."""
        return self.request is None and self.killed_for is None

    def close(self) -> None:
        self.killed_for = self.choice = None
        if self._process is not None:
            process, self._process = self._process, None
            process.kill()
            stop(process)

    @staticmethod
    def _write(pipe: IO[bytes], lines: bytes) -> None:
        with suppress(OSError, ValueError):
            pipe.write(lines)
            pipe.flush()

    def _relay(self, output: IO[bytes]) -> None:
        try:
            # A worker that is killed in mid-reply leaves half a line.
            for line in (each for each in output if each.endswith(b"\n")):
                if line.startswith(COMPUTE_EVENT):
                    self._update_deadlines(ComputeEvent(*json.loads(line[len(COMPUTE_EVENT) :])))
                elif line.startswith(CHOICE):
                    self.choice = decode_choice(line)
                else:
                    self._replies.put((self, line))
        except ValueError:
            log.debug("a worker's pipe was closed")
        self._replies.put((self, None))

    def _update_deadlines(self, event: ComputeEvent) -> None:
        now, patience_s = time.monotonic(), self._settings.stall_s
        if event.is_computing:
            self.stalls_at = now + patience_s + _SLACK * event.usual_s
            slowest_s = max(event.slowest_s, event.usual_s)
            self._hangs_at = now + self._leeway * (_KILL_OVER_STALL * patience_s + _SLACK * slowest_s)
        else:
            self.stalls_at, self._hangs_at = math.inf, math.inf
            self.computed_s += event.usual_s


class FetchProcess(WorkerProcess):
    """The one worker that has many requests in hand. Its `request` is always None."""

    def __init__(self, settings: WorkerSettings, replies: ReplyQueue) -> None:
        super().__init__(("assay_node.fetch_worker",), settings, replies)
        self.in_hand: dict[bytes, WorkerRequest[Any]] = {}
        """By the number that begins each reply."""
        self._numbers = count()

    def add(self, request: WorkerRequest[Any]) -> None:
        number = str(next(self._numbers)).encode()
        self.in_hand[number], self.idle_since = request, time.monotonic()
        self._send(number + b" " + encode_request(request), request.worker_kind)
