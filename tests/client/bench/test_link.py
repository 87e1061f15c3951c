import socket
import threading
import time

import pytest

from assay.bench.faults.link import Link
from assay.bench.network.utilisation import shares_of


@pytest.fixture
def echo():
    def serve():
        with server.accept()[0] as peer:
            while data := peer.recv(1 << 16):
                peer.sendall(data)

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, daemon=True).start()
        yield server.getsockname()[1]


def test_a_link_is_no_quicker_than_it_is_told(echo):
    with Link(1e6, 0.1) as link, socket.create_connection(("127.0.0.1", link.forward(echo))) as client:
        for size, least_s in [(1, 0.2), (1, 0.1), (100_000, 0.2)]:
            started = time.monotonic()
            client.sendall(b"x" * size)
            assert client.makefile("rb").read(size) == b"x" * size
            assert time.monotonic() - started > 0.95 * least_s


def test_a_barred_link_is_silent_until_it_is_reset(echo):
    with Link() as link, socket.create_connection(("127.0.0.1", link.forward(echo))) as client:
        client.sendall(b"a")
        assert client.recv(1) == b"a"
        link.block()
        client.sendall(b"b")
        client.settimeout(0.2)
        with pytest.raises(TimeoutError):
            client.recv(1)
        link.restore()
        client.settimeout(None)
        assert client.recv(1) == b""


def test_only_the_first_run_of_a_claimed_task_counts_as_training():
    def entry(second, question, topic, seconds, computed_s=0):
        time = f"1970-01-01T00:00:{second:02}+00:00"
        return {"time": time, "question": question, "topic": topic, "seconds": seconds, "computed_s": computed_s}

    first = [entry(12, "Prepare", "", 6), entry(32, "Solve", "a", 20, 18), entry(36, "Solve", "merge", 4, 3)]
    second = [entry(30, "Solve", "b", 20, 20), entry(40, "Solve", "a", 10, 10), entry(45, "Survey", "", 5)]
    shares = shares_of([first, second], {"a", "b"}, 10, 60)
    assert list(shares.values()) == pytest.approx([0.38, 0.02, 0.02, 0.14, 0.44])
