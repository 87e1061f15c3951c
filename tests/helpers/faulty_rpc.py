"""Injects faults between a node and the test chain: refused calls, reorganisations and long histories."""

from contextlib import contextmanager
from types import SimpleNamespace

from assay.bench.faults.rpc_proxy import RpcProxy
from assay_protocol import pending_transactions
from assay_protocol.chain import Call, Chain, connect


class Clock:
    def __init__(self):
        self.now = 0.0

    def __call__(self):
        return self.now


def fake_time(monkeypatch):
    """Puts a clock that the test moves under the senders' retries."""
    monkeypatch.setattr(pending_transactions, "time", SimpleNamespace(monotonic=(clock := Clock())))
    return clock


@contextmanager
def proxied(network):
    with RpcProxy(network.rpc_url) as proxy:
        yield proxy, Chain(connect(proxy.url, timeout_s=60), network.chain.deployment)


@contextmanager
def stretched(network, factor):
    """The URL of a chain on which each block is followed by empty ones. Anvil takes minutes to mine so many."""

    def answer(request):
        first = next(iter(request["params"]), None)
        if request["method"] == "eth_getBlockByNumber":
            number = (network.chain.block().number + 1) * factor - 1 if first == "latest" else int(first, 16)
            header = network.chain.request("eth_getBlockByNumber", hex(number // factor), False)
            follower = {"parentHash": header["hash"], "transactions": []} if number % factor else {}
            return {"result": {**header, **follower, "number": hex(number)}}
        if request["method"] == "eth_getLogs":
            low, high = -(-int(first["fromBlock"], 16) // factor), int(first["toBlock"], 16) // factor
            wanted = {**first, "fromBlock": hex(low), "toBlock": hex(high)}
            logs = network.chain.request("eth_getLogs", wanted) if low <= high else []
            return {"result": [{**log, "blockNumber": hex(int(log["blockNumber"], 16) * factor)} for log in logs]}
        return None

    with RpcProxy(network.rpc_url) as proxy:
        proxy.before = answer
        yield proxy.url


def stake(amount):
    """A call that would succeed twice, so that a doubled one shows."""
    return Call("Vault", "stake", (amount,))


def refusing(method, message):
    return lambda request: {"error": {"code": -32000, "message": message}} if request["method"] == method else None


def fork(network, depth, new_blocks=0):
    head = network.chain.block()
    network.chain.request("anvil_rollback", depth)
    network.chain.request("evm_setNextBlockTimestamp", head.time + 1)
    if new_blocks:
        network.mine(new_blocks)
