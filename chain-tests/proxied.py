"""The test network as a node sees it through a proxy that injects faults."""

from contextlib import contextmanager

from assay.faults.rpc_proxy import RpcProxy
from assay_protocol.chain import Call, Chain, connect


class Clock:
    def __init__(self):
        self.now = 0.0

    def __call__(self):
        return self.now


@contextmanager
def proxied(network):
    with RpcProxy(network.rpc_url) as proxy:
        yield proxy, Chain(connect(proxy.url, timeout_s=60), network.chain.deployment)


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
