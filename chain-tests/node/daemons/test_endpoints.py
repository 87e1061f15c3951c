"""Running nodes, on a chain that refuses, overcharges, loses transactions and contradicts itself."""

import re
import shutil
from decimal import Decimal

import numpy as np
import pytest
from eth_utils.crypto import keccak

from assay.bench.faults.rpc_proxy import RpcProxy
from assay.chain.keys import Keyring
from assay.devnet.cheats.roles import NOWHERE
from assay_engine.encoding import bundle_parts
from assay_protocol import calls, codec
from assay_protocol.chain import Call
from assay_protocol.claims import ClaimId, Result
from assay_protocol.contract_records import Status
from assay_protocol.fees import GWEI
from helpers.node_daemons import (
    assert_paid_once,
    attempts_in,
    get,
    metrics,
    price,
    quick_task,
    slow_task,
    status,
    wait_for,
    wait_for_passes,
)

pytestmark = pytest.mark.full


@pytest.fixture
def proxy(play):
    return play.stack.enter_context(RpcProxy(play.testbed.network.rpc_url))


def begin(play, proxy):
    solver = play.solver(proxy.url)
    play.testbed.start(solver, play.testbed.join("verify", *play.options))
    return play.testbed, solver


def test_a_solver_whose_claims_revert_says_why_and_takes_no_more_work(play, proxy):
    testbed, solver = begin(play, proxy)
    claim = testbed.network.chain.encode(calls.claim(ClaimId(1, 0, 1), Result((), ()), NOWHERE))["data"][:10]
    refusal = {"error": {"code": 3, "message": "execution reverted", "data": f"0x{keccak(b'NotInPlan()')[:4].hex()}"}}
    proxy.before = lambda request: refusal if f"'{claim}" in str(request.get("params")) else None
    first = testbed.post(quick_task())
    play.wait_for_fault(solver, "reverts")
    seen, health = status(solver), get(solver, "/health")
    assert (seen["is_healthy"], health.status_code, metrics(solver)["assay_healthy",]) == (False, 503, 0)
    assert "NotInPlan" in seen["faults"]["reverts"]
    assert health.json()["faults"] == seen["faults"]

    # With its lease gone it has nothing in hand, so only the fault keeps it from the next job.
    testbed.network.chain.send(solver.owner, calls.expire(attempts_in(testbed, first)[0]))
    second = testbed.post(quick_task(1))
    testbed.wait(lambda: testbed.state.jobs[second.number].seats)
    assert not wait_for_passes(testbed, solver, 6).is_taking_work
    assert not attempts_in(testbed, second)


def test_each_action_lands_once_through_held_dropped_and_stolen_nonces_and_rate_limits(play, proxy):
    testbed, chain = play.testbed, play.testbed.network.chain
    testbed.network.mine(200)
    proxy.limit_every, proxy.max_log_blocks = 7, 10
    testbed, solver = begin(play, proxy)
    proxy.holds_transactions = True
    market = testbed.post(slow_task())
    testbed.wait(lambda: len(set(proxy.held)) > 1)
    proxy.release()
    wait_for(testbed, market, Status.LEASED)

    proxy.drops_transactions, sent = True, proxy.counts["eth_sendRawTransaction"]
    testbed.wait(lambda: (solver.report().pending or "").startswith("Market.claim"))
    testbed.wait(lambda: proxy.counts["eth_sendRawTransaction"] > sent)
    chain.send(Keyring(solver.home).unlock_worker(), Call("Token", "approve", (solver.address, 1)))
    proxy.drops_transactions = False
    assert_paid_once(testbed, market)
    assert testbed.net(solver) == price(market)
    # It announces itself again once it has measured its speed.
    mined = [each["call"] for each in solver.events("mined") if each["call"] != "Directory.announce"]
    assert len(mined) == len(set(mined))


def test_a_solver_without_gas_for_a_dispute_names_what_it_lacks_and_takes_no_work(play, proxy):
    testbed, solver = begin(play, proxy)
    testbed.network.chain.request("anvil_setBalance", solver.worker, hex(10**15))
    play.wait_for_fault(solver, "gas")
    market = testbed.post(quick_task())
    testbed.wait(lambda: testbed.state.jobs[market.number].seats)
    wait_for_passes(testbed, solver)
    assert not attempts_in(testbed, market)

    doctor = solver.run("doctor", "--backend", "cpu")
    assert doctor.returncode == 1
    assert re.search(f"FAILED +gas .* ETH .* to {solver.worker}", doctor.stdout)
    shortfall, address = re.search(r"([\d.]+) ETH .* to (0x\w+)", status(solver)["faults"]["gas"]).groups()
    testbed.network.chain.request("anvil_setBalance", address, hex(10**15 + int(Decimal(shortfall) * 10**18)))
    wait_for(testbed, market, Status.LEASED, Status.CLAIMED)


def test_in_a_fee_spike_a_solver_keeps_to_its_cap_alerts_and_sends_when_fees_fall(play, proxy):
    play.options += ["--max-fee", "50"]
    testbed, solver = begin(play, proxy)
    chain, market = testbed.network.chain, testbed.post(slow_task())
    with testbed.paused_in_training([solver], market):
        chain.request("anvil_setNextBlockBaseFeePerGas", hex(10**5 * GWEI))
        testbed.network.mine()
    play.wait_for_fault(solver, "fees")
    assert "50" in solver.report().faults["fees"]
    assert attempts_in(testbed, market)[0].status is Status.LEASED
    chain.request("anvil_setNextBlockBaseFeePerGas", hex(GWEI))
    wait_for(testbed, market, Status.CLAIMED)
    assert_paid_once(testbed, market)
    blocks = (chain.request("eth_getBlockByNumber", hex(each["block"]), True) for each in solver.events("mined"))
    sent = (each for block in blocks for each in block["transactions"] if each["from"] == solver.worker.lower())
    assert max(int(each["maxFeePerGas"], 16) for each in sent) <= 50 * GWEI


def test_a_verifier_with_a_flipping_endpoint_and_a_corrupt_cache_says_so_and_posts_no_bond(play, proxy):
    testbed, verifier = play.testbed, play.testbed.join("verify", *play.options, rpc_url=proxy.url)
    testbed.start(verifier)

    def claimed(market):
        solver = market.solver()
        testbed.drive(solver, lambda: any(each.was_claimed for each in attempts_in(testbed, market)))
        return solver

    def is_attested(market):
        return attempts_in(testbed, market)[0].claim.audit.attestation

    first = testbed.post(quick_task())
    solver = claimed(first)
    testbed.drive(solver, lambda: is_attested(first))
    second = testbed.post(first.plan_builder)
    testbed.wait(lambda: testbed.state.jobs[second.number].seats)
    verifier.end()
    (root,) = first.plan_builder.constants
    cached = verifier.data_dir.store / root.hex()
    cached.write_bytes(bytes(codec.pack(b"".join(bundle_parts([[np.arange(1, 5, dtype=np.int32)]])))))
    shutil.rmtree(verifier.data_dir.ipfs)
    solver = claimed(second)

    testbed.links["builder"].block()
    proxy.lag_blocks, proxy.lags_alternately = 5, True
    verifier.start()
    testbed.wait(lambda: solver.step() or ((report := verifier.report()) and report.warnings))
    assert any(each.startswith("cannot verify a claim") for each in status(verifier)["warnings"])
    testbed.restore()
    testbed.wait(lambda: is_attested(second))
    assert not testbed.state.seals
    assert not testbed.state.disputes
    assert not attempts_in(testbed, second)[0].claim.reporters
