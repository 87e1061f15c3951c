"""Starts and stops child processes, which cannot outlive their parent."""

import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from assay_node.signals import signals_deferred

_PR_SET_PDEATHSIG = 1
_GRACE_S = 5

# Looked up here, as a forked child must not take the loader's lock.
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None


def _die_with_parent() -> None:
    if _prctl:
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def spawn(command: Sequence[str | Path], **options: Any) -> subprocess.Popen[bytes]:
    """Call it from a long-lived thread: Linux kills the child when that thread ends, however it ends.

    The child gets a session of its own, so Ctrl-C reaches only the parent, which then stops things in order.
    """
    options.setdefault("stdin", subprocess.DEVNULL)
    with ExitStack() as on_signal:
        # A handler that raised in a fork's hooks would be ignored, and would leave `logging` locked.
        with signals_deferred():
            process = subprocess.Popen(command, start_new_session=True, preexec_fn=_die_with_parent, **options)
            on_signal.callback(stop, process)
        on_signal.pop_all()
    return process


def stop(process: subprocess.Popen[bytes]) -> None:
    try:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE_S)
    finally:
        if process.returncode is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        for pipe in filter(None, (process.stdin, process.stdout)):
            with suppress(OSError):
                pipe.close()


@contextmanager
def supervised(command: Sequence[str | Path], **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    process = spawn(command, **options)
    try:
        yield process
    finally:
        stop(process)
