"""The in-process marketplace, on the test network's kubo and the reference interpreter."""

from functools import cache

from assay.localnet import marketplace
from assay_engine.backends import open_backend
from assay_protocol.computation import ExactMachine
from assay_protocol.ipfs import Ipfs

RATE, STAKE = marketplace.RATE, marketplace.STAKE


@cache
def honest(backend="reference"):
    return ExactMachine(open_backend(backend))


class Marketplace(marketplace.Marketplace):
    def __init__(self, network, folder, blueprint, **terms):
        super().__init__(network, folder, blueprint, honest(), Ipfs(network.ipfs_address, patience_s=1), **terms)

    def has_claim(self, task):
        return lambda: task in self.job.latest and self.job.latest[task].was_claimed
