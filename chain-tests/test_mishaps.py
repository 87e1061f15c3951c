"""What goes wrong on an honest node's own machine, with the decisions run in this process."""

import errno
import math
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import replace
from fractions import Fraction
from unittest.mock import Mock

import pytest

from assay.bench.network.testbed import slanderer
from assay.chain.deploy import Parameters, deploy
from assay.chain.toolchain.artifacts import compile_contracts
from assay.chain.toolchain.install import provision
from assay_node import solver, speculation
from assay_node.daemon import Daemon
from assay_node.decision_inputs import MAX_JOBS, Conditions
from assay_node.kubo import Exposure, Kubo
from assay_node.profitability import UNPAID
from assay_node.risk_policy import Policy
from assay_node.service.peers import wanted_peers
from assay_node.task_runner import Capacity, TaskRunner
from assay_node.worker_requests import Solve, Survey
from assay_protocol import calls
from assay_protocol.chain import Chain
from assay_protocol.contract_records import Outcome, Seat, Status
from assay_protocol.errors import UnavailableError
from assay_protocol.ipfs import Ipfs
from assay_protocol.peer_addresses import Contact
from assay_protocol.plan import Plan
from assay_protocol.store import STATE, Store
from helpers.in_process_market import Marketplace, Withholding, honest
from helpers.small_plans import lanes_and_merges, long_task


class Counting:
    def __init__(self):
        self.prepare, self.trace, self.probe, self.steps = honest().prepare, honest().trace, honest().probe, []

    def advance(self, computation, state, steps, spend=False):
        self.steps += steps
        return honest().advance(computation, state, steps, spend)


def test_a_disk_that_fills_in_a_checkpoint_leaves_the_last_one_to_resume_from(network, tmp_path):
    market = Marketplace(network, tmp_path, long_task(steps=40, segments=4))
    verifier, node = market.verifier(), market.solver(machine := Counting())
    market.run(verifier, node, until=lambda: bool(market.job.latest))
    store, write, written = node.bench.store, node.bench.store.file_store.write, []

    def half_of(parts):
        yield bytes(next(iter(parts)))[:3]
        raise OSError(errno.ENOSPC, "No space left on device")

    def filling(name, parts):
        written.append(name)
        write(name, half_of(parts) if len(written) > 4 else parts)

    store.file_store.write = filling
    with pytest.raises(OSError, match="No space"):
        node.step()
    *_, checkpoint, note, lost = written
    assert store.file_store.noted(note)[-1].hex() == checkpoint
    assert store.find(STATE, bytes.fromhex(checkpoint))
    assert not [name for name in store.file_store.files() if name == lost or name.startswith("partial")]

    store.file_store.write, machine.steps = write, []
    market.finish(verifier, node)
    assert machine.steps == list(range(20, 40))
    assert market.job.latest[0].status is Status.SETTLED


def test_a_slow_machine_declines_and_gives_its_estimate(network, tmp_path):
    market = Marketplace(network, tmp_path, long_task())
    node = market.solver()
    node.bench.capacity = Capacity(speed=lambda: market.plan.tasks[0].work / 10_000)
    market.run(market.verifier(), node)
    assert not market.job.latest
    (failure,) = node.workers.failures.values()
    assert "it may take 10,600 s" in str(failure)


@pytest.mark.parametrize("after_the_lease", [False, True])
def test_a_builder_who_withholds_the_data_costs_a_solver_nothing(network, tmp_path, after_the_lease):
    market = Marketplace(network, tmp_path, long_task())
    data = market.store._link(next(iter(market.plan_builder.constants))).cid
    blobs = Withholding(market.blobs, lambda cid: cid == data and (not after_the_lease or bool(market.job.latest)))
    verifier, node = market.verifier(), market.solver(blobs=blobs)
    market.finish(verifier, node)
    assert node.net == after_the_lease * market.terms.rate * market.plan.work


def test_a_node_that_has_moved_to_a_newer_referee_defends_its_older_claims(network, tmp_path):
    market = Marketplace(network, tmp_path, long_task(steps=3, segments=3, width=4, chain=1))
    verifier, node = market.verifier(), market.solver()
    market.run(verifier, node)
    old = network.chain.deployment
    new = deploy(network.chain.web3, network.treasury, compile_contracts(provision()), Parameters())
    moved = old.model_copy(update={"contracts": old.contracts | {"Referee": new.contracts["Referee"]}})
    node.daemon = Daemon(Chain(network.chain.web3, moved), node.account, solver.decide, node.workers, Policy())

    later = Marketplace(network, tmp_path / "later", long_task(steps=4, segments=3, width=4, chain=1))
    market.run(verifier, node, slanderer(market))
    assert [each.outcome for each in market.state.disputes.values()] == [Outcome.DEFENDER_RIGHT]
    assert later.job.seats
    assert not later.job.latest


def test_a_solver_that_runs_ahead_computes_each_task_once_and_before_its_lease(network, tmp_path):
    plan_builder, model = lanes_and_merges(rounds=2)
    # Merges are foreseen only where they are cheap beside a lane's task.
    plan_builder.tasks[:] = [each if each.quorum else replace(each, work=8) for each in plan_builder.tasks]
    market, early = Marketplace(network, tmp_path, plan_builder), set()
    nodes = [market.solver(policy=Policy(looks_ahead=True)) for _ in range(2)]

    def solved():
        return [q.task_inputs.assignment for each in nodes for q in each.workers.answers if isinstance(q, Solve)]

    def note():
        early.update(set(solved()) - {each.assignment for each in market.state.attempts.values()})

    market.finish(market.verifier(), *nodes, until=note)
    assert market.is_clean(model)
    lanes = [each.assignment for task, each in market.job.latest.items() if not market.plan.tasks[task].quorum]
    assert [solved().count(each) for each in lanes] == [1] * 4
    assert early >= set(lanes[2:])


