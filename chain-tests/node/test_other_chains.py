"""A job, a dispute, pins and quotes on Hardhat's node, and under the rules of the OP Stack and of Arbitrum."""

import pytest

from assay.chain import staking
from assay.chain.balances import coins_of
from assay.chain.probes import probe
from assay.util.amounts import parse_tokens
from assay.util.errors import InputError
from assay_node.daemon import Daemon
from assay_node.risk_policy import Policy
from assay_node.service.health import gas_shortage
from assay_node.solver import decide as solve
from assay_protocol import calls
from assay_protocol.background_sender import Sender
from assay_protocol.chain import Block
from assay_protocol.contract_records import Outcome, Status, Turn
from assay_protocol.errors import RevertError
from assay_protocol.fees import Fees
from helpers.faulty_rpc import fake_time, stake
from helpers.in_process_market import Marketplace
from helpers.other_chains import HISTORY, Arbitrum, Hardhat, OpStack
from helpers.small_plans import lanes_and_merges, liar, long_task

pytestmark = pytest.mark.full

HOUR_S = 3600
RULES = {
    "hardhat": lambda: Hardhat("osaka"),
    "amsterdam": lambda: Hardhat("amsterdam"),
    "op": OpStack,
    "arbitrum": Arbitrum,
}


@pytest.fixture(scope="module", params=RULES)
def _running(request, tmp_path_factory):
    with (rules := RULES[request.param]()).network(tmp_path_factory.mktemp(request.param)) as network:
        yield rules, network


@pytest.fixture
def rules(_running):
    return _running[0]


@pytest.fixture
def network(_running):
    rules, network = _running
    snapshot = rules.rpc.request("evm_snapshot")
    yield network
    rules.rpc.request("evm_revert", snapshot)


def only(name):
    return pytest.mark.parametrize("_running", [name], indirect=True)


def outcomes(market):
    return [each.outcome for each in market.state.disputes.values() if each.outcome is not None]


def test_a_job_finishes_with_the_bits_of_one_machine(network, tmp_path):
    plan_builder, model = lanes_and_merges(rounds=2)
    market = Marketplace(network, tmp_path, plan_builder)
    nodes = market.verifier(), market.solver(), market.solver()
    market.finish(*nodes)

    assert market.is_clean(model)
    assert {each.status for each in market.job.latest.values()} == {Status.SETTLED}
    assert [node.net > 0 for node in nodes] == [True] * 3


def test_a_pin_holds_on_its_own_branch_alone(network):
    account, seen = network.account(10**6), network.chain.block()
    with pytest.raises(RevertError, match="OtherBranch"):
        network.chain.send(account, calls.seal(account.address, bytes(32), 1), Block(seen.number, b"\1" * 32, 0))
    assert network.chain.send(account, calls.seal(account.address, bytes(32), 1), seen).succeeded


def test_a_quote_and_the_receipts_cover_all_that_is_charged(network):
    account, chain = network.account(10**6), network.chain
    before = coins_of(chain.rpc, account.address)
    receipt = chain.send(account, stake(1))
    assert receipt.cost_wei == before - coins_of(chain.rpc, account.address)
    # A first stake takes about 100,000 gas under Osaka's rules.
    assert receipt.cost_wei / 4 < Fees(chain.rpc).price_wei() * 100_000 < receipt.cost_wei * 4

    steps = staking.staking(chain, account.address, 5)
    before, says = coins_of(chain.rpc, account.address), staking.describe(chain, account.address, steps)
    staking.send(chain, account, steps)
    assert 0 < before - coins_of(chain.rpc, account.address) <= float(says[-1].split()[3]) * 10**18


def test_a_verifier_with_just_the_coin_that_it_is_asked_to_hold_convicts_a_cheat(network, tmp_path):
    market = Marketplace(network, tmp_path, long_task(steps=6, width=300, chain=2))
    verifier, cheat = market.verifier(), market.solver(liar(3, 0))
    market.run(verifier)
    shortage = gas_shortage(verifier.address, 0, Sender(network.chain, verifier.account).fee_wei(), 1)
    network.chain.request(
        "anvil_setBalance", verifier.address, hex(parse_tokens(shortage.split("least ")[1].split()[0]))
    )
    market.finish(verifier, cheat, until=lambda: outcomes(market))
    assert outcomes(market) == [Outcome.DEFENDER_WRONG]


@only("op")
def test_a_key_that_cannot_pay_for_data_is_told_its_shortfall(rules, network):
    account = network.account(10**6)
    sender = Sender(network.chain, account)
    network.chain.request("anvil_setBalance", account.address, hex(5 * 10**14))
    sender.advance(stake(1), network.chain.block())
    needed_wei = int(sender.alert.split("needs ")[1].split()[0])
    network.chain.request("anvil_setBalance", account.address, hex(needed_wei))
    assert sender.advance(stake(1), network.chain.block()).receipt.succeeded


@only("arbitrum")
def test_pins_on_arbitrum_outlast_256_blocks_and_need_the_history_contract(rules, network):
    account, seen = network.account(10**6), network.chain.block()
    rules.mine(300)
    assert network.chain.send(account, calls.seal(account.address, bytes(32), 1), seen).succeeded

    network.chain.request("anvil_setCode", HISTORY, "0x")
    with pytest.raises(RevertError, match="OtherBranch"):
        network.chain.send(account, calls.seal(account.address, b"\1" * 32, 1), network.chain.block())
    rules.mine(1)
    with pytest.raises(InputError, match="cannot read its blocks' hashes"):
        probe(network.chain.rpc, "this chain")


def through_a_stop(rules, market, node, monkeypatch):
    """The node's next call is sent as the chain stops for an hour. It goes on with a daemon's own sender."""
    clock, sender = fake_time(monkeypatch), Sender(market.chain, node.account)
    daemon = Daemon(market.chain, node.account, solve, node.workers, Policy(), sender=sender)
    nonce = market.chain.rpc.nonce(node.address, "latest")
    with rules.stopped(HOUR_S):
        for _ in range(5):
            daemon.step()
            clock.now += HOUR_S / 5
        assert sender.pending
    # The pin has outlived BLOCKHASH, so the call is replaced and not merely broadcast again.
    daemon.step()
    assert market.chain.rpc.nonce(node.address, "latest") == nonce + 1


@only("op")
def test_a_lease_outlasts_an_hours_stop(rules, network, tmp_path, monkeypatch):
    plan_builder, model = lanes_and_merges(lanes=1, rounds=1)
    market = Marketplace(network, tmp_path, plan_builder)
    verifier, solver = market.verifier(), market.solver()
    market.run(verifier, solver, until=lambda: 0 in market.job.latest)
    assert (leased := market.job.latest[0]).status is Status.LEASED

    through_a_stop(rules, market, solver, monkeypatch)
    market.finish(verifier, solver)
    assert (market.job.latest[0].id, market.job.latest[0].status) == (leased.id, Status.SETTLED)
    assert market.is_clean(model)


@only("op")
def test_an_honest_defender_outlasts_an_hours_stop(rules, network, tmp_path, monkeypatch):
    market = Marketplace(network, tmp_path, long_task(steps=6, width=300, chain=2))
    accuser, solver, disputes = market.verifier(liar(3, 0)), market.solver(), lambda: market.state.disputes.values()
    market.finish(
        accuser, solver, until=lambda: any(len(d.positions) > 1 and d.turn is Turn.DEFENDER for d in disputes())
    )

    through_a_stop(rules, market, solver, monkeypatch)
    market.finish(accuser, solver, until=lambda: outcomes(market))
    assert outcomes(market) == [Outcome.DEFENDER_RIGHT]
