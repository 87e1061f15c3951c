"""Waits for a condition by checking it again and again."""

import time
from collections.abc import Iterator


def attempts(timeout_s: float, interval_s: float) -> Iterator[int]:
    """Counts from 0, sleeping between attempts, until the time is up. The first attempt is always made, at once.

    for _ in attempts(timeout_s=10, interval_s=0.1):
        if found := look():
            return found
    raise TimeoutError
    """
    deadline, attempt = time.monotonic() + timeout_s, 0
    yield attempt
    while time.monotonic() < deadline:
        time.sleep(interval_s)
        attempt += 1
        yield attempt
