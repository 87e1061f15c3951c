"""Sets up a tiny job on a real chain, with three verifiers of equal stake. One belongs to the cheating coalition."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from assay.bench.economics.model import MAJORITY, GameEvent
from assay.bench.harness.in_process import Marketplace, Node
from assay.devnet.cheats.machines import Skipper
from assay.devnet.cheats.roles import NOWHERE
from assay.devnet.local_network import Localnet
from assay.market.job_terms import AuditSettings
from assay.training.plans.plan_builder import PlanBuilder
from assay_engine.compiler.graph import Graph
from assay_engine.errors import AssayError
from assay_engine.reference import ReferenceBackend
from assay_engine.tensor import DType, Spec
from assay_node.daemon import Daemon
from assay_node.decision_inputs import Decide, View
from assay_node.risk_policy import Policy
from assay_node.worker_requests import Solve
from assay_protocol import calls
from assay_protocol.abi import Interface
from assay_protocol.chain import Call
from assay_protocol.computation import ExactMachine, with_presence
from assay_protocol.contract_records import Attempt
from assay_protocol.errors import UnavailableError
from assay_protocol.ipfs import Cid, Ipfs
from assay_verifier import verifier

VERIFIERS, COLLUDING = 3, 1 / 3

_SEGMENT_STEPS = 2
# It outlasts every absence, so a cheat can always convict itself before a draw, as the model allows.
_WINDOW_S = 24 * 3600
# Each try is a second later, and all of them must fit in a challenge window.
_MAX_SEEDS = 2000


class _QuickFailingIpfs(Ipfs):
    """Does not wait to learn that nobody has the withholder's file."""

    def cat(self, cid: Cid, max_bytes: int) -> bytes:
        if cid == NOWHERE:
            raise UnavailableError(f"nobody has {cid}")
        return super().cat(cid, max_bytes)


def _chain_of_tasks(segments: int, followers: int) -> PlanBuilder:
    """Builds a plan in which each task has one unit of work and the least stake, and reads the one before it."""
    specs, plan_builder = (Spec(DType.I32, (4,)),), PlanBuilder()
    begin, step = (Graph(state, with_presence((specs,))) for state in ((), (specs,)))
    stages = [
        (begin.finish([begin.inputs[0]]), 1),
        (step.finish([[step.state[0][0] * 3 + step.inputs[0][0]]]), _SEGMENT_STEPS * segments - 1),
    ]
    recipe, source = plan_builder.recipe(stages, segments), plan_builder.constant([np.arange(1, 5, dtype=np.int32)])
    for number in range(1 + followers):
        source = plan_builder.task(f"task {number}", recipe, [source])[0].required()
    return plan_builder


@contextmanager
def _undone(network: Localnet) -> Iterator[None]:
    snapshot = network.chain.request("evm_snapshot")
    try:
        yield
    finally:
        network.chain.request("evm_revert", snapshot)


