"""An honest node whose disk is full, whose processor is slow, or whose gas money is low."""

import errno
import math
from unittest.mock import Mock

import pytest

from assay.bench.network.testbed import false_challenger
from assay_node.decision_inputs import Conditions
from assay_node.permissionless_calls import GRACE_S
from assay_node.task_runner import Capacity, TaskRunner
from assay_protocol import calls
from assay_protocol.contract_records import Outcome, Status
from assay_protocol.hardware import Hardware
from assay_protocol.store import STATE, Store
from helpers.in_process_market import Marketplace, Withholding, honest
from helpers.small_plans import long_task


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
    store, write, written = node.runner.store, node.runner.store.file_store.write, []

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


@pytest.mark.parametrize("is_disk_full", [False, True])
def test_a_verifier_attests_only_what_it_can_defend_from_its_own_disk(network, tmp_path, is_disk_full):
    market = Marketplace(network, tmp_path, long_task(steps=3, segments=3, width=4, chain=1))
    verifier, node = market.verifier(), market.solver()
    market.run(verifier)
    market.run(node)
    # Its programs are now in memory alone, as after a sweep between two jobs.
    file_store = verifier.runner.store.file_store
    file_store.sweep((), math.inf)
    if is_disk_full:
        file_store.write = Mock(side_effect=OSError(errno.ENOSPC, "No space left on device"))
        with pytest.raises(OSError, match="No space"):
            market.run(verifier)
        assert not market.job.latest[0].claim.audit.attestation
        return

    market.run(verifier)
    alone = Store(file_store._folder, Withholding(market.blobs, lambda _: True))
    verifier.workers.runner, challenger = (
        TaskRunner(alone, honest(), 1 << 30),
        false_challenger(market, lambda _: False),
    )
    challenger.send(calls.challenge_attestation(market.job.latest[0], 1, challenger.address))
    market.run(verifier, challenger)
    assert [each.outcome for each in market.state.disputes.values()] == [Outcome.DEFENDER_RIGHT]


def test_a_slow_machine_declines_and_gives_its_estimate(network, tmp_path):
    market = Marketplace(network, tmp_path, long_task())
    node = market.solver()
    node.runner.capacity = Capacity(hardware=lambda: Hardware(market.plan.tasks[0].work / 5000))
    market.run(market.verifier(), node)
    assert not market.job.latest
    (failure,) = node.workers.failures.values()
    assert "it may take 14,201 s" in str(failure)


def test_a_node_short_of_gas_makes_only_its_own_calls(network, tmp_path):
    market = Marketplace(network, tmp_path, long_task(steps=3, segments=3, width=4, chain=1))
    verifier, node = market.verifier(), market.solver()
    market.run(verifier, node, until=market.has_claim(0))
    network.skip(GRACE_S + 10)

    def due(party, is_short):
        _, found = party.daemon.due_calls(market.state, True, Conditions(is_short_of_gas=is_short))
        return [each.function for each in found]

    assert (due(verifier, False), due(verifier, True), due(node, True)) == (["submit"], [], ["submit"])


def test_a_challengers_coin_repays_a_defender_whose_key_has_gas_for_one_move_only(network, tmp_path):
    market, eth = Marketplace(network, tmp_path, long_task(), audit_rate=0), network.chain.web3.eth
    node = market.solver()
    market.run(market.verifier(), node)

    def moves_against_a_new_challenger():
        first = market.state.block.number + 1
        market.run(false_challenger(market), node)
        blocks = (eth.get_block(number, True) for number in range(first, market.state.block.number + 1))
        return [each for block in blocks for each in block["transactions"] if each["from"] == node.address]

    # A key must hold all that a transaction offers, whatever it then uses.
    one_move_wei = max(each["gas"] * each["maxFeePerGas"] for each in moves_against_a_new_challenger())
    network.chain.request("anvil_setBalance", node.address, hex(one_move_wei))
    receipts = [
        eth.get_transaction_receipt(each["hash"]) for _ in range(3) for each in moves_against_a_new_challenger()
    ]

    assert [each.outcome for each in market.state.disputes.values()] == [Outcome.DEFENDER_RIGHT] * 4
    assert sum(each["gasUsed"] * each["effectiveGasPrice"] for each in receipts) > one_move_wei
    assert eth.get_balance(node.address) >= one_move_wei
