"""The in-process marketplace, on the test network's kubo and the reference interpreter."""

from functools import cache

from assay.bench.harness import in_process
from assay.devnet.cheats.roles import NOWHERE
from assay.training.plans.local_runner import run_plan
from assay_engine.backends import open_backend
from assay_engine.tensor import raw_bytes
from assay_protocol.computation import ExactMachine
from assay_protocol.errors import UnavailableError
from assay_protocol.ipfs import Ipfs
from assay_protocol.store import Link

RATE, STAKE = in_process.RATE, in_process.STAKE


@cache
def honest(backend="reference"):
    return ExactMachine(open_backend(backend))


class Withholding:
    """An IPFS whose peers have none of what `is_withheld` picks out."""

    def __init__(self, real, is_withheld):
        self.add, self.pinned, self._real, self._is_withheld = real.add, real.pinned, real, is_withheld

    def pull(self, cid, max_bytes):
        return len(self.cat(cid, max_bytes))

    def cat(self, cid, max_bytes):
        if self._is_withheld(cid):
            raise UnavailableError("withheld")
        return self._real.cat(cid, max_bytes)


def never_serve(node, root):
    """The node's catalogues list this value under a name that nobody has."""
    store, real = node.runner.store, node.runner.store._link
    store._link = lambda each: Link(NOWHERE, 1) if each == root else real(each)


class Marketplace(in_process.Marketplace):
    def __init__(self, network, folder, plan_builder, **terms):
        super().__init__(network, folder, plan_builder, honest(), Ipfs(network.ipfs_address, patience_s=1), **terms)

    def run(self, *nodes, **options):
        """The records that a test holds are up to date afterwards."""
        super().run(*nodes, **options)
        self._ledger.sync()

    def has_claim(self, task):
        return lambda: task in self.job.latest and self.job.latest[task].was_claimed

    def is_clean(self, model):
        """Whether it has the bits of the plan run on one machine."""
        return raw_bytes(self.output(model)[0]) == raw_bytes(run_plan(self.plan_builder, honest(), model).bundle[0])


def posted(network, folder, plan_builder, **terms):
    """A market whose nodes do not wait for a file that nobody has."""
    market = Marketplace(network, folder, plan_builder, **terms)
    market.blobs = Withholding(market.blobs, NOWHERE.__eq__)
    return market
