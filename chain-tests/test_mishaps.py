"""What goes wrong on an honest node's own machine, with the decisions run in this process."""

import errno
from contextlib import nullcontext
from dataclasses import replace

import pytest

from assay.bench.network.stage import slanderer
from assay.localnet.artifacts import compile_contracts
from assay.localnet.deploy import Parameters, deploy
from assay.localnet.tools import provision
from assay_node import solver
from assay_node.daemon import Daemon
from assay_node.kubo import Exposure, Kubo
from assay_node.policy import Policy
from assay_node.questions import Solve
from assay_node.service.peers import wanted_peers
from assay_node.view import Conditions
from assay_node.workbench import Capacity
from assay_protocol import calls
from assay_protocol.chain import Chain
from assay_protocol.contacts import Contact
from assay_protocol.errors import UnavailableError
from assay_protocol.ipfs import Ipfs
from assay_protocol.records import Outcome, Status
from assay_protocol.store import STATE
from marketplace import Marketplace, Withholding, honest
from small_plans import lanes_and_merges, long_task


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
    store, write, written = node.bench.store, node.bench.store.shelf.write, []

    def half_of(parts):
        yield bytes(next(iter(parts)))[:3]
        raise OSError(errno.ENOSPC, "No space left on device")

    def filling(name, parts):
        written.append(name)
        write(name, half_of(parts) if len(written) > 4 else parts)

    store.shelf.write = filling
    with pytest.raises(OSError, match="No space"):
        node.step()
    *_, checkpoint, note, lost = written
    assert store.shelf.noted(note)[-1].hex() == checkpoint
    assert store.find(STATE, bytes.fromhex(checkpoint))
    assert not [name for name in store.shelf.files() if name == lost or name.startswith("partial")]

    store.shelf.write, machine.steps = write, []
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
    data = market.store._link(next(iter(market.blueprint.constants))).cid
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
    blueprint, model = lanes_and_merges(rounds=2)
    # Merges are foreseen only where they are cheap beside a lane's task.
    blueprint.tasks[:] = [each if each.quorum else replace(each, work=8) for each in blueprint.tasks]
    market, early = Marketplace(network, tmp_path, blueprint), set()
    nodes = [market.solver(policy=Policy(looks_ahead=True)) for _ in range(2)]

    def solved():
        return [q.brief.assignment for each in nodes for q in each.workers.answers if isinstance(q, Solve)]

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
