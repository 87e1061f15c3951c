"""Fetching the beacon's rounds from relays that fail in each way, and a daemon that waits for one."""

import json
import socket
import threading
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import requests

from assay.devnet.beacon import sign
from assay_node.daemon import Daemon
from assay_node.risk_policy import Policy
from assay_protocol.beacon_relays import RelayedSignatures
from assay_protocol.chain import Call
from assay_protocol.polling import attempts

ROUND = 5


def reply(signature):
    return json.dumps({"round": ROUND, "signature": signature.hex()}).encode()


@contextmanager
def fake_relay(chunks, status=200, headers=()):
    """Yields its URL, and the paths that were asked for. `chunks` gets an event that is set when the test ends."""
    asked, ended = [], threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            with suppress(ConnectionError):
                self.send_response(status)
                for name, value in headers:
                    self.send_header(name, value)
                self.end_headers()
                for chunk in chunks(ended):
                    self.wfile.write(chunk)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", asked
        finally:
            ended.set()
            server.shutdown()


def trickle(ended):
    while not ended.wait(0.5):
        yield b" "


def flood(ended):
    while not ended.is_set():
        yield b" " * 65536


FAULTS = {
    "slow": trickle,
    "endless": flood,
    "empty": lambda _: [],
    "nested": lambda _: [b"[" * 1000],
    "another round": lambda _: [reply(sign(ROUND + 1))],
    "off the curve": lambda _: [reply(b"\1" * 64)],
    "padded": lambda _: [reply(sign(ROUND) + b"\0")],
}


def wait_for(find):
    for _ in attempts(60, interval_s=0.01):
        if found := find():
            return found
    pytest.fail("it never came")


def test_no_bad_relay_stops_a_good_one(network):
    with ExitStack() as stack:
        dead = stack.enter_context(socket.socket())
        dead.bind(("127.0.0.1", 0))
        bad = [stack.enter_context(fake_relay(each)) for each in FAULTS.values()]
        urls = [f"http://127.0.0.1:{dead.getsockname()[1]}", *(url for url, _ in bad)]
        signatures = RelayedSignatures(network.chain, [*urls, *network.chain.deployment.beacon.relays])

        assert signatures.get(ROUND) is None
        wait_for(lambda: all(asked for _, asked in bad))
        for round_ in (ROUND, ROUND + 2):
            assert wait_for(lambda round_=round_: signatures.get(round_)) == sign(round_)


@pytest.mark.parametrize("fault", [each for each in FAULTS if each != "slow"])
def test_a_bad_reply_is_dropped_and_its_relay_is_asked_again(network, fault):
    answers = [FAULTS[fault], lambda _: [reply(sign(ROUND))]]
    with fake_relay(lambda ended: answers.pop(0)(ended)) as (url, asked):
        signatures = RelayedSignatures(network.chain, [url])
        assert wait_for(lambda: signatures.get(ROUND)) == sign(ROUND)
        assert signatures.get(ROUND) == sign(ROUND)
    assert asked == 2 * [f"/{network.chain.deployment.beacon.chain_hash}/public/{ROUND}"]


def test_a_relay_cannot_send_a_node_elsewhere(network):
    with (
        fake_relay(lambda _: [reply(sign(ROUND))]) as (target, reached),
        fake_relay(flood, 302, [("Location", target)]) as (url, asked),
    ):
        signatures = RelayedSignatures(network.chain, [url])
        assert wait_for(lambda: signatures.get(ROUND) or len(asked) > 1) is True
    assert not reached


def test_a_failing_relay_is_asked_less_often_and_named_without_its_path(network, caplog):
    now, asked_at = 0.0, []
    with fake_relay(FAULTS["another round"]) as (url, asked):
        signatures = RelayedSignatures(network.chain, [f"{url}/api-key"], lambda: now)
        for now in (quarter / 4 for quarter in range(200)):
            assert signatures.get(ROUND) is None
            for thread in threading.enumerate():
                if thread.name == "assay-relay":
                    thread.join()
            if len(asked) > len(asked_at):
                asked_at.append(now)
    assert asked_at == [0, 0.25, 0.75, 1.75, 3.75, 7.75, 15.75, 31.75, 47.75]
    assert caplog.messages == [f"the beacon's relay {url} sent a false signature, for round {ROUND}"]


class NoWorkers:
    def dispatch(self):
        return False


def test_a_daemon_waits_for_a_round_and_gets_it_from_the_local_relay(network):
    chain, schedule = network.chain, network.chain.deployment.beacon
    round_ = schedule.round_after(chain.block().time + 1000)

    def decide(view):
        if signature := view.seeds.signatures.get(round_):
            yield Call("Beacon", "submit", (round_, signature))

    daemon = Daemon(chain, network.treasury, decide, NoWorkers(), Policy())
    assert not daemon.step()
    assert requests.get(f"{schedule.relays[0]}/{schedule.chain_hash}/public/{round_}", timeout=60).status_code == 425

    network.skip_past(schedule.time_of(round_))
    wait_for(daemon.step)
    assert any(chain.read(Call("Beacon", "seeds", (round_,))))
