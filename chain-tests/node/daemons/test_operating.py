"""What an operator asks of a running node, and sees of it."""

import json
import signal
import time
from contextlib import suppress

import psutil
import pytest

from assay.bench.harness.fleet import FleetError
from assay.bench.harness.in_process import RATE, STAKE
from assay.bench.network.jobs import llama
from assay.bench.network.testbed import losses_of
from assay.chain.keys import Keyring
from assay.chain.keystore import LIGHT, save_keystore
from assay.devnet.cheats.machines import Liar, Lie, flip_bit
from assay.util.secret_files import write_private
from assay_protocol.chain import Call
from assay_protocol.contract_records import Outcome, Status
from assay_protocol.ipfs import Ipfs
from helpers.in_process_market import honest
from helpers.node_daemons import (
    assert_paid_once,
    attempts_in,
    get,
    metrics,
    price,
    quick_task,
    reason_for_declining,
    slow_task,
    status,
    trainer_of,
    wait_for,
    wait_for_passes,
)
from helpers.small_plans import liar, long_task

pytestmark = pytest.mark.full


def begin(play, *options):
    solver = play.testbed.join("solve", *play.options, *options)
    play.testbed.start(solver, play.testbed.join("verify", *play.options))
    return play.testbed, solver


def test_a_solver_declines_what_it_cannot_hold_finish_play_or_profit_by_and_says_why(play):
    testbed, solver = begin(play, "--max-memory", "600MB", "--max-disk", "50MB", "--min-price", "5e-1")
    referee = testbed.network.chain.deployment.address("Referee")
    newer = "0x" + "12" * 20
    # It answers any call with 2.
    testbed.network.chain.request("anvil_setCode", newer, "0x60025f5260205ff3")
    cases = [
        (long_task(steps=3, width=6_000_000, chain=1), {}, ["bytes of memory, over 600,000,000"]),
        (long_task(steps=40, segments=40, width=500_000, chain=1), {}, ["bytes of disk, over 50,000,000"]),
        (quick_task(), {"rate": RATE // 4}, ["price is under the minimum"]),
        (quick_task(1), {"referee": newer}, ["needs runtime 2", newer, "plays runtime 1", referee]),
    ]
    for plan_builder, terms, words in cases:
        market = testbed.post(plan_builder, **terms)
        reason = reason_for_declining(testbed, solver, market)
        assert [each for each in words if each not in reason] == [], reason
        assert f"job {market.number}: {reason}" in solver.run("status").stdout

    market = testbed.post(quick_task(2))
    wait_for(testbed, market, Status.CLAIMED)
    assert {each.id.job for each in testbed.state.attempts.values()} == {market.number}


@pytest.mark.parametrize(
    ("options", "words"), [(["--away", "0.5"], "it may take 6,00"), (["--token-price", "1e-6"], "after gas")]
)
def test_a_part_time_solver_gives_its_estimate_and_none_works_at_a_loss(play, options, words):
    testbed, solver = begin(play, *options)
    market = testbed.post(quick_task())
    testbed.wait(lambda: testbed.state.jobs[market.number].seats)
    assert words in reason_for_declining(testbed, solver, market)
    wait_for_passes(testbed, solver)
    assert not testbed.state.attempts


def test_a_frozen_trainer_shows_as_stalled_and_is_stopped_once_it_cannot_be_paid(play):
    testbed, solver = begin(play, "--stall-after", "8")
    market = testbed.post(long_task(steps=400_000, segments=64, width=4, chain=1))
    lease = wait_for(testbed, market, Status.LEASED)
    testbed.wait(lambda: any(each.question == "Solve" and each.seconds > 10 for each in solver.report().activities))
    assert metrics(solver)["assay_stalled",] == 0
    trainer = trainer_of(solver)
    while "stalled" not in solver.report().faults:
        # It may have been caught between two runs.
        trainer.resume()
        time.sleep(0.2)
        trainer.suspend()
        with suppress(FleetError):
            testbed.wait(lambda: "stalled" in solver.report().faults, timeout_s=15)
        assert solver.is_doing("Solve")
    assert status(solver)["is_stalled"]
    assert metrics(solver)["assay_stalled",] == metrics(solver)["assay_fault", "stalled"] == 1

    testbed.network.skip(lease.deadline - testbed.state.now + 1)
    with suppress(psutil.NoSuchProcess):
        testbed.wait(lambda: trainer.status() == psutil.STATUS_ZOMBIE, timeout_s=60)
    wait_for(testbed, market, Status.EXPIRED)
    slashed, deposits = losses_of(testbed.state, solver.address)
    assert slashed == 0 < deposits == -testbed.net(solver)


def test_a_draining_solver_takes_no_work_and_waits_out_its_challenge_window(play):
    testbed, solver = begin(play)
    first = testbed.post(slow_task())
    with testbed.paused_in_training([solver], first):
        # It is frozen just now, which is not the same as absent.
        asked, seen = solver.run("drain"), status(solver)
        assert (asked.returncode, asked.stderr) == (0, "")
        assert (seen["is_running"], seen["is_healthy"], seen["is_draining"]) == (True, False, True)
    # An attestation moves the claim's deadline.
    testbed.wait(lambda: any(x.was_claimed and x.claim.audit.attestation for x in attempts_in(testbed, first)))
    claim, second = wait_for(testbed, first, Status.CLAIMED), testbed.post(quick_task())
    wait_for_passes(testbed, solver)
    seen = status(solver)
    assert (seen["is_draining"], seen["is_safe_to_power_off"], seen["safe_at"]) == (True, False, claim.deadline)
    assert seen["stake_at_risk"] != "0"
    assert "challenge window closes" in solver.run("status").stdout

    solver.end()
    assert "Start the node" in solver.run("status").stdout
    solver.start()
    assert_paid_once(testbed, first)
    assert solver.run("drain", "--wait").stdout == "It is safe to power off\n"
    seen = status(solver)
    assert (seen["stake_at_risk"], float(seen["earned"]) * RATE) == ("0", price(first))
    assert not attempts_in(testbed, second)
    solver.run("drain", "--cancel")
    wait_for(testbed, second, Status.CLAIMED)

    assert get(solver, "/health").json() == {"healthy": True, "faults": {}}
    assert get(solver, "/status", Host="example.org").status_code == 403
    assert metrics(solver)["assay_paid_tokens",] * RATE == price(first)
    assert solver.end() == 0
    log = solver.log.read_text()
    assert all({"time", "level", "event", "message"} <= json.loads(each).keys() for each in log.splitlines())
    keys = Keyring(solver.home)
    assert keys.unlock_worker().key.hex() not in log
    assert (keys.folder / "worker.password").read_text().strip() not in log


def test_evidence_outlives_a_tight_disk_and_results_their_keeping_period_and_then_both_go(play):
    testbed, solver = begin(play, "--collect-after", "1", "--max-disk", "1.15MB")
    # Checkpoints are served only where an audit samples.
    market = testbed.post(long_task(steps=8, segments=4, width=50_000, chain=20), keep_s=86400, audit_segments=3)
    claim = wait_for(testbed, market, Status.CLAIMED).claim
    given = {root.hex() for root in (*market.plan_builder.constants, *market.plan_builder.programs)}
    kubo = Ipfs((solver.data_dir.ipfs / "repository" / "api").read_text().strip())
    results, checkpoints = ({root.hex() for root in each} for each in (claim.result.outputs, claim.result.checkpoints))

    def held_after_a_sweep():
        (litter := solver.data_dir.store / "litter").touch()
        testbed.wait(lambda: not litter.exists())
        wait_for_passes(testbed, solver, 2)
        return {each.name for each in solver.data_dir.store.iterdir()}, set(kubo.pins())

    assert all(results | checkpoints | given <= each for each in held_after_a_sweep())
    assert solver.report().disk_bytes > 0.75 * 1.15e6
    assert_paid_once(testbed, market)
    # The solver only dials out, so it takes no place.
    (keeper,) = (each for each in testbed.members if each is not solver)
    testbed.wait(lambda: market.number in keeper.report().proofs_due, skips=True)
    assert not solver.report().proofs_due
    assert all(results <= each and not (checkpoints | given) & each for each in held_after_a_sweep())
    keeping = testbed.state.jobs[market.number].keeping
    testbed.network.skip_past(keeping.until)
    testbed.wait(lambda: testbed.state.jobs[market.number].keeping.has_ended)
    assert testbed.state.jobs[market.number].keeping.paid > 0.3 * keeping.pay
    wait_for_passes(testbed, solver)
    assert held_after_a_sweep() == (set(), set())


def test_a_verifier_on_another_back_end_passes_an_honest_solver_and_catches_one_bit(play, tmp_path):
    testbed = play.testbed
    plan_builder = llama(tmp_path / "model", 32, 1, lanes=1, rounds=1, steps=4).plan_builder
    solver = testbed.join("solve", "--backend", "cpu", "--threads", "2")
    testbed.start(solver, testbed.join("verify", "--backend", "torch"))
    market = testbed.post(plan_builder)
    testbed.finish(market)
    assert all(each.claim.audit.attestation for each in attempts_in(testbed, market))
    assert not testbed.state.disputes
    solver.end()

    def lie_in(computation):
        last = computation.steps - 1
        index = len(computation.program_at(last).body) - 1
        return Lie(last, index, lambda result: flip_bit(result, 0, 0))

    market = testbed.post(plan_builder)
    cheat = market.solver(Liar(honest(), lie_in))
    testbed.finish_dispute(cheat)
    assert next(iter(testbed.state.disputes.values())).outcome is Outcome.DEFENDER_WRONG
    assert losses_of(testbed.state, cheat.address).slashed > 0
    assert testbed.net(solver) > 0


def test_a_whistleblower_finds_a_false_claim_and_collects_the_bounty(play, tmp_path):
    testbed, network = play.testbed, play.testbed.network
    market, account = testbed.post(quick_task(), audit_rate=0), network.account(STAKE)
    network.chain.send(account, Call("Token", "approve", (network.chain.deployment.address("Vault"), 0)))
    write_private(tmp_path / "password", "päss word\n")
    save_keystore(tmp_path / "key.json", account, "päss word", LIGHT)
    keys = "--keystore", str(tmp_path / "key.json"), "--password-file", str(tmp_path / "password")
    node = testbed.add_node("whistleblow", *play.options, *keys, owner=account).start()
    cheat, seat = market.solver(liar(1, 1)), market.verifier()
    testbed.drive(cheat, lambda: any(each.was_claimed for each in attempts_in(testbed, market)) or seat.step())
    testbed.drive(cheat, lambda: network.chain.read(Call("Token", "balanceOf", (account.address,))) > STAKE)
    assert node.end(signal.SIGINT) == 0
    # Before a claim's draw, half of its bounty is burned.
    assert network.worth(account.address) == STAKE + market.terms.rate * market.plan.tasks[0].exposure // 8
    assert account.key.hex() not in node.log.read_text()
