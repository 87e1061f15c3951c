"""Runs a wide job on anvil and kubo with the nodes' own decisions, and sets its bytes and gas beside the forecast's.

The nodes take turns in this process and share one reading of the chain. The clock is moved on to make each round ten
minutes long. Some solvers leave for good, and three cheat.

Usage: python benchmarks/many_lanes.py [LANES [ROUNDS]]
"""

import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import median

from assay.bench.harness.in_process import Marketplace, Node
from assay.bench.markdown import table
from assay.bench.network.jobs import llama
from assay.bench.network.testbed import losses_of
from assay.devnet.cheats import machines, roles
from assay.devnet.local_network import Localnet, first_alarm, localnet
from assay.market.job_terms import AuditSettings
from assay.training.methods.cost_forecast import ForecastInputs, forecast
from assay.util.home import compile_cache, scratch_folder
from assay_engine.backends import open_backend
from assay_node import solver
from assay_node.decision_inputs import Conditions, Decide, View
from assay_node.risk_policy import Policy
from assay_protocol.background_sender import Mined
from assay_protocol.computation import Computation, ExactMachine, Machine
from assay_protocol.contract_records import Status
from assay_protocol.errors import UnavailableError
from assay_protocol.ipfs import Cid, Ipfs
from assay_protocol.task import Task

LANES, ROUNDS, ROUND_S, STEPS, LEAVERS = 128, 20, 600, 8, 4
# A task must be several times the work of its merges, as in a real job, or nodes would lease those and replay none.
TRAINING = {"method": "sparseloco", "top_k": 64, "steps": STEPS, "batch_size": 16, "outer_momentum": None}
POLICY = Policy(speculates=True, skips_leases=True)


class CountingIpfs(Ipfs):
    """Lists the files that one node fetches in each round. A file counts once, as a node's own kubo would keep it."""

    def __init__(self, address: str, round_now: Callable[[], int]) -> None:
        super().__init__(address, patience_s=1)
        self.received = defaultdict[int, dict[Cid, int]](dict)
        self._had, self._round_now = set[Cid](), round_now

    def add(self, data: bytes, name: str | None = None) -> Cid:
        self._had.add(cid := super().add(data, name))
        return cid

    def cat(self, cid: Cid, max_bytes: int) -> bytes:
        if cid == roles.NOWHERE:
            # The nodes take turns, so their waits for it would add up.
            raise UnavailableError("nobody serves it")
        self._count(cid, len(data := super().cat(cid, max_bytes)))
        return data

    def pull(self, cid: Cid, max_bytes: int) -> int:
        self._count(cid, size_bytes := super().pull(cid, max_bytes))
        return size_bytes

    def _count(self, cid: Cid, size_bytes: int) -> None:
        if cid not in self._had:
            self.received[self._round_now()][cid] = size_bytes
        self._had.add(cid)


