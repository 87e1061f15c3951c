"""The answers that decisions rest on, and the worker processes that find the missing ones."""

import logging
import math
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import IO, Any, Protocol, TypeAlias, TypeVar

from assay_node.processes import spawn, stop
from assay_node.questions import Desk, Question
from assay_node.worker import NoAnswerError, WorkerSettings, decode_reply, encode_question

A = TypeVar("A")
_Replies: TypeAlias = queue.SimpleQueue[tuple["_Worker", bytes | None]]
"""Each line that a worker writes, and None when it has ended."""

_KEEP_S = 60
_FIRST_RETRY_S, _LAST_RETRY_S = 2.0, 600.0

log = logging.getLogger(__name__)


class Answers(Protocol):
    def get(self, question: Question[A]) -> A | None:
        """None until there is an answer. Asking is what gets it computed, in the order of asking."""

    def has_failed(self, question: Question[Any]) -> bool:
        """Whether its last try failed. It is tried again for as long as it is asked."""


class Pool(Answers, Protocol):
    def dispatch(self) -> bool:
        """Starts on the questions asked since the last call, and forgets those that nobody asks any more.

        Returns whether any of them has yet to be answered or to fail.
        """

    def wait(self, timeout_s: float) -> None:
        """Takes in the next reply, if one comes in time."""

    def close(self) -> None: ...


@dataclass
class _Entry:
    asked_at: float
    answer: Any = None
    failures: int = 0
    retry_at: float = 0
    waiting_since: float = math.inf


class Workers:
    """One worker for each desk. Each starts when needed, and again if it dies.

    A desk's most pressing question never waits long behind another: a spare worker takes it, and drops anything else
    to do so. The first worker carries on, so the other is answered too.
    """

    def __init__(self, module: Sequence[str], settings: WorkerSettings, abandon_s: float = 30) -> None:
        """`module` is the Python module that a worker runs, and its arguments.

        A worker is killed for a question that waits, once its own has gone unasked for `abandon_s`.
        """
        self._abandon_s = abandon_s
        self._replies: _Replies = queue.SimpleQueue()
        self._workers = {desk: _Worker(module, settings, self._replies) for desk in Desk}
        self._spares = {desk: _Worker(module, settings, self._replies) for desk in Desk}
        self._entries: dict[Question[Any], _Entry] = {}
        self._asked: list[Question[Any]] = []

    def get(self, question: Question[A]) -> A | None:
        entry = self._entries.setdefault(question, _Entry(0))
        entry.asked_at = time.monotonic()
        self._asked.append(question)
        answer: A | None = entry.answer
        return answer

    def has_failed(self, question: Question[Any]) -> bool:
        entry = self._entries.get(question)
        return entry is not None and entry.answer is None and entry.failures > 0

    def dispatch(self) -> bool:
        now, asked, self._asked = time.monotonic(), self._asked, []
        due = [each for each in asked if self._entries[each].answer is None and self._entries[each].retry_at <= now]
        for desk in Desk:
            self._staff(self._workers[desk], self._spares[desk], [each for each in due if each.desk is desk], now)
        kept = {*asked, *(worker.question for worker in self._everyone())}
        self._entries = {q: e for q, e in self._entries.items() if q in kept or now - e.asked_at < _KEEP_S}
        return any(self._entries[each].answer is None and not self._entries[each].failures for each in asked)

    def _staff(self, first: "_Worker", spare: "_Worker", due: list[Question[Any]], now: float) -> None:
        waiting = [each for each in due if each not in (first.question, spare.question)]
        for worker in (first, spare):
            if worker.question is not None and now > worker.deadline:
                worker.kill()
        if first.question is None and spare.question is None:
            # It holds as much memory as the first.
            spare.kill()
        if not waiting:
            return
        if first.question is None:
            first.ask(waiting[0])
        elif now > self._entries[first.question].asked_at + self._abandon_s:
            first.kill()
        elif waiting[0] == due[0]:
            entry = self._entries[due[0]]
            entry.waiting_since = min(entry.waiting_since, now)
            if now > entry.waiting_since + self._abandon_s and spare.question is None:
                spare.ask(due[0])
            elif now > entry.waiting_since + self._abandon_s:
                spare.is_giving_way = True
                spare.kill()

    def _everyone(self) -> list["_Worker"]:
        return [*self._workers.values(), *self._spares.values()]

    def wait(self, timeout_s: float) -> None:
        try:
            worker, line = self._replies.get(timeout=timeout_s)
        except queue.Empty:
            return
        question, worker.question = worker.question, None
        if line is None:
            worker.close()
        # A question that gave way to another has not failed.
        if question is None or (line is None and worker.is_giving_way):
            return
        entry = self._entries[question]
        try:
            if line is None:
                raise NoAnswerError("its worker died, or was stopped")
            entry.answer = decode_reply(question, line)
        except NoAnswerError as error:
            # The reason may quote a stranger, so it is logged in escaped form.
            log.warning("%s failed: %r", type(question).__name__, str(error))
            doublings = 0 if question.desk is Desk.MOVES else min(entry.failures, 16)
            entry.retry_at = time.monotonic() + min(_FIRST_RETRY_S * 2**doublings, _LAST_RETRY_S)
            entry.failures += 1

    def close(self) -> None:
        for worker in self._everyone():
            worker.close()


class _Worker:
    def __init__(self, module: Sequence[str], settings: WorkerSettings, replies: _Replies) -> None:
        self._module, self._settings, self._replies = module, settings, replies
        self._process: subprocess.Popen[bytes] | None = None
        self.question: Question[Any] | None = None
        self.deadline, self.is_giving_way = 0.0, False

    def ask(self, question: Question[Any]) -> None:
        lines = encode_question(question)
        if self._process is None:
            command = [sys.executable, "-P", "-m", *self._module]
            self._process = spawn(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            threading.Thread(target=self._relay, args=(self._process.stdout,), daemon=True).start()
            lines = self._settings.model_dump_json().encode() + b"\n" + lines
        assert self._process.stdin is not None
        self.question, self.deadline = question, time.monotonic() + question.limit_s
        self.is_giving_way = False
        try:
            self._process.stdin.write(lines)
            self._process.stdin.flush()
        except BrokenPipeError:
            log.warning("a worker has died")

    def kill(self) -> None:
        """Its end comes back as a reply."""
        if self._process is not None:
            self._process.kill()

    def close(self) -> None:
        if self._process is not None:
            process, self._process = self._process, None
            stop(process)

    def _relay(self, output: IO[bytes]) -> None:
        try:
            for line in output:
                # A worker that is killed in mid-reply leaves half a line.
                if line.endswith(b"\n"):
                    self._replies.put((self, line))
        except ValueError:
            log.debug("a worker's pipe was closed")
        self._replies.put((self, None))
