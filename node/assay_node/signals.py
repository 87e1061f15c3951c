"""Makes SIGINT, SIGTERM and SIGHUP end a process through its clean-up code, wherever they interrupt it."""

import _thread
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_AGAIN_S = 0.05


def exit_on_termination() -> None:
    """Turns SIGTERM and SIGHUP into SystemExit, as Python turns SIGINT into KeyboardInterrupt."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    sys.unraisablehook = _on_ignored


@contextmanager
def signals_deferred() -> Iterator[None]:
    """Runs the handlers of those signals after the block. A mask would not do: another thread would take the signal."""
    received: list[int] = []
    try:
        with ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                for number in ENDING:
                    if callable(handler := signal.getsignal(number)):
                        stack.callback(signal.signal, number, handler)
                        signal.signal(number, lambda each, _: received.append(each))
            yield
    finally:
        for each in received:
            signal.raise_signal(each)


def _on_ignored(ignored: "sys.UnraisableHookArgs") -> None:
    """Python drops what is raised in a finaliser, so a signal that landed in one is sent again."""
    if number := _signal_behind(ignored.exc_value):
        # `threading` takes locks that the interrupted code may hold. No thread starts once Python is exiting.
        with suppress(RuntimeError):
            _thread.start_new_thread(_send_soon, (number,))
    else:
        sys.__unraisablehook__(ignored)


def _signal_behind(error: BaseException | None) -> int | None:
    if isinstance(error, SystemExit):
        return next((number for number in ENDING if error.code == 128 + number), None)
    return signal.SIGINT if isinstance(error, KeyboardInterrupt) else None


def _send_soon(number: int) -> None:
    time.sleep(_AGAIN_S)
    os.kill(os.getpid(), number)
