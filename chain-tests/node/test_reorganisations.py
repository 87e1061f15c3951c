"""A call that was decided on one branch of the chain cannot be mined on another."""

from contextlib import nullcontext

import pytest

from assay.devnet.cheats import roles
from assay_protocol import calls
from assay_protocol.claims import Result
from assay_protocol.contract_records import AuditStage, Status
from assay_protocol.errors import RevertError
from assay_protocol.market_rules import offer_of
from helpers.faulty_rpc import fork
from helpers.in_process_market import Marketplace
from helpers.other_chains import HISTORY
from helpers.small_plans import lanes_and_merges, long_task


def fork_after(network, block):
    """Leaves a chain that is as long as before, and has only empty blocks after `block`."""
    depth = network.chain.block().number - block
    fork(network, depth, new_blocks=depth)


def test_an_attestation_cannot_be_mined_again_under_another_draw(network, tmp_path):
    market = Marketplace(network, tmp_path, long_task())
    verifier, worker = market.verifier(), market.solver()
    market.run(verifier, worker, until=lambda: bool(market.job.latest))
    leased_in = market.state.block.number
    market.run(verifier, worker)
    attempt, head = market.job.latest[0], network.chain.block()
    assert attempt.claim.audit.stage is AuditStage.ATTESTED
    signed = network.chain.request("eth_getRawTransactionByBlockNumberAndIndex", hex(head.number), "0x0")

    # A claim that is mined later is drawn by another round.
    fork_after(network, leased_in)
    network.skip(60)
    market.run(worker)
    assert market.job.latest[0].claim.audit.seed != attempt.claim.audit.seed
    network.chain.web3.eth.wait_for_transaction_receipt(network.chain.request("eth_sendRawTransaction", signed))
    assert market.job.latest[0].claim.audit.stage is AuditStage.DRAWN

    market.finish(verifier, worker, market.whistleblower())
    assert (market.job.latest[0].status, market.state.disputes) == (Status.SETTLED, {})


def test_every_call_that_puts_tokens_at_risk_reverts_on_another_branch(network, tmp_path):
    market = Marketplace(network, tmp_path, lanes_and_merges(lanes=2, rounds=1, quorum=1)[0])
    verifier, worker, other = market.verifier(), market.solver(), market.solver()

    def attempt():
        return market.job.latest[0]

    def lease(task):
        offer = offer_of(market.job, market.plan.tasks[task], worker.address)
        return calls.lease(market.number, market.plan, offer, worker.address)

    def send_on_both_branches(node, call):
        network.mine()
        seen = network.chain.block()
        fork_after(network, seen.number - 1)
        with pytest.raises(RevertError, match="OtherBranch"):
            network.chain.send(node.account, call, seen)
        network.chain.send(node.account, call, network.chain.block())

    send_on_both_branches(verifier, calls.enlist(market.job, verifier.address))
    send_on_both_branches(worker, lease(1))
    send_on_both_branches(worker, calls.expire(market.job.latest[1]))
    send_on_both_branches(worker, lease(0))
    send_on_both_branches(worker, calls.claim(attempt().id, Result((), (bytes(32),) * 2), roles.NOWHERE))
    network.skip(5)
    number = network.chain.deployment.beacon.round_after(attempt().claim.time)
    worker.send(calls.submit_round(number, network.signatures.get(number)))
    worker.send(calls.draw(attempt()))
    send_on_both_branches(verifier, calls.attest(attempt().id, [bytes(32)]))
    send_on_both_branches(other, calls.seal(other.address, bytes(32), 1))
    send_on_both_branches(other, calls.challenge(attempt(), 0, other.address))
    send_on_both_branches(other, calls.challenge_attestation(attempt(), 0, other.address))
    merge = offer_of(market.job, market.plan.tasks[2], other.address)
    network.skip_past(merge.opens_at)
    result = Result((), (bytes(32),))
    send_on_both_branches(other, calls.solve(market.number, market.plan, merge, other.address, result, roles.NOWHERE))
    send_on_both_branches(verifier, calls.report(attempt().id, verifier.address))
    network.skip(3 * market.terms.clock_s)
    other.send(calls.finish(market.state.disputes[1]))
    send_on_both_branches(other, calls.appeal(attempt().id, other.address, roles.NOWHERE))


@pytest.mark.parametrize(
    ("age", "has_history", "is_mined"), [(0, False, True), (255, False, True), (256, False, False), (256, True, True)]
)
def test_a_pin_lasts_as_long_as_its_blocks_hash(network, age, has_history, is_mined):
    if not has_history:
        network.chain.request("anvil_setCode", HISTORY, "0x")
    account, seen = network.account(1), network.chain.block()
    network.mine(age)
    with nullcontext() if is_mined else pytest.raises(RevertError, match="OtherBranch"):
        network.chain.send(account, calls.seal(account.address, bytes(32), 1), seen)
