"""Starts the ranks' processes, sends them requests, and notices when one hangs or dies."""

import logging
import selectors
import signal
import socket
import subprocess
import sys
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

from assay_engine.cache import Cache
from assay_engine.errors import BackendError
from assay_engine.sharded.channel import Channel

PATIENCE_S = 120.0
"""A busy rank says so several times a second. One that is silent for this long has hung."""
_POLL_S = 0.25
# How long to wait for a process to exit once its socket has closed.
_EXIT_WAIT_S = 0.5

log = logging.getLogger(__name__)


class RankProcesses:
    """After any error it is in an unknown state, and must be closed."""

    def __init__(self, ranks: int, cache: Cache | None) -> None:
        self._cache = cache
        self._channels: list[Channel] = []
        self._processes: list[subprocess.Popen[bytes]] = []
        # Linux kills a rank when the thread that started it ends, so that thread must last as long as the ranks.
        starter = ThreadPoolExecutor(1)
        self.close = weakref.finalize(self, _end, self._processes, self._channels, starter)
        for _ in range(ranks):
            ours, theirs = socket.socketpair()
            ours.settimeout(PATIENCE_S)
            self._channels.append(Channel(ours))
            with theirs:
                self._processes.append(starter.submit(_start, theirs.fileno()).result())

    def ask(self, rank: int, kind: str, payload: Sequence[bytes | memoryview] = (), /, **fields: Any) -> None:
        with self._talking_to(rank) as channel:
            channel.send(kind, payload, **fields)

    def wait(self, allowed_s: float, on_done: Callable[[int, Channel], None] = lambda *_: None) -> None:
        """Waits for every rank's reply. Some piece must end every `allowed_s` plus PATIENCE_S."""
        progressed_at = time.monotonic()
        heard_at = dict.fromkeys(range(len(self._channels)), progressed_at)
        pieces_run: dict[int, int | None] = {}
        with selectors.DefaultSelector() as selector:
            for rank, channel in enumerate(self._channels):
                selector.register(channel.socket, selectors.EVENT_READ, rank)
            while heard_at:
                now = time.monotonic()
                for key, _ in selector.select(_POLL_S):
                    rank = key.data
                    with self._talking_to(rank) as channel:
                        message = channel.receive()
                        if message["kind"] == "done":
                            on_done(rank, channel)
                        elif message["kind"] != "beat":
                            self._serve(rank, channel, message)
                    heard_at[rank] = time.monotonic()
                    if message["kind"] != "beat" or message["pieces_run"] != pieces_run.get(rank):
                        progressed_at, pieces_run[rank] = heard_at[rank], message.get("pieces_run")
                    if message["kind"] == "done":
                        selector.unregister(channel.socket)
                        del heard_at[rank]
                if silent := [rank for rank, at in heard_at.items() if now > at + PATIENCE_S]:
                    raise self._timeout_error(silent[0])
                if now > progressed_at + allowed_s + PATIENCE_S:
                    raise BackendError(f"the ranks made no progress for {now - progressed_at:,.0f} s: one has hung")

    def _serve(self, rank: int, channel: Channel, message: dict[str, Any]) -> None:
        match message["kind"]:
            case "get" if self._cache is not None:
                data = self._cache.get(message["key"])
                channel.send("entry", [data or b""], size_bytes=None if data is None else len(data))
            case "put" if self._cache is not None:
                self._cache.put(message["key"], channel.read(message["size_bytes"]))
            case "log":
                log.log(message["level"], "%s: %s", self._name(rank), message["text"])
            case _:
                # A rank's death makes its peers fail.
                raise self._exit_error() or BackendError(f"{self._name(rank)} failed: {message['text']}")

    @contextmanager
    def _talking_to(self, rank: int) -> Iterator[Channel]:
        try:
            yield self._channels[rank]
        except TimeoutError:
            raise self._timeout_error(rank) from None
        except OSError as error:
            raise self._exit_error() or BackendError(f"{self._name(rank)} cannot be reached: {error}") from error

    def _name(self, rank: int) -> str:
        return f"rank {rank + 1} of {len(self._channels)}"

    def _timeout_error(self, rank: int) -> BackendError:
        return BackendError(f"{self._name(rank)} has not answered for {PATIENCE_S:g} s: it has hung")

    def _exit_error(self) -> BackendError | None:
        ends_at = time.monotonic() + _EXIT_WAIT_S
        while time.monotonic() < ends_at:
            for rank, process in enumerate(self._processes):
                if (status := process.poll()) is not None:
                    return BackendError(f"{self._name(rank)} {_describe_exit(status)}")
            time.sleep(_EXIT_WAIT_S / 50)
        return None


def _start(descriptor: int) -> subprocess.Popen[bytes]:
    """In a process group of its own, so that Ctrl-C reaches only the coordinator."""
    command = [sys.executable, "-P", "-m", "assay_engine.rank_main", str(descriptor)]
    return subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, pass_fds=[descriptor], process_group=0
    )


def _describe_exit(status: int) -> str:
    if status == -signal.SIGKILL:
        return "was killed, perhaps for want of memory: free some, or lower --devices"
    return f"ended on signal {-status}" if status < 0 else f"ended with status {status}"


def _end(processes: list[subprocess.Popen[bytes]], channels: list[Channel], starter: ThreadPoolExecutor) -> None:
    for process in processes:
        process.kill()
    for process in processes:
        # One that is stuck in a driver may not die at once.
        with suppress(subprocess.TimeoutExpired):
            process.wait(5)
    for channel in channels:
        channel.socket.close()
    starter.shutdown(wait=False)
