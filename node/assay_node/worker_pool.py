"""Runs worker requests in a pool of processes, retries those that fail, and caches the replies."""

import logging
import math
import queue
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar

from assay_engine.backends import Choice
from assay_node.logs import event
from assay_node.worker_main import RequestFailedError, WorkerSettings, decode_reply
from assay_node.worker_process import FetchProcess, ReplyQueue, WorkerProcess
from assay_node.worker_requests import WorkerKind, WorkerRequest

A = TypeVar("A")

MAX_FETCHES = 256
"""How many jobs are fetched side by side."""

_KEEP_S = 60
_FIRST_RETRY_S, _LAST_RETRY_S = 2.0, 600.0
# A request that protects stake is tried again soon, however often it has failed.
_LAST_URGENT_RETRY_S = 30.0
# An idle worker ends after this, which gives back its memory, and what a GPU's driver keeps for it.
_IDLE_S = 600

log = logging.getLogger(__name__)


class WorkerReplies(Protocol):
    def get(self, request: WorkerRequest[A]) -> A | None:
        """Returns the reply, or None until there is one. The call queues the request, and earlier calls come first."""

    def peek(self, request: WorkerRequest[A]) -> A | None:
        """Returns the reply if there is one already, and queues nothing."""

    def was_requested(self, request: WorkerRequest[Any]) -> bool:
        """Whether it has been queued, and not forgotten since."""

    def has_failed(self, request: WorkerRequest[Any]) -> bool:
        """Whether its last try failed. It is tried again for as long as it is still requested."""


class WorkerPool(WorkerReplies, Protocol):
    def dispatch(self) -> bool:
        """Starts the requests made since the last call, and forgets those that are no longer made.

        Returns whether any of them has yet to get a reply or to fail.
        """

    def wait(self, timeout_s: float) -> None:
        """Takes in the replies that have come, or else the next, if that comes in time."""

    def close(self) -> None: ...


class RunningRequest(NamedTuple):
    request: WorkerRequest[Any]
    seconds: float
    is_stalled: bool


@dataclass
class _Entry:
    requested_at: float
    reply: Any = None
    failures: int = 0
    reason: str = ""
    retry_at: float = 0
    waiting_since: float = math.inf


