"""Endpoints that fail, lag, lie about their chain, or talk nonsense."""

import json
import logging
import socket
import threading
import time
import traceback
from contextlib import suppress

import pytest
from web3 import Web3

from assay.bench.faults.rpc_proxy import RpcProxy
from assay_protocol import endpoint, failover
from assay_protocol.chain import Call, Chain, connect, request
from assay_protocol.errors import ChainError
from assay_protocol.failover import FIRST_BACKOFF_S, LONGEST_BACKOFF_S, STALL_S, Failover
from helpers.faulty_rpc import Clock, refusing

KEY = "s3cr3t-api-key"


@pytest.fixture
def pair(network):
    with RpcProxy(network.rpc_url) as first, RpcProxy(network.rpc_url) as second:
        clock = Clock()
        web3 = Web3(Failover([first.url, second.url], 60, clock), middleware=[])
        yield first, second, Chain(web3, network.chain.deployment), clock


@pytest.mark.parametrize(
    ("switch", "value"),
    [
        ("is_down", True),
        ("limit_every", 1),
        ("garbage", b"<html>"),
        ("garbage", b"[" * 100_000),
        ("garbage", b'{"id": 0, "result": {"number": 1}}'),
        ("before", refusing("eth_getBlockByNumber", "Rate limit exceeded")),
    ],
    ids=["down", "429", "html", "nested", "misshapen", "limited"],
)
def test_the_fallback_serves_while_the_first_fails(network, pair, switch, value):
    first, second, chain, clock = pair
    head, healthy = chain.block(), getattr(first, switch)
    assert not second.counts
    setattr(first, switch, value)
    assert chain.block() == head

    setattr(first, switch, healthy)
    asked = first.http_requests
    assert (chain.block(), first.http_requests) == (head, asked)
    clock.now += FIRST_BACKOFF_S
    asked = second.http_requests
    assert (chain.block(), second.http_requests) == (head, asked)
    assert chain.calls["eth_getBlockByNumber"] >= 4


def test_a_hung_endpoint_costs_one_time_out(network):
    with RpcProxy(network.rpc_url) as hung:
        hung.is_hung = True
        chain = Chain(Web3(Failover([hung.url, network.rpc_url], 1, Clock())), network.chain.deployment)
        assert {chain.block() for _ in range(5)} == {network.chain.block()}
        assert hung.http_requests == 1


def test_a_reply_that_trickles_is_cut_off():
    def trickle():
        with suppress(OSError), server.accept()[0] as connection:
            connection.sendall(b"HTTP/1.1 200 OK\r\nX-Slow: ")
            while not done.wait(0.01):
                connection.sendall(b"a")

    with socket.create_server(("127.0.0.1", 0)) as server:
        done = threading.Event()
        threading.Thread(target=trickle, daemon=True).start()
        with pytest.raises(ChainError, match="did not answer in"):
            request(connect(f"http://127.0.0.1:{server.getsockname()[1]}", timeout_s=0.2), "eth_chainId")
        done.set()


def test_a_reply_is_bounded_in_size(network, monkeypatch):
    monkeypatch.setattr(endpoint, "MAX_REPLY_BYTES", 1000)
    with pytest.raises(ChainError, match="sent more than"):
        request(connect(network.rpc_url), "eth_getCode", network.chain.deployment.address("Market"), "latest")


@pytest.mark.parametrize(("asked_s", "waited_s"), [(30, 30), (10**9, endpoint.MAX_RETRY_AFTER_S)])
def test_retry_after_is_honoured_within_a_bound(network, asked_s, waited_s):
    with RpcProxy(network.rpc_url) as proxy:
        clock = Clock()
        chain = Chain(Web3(Failover([proxy.url], 60, clock)), network.chain.deployment)
        proxy.limit_every, proxy.retry_after_s = 1, asked_s
        for clock.now in (0, waited_s - 3):
            with pytest.raises(ChainError, match="limits the rate"):
                chain.block()
        assert proxy.http_requests == 1
        proxy.limit_every, clock.now = 0, waited_s
        assert chain.block() == network.chain.block()


