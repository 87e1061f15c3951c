"""Waits for something that another process or thread does."""

from assay_protocol.polling import attempts


def wait_until(condition, timeout_s=240, interval_s=0.1, describe=lambda: "the condition never held"):
    """Returns the first true value of `condition`. When the time is up, it fails with what `describe` returns."""
    for _ in attempts(timeout_s, interval_s):
        if found := condition():
            return found
    raise AssertionError(f"after {timeout_s} s: {describe()}")
