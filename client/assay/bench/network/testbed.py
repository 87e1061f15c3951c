"""A fleet in which each machine has a link of its own, and the means to catch a node in the act."""

import math
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from ipaddress import IPv4Address
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from assay.bench.faults.link import Link, free_ports
from assay.bench.harness.fleet import Fleet, FleetNode
from assay.bench.harness.in_process import Marketplace, Node
from assay.bench.network.jobs import BenchJobs
from assay.chain.toolchain.install import provision
from assay.devnet.cheats import roles
from assay.devnet.local_network import Localnet
from assay_node.kubo import Exposure, Kubo
from assay_protocol.claims import Address
from assay_protocol.contract_records import Attempt, Outcome, Status
from assay_protocol.ipfs import Ipfs
from assay_protocol.market_rules import bond_for
from assay_protocol.peer_addresses import HostPort
from assay_protocol.plan import Plan
from assay_protocol.snapshot import Snapshot
from assay_verifier import whistleblower

_HOST = IPv4Address("127.0.0.1")


class Losses(NamedTuple):
    slashed: int
    deposits: int


class Testbed(Fleet):
    def __init__(
        self, network: Localnet, folder: Path, stack: ExitStack, bytes_per_s: float = math.inf, round_trip_s: float = 0
    ) -> None:
        super().__init__(network, folder)
        self._new_link: Callable[[], Link] = lambda: stack.enter_context(Link(bytes_per_s, round_trip_s))
        self.links = {"builder": self._new_link()}
        inside = free_ports()
        outside = self.links["builder"].forward(inside)
        exposure = Exposure(HostPort(_HOST, inside), HostPort(_HOST, outside), allows_private=True)
        self.builders_kubo = Kubo(provision().ipfs, folder / "builder", exposure)
        stack.callback(self.builders_kubo.close)
        self.builders_ipfs = Ipfs(self.builders_kubo.address)
        stack.enter_context(self)

    def join(self, command: str, *options: str, listens: bool = False, rpc_url: str | None = None) -> FleetNode:
        """As `hire`, with all that it sends to the chain, and all that it is dialled for, passing over its link."""
        link = self._new_link()
        if listens or command == "verify":
            inside, outside = free_ports(), free_ports()
            link.forward(inside, outside)
            link.forward(inside + 1, outside + 1)
            options = (*options, "--listen", f"{_HOST}:{inside}", "--announce", f"{_HOST}:{outside}")
        member = self.hire(command, *options)
        port = link.forward(urlsplit(rpc_url or self.network.rpc_url).port or 0)
        member.environment["ETH_RPC_URL"], self.links[member.name] = f"http://{_HOST}:{port}", link
        return member

    def isolate(self, member: FleetNode) -> None:
        """From the chain and from every peer, until `mend`."""
        for name, link in self.links.items():
            link.bar((lambda _: True) if name == member.name else lambda port: port in member.ports())

    def mend(self) -> None:
        for link in self.links.values():
            link.mend()

    def drive(self, node: Node, until: Callable[[], object], skips: bool = False) -> None:
        """Waits, with a node of this process taking a step at each look."""

        def look() -> bool:
            if not (is_over := bool(until())):
                node.step()
            return is_over

        self.wait(look, skips=skips)

    def play_out(self, node: Node) -> None:
        """Until one more dispute has ended."""

        def ended() -> int:
            return sum(each.outcome is not None for each in self.state.disputes.values())

        before = ended()
        self.drive(node, lambda: ended() > before)

    def lease_of(self, member: FleetNode, plan: Plan) -> Attempt | None:
        """Its lease of a lane's task, if it holds one."""
        held = (each for each in self.state.unsettled() if each.status is Status.LEASED)
        return next((a for a in held if a.worker == member.worker and not plan.tasks[a.id.task].quorum), None)

    @contextmanager
    def caught_training(self, solvers: Sequence[FleetNode], plan: Plan) -> Iterator[tuple[FleetNode, Attempt]]:
        """One of them, frozen for the length of the block, so that it cannot claim before the fault has struck."""

        def catch() -> tuple[FleetNode, Attempt] | None:
            for member in (each for each in solvers if self.lease_of(each, plan) and each.is_doing("Solve")):
                member.signal(signal.SIGSTOP)
                if lease := self.lease_of(member, plan):
                    return member, lease
                member.signal(signal.SIGCONT)
            return None

        member, lease = self.wait(catch)
        try:
            yield member, lease
        finally:
            member.signal(signal.SIGCONT)

    def outcome_of(self, market: Marketplace, work: BenchJobs) -> dict[str, Any]:
        state = self.state
        job, losses = state.jobs[market.number], [losses_of(state, each.address) for each in self.members]
        results = ((job.latest.get(task), number) for task, number in work.model.outputs)
        roots = [last.claim.result.outputs[number] for last, number in results if last and last.stands]
        return {
            "finished": job.is_complete and not state.unsettled(),
            "same_model": roots == work.roots,
            "disputes_won": sum(each.outcome is Outcome.DEFENDER_RIGHT for each in state.disputes.values()),
            "honest_stake_lost": sum(each.slashed for each in losses),
            "deposits_lost": sum(each.deposits for each in losses),
        }


def slanderer(market: Marketplace, is_target: Callable[[Attempt], bool] = lambda _: True) -> Node:
    """It runs in this process, a step at a time."""
    return Node(market, roles.slandering(whistleblower.decide, is_target), stake=0)


def losses_of(state: Snapshot, owner: Address) -> Losses:
    """Once an owner has lost a dispute, all that it has lost counts as slashed."""
    seized, disputes = state.accounts.seized.get(owner, 0), state.disputes.values()
    failed = (d for d in disputes if d.outcome in (Outcome.DEFENDER_RIGHT, Outcome.CHALLENGER_LATE))
    bonds = sum(
        bond_for(state.jobs[d.claim.job].terms, state.attempts[d.claim].amounts.price)
        for d in failed
        if d.challenger == owner
    )
    was_convicted = any(each.has_convicted and each.defender == owner for each in disputes)
    return Losses(seized + bonds, 0) if was_convicted or bonds else Losses(0, seized)