class ChainFixture:
    def __init__(self, network: Localnet, folder: Path, segments: int, followers: int = 0) -> None:
        self.network, self.chain, machine = network, network.chain, ExactMachine(ReferenceBackend())
        plan_builder, audit_settings = _chain_of_tasks(segments, followers), AuditSettings(verifiers=VERIFIERS)
        blobs = _QuickFailingIpfs(network.ipfs_address)
        self.market = market = Marketplace(
            network, folder, plan_builder, machine, blobs, audit_settings, window_s=_WINDOW_S
        )
        self.colluder, *self.verifiers = (market.verifier() for _ in range(VERIFIERS))
        self.cheat, self.accomplice, self.stranger = (market.solver() for _ in range(3))
        market.run(self.colluder, *self.verifiers)
        self._interfaces = {
            each.address.lower(): Interface(each.abi) for each in self.chain.deployment.contracts.values()
        }

    @staticmethod
    @contextmanager
    def open(network: Localnet, folder: Path, segments: int, followers: int = 0) -> Iterator["ChainFixture"]:
        """Reverts the chain afterwards, as nodes would take work in an earlier fixture's job."""
        with _undone(network):
            yield ChainFixture(network, folder / f"job-{segments}-{followers}", segments, followers)

    @property
    def attempt(self) -> Attempt:
        """The first attempt at the first task."""
        return next(each for each in self.market.state.attempts.values() if each.id.job == self.market.number)

    @property
    def winnings(self) -> float:
        """The coalition's net gain, in units of one task's price."""
        price = self.market.terms.rate * self.market.plan.tasks[0].work
        return sum(each.net for each in (self.cheat, self.accomplice, self.colluder)) / price

    def undone(self) -> AbstractContextManager[None]:
        return _undone(self.network)

    def set_role(self, node: Node, decide: Decide, spot_checks: bool = False) -> Node:
        """Gives a node another role. It checks every attestation, or none."""
        policy = Policy(spot_checks=Fraction(spot_checks))
        node.daemon = Daemon(self.chain, node.account, decide, node.workers, policy, signatures=self.network.signatures)
        return node

    def honest_seats(self, spot_checks: bool) -> list[Node]:
        """Returns the honest verifiers. Only one complains of a claim, so a captured committee has the last word."""

        def decide(view: View) -> Iterator[Call]:
            heard = [each.id for each in view.state.attempts.values() if each.was_claimed and each.claim.hearings]
            repeats = [calls.demand(each, view.me) for each in heard]
            return (call for call in verifier.decide(view) if call not in repeats)

        return [self.set_role(node, decide, spot_checks) for node in self.verifiers]

    def claim(self, node: Node, decide: Decide, task: int = 0, false_segments: int = 0) -> Cid:
        """Has the node claim a task with its first segments skipped. Returns where it could serve the data."""
        node.workers.close()
        if task == 0:
            # Or it would find what it computed in another branch on its disk, and claim that.
            node.runner.store = self.market.new_store()
        node.runner.machine = Skipper(self.market.machine, lambda _: range(1, _SEGMENT_STEPS * false_segments))

        def has_claimed() -> bool:
            last = self.market.job.latest.get(task)
            return last is not None and last.stands

        self.market.run(self.set_role(node, decide), until=has_claimed)
        return next(Cid(each[1]) for request, each in node.workers.replies.items() if isinstance(request, Solve))

    def draw_event(self, attempt: Attempt, false_segments: int, block_hash: bytes | None = None) -> GameEvent:
        drawn = self._preview(calls.draw(attempt.id), attempt.claim.audit.seed_block, block_hash).get("Drawn")
        if drawn is None:
            return GameEvent.SPARED
        is_hit = drawn["sample"] % 2**false_segments != 0
        if drawn["verifier"] == self.colluder.address:
            return GameEvent.OWN_HIT if is_hit else GameEvent.OWN_MISS
        return GameEvent.HONEST_HIT if is_hit else GameEvent.HONEST_MISS

    def committee_event(self, attempt: Attempt, block_hash: bytes | None = None) -> GameEvent:
        convened = self._preview(calls.convene(attempt.id), attempt.claim.hearings[-1].seed_block, block_hash)
        tickets = convened["Convened"]["committee"].count(self.colluder.address)
        return GameEvent.CAPTURED if tickets >= MAJORITY else GameEvent.OUTVOTED

    def mine_seed(self, is_wanted: Callable[[], bool]) -> None:
        """Mines the next block again and again, until its hash gives the wanted outcome."""
        now = self.chain.block().time
        for delay_s in range(1, _MAX_SEEDS):
            snapshot = self.chain.request("evm_snapshot")
            self.chain.request("evm_mine", now + delay_s)
            if is_wanted():
                return
            self.chain.request("evm_revert", snapshot)
        raise AssayError("the contracts never gave an outcome that the model expects")

    def send_together(self, node: Node, *sent: Call) -> None:
        """Sends the calls in one block."""
        self.chain.request("evm_setAutomine", False)
        try:
            for call in sent:
                fields = {**self.chain.encode(call), "from": node.address, "gas": hex(10**6)}
                self.chain.request("eth_sendUnsignedTransaction", fields)
            self.network.mine()
        finally:
            self.chain.request("evm_setAutomine", True)

    def _preview(self, call: Call, seed_block: int, block_hash: bytes | None) -> dict[str, Any]:
        """Returns the events that a call would emit just after the seed's block, if that had this hash."""
        block: dict[str, Any] = {"number": hex(seed_block + 1)}
        if block_hash:
            block["blockHash"] = {str(seed_block): f"0x{block_hash.hex()}"}
        options = {"tracer": "callTracer", "tracerConfig": {"withLog": True}, "blockOverrides": block}
        trace = self.chain.request("debug_traceCall", self.chain.encode(call), "latest", options)
        if "error" in trace:
            raise AssayError(f"{call} would fail: {trace['error']}")
        return dict(
            self._interfaces[log["address"].lower()].decode_event(
                [bytes.fromhex(each[2:]) for each in log["topics"]], bytes.fromhex(log["data"][2:])
            )
            for log in trace.get("logs", ())
        )
