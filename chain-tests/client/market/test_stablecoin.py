"""A network whose token has 6 decimals, no return values and a block list, at $0.05 for an hour of a processor."""

import json
from decimal import Decimal
from pathlib import Path

import pytest
import solcx
from web3 import Web3

import assay
from assay.chain import staking
from assay.chain.toolchain.install import provision
from assay.devnet.cheats.roles import once
from assay.devnet.local_network import localnet
from assay.util.amounts import TOKEN, as_amount
from assay_node import solver
from assay_protocol.chain import Call, transact
from assay_protocol.contract_records import Status
from helpers.posted_jobs import FUNDS, Crew, check_books, exploring, flipper, neighbour, small_job

SOURCE = Path(__file__).parents[2] / "forge" / "support" / "Stablecoin.sol"
UNIT, SUPPLY = 10**12, 10**15
PRICE, RATE = "2.7777e-8", 27_777 * 10**6


def deploy_stablecoin(web3, treasury):
    request = {
        "language": "Solidity",
        "sources": {SOURCE.name: {"content": SOURCE.read_text()}},
        "settings": {"evmVersion": "prague", "outputSelection": {"*": {"*": ["evm.bytecode.object"]}}},
    }
    output = solcx.compile_standard(request, solc_binary=provision().solc)
    code = output["contracts"][SOURCE.name]["Stablecoin"]["evm"]["bytecode"]["object"]
    arguments = web3.codec.encode(["address", "uint256"], [treasury.address, SUPPLY]).hex()
    return transact(web3, treasury, web3.eth.chain_id, {"data": f"0x{code}{arguments}"}).created


@pytest.fixture(scope="module")
def _shared_network(tmp_path_factory):
    with localnet(tmp_path_factory.mktemp("network"), token=deploy_stablecoin) as network:
        yield network


def units(network, address):
    return network.chain.read(Call("Token", "balanceOf", (address,)))


def credits(network, address):
    return network.chain.read(Call("Vault", "credits", (address,)))


def set_blocked(network, address, is_blocked):
    chain, selector = network.chain, Web3.keccak(text="setBlocked(address,bool)")[:4]
    data = selector + chain.web3.codec.encode(["address", "bool"], [address, is_blocked])
    fields = {"to": chain.deployment.address("Token"), "data": f"0x{bytes(data).hex()}"}
    assert transact(chain.web3, network.treasury, chain.deployment.chain_id, fields).succeeded


def cheap_job(folder, payment="", price=PRICE, **settings):
    path = small_job(folder, price=price, **settings)
    path.write_text(path.read_text().replace("[payment]\n", f"[payment]\n{payment}\n"))
    return path


def check_vault(network, owners):
    """The vault holds exactly what it owes, and no token is anywhere but there and in the wallets."""
    chain, vault = network.chain, network.chain.deployment.address("Vault")
    stakes = sum(sum(chain.read(Call("Vault", "stakes", (each,)))[:3]) for each in owners)
    owed = stakes + sum(credits(network, each) for each in owners)
    assert units(network, vault) * UNIT == owed + chain.read(Call("Vault", "pool")) + chain.read(
        Call("Vault", "burned")
    )
    assert sum(units(network, each) for each in (*owners, vault, network.treasury.address)) == SUPPLY


def test_a_whole_job_with_a_cheat_and_a_blocked_solver_balances_to_the_unit(network, user, client, tmp_path):
    # It takes 37 tasks to earn one unit of the token.
    job, builder = cheap_job(tmp_path / "job", lanes=5, rounds=7), user.owner.address
    assert "0.00000002778 USDX a unit, or about 0.05 USDX for an hour" in user.run("job", "quote", job).out
    crew = Crew(network, tmp_path, client.submit(job).job)
    funded = crew.job.funded
    assert crew.terms.rate == RATE
    assert funded % UNIT
    assert units(network, builder) == FUNDS * 10**6 - funded // UNIT - 1

    nodes = verifier, cheat, blocked = crew.verifier(), crew.solver(flipper(job), once(solver.decide)), crew.solver()
    set_blocked(network, blocked.address, True)
    crew.run(verifier, cheat)
    assert crew.job.convicted == {cheat.address}
    crew.finish(verifier, blocked)
    assert check_books(client, network, crew.number).phase == "finished"
    client.cancel(crew.number)
    crew.finish(*nodes)
    owners = [builder, *(node.address for node in nodes)]
    check_vault(network, owners)

    settled = [each for each in crew.state.attempts.values() if each.status is Status.SETTLED]
    pay = sum(each.amounts.price for each in settled if each.solver == blocked.address)
    assert credits(network, blocked.address) == blocked.net == pay > UNIT
    set_blocked(network, blocked.address, False)
    staking.send(
        network.chain, blocked.account, [staking.TransactionStep("", Call("Vault", "withdraw", (blocked.address,)))]
    )
    check_vault(network, owners)

    books, burned = client.network_view.indexer, network.chain.read(Call("Vault", "burned"))
    books.sync()
    spent = FUNDS * TOKEN - network.worth(builder)
    assert spent == books.accounting.jobs[crew.number].spent == sum(node.net for node in nodes) + burned
    assert cheat.net < 0 < verifier.net
    assert network.chain.read(Call("Vault", "pool")) == 0
    for owner in owners:
        assert crew.state.credits.get(owner, 0) == credits(network, owner) < UNIT

    # What is left is too small to transfer, and nobody spends gas on it.
    assert credits(network, verifier.address) > 0
    block = network.chain.block().number
    crew.run(*nodes)
    assert client.cancel(crew.number).withdrawn == 0
    assert user.report("withdraw")["withdrawn"] == "0"
    assert network.chain.block().number == block