def test_a_short_limit_on_the_only_endpoint_is_waited_out(network, monkeypatch):
    pauses = []
    monkeypatch.setattr(failover, "time", type("Time", (), {"sleep": pauses.append, "monotonic": time.monotonic}))
    with RpcProxy(network.rpc_url) as proxy:
        proxy.limit_every, proxy.retry_after_s = 2, 1
        assert Chain(connect(proxy.url), network.chain.deployment).block() == network.chain.block()
    assert pauses == [1]


def test_a_stopped_head_gives_way_until_it_has_caught_up(network, pair):
    first, second, chain, clock = pair
    stopped = chain.block()
    clock.now += STALL_S
    assert chain.block() == stopped
    assert not second.counts["eth_getBlockByNumber"]

    network.mine(5)
    first.lag_blocks = 5
    assert chain.block() == stopped
    for wait_s in (STALL_S, FIRST_BACKOFF_S):
        clock.now += wait_s
        assert chain.block().number == stopped.number + 5
    first.lag_blocks, asked = 0, second.counts["eth_getBlockByNumber"]
    clock.now += LONGEST_BACKOFF_S
    assert (chain.block().number, second.counts["eth_getBlockByNumber"]) == (stopped.number + 5, asked)


def test_an_endpoint_of_another_chain_is_never_used(network, pair):
    first, second, chain, _ = pair
    first.before = lambda request: {"result": "0x5"} if request["method"] == "eth_chainId" else None
    assert chain.block() == network.chain.block()
    second.is_down = True
    with pytest.raises(ChainError, match="serves chain 5, not chain 31337"):
        chain.block()
    assert set(first.counts) == {"eth_chainId"}


@pytest.mark.parametrize("result", [None, 7, "", "0x", "0xzz", [], [7], [{}], {}, {"number": "0x1"}, True])
def test_any_malformed_result_is_a_chain_error(network, pair, result):
    first, second, chain, _ = pair
    head = chain.block().number
    first.before = second.before = lambda request: None if request["method"] == "eth_chainId" else {"result": result}
    for read in (
        chain.block,
        lambda: chain.events(head, head),
        lambda: chain.read(Call("Market", "jobCount")),
        lambda: chain.gas_used(bytes(32)),
        lambda: chain.send(network.treasury, Call("Token", "approve", (network.treasury.address, 1))),
    ):
        with pytest.raises(ChainError):
            read()


@pytest.mark.parametrize("reply", [None, 7, [], [[]], {}, {"error": 7}, {"error": {"code": 3, "data": "0xz"}}])
def test_any_malformed_reply_is_a_chain_error(pair, reply):
    first, second, chain, _ = pair
    chain.block()
    first.garbage = second.garbage = json.dumps(reply).encode()
    with pytest.raises(ChainError):
        chain.read(Call("Market", "jobCount"))


@pytest.mark.parametrize(
    ("switch", "value"), [("is_down", True), ("garbage", b"?"), ("before", refusing("eth_gasPrice", f"bad key {KEY}"))]
)
def test_no_error_or_log_shows_a_key(network, caplog, switch, value):
    caplog.set_level(logging.DEBUG)
    with RpcProxy(network.rpc_url) as proxy:
        web3 = connect(f"{proxy.url}/v2/{KEY}?key={KEY}", proxy.url.replace("//", f"//user:{KEY}@"))
        request(web3, "eth_gasPrice")
        setattr(proxy, switch, value)
        with pytest.raises(ChainError) as failure:
            request(web3, "eth_gasPrice")
    assert KEY not in "".join(traceback.format_exception(failure.value)) + caplog.text + str(web3.provider)


@pytest.mark.parametrize("url", [KEY, f"ws://127.0.0.1/{KEY}", f"http://127.0.0.1:{KEY}", f"http://[{KEY}"])
def test_a_bad_url_is_refused_without_being_shown(url):
    with pytest.raises(ChainError, match="must be http") as failure:
        connect(url)
    assert KEY not in "".join(traceback.format_exception(failure.value))