class SubprocessPool:
    """Keeps one worker process for each kind of request. Each starts when needed, and again if it dies.

    A kind's most urgent request never waits long behind another: a spare worker takes it, and drops anything else
    to do so. The first worker carries on, so the other request gets its reply too.
    """

    def __init__(self, module: Sequence[str], settings: WorkerSettings, abandon_s: float = 30) -> None:
        """`module` is the Python module that a worker runs, and its arguments.

        A worker is killed once its request has not been repeated for `abandon_s`.
        """
        self._abandon_s, self._memory_bytes = abandon_s, settings.memory_bytes
        self._replies: ReplyQueue = queue.SimpleQueue()
        self._fetcher = FetchProcess(settings, self._replies)
        kinds = [kind for kind in WorkerKind if kind is not WorkerKind.FETCHES]
        self._workers = {kind: WorkerProcess(module, settings, self._replies) for kind in kinds}
        self._spares = {kind: WorkerProcess(module, settings, self._replies) for kind in kinds}
        self._entries: dict[WorkerRequest[Any], _Entry] = {}
        self._requested: list[WorkerRequest[Any]] = []
        self.dispatched: list[WorkerRequest[Any]] = []
        """The requests of the last dispatch, whether or not they have a reply."""
        self.failing: dict[WorkerRequest[Any], str] = {}
        """The requests of the last dispatch whose last try failed, and why."""
        self.computed_s: defaultdict[str, float] = defaultdict(float)
        """The time in the back end, by the request's label."""
        self._choices: list[Choice] = []

    def get(self, request: WorkerRequest[A]) -> A | None:
        self._entries.setdefault(request, _Entry(0)).requested_at = time.monotonic()
        self._requested.append(request)
        return self.peek(request)

    def peek(self, request: WorkerRequest[A]) -> A | None:
        entry = self._entries.get(request)
        if entry is None or entry.reply is None:
            return None
        entry.requested_at = time.monotonic()
        reply: A = entry.reply
        return reply

    def was_requested(self, request: WorkerRequest[Any]) -> bool:
        return request in self._entries

    def has_failed(self, request: WorkerRequest[Any]) -> bool:
        entry = self._entries.get(request)
        return entry is not None and entry.reply is None and entry.failures > 0

    def dispatch(self) -> bool:
        now, requested, self._requested = time.monotonic(), self._requested, []
        # They all count as just made, however long the decisions took.
        for request in requested:
            self._entries[request].requested_at = now
        due = [each for each in requested if self._entries[each].reply is None and self._entries[each].retry_at <= now]
        self._kill_unneeded(now)
        self._start_fetches([each for each in due if each.worker_kind is WorkerKind.FETCHES], now)
        for kind in self._workers:
            of_kind = [each for each in due if each.worker_kind is kind]
            self._assign(self._workers[kind], self._spares[kind], of_kind, now)
        kept = {*requested, *self.fetching, *(worker.request for worker in self._all_workers())}
        self._entries = {q: e for q, e in self._entries.items() if q in kept or now - e.requested_at < _KEEP_S}
        self.dispatched = requested
        self.failing = {each: self._entries[each].reason for each in requested if self.has_failed(each)}
        return any(self._entries[each].reply is None and not self._entries[each].failures for each in requested)

    @property
    def fetching(self) -> set[WorkerRequest[Any]]:
        """The fetches that are under way. They are mostly waiting, so they do not count as running."""
        return set(self._fetcher.in_hand.values())

    def running_requests(self) -> list[RunningRequest]:
        now = time.monotonic()
        busy = [(each, each.request) for each in self._all_workers() if each.request]
        return [RunningRequest(request, now - each.requested_at, now > each.stalls_at) for each, request in busy]

    def backends(self) -> list[Choice]:
        """Returns the open back ends, or else the last that were open. Under `auto`, each worker chooses its own."""
        self._choices = list(dict.fromkeys(each.choice for each in self._all_workers() if each.choice)) or self._choices
        return self._choices

    def _kill_unneeded(self, now: float) -> None:
        for worker in self._all_workers():
            if worker.is_overdue(now):
                worker.kill("it took too long")
            elif (worker.request is None and now > worker.idle_since + _IDLE_S) or (
                worker.request is not None and now > self._entries[worker.request].requested_at + self._abandon_s
            ):
                worker.kill()
        used = {worker: size for worker in self._all_workers() if (size := worker.memory_bytes())}
        if sum(used.values()) > self._memory_bytes and not any(each.killed_for is not None for each in used):
            # Idle workers are killed first, and one with a dispute move never is.
            spared = {each for each in used if each.request and each.request.worker_kind is WorkerKind.MOVES}
            victims = sorted((each for each in used if each not in spared), key=lambda each: each.request is not None)
            for victim in victims[:1]:
                victim.kill(f"the workers held {sum(used.values()):,} bytes of memory, over {self._memory_bytes:,}")

    def _start_fetches(self, due: list[WorkerRequest[Any]], now: float) -> None:
        """Takes them in the order in which they fell due, so neither new jobs nor retries can keep one waiting."""
        fetching = self.fetching
        waiting = {each: self._entries[each] for each in due if each not in fetching}
        for entry in waiting.values():
            entry.waiting_since = min(entry.waiting_since, now)
        room = MAX_FETCHES - len(fetching) if self._fetcher.is_free else 0
        for request in sorted(waiting, key=lambda each: waiting[each].waiting_since)[:room]:
            waiting[request].waiting_since = math.inf
            self._fetcher.add(request)

    def _assign(self, first: WorkerProcess, spare: WorkerProcess, due: list[WorkerRequest[Any]], now: float) -> None:
        waiting = [each for each in due if each not in (first.request, spare.request)]
        if first.request is None and spare.request is None:
            # An idle spare holds as much memory as the first worker.
            spare.kill()
        if not waiting:
            return
        entry = self._entries[waiting[0]]
        if first.is_free:
            first.submit(waiting[0], entry.failures)
        elif waiting[0] == due[0] and first.killed_for is None:
            entry.waiting_since = min(entry.waiting_since, now)
            if now > entry.waiting_since + self._abandon_s and spare.is_free:
                spare.submit(waiting[0], entry.failures)
            elif now > entry.waiting_since + self._abandon_s:
                spare.kill()

    def _all_workers(self) -> list[WorkerProcess]:
        """A spare has the more urgent request, so it comes later, and is killed later."""
        return [self._fetcher, *self._workers.values(), *self._spares.values()]

    def wake(self) -> None:
        """Ends a `wait`, from any thread or a signal handler."""
        self._replies.put(None)

    def wait(self, timeout_s: float) -> None:
        with suppress(queue.Empty):
            replies = [self._replies.get(timeout=timeout_s)]
            # Take all that have come, or a flood of wakes would keep a dispute move's reply waiting.
            replies += [self._replies.get_nowait() for _ in range(self._replies.qsize())]
            for reply in filter(None, replies):
                self._take(*reply)

    def _take(self, worker: WorkerProcess, line: bytes | None) -> None:
        requests, killed_for = [worker.request] if worker.request else [], worker.killed_for
        worker.request, worker.idle_since = None, time.monotonic()
        if worker is self._fetcher and line is None:
            requests, self._fetcher.in_hand = list(self._fetcher.in_hand.values()), {}
        elif worker is self._fetcher and line:
            number, line = line.split(b" ", 1)
            requests = [self._fetcher.in_hand.pop(number)]
        if line is None:
            worker.close()
        for request in requests:
            if line is not None:
                self._note_reply(worker, request, line)
            # A request that gave way to another has not failed.
            elif killed_for != "":
                self.computed_s[request.label] += worker.computed_s
                reason = f"its worker was stopped: {killed_for}" if killed_for else "its worker died"
                self._fail(request, self._entries[request], reason)

    def _note_reply(self, worker: WorkerProcess, request: WorkerRequest[Any], line: bytes) -> None:
        entry, name = self._entries[request], request.label
        self.computed_s[name] += worker.computed_s
        try:
            entry.reply = decode_reply(request, line)
        except RequestFailedError as error:
            self._fail(request, entry, str(error))
            return
        if worker is not self._fetcher:
            seconds, computed_s = round(worker.idle_since - worker.requested_at, 3), round(worker.computed_s, 3)
            fields = event("answered", question=name, topic=request.topic, seconds=seconds, computed_s=computed_s)
            log.info("%s took %.1f s", name, seconds, extra=fields)

    def _fail(self, request: WorkerRequest[Any], entry: _Entry, reason: str) -> None:
        name = request.label
        if reason[:400] != entry.reason:
            # The reason may quote a stranger, so it is logged in escaped form.
            log.warning("%s failed: %r", name, reason, extra=event("failed", question=name, topic=request.topic))
        doublings = 0 if request.worker_kind is WorkerKind.MOVES else min(entry.failures, 16)
        longest_s = _LAST_URGENT_RETRY_S if request.is_urgent else _LAST_RETRY_S
        entry.retry_at = time.monotonic() + min(_FIRST_RETRY_S * 2**doublings, longest_s)
        entry.failures, entry.reason = entry.failures + 1, reason[:400]

    def close(self) -> None:
        for worker in self._all_workers():
            worker.close()
