"""A signal that asks a process to end does so, even if it lands where Python ignores exceptions."""

import signal
import subprocess
import sys
from string import Template

import pytest

SCRIPT = Template("""
import os, signal, sys, time
from assay_node.processes import spawn
from assay_node.signals import exit_on_termination

def send():
    signal.raise_signal($number)

class Sender:
    def __del__(self):
        send()

os.register_at_fork(after_in_parent=send)
signal.signal(signal.SIGINT, signal.default_int_handler)
exit_on_termination()
try:
    $action
    time.sleep(10)
except KeyboardInterrupt:
    sys.exit(130)
finally:
    print("cleaned up")
""")


def run(action, number=signal.SIGTERM):
    script = SCRIPT.substitute(action=action, number=int(number))
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60, check=False)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize("action", ["send()", "Sender()", "spawn(['true']); print('went on')"])
def test_a_signal_ends_the_process_through_its_clean_ups(action, number):
    done = run(action, number)
    assert (done.returncode, done.stdout, done.stderr) == (128 + number, "cleaned up\n", "")


def test_other_ignored_exceptions_are_still_reported():
    done = run("send = lambda: 1 / 0; Sender(); sys.exit(0)")
    assert done.returncode == 0
    assert "ZeroDivisionError" in done.stderr


def test_a_signal_that_is_ignored_stays_so_for_a_child():
    child = "spawn(['sh', '-c', 'kill -HUP $$; echo lived']).wait()"
    done = run(f"signal.signal(signal.SIGHUP, signal.SIG_IGN); {child}; sys.exit(0)", signal.SIGHUP)
    assert (done.returncode, done.stdout) == (0, "lived\ncleaned up\n")


def test_a_child_whose_start_a_signal_cuts_short_is_stopped_before_the_clean_ups():
    count = "import atexit, psutil; atexit.register(lambda: print(len(psutil.Process().children())))"
    done = run(f"{count}; spawn(['sleep', '30'])")
    assert (done.returncode, done.stdout) == (128 + signal.SIGTERM, "cleaned up\n0\n")
