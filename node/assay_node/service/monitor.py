"""Serves a node's /status, /health and /metrics on loopback."""

import json
import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import get_args

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from assay_node.service.duties import DutyKind
from assay_node.service.status_report import StatusReport

_FROZEN_S = 120
_COIN = 10**18


class Monitor:
    def __init__(self, port: int, report: StatusReport) -> None:
        self.report = report
        """The service replaces it whole, as other threads read it."""
        self._registry = CollectorRegistry()
        self._registry.register(_Metrics(self.current))
        ProcessCollector(registry=self._registry)
        self._server = ThreadingHTTPServer(("127.0.0.1", port), _handler_for(self._reply))
        self.port = self._server.server_port
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def current(self) -> StatusReport:
        report = self.report
        if (age_s := time.time() - report.written_at) < _FROZEN_S:
            return report
        faults = {**report.faults, "loop": f"the daemon has done nothing for {age_s:,.0f} s"}
        return report.model_copy(update={"faults": faults, "is_safe_to_stop": False})

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def _reply(self, path: str) -> tuple[HTTPStatus, str, bytes]:
        report = self.current()
        match path:
            case "/status":
                return HTTPStatus.OK, "application/json", report.model_dump_json().encode()
            case "/health":
                status = HTTPStatus.SERVICE_UNAVAILABLE if report.faults else HTTPStatus.OK
                body = json.dumps({"healthy": not report.faults, "faults": report.faults})
                return status, "application/json", body.encode()
            case "/metrics":
                return HTTPStatus.OK, CONTENT_TYPE_LATEST, generate_latest(self._registry)
        return HTTPStatus.NOT_FOUND, "text/plain", b"Try /status, /health or /metrics\n"


def _handler_for(reply: Callable[[str], tuple[HTTPStatus, str, bytes]]) -> type[BaseHTTPRequestHandler]:
    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def handle(self) -> None:
            # A client that has hung up is no fault, and a traceback would break the log's one object to a line.
            with suppress(ConnectionError):
                super().handle()

        def do_GET(self) -> None:
            # A web page could otherwise point a name of its own at this port, and read the replies.
            is_local = self.headers.get("Host", "").partition(":")[0] in ("127.0.0.1", "localhost")
            status, kind, body = reply(self.path) if is_local else (HTTPStatus.FORBIDDEN, "text/plain", b"")
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            """Scrapes would drown the log."""

    return Handler


class _Metrics(Collector):
    def __init__(self, current: Callable[[], StatusReport]) -> None:
        self._current = current

    def collect(self) -> Iterator[Metric]:
        report = self._current()
        next_due = min((each.due for each in report.duties if each.due), default=None)
        gauges = {
            "healthy": ("1 unless something is wrong", not report.faults),
            "taking_work": ("1 if it would take new work", report.is_taking_work),
            "safe_to_stop": ("1 if no stake depends on its running", report.is_safe_to_stop),
            "stalled": ("Computations that are long overdue", sum(each.is_stalled for each in report.activities)),
            "block": ("The last block read", report.block),
            "next_deadline_seconds": ("Until its next step is due", next_due - report.now if next_due else math.inf),
            "paid_tokens": ("All that the owner has been credited", report.paid / _COIN),
            "seized_tokens": ("Deposits, fines and stake that the owner has lost", report.seized / _COIN),
            "gas_balance_coins": ("What the worker's key holds", report.gas_wei / _COIN),
            "disk_bytes": ("Its store, and any copy in IPFS", report.disk_bytes),
            "ipfs_peers": ("Open connections", report.ipfs_peers),
            "gossip_peers": ("Nodes heard in the last six seconds", len(report.gossip_peers)),
        }
        yield from (GaugeMetricFamily(f"assay_{name}", text, value) for name, (text, value) in gauges.items())
        yield CounterMetricFamily("assay_gas_spent_coins", "Since it started", report.gas_spent_wei / _COIN)
        duties = dict.fromkeys(get_args(DutyKind), 0) | Counter(each.kind for each in report.duties)
        yield _labelled(GaugeMetricFamily, "duties", "What the stake is answerable for", "kind", duties)
        yield _labelled(
            GaugeMetricFamily, "fault", "1 for each thing that is wrong", "kind", dict.fromkeys(report.faults, 1)
        )
        yield _labelled(CounterMetricFamily, "compute_seconds", "Time in the back end", "question", report.computed_s)
        yield _labelled(CounterMetricFamily, "rpc_calls", "Requests to the chain", "method", report.rpc_calls)
        yield _labelled(CounterMetricFamily, "gossip_dropped", "Messages refused", "reason", report.gossip_dropped)


def _labelled(
    kind: type[GaugeMetricFamily | CounterMetricFamily], name: str, text: str, label: str, values: Mapping[str, float]
) -> Metric:
    family = kind(f"assay_{name}", text, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
