import socket
import struct
import threading
from contextlib import closing

import pytest

from assay_node.service.data_dir import DataDir
from assay_node.service.monitor import Monitor
from assay_node.service.status_report import StatusReport

OWNER = "0x" + "11" * 20


@pytest.fixture
def monitor():
    with closing(Monitor(0, StatusReport(role="solver", owner=OWNER, worker=OWNER))) as running:
        yield running


def test_a_client_that_hangs_up_leaves_nothing_in_the_log(monitor, monkeypatch, capfd):
    asked, gone, handlers, report = threading.Event(), threading.Event(), [], monitor.report

    def late():
        handlers.append(threading.current_thread())
        asked.set()
        gone.wait(60)
        return report

    monkeypatch.setattr(monitor, "current", late)
    with socket.create_connection(("127.0.0.1", monitor.port)) as client:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        client.sendall(b"GET /status HTTP/1.0\r\nHost: localhost\r\n\r\n")
        assert asked.wait(60)
    gone.set()
    handlers[0].join()
    assert capfd.readouterr().err == ""


def test_a_home_does_not_take_the_node_on_its_old_port_for_its_own(monitor, tmp_path):
    data_dir = DataDir(tmp_path / "node")
    assert not data_dir.is_occupied
    with data_dir.occupied():
        data_dir.write_port(monitor.port)
        assert data_dir.is_occupied
        assert data_dir.report().owner == OWNER
    assert not data_dir.is_occupied
    assert data_dir.report() is None
