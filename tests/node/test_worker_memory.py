import queue
import subprocess
import sys

from assay_node.desks import Worker
from assay_node.worker import WorkerSettings

HELD_BYTES = 100_000_000


def test_a_workers_memory_includes_that_of_its_ranks(tmp_path):
    rank = f"held = b'x' * {HELD_BYTES}; print(flush=True); input()"
    script = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {rank!r}])"
    settings = WorkerSettings(folder=tmp_path, cache=tmp_path, ipfs_address="", memory_bytes=1, devices=2)
    worker = Worker((), settings, queue.SimpleQueue())
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        worker._process = process
        used = worker.memory_bytes()
        process.communicate(b"\n")
    assert HELD_BYTES < used < 2 * HELD_BYTES
