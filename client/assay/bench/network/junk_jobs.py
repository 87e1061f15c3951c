"""Posts jobs that cost their builders only gas, to keep nodes from a good one."""

import os
import socket
from base64 import b32encode
from contextlib import ExitStack
from dataclasses import replace

from eth_account.signers.local import LocalAccount

from assay.bench.harness.in_process import RATE
from assay.bench.network.testbed import Testbed
from assay.market import job_terms
from assay.training.plans.plan_builder import PlanBuilder
from assay_engine.merkle import Root
from assay_protocol import calls
from assay_protocol.claims import Address
from assay_protocol.ipfs import Cid, Ipfs
from assay_protocol.peer_addresses import Contact
from assay_protocol.plan import Plan
from assay_protocol.store import Store
from assay_protocol.task import Input, Origin

# The bytes before the digest of a raw block's CID, and of a peer id that is written as a CID.
_RAW_BLOCK, _PEER_KEY = b"\x01\x55\x12\x20", b"\x01\x72\x12\x20"
_MORE_ESCROW, _MORE_PAY = 10, 2


class JunkJobs:
    """Each has a builder of its own, and offers more pay and a larger escrow than the good job that it is made from."""

    def __init__(self, testbed: Testbed, plan_builder: PlanBuilder, stack: ExitStack) -> None:
        self._network, self._plan_builder, self._stack = testbed.network, plan_builder, stack
        self._plan, self._ipfs = plan_builder.plan(), Ipfs(testbed.network.ipfs_address)
        self._store = Store(testbed.folder / "junk", self._ipfs)
        self._terms = job_terms.terms_for(
            self._network.chain, plan_builder, self._plan, _MORE_PAY * RATE, job_terms.FULL_REPLAY
        )
        self._escrow = _MORE_ESCROW * job_terms.price_of(self._plan, self._terms)
        self.numbers: list[int] = []

    def silent_builder(self) -> LocalAccount:
        """Makes a builder whose listed address takes connections, and never answers."""
        port = self._stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
        return self._builder(f"/ip4/127.0.0.1/tcp/{port}/p2p/{_random_cid(_PEER_KEY)}")

    def post_unfetchable(self, builder: LocalAccount) -> None:
        self._post(builder, Root(os.urandom(32)), _random_cid(_RAW_BLOCK))

    def post_unleasable(self) -> None:
        """Posts a job that is served, but whose first task waits for an input that is never supplied."""
        first, *rest = self._plan.leaves
        unbound = Input(Origin.BOUND, source=len(self.numbers))
        plan = Plan((replace(first, inputs=(unbound, *first.inputs[1:])), *rest), self._plan.rule)
        catalogue = job_terms.publish(self._store, self._plan_builder, plan)
        self._post(self._builder(self._ipfs.addresses()[0]), plan.root, catalogue)

    def _builder(self, multiaddress: str) -> LocalAccount:
        builder = self._network.account(self._escrow)
        self._network.chain.send(builder, calls.announce(Address(builder.address), Contact(ipfs=multiaddress)))
        return builder

    def _post(self, builder: LocalAccount, plan: Root, catalogue: Cid) -> None:
        terms = self._terms._replace(plan=plan)
        self.numbers.append(job_terms.post(self._network.chain, builder, terms, self._escrow, catalogue))


def _random_cid(prefix: bytes) -> Cid:
    return Cid("b" + b32encode(prefix + os.urandom(32)).decode().lower().rstrip("="))