class WideJob:
    def __init__(self, network: Localnet, folder: Path, lanes: int, rounds: int) -> None:
        self.compiled = llama(folder / "job", 32, 1, screened=True, lanes=lanes, rounds=rounds, **TRAINING)
        self._network, self._lanes, self._rounds, self._round = network, lanes, rounds, 0
        self._places = self.compiled.plan_builder.places
        honest, blobs = ExactMachine(open_backend("cpu", 1, compile_cache())), Ipfs(network.ipfs_address)
        self.market = Marketplace(network, folder, self.compiled.plan_builder, honest, blobs, AuditSettings())
        self.gas, self.links = Counter[str](), dict[Node, CountingIpfs]()
        self._seen: dict[Node, int] = {}
        self.verifiers = [self._counted(self.market.verifier) for _ in range(self.market.terms.min_verifiers)]
        self.cheats = {
            "skips half of its steps": self._solver(machines.Skipper(honest, self._skipped)),
            "poisons its updates": self._solver(machines.Poisoner(honest, -4, self._is_target)),
            "withholds its data": self._solver(honest, self._withholding),
        }
        self.leavers = [self._solver(honest) for _ in range(LEAVERS)]
        # Those left over at first take the lanes that fall vacant.
        self.stayers = [self._solver(honest) for _ in range(lanes)]

    def run(self) -> None:
        nodes = [*self.verifiers, *self.cheats.values(), *self.leavers, *self.stayers]
        ends = {round_: index for index, (round_, _) in enumerate(self._places)}
        while self._round < self._rounds:
            if self._round == self._rounds // 2:
                nodes = [each for each in nodes if each not in self.leavers]
            started = self.market.state.now
            self._drive(nodes, lambda: (last := self.market.job.latest.get(ends[self._round])) and last.was_claimed)
            self._network.skip_past(started + ROUND_S, overshoot_s=0)
            self._round += 1
            print(f"Round {self._round} of {self._rounds}", file=sys.stderr)
        self._drive(nodes, lambda: self.market.job.is_finished and not self.market.state.unsettled())

    def received_bytes(self, nodes: Iterable[Node]) -> tuple[float, float]:
        """The median bytes of values, and of catalogues, that one of these fetched in a round in which it fetched any.

        The first round is left out, as it also has the weights and the data.
        """
        catalogues = {each.claim.catalogue for each in self.market.state.attempts.values() if each.was_claimed}
        rounds = [x for each in nodes for round_ in range(1, self._rounds) if (x := self.links[each].received[round_])]
        listed = [sum(files[cid] for cid in files.keys() & catalogues) for files in rounds]
        return median(sum(files.values()) - its for files, its in zip(rounds, listed, strict=True)), median(listed)

    def _drive(self, nodes: list[Node], until: Callable[[], object]) -> None:
        while not until():
            if sum(map(self._step, nodes)) + sum(map(self._catch_up, self.verifiers)):
                continue
            alarm = first_alarm((x.daemon.idle.alarm for x in nodes if x.daemon.idle), self.market.terms.deadline)
            assert alarm, "the job is stuck"
            self._network.skip_past(alarm)

    def _catch_up(self, node: Node) -> int:
        return sum(iter(lambda: self._step(node), False))

    def _step(self, node: Node) -> bool:
        state = self.market.state
        has_news, self._seen[node] = self._seen.get(node) != state.events, state.events
        _, calls = node.daemon.due_calls(state, has_news, Conditions())
        if isinstance(mined := node.daemon.send(state, calls), Mined):
            self.gas[mined.call.function] += mined.receipt.gas
        return bool(calls)

    def _solver(self, machine: Machine, wrap: Callable[[Decide], Decide] = lambda each: each) -> Node:
        return self._counted(self.market.solver, machine, wrap(roles.taking(solver.decide, self._is_due)))

    def _counted(self, make: Callable[..., Node], *given: object) -> Node:
        link = CountingIpfs(self._network.ipfs_address, lambda: self._round)
        self.links[node := make(*given, blobs=link, policy=POLICY)] = link
        return node

    def _is_due(self, view: View, task: Task) -> bool:
        """Training takes no time here, so each solver is held to one lane's task in a round."""
        round_, lane = self._places[task.index]
        if lane is None or round_ > self._round:
            return lane is None
        first, latest = task.index - lane, view.state.jobs[self.market.number].latest
        others = (latest[each].solver for each in range(first, first + self._lanes) if each in latest)
        return task.index in latest or view.me not in others

    def _is_target(self, computation: Computation) -> bool:
        return computation.steps > STEPS and self._round >= self._rounds // 4

    def _skipped(self, computation: Computation) -> range:
        return machines.later_half(computation) if self._is_target(computation) else range(0)

    def _withholding(self, decide: Decide) -> Decide:
        return lambda view: (roles.withholding(decide) if self._round == self._rounds // 4 else decide)(view)


def report(job: WideJob, lanes: int, rounds: int) -> tuple[str, bool]:
    state, training = job.market.state, job.compiled.job.training
    weights = sum(spec.count for spec in job.compiled.lanes.weight_specs)
    expected = forecast(ForecastInputs(weights, ROUND_S / STEPS, units_per_second=1), training)
    lane_bytes, lane_listing_bytes = job.received_bytes(job.stayers)
    seat_bytes, seat_listing_bytes = job.received_bytes(job.verifiers)
    rows = [
        ("A lane receives, bytes of values", expected.received_bytes, lane_bytes),
        ("A seat receives, bytes of values", expected.seat_bytes, seat_bytes),
        ("Gas for each lane", expected.gas / lanes, job.gas.total() / lanes / rounds),
    ]
    cells = [(name, f"{model:,.0f}", f"{found:,.0f}", f"{model / found - 1:+.0%}") for name, model, found in rows]
    ends = defaultdict[object, Counter[Status]](Counter)
    for attempt in state.attempts.values():
        ends[attempt.solver][attempt.status] += 1
    price = job.market.plan.peak.work * job.market.terms.rate
    lost = [losses_of(state, each.address) for each in (*job.verifiers, *job.stayers)]
    lines = [
        f"{lanes} lanes of {weights:,} weights, in {expected.layout.groups} groups, for {rounds} rounds.\n",
        table(("In a round", "Forecast", "Measured", "The forecast's error"), cells),
        f"\nCatalogues add {lane_listing_bytes:,.0f} bytes for a lane, and {seat_listing_bytes:,.0f} for a seat.",
        "Gas: " + ", ".join(f"{name} {gas / lanes / rounds:,.0f}" for name, gas in job.gas.most_common()),
        *(
            f"The solver that {name} made {node.net / price:+.1f} prices. Its attempts: "
            + ", ".join(f"{count} {status.name.lower()}" for status, count in ends[node.address].items())
            for name, node in job.cheats.items()
        ),
        f"Solvers that left made {min(each.net for each in job.leavers) / price:+.1f} prices or more.",
        f"Those that stayed, and the verifiers, lost {sum(map(sum, lost)) / price:g} prices in stakes and deposits.",
    ]
    return "\n".join(lines), not any(map(any, lost))


def main(lanes: int = LANES, rounds: int = ROUNDS) -> int:
    with scratch_folder("many-lanes") as folder, localnet(folder / "network") as network:
        job = WideJob(network, folder, lanes, rounds)
        job.run()
        text, is_sound = report(job, lanes, rounds)
    print(text)
    return int(not is_sound)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
