"""A fleet in which each node has its own simulated link, and can be paused or cut off to inject a fault."""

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
from assay.bench.network.jobs import BenchJob
from assay.chain.toolchain.install import provision
from assay.devnet.cheats import roles
from assay.devnet.local_network import Localnet
from assay_node.kubo import Kubo, PortSettings
from assay_protocol.claims import Address, ClaimId
from assay_protocol.contract_records import Attempt, Outcome, Status
from assay_protocol.ipfs import Ipfs
from assay_protocol.market_rules import bond_for, is_retained, offer_of
from assay_protocol.peer_addresses import HostPort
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
        exposure = PortSettings(HostPort(_HOST, inside), HostPort(_HOST, outside), allows_private=True)
        self.builder_kubo = Kubo(provision().ipfs, folder / "builder", exposure)
        stack.callback(self.builder_kubo.close)
        self.builder_ipfs = Ipfs(self.builder_kubo.address)
        stack.enter_context(self)

    def join(self, command: str, *options: str, listens: bool = False, rpc_url: str | None = None) -> FleetNode:
        """Adds a node whose calls to the chain, and whose incoming connections, all pass over a link of its own."""
        link = self._new_link()
        if listens or command == "verify":
            inside, outside = free_ports(), free_ports()
            link.forward(inside, outside)
            link.forward(inside + 1, outside + 1)
            options = (*options, "--listen", f"{_HOST}:{inside}", "--announce", f"{_HOST}:{outside}")
        member = self.add_node(command, *options)
        port = link.forward(urlsplit(rpc_url or self.network.rpc_url).port or 0)
        member.environment["ETH_RPC_URL"], self.links[member.name] = f"http://{_HOST}:{port}", link
        return member

    def isolate(self, member: FleetNode) -> None:
        """Cuts a node off from the chain and from every peer, until `restore`."""
        for name, link in self.links.items():
            link.block((lambda _: True) if name == member.name else lambda port: port in member.ports())

    def restore(self) -> None:
        for link in self.links.values():
            link.restore()

    def drive(self, node: Node, until: Callable[[], object], skips: bool = False) -> None:
        """Waits, with a node of this process taking a step at each poll."""

        def poll() -> bool:
            if not (is_over := bool(until())):
                node.step()
            return is_over

        self.wait(poll, skips=skips)

    def finish_dispute(self, node: Node) -> None:
        """Drives the node until one more dispute has ended."""

        def ended() -> int:
            return sum(each.outcome is not None for each in self.state.disputes.values())

        before = ended()
        self.drive(node, lambda: ended() > before)

    def task_in_hand(self, member: FleetNode, market: Marketplace, is_leased: bool | None) -> ClaimId | None:
        """Returns the lane's task that the node has leased, or else has to do next with no lease."""
        state = self.state
        mine = [each for each in state.unsettled() if (each.id.job, each.worker) == (market.number, member.worker)]
        if leases := [each.id for each in mine if each.status is Status.LEASED]:
            return None if is_leased is False or market.plan.tasks[leases[0].task].quorum else leases[0]
        job, following = state.jobs[market.number], (market.plan.successors.get(each.id.task) for each in mine)
        due = (x for x in following if x and is_retained(job, x, member.address) and offer_of(job, x, member.address))
        return None if is_leased else next((ClaimId(market.number, each.index, 1) for each in due), None)

    @contextmanager
    def paused_in_training(
        self, solvers: Sequence[FleetNode], market: Marketplace, is_leased: bool | None = None
    ) -> Iterator[tuple[FleetNode, ClaimId]]:
        """Pauses a solver in mid-task inside the `with` block, so that it cannot claim before the fault strikes.

        `is_leased` asks for a task with a lease, as in a lane's first round, or for one with none.
        """

        def catch() -> tuple[FleetNode, ClaimId] | None:
            for member in (x for x in solvers if self.task_in_hand(x, market, is_leased) and x.is_doing("Solve")):
                member.signal(signal.SIGSTOP)
                if claim := self.task_in_hand(member, market, is_leased):
                    return member, claim
                member.signal(signal.SIGCONT)
            return None

        member, claim = self.wait(catch)
        try:
            yield member, claim
        finally:
            member.signal(signal.SIGCONT)

    def outcome_of(self, market: Marketplace, bench_job: BenchJob) -> dict[str, Any]:
        state = self.state
        job, losses = state.jobs[market.number], [losses_of(state, each.address) for each in self.members]
        results = ((job.latest.get(task), number) for task, number in bench_job.model.outputs)
        roots = [last.claim.result.outputs[number] for last, number in results if last and last.stands]
        return {
            "finished": job.is_complete and not state.unsettled(),
            "same_model": roots == bench_job.roots,
            "disputes_won": sum(each.outcome is Outcome.DEFENDER_RIGHT for each in state.disputes.values()),
            "honest_stake_lost": sum(each.slashed for each in losses),
            "deposits_lost": sum(each.deposits for each in losses),
        }


def false_challenger(market: Marketplace, is_target: Callable[[Attempt], bool] = lambda _: True) -> Node:
    """Makes a node that challenges a true claim. It runs in this process, a step at a time."""
    return Node(market, roles.challenging_falsely(whistleblower.decide, is_target), stake=0)


def losses_of(state: Snapshot, owner: Address) -> Losses:
    """Once an owner has lost a dispute, all that it has lost counts as slashed."""
    seized, disputes = state.accounts.seized.get(owner, 0), state.disputes.values()
    failed = (d for d in disputes if d.outcome in (Outcome.DEFENDER_RIGHT, Outcome.CHALLENGER_LATE))
    challenged = (state.attempts[d.claim] for d in failed if d.challenger == owner)
    bonds = sum(bond_for(state.jobs[each.id.job].terms, each.amounts.price, each.amounts.stake) for each in challenged)
    was_convicted = any(each.has_convicted and each.defender == owner for each in disputes)
    return Losses(seized + bonds, 0) if was_convicted or bonds else Losses(0, seized)