@pytest.mark.parametrize("allows_private", [False, True])
def test_a_strangers_private_address_is_dialled_only_if_the_operator_allows_it(network, tmp_path, allows_private):
    market = Marketplace(network, tmp_path, long_task())
    (address,), node = market.blobs.addresses(), market.solver()
    network.chain.send(market.builder, calls.announce(market.builder.address, Contact(ipfs=address)))
    view, _ = node.daemon.think(market.state, True, Conditions())
    assert [each.multiaddress for each in wanted_peers(view, {}, allows_private)] == [address] * allows_private

    # kubo hears of addresses by itself too.
    kubo = Kubo(provision().ipfs, tmp_path / "kubo", Exposure(allows_private=allows_private))
    try:
        with nullcontext() if allows_private else pytest.raises(UnavailableError):
            Ipfs(kubo.address).connect(address)
        assert len(Ipfs(kubo.address).peers()) == allows_private
    finally:
        kubo.close()


@pytest.mark.parametrize("is_disk_full", [False, True])
def test_a_verifier_attests_only_what_it_can_defend_from_its_own_disk(network, tmp_path, is_disk_full):
    market = Marketplace(network, tmp_path, long_task(steps=3, segments=3, width=4, chain=1))
    verifier, node = market.verifier(), market.solver()
    market.run(verifier)
    market.run(node)
    # Its programs are now in memory alone, as after a sweep between two jobs.
    file_store = verifier.bench.store.file_store
    file_store.sweep((), math.inf)
    if is_disk_full:
        file_store.write = Mock(side_effect=OSError(errno.ENOSPC, "No space left on device"))
        with pytest.raises(OSError, match="No space"):
            market.run(verifier)
        assert not market.job.latest[0].claim.audit.attestation
        return

    market.run(verifier)
    alone = Store(file_store._folder, Withholding(market.blobs, lambda _: True))
    verifier.workers.bench, challenger = TaskRunner(alone, honest(), 1 << 30), slanderer(market, lambda _: False)
    challenger.send(calls.challenge_attestation(market.job.latest[0], 1, challenger.address))
    market.run(verifier, challenger)
    assert [each.outcome for each in market.state.disputes.values()] == [Outcome.DEFENDER_RIGHT]


def test_a_node_short_of_gas_makes_only_its_own_calls(network, tmp_path):
    market = Marketplace(network, tmp_path, long_task(steps=3, segments=3, width=4, chain=1))
    verifier, node = market.verifier(), market.solver()
    market.run(verifier, node, until=market.has_claim(0))
    network.mine(100)

    def due(party, is_short):
        _, found = party.daemon.think(market.state, True, Conditions(is_short_of_gas=is_short))
        return [each.function for each in found]

    assert (due(verifier, False), due(verifier, True), due(node, True)) == (["draw"], [], ["draw"])


def test_junk_jobs_are_not_fetched_and_crowd_out_neither_a_job_nor_its_peers(network, tmp_path):
    market = Marketplace(network, tmp_path, long_task(steps=3, segments=3, width=4, chain=1))
    node, state = market.solver(), deepcopy(market.state)
    real = state.jobs.pop(market.number)

    def listed(number):
        owner = f"0x{number:040x}"
        addresses = (f"/ip4/127.0.0.1/tcp/{4 * number + key}/p2p/{'Q' * 40}" for key in range(4))
        state.accounts.contacts[owner] = {f"{owner}{n}": Contact(ipfs=each) for n, each in enumerate(addresses)}
        return owner

    for number in range(1, 201):
        terms, seats = (
            real.terms._replace(plan=number.to_bytes(32)),
            {listed(1000 + n): Seat(real.terms) for n in range(20)},
        )
        funded = 1 if number % 2 else real.funded - 1
        state.jobs[number] = replace(real, id=number, terms=terms, funded=funded, seats=seats, catalogue="none")
    state.jobs[999] = replace(real, id=999, builder=listed(999))

    view, _ = node.daemon.think(state, True, Conditions(gas_price=Fraction(1)))
    assert Survey.of(real) in node.workers.answers
    assert len(node.workers.failures) == MAX_JOBS - 1
    assert {view.declined[number] for number in range(1, 201, 2)} == {UNPAID}
    assert state.jobs[999].builder in {each.owner for each in wanted_peers(view, {}, True)}


def test_running_ahead_looks_at_each_task_of_a_tangled_plan_once(network, tmp_path, monkeypatch):
    market = Marketplace(network, tmp_path, lanes_and_merges(rounds=2)[0])
    node = market.solver(policy=Policy(looks_ahead=True))
    view, _ = node.daemon.think(market.state, True, Conditions())
    merge, width = market.plan.tasks[2], 16
    layers = [range(each * width, (each + 1) * width) for each in range(6)]
    tasks = [
        replace(merge, index=index, inputs=tuple(replace(merge.inputs[1], source=each) for each in above))
        for above, layer in zip([(), *layers], layers, strict=False)
        for index in layer
    ]
    monkeypatch.setattr(speculation, "offer_of", looks := Mock(return_value=None))
    goal = replace(tasks[-1], work=10**9)
    assert not speculation._Guess(view, market.job, Plan(tuple(tasks)), goal).is_under_way()
    assert looks.call_count == 4 * width + 1
