"""Sets up a tiny job on a real chain, with three verifiers of equal stake. One belongs to the cheating coalition."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from fractions import Fraction
from hashlib import sha256
from pathlib import Path

import numpy as np
from eth_utils.crypto import keccak

from assay.bench.economics.outcomes import GameEvent
from assay.bench.economics.play import ONE_TASK, JobShape
from assay.bench.economics.setting import MarketSetting
from assay.bench.harness.in_process import Marketplace, Node
from assay.devnet import beacon
from assay.devnet.local_network import Localnet
from assay.market.job_terms import AuditSettings
from assay.training.plans.plan_builder import PlanBuilder
from assay_engine.compiler.graph import Graph
from assay_engine.errors import AssayError
from assay_engine.reference import ReferenceBackend
from assay_engine.tensor import DType, Spec
from assay_node.daemon import Daemon
from assay_node.decision_inputs import Decide
from assay_node.private_job_trust import Trust
from assay_node.risk_policy import Policy
from assay_protocol import calls
from assay_protocol.abi import Interface
from assay_protocol.chain import Call
from assay_protocol.claims import ClaimId
from assay_protocol.computation import ExactMachine, with_presence
from assay_protocol.contract_records import MAX_SEATS, Attempt
from assay_protocol.errors import UnavailableError
from assay_protocol.ipfs import Cid, Ipfs
from assay_protocol.privacy import Roles
from assay_protocol.settlement import is_spared

VERIFIERS, COLLUDING = 3, 1 / 3
SEGMENT_STEPS = 2

# Each try is a second later, and all of them must fit in a lease.
_MAX_SEEDS = 3000
# The chain's clock runs on while a seed is sought.
_LEAD_S = 60


class _WithholdingIpfs(Ipfs):
    """Does not serve the hidden catalogues, and does not wait to say so."""

    hidden: frozenset[Cid] = frozenset()

    def cat(self, cid: Cid, max_bytes: int) -> bytes:
        if cid in self.hidden:
            raise UnavailableError(f"nobody has {cid}")
        return super().cat(cid, max_bytes)


class _PromptDaemon(Daemon):
    """Sends all its calls in one turn, so that no other node pays for one of them."""

    def step(self) -> bool:
        was_busy = False
        while super().step():
            was_busy = True
        return was_busy


def _plan(segments: int, shape: JobShape) -> PlanBuilder:
    """Builds a plan in which each task has one unit of work and the least stake."""
    specs, plan_builder = (Spec(DType.I32, (4,)),), PlanBuilder()
    begin, step = (Graph(state, with_presence((specs,))) for state in ((), (specs,)))
    stages = [
        (begin.finish([[begin.inputs[0][0] + 1]]), 1),
        (step.finish([[step.state[0][0] * 3 + step.inputs[0][0]]]), SEGMENT_STEPS * segments - 1),
    ]
    recipe, start = plan_builder.recipe(stages, segments), plan_builder.constant([np.arange(1, 5, dtype=np.int32)])
    source = start
    for number in range(shape.tasks):
        (output,) = plan_builder.task(f"task {number}", recipe, [start if number < shape.lanes else source])
        source = output.carried(start.root)
    return plan_builder


@contextmanager
def _undone(network: Localnet) -> Iterator[None]:
    snapshot = network.chain.request("evm_snapshot")
    try:
        yield
    finally:
        network.chain.request("evm_revert", snapshot)


class ChainFixture:
    def __init__(self, network: Localnet, folder: Path, segments: int, shape: JobShape) -> None:
        self.segments, is_private, audit_settings = segments, shape.is_private, AuditSettings(verifiers=VERIFIERS)
        self.network, self.chain, machine = network, network.chain, ExactMachine(ReferenceBackend())
        # Every transaction then pays the same for its gas, so a balance of coin counts gas.
        self.chain.request("anvil_setNextBlockBaseFeePerGas", "0x0")
        self.blobs, self._trust = _WithholdingIpfs(network.ipfs_address), Trust(is_anyone=is_private)
        # Each claim has a round of the beacon to itself, so that its draw can be chosen.
        self.market = market = Marketplace(
            network, folder, _plan(segments, shape), machine, self.blobs, audit_settings, is_private, draw_period_s=0
        )
        seats = [market.verifier(policy=Policy(trust=self._trust)) for _ in range(VERIFIERS)]
        solvers = [market.solver(policy=Policy(trust=self._trust)) for _ in range(3)]
        self.cheat, self.accomplice, self.stranger = solvers
        for node in (*seats, self.cheat) if is_private else ():
            node.step()
            market.admit(node.address, Roles.SOLVER if node is self.cheat else Roles.VERIFIER)
        market.run(*seats)
        # The coalition's address is the one that the first claim's draw picks if the beacon gives no seed.
        unseeded = keccak(bytes(32) + ClaimId(market.number, 0, 1).packed.to_bytes(32))
        drawn = self.chain.read(Call("Audits", "drawSeat", (market.number, 2**MAX_SEATS - 1, VERIFIERS, unseeded)))
        self.colluder, *self.verifiers = sorted(seats, key=lambda each: each.address != drawn)
        self.coalition = {each.address: each for each in (self.cheat, self.accomplice, self.colluder)}
        self._audits = Interface(self.chain.deployment.contracts["Audits"].abi)

    @staticmethod
    @contextmanager
    def open(network: Localnet, folder: Path, segments: int, shape: JobShape = ONE_TASK) -> Iterator["ChainFixture"]:
        """Reverts the chain afterwards, as nodes would take work in an earlier fixture's job."""
        with _undone(network):
            yield ChainFixture(network, folder / "-".join(map(str, ("job", segments, *shape))), segments, shape)

    def undone(self) -> AbstractContextManager[None]:
        return _undone(self.network)

    def reset(self, node: Node, decide: Decide, spot_checks: bool = False) -> Node:
        """Gives a node a role and an empty disk. It checks every attestation, or none."""
        node.workers.close()
        node.workers.failures.clear()
        node.runner.store = self.market.new_store()
        kind = _PromptDaemon if node.address in self.coalition else Daemon
        policy = Policy(trust=self._trust, spot_checks=Fraction(spot_checks))
        node.daemon = kind(self.chain, node.account, decide, node.workers, policy, signatures=self.network.signatures)
        return node

    def round_of(self, attempt: Attempt) -> int:
        return self.chain.deployment.beacon.round_after(attempt.claim.time)

    def claim_for(self, event: GameEvent, node: Node, claim: Call, task: int, false_segments: int) -> None:
        """Sends the claim at a time whose round of the beacon gives the wanted draw."""
        schedule = self.chain.deployment.beacon
        with self.undone():
            node.send(claim)
            attempt = (job := self.market.job).latest[task]
            start = attempt.claim.time + _LEAD_S
            for time in range(start, start + _MAX_SEEDS):
                seed = sha256(beacon.sign(schedule.round_after(time))).digest()
                # Most seeds can be passed over without asking the chain.
                is_possible = event in (GameEvent.SPARED, GameEvent.RERUN) or not is_spared(seed, job, attempt.id)
                if is_possible and self.draw_event(attempt, false_segments, seed) is event:
                    break
            else:
                raise AssayError(f"no round gave a draw that the model expects: {event}")
        self.chain.request("evm_setNextBlockTimestamp", time)
        node.send(claim)

    def draw_event(self, attempt: Attempt, false_segments: int, seed: bytes | None = None) -> GameEvent | None:
        """What the contracts would draw now, with the chain's own seed for the claim's round, or with this one.

        None if the model grants the coalition better luck: see `MarketSetting.shields_attester`.
        """
        options: dict[str, object] = {"tracer": "callTracer", "tracerConfig": {"withLog": True}}
        if seed:
            slot = keccak(self.round_of(attempt).to_bytes(32) + bytes(32))
            changes = {"stateDiff": {f"0x{slot.hex()}": f"0x{seed.hex()}"}}
            options["stateOverrides"] = {self.chain.deployment.address("Beacon"): changes}
        trace = self.chain.request("debug_traceCall", self.chain.encode(calls.draw(attempt)), "latest", options)
        if "error" in trace:
            raise AssayError(f"the draw would fail: {trace['error']}")
        logs = (([bytes.fromhex(each[2:]) for each in log["topics"]], log["data"]) for log in trace["logs"])
        drawn = dict(self._audits.decode_event(topics, bytes.fromhex(data[2:])) for topics, data in logs).get("Drawn")
        if drawn is None:
            return GameEvent.SPARED
        if drawn["verifier"] == attempt.solver:
            return GameEvent.RERUN
        is_own = drawn["verifier"] in self.coalition
        if hits := drawn["sample"] >> (self.segments - false_segments):
            if is_own and hits & 1 and MarketSetting.shipped(self.segments, COLLUDING).shields_attester(false_segments):
                return None
            return GameEvent.OWN_HIT if is_own else GameEvent.HONEST_HIT
        return GameEvent.OWN_MISS if is_own else GameEvent.HONEST_MISS