def test_stake_comes_and_goes_whatever_the_allowance_and_a_blocked_owner_is_told_why(network, user):
    chain, owner = network.chain, user.owner.address
    chain.send(user.owner, Call("Token", "approve", (chain.deployment.address("Vault"), 1)))
    shown = user.report("stake", "add", "1.5000001", "--yes")
    assert (shown["free"], shown["wallet"], shown["withdrawable"]) == ("1.5000001", "9998.499999", "0")
    assert "take 1.500001 USDX" in user.history[-1].err
    assert "1.5000001 USDX" in user.run("stake", "show").out
    assert "short of 0.000001 USDX" in user.refusal("stake", "add", "9998.4999991", "--yes")
    user.report("stake", "exit", "--yes")
    network.skip(chain.read(Call("Vault", "exitDelay")))

    set_blocked(network, owner, True)
    refused = user.run("withdraw")
    assert refused.status == 1
    assert all(each in refused.err for each in ("on the block list", "token refused the transfer", "credit is kept"))
    set_blocked(network, owner, False)
    shown = user.report("withdraw")
    assert (shown["withdrawn"], shown["wallet"]) == ("1.500001", str(FUNDS))

    chain.send(user.owner, Call("Token", "approve", (chain.deployment.address("Vault"), 1)))
    staking.send(chain, user.owner, staking.approving_all(chain, owner))
    assert staking.approving_all(chain, owner) == []


def test_a_campaign_with_a_bonus_and_revenue_pays_out_in_whole_units(network, user, client, tmp_path):
    backer = neighbour(network, user, tmp_path / "backer")
    started = client.crowd.start(cheap_job(tmp_path / "job", "royalty = 0.1", "2.7777e-5", lanes=1, rounds=1))
    assert backer.report("crowd", "pledge", 1, "0.0000001", "--yes")["pledged"] == "0.000001"
    client.crowd.pledge(1, 1)
    crew = Crew(network, tmp_path, client.crowd.launch(1).job)
    assert client.bonus.create("0.9999999", part=0.5).funded == 1
    (grant,) = client.bonus.name(1, crew.number).grants
    worker = crew.solver()
    crew.finish(crew.verifier(), worker)

    taken = client.crowd.collect(1).tokens + Decimal(backer.report("crowd", "collect", 1)["tokens"])
    left = units(network, started.address) * UNIT + credits(network, started.address)
    assert taken + as_amount(left) == started.goal - client.status(crew.number).money.spent
    assert left < 2 * UNIT
    with assay.Client(account=worker.account) as as_worker:
        assert as_worker.bonus.claim().paid == grant.promised > 0
    assert units(network, network.chain.deployment.address("Bonuses")) == (1 - grant.promised) * 10**6

    model = client.shares.pay(crew.number, "2.9999999")
    assert model.revenue == 3
    paid = client.shares.withdraw(crew.number).withdrawn
    paid += Decimal(backer.report("shares", "withdraw", crew.number, "--yes")["withdrawn"])
    assert (3 - paid) * 10**6 == units(network, model.terms.address) <= 1
    with exploring(user) as get:
        assert "0.00002778 USDX" in get("/").text
        assert "3 USDX" in get(f"/jobs/{crew.number}/shares").text


def test_the_default_price_is_never_paid_in_real_money(network, user, tmp_path):
    job = cheap_job(tmp_path / "job", lanes=1, rounds=1)
    job.write_text(job.read_text().replace(f"price = {PRICE}\n", ""))
    for command in (("job", "submit", job), ("crowd", "start", job), ("infer", tmp_path, "Hello")):
        assert "pays in USDX, so there is no default price" in user.refusal(*command, "--yes")
    assert network.chain.rpc.nonce(user.owner.address, "pending") == 0


def test_a_deployment_file_with_other_decimals_or_a_false_symbol_is_refused(user, tmp_path):
    path = tmp_path / "deployment.json"
    fields = json.loads(path.read_text())
    assert (fields["symbol"], fields["decimals"]) == ("USDX", 6)
    for change, words in (({"decimals": 18}, "not those of its vault"), ({"symbol": "USDX\n"}, "symbol")):
        path.write_text(json.dumps(fields | change))
        assert words in user.refusal("stake", "show")
