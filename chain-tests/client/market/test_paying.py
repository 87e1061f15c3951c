"""Quotes, posts, raises and refunds."""

import signal
import subprocess
from decimal import Decimal

import pytest

import assay
from assay.bench.faults.rpc_proxy import RpcProxy
from assay.chain.balances import tokens_of
from assay.market.ipfs_cache import fetch_plan
from assay.util.amounts import TOKEN, as_amount
from assay_node import solver
from assay_node.processes import supervised
from assay_node.risk_policy import Policy
from assay_protocol.chain import Call
from assay_protocol.contract_records import AuditStage
from assay_protocol.errors import ChainError
from assay_protocol.ipfs import Ipfs
from helpers.posted_jobs import FUNDS, Crew, check_books, flipper, small_job
from helpers.tiny_jobs import command
from helpers.waiting import wait_until


def wallet(network, user):
    return as_amount(tokens_of(network.chain, user.owner.address))


def job_count(network):
    return network.chain.read(Call("Market", "jobCount"))


def vanishing(view):
    return (call for call in solver.decide(view) if call.function == "lease")


def test_nothing_is_paid_or_published_before_the_builder_agrees_and_then_only_once(network, user, tmp_path):
    job, pins = small_job(tmp_path / "job"), Ipfs(network.ipfs_address).pins(is_own=False)
    assert "Add --yes" in user.refusal("job", "submit", job)
    refused = user.run("job", "submit", job, typed="n\n")
    assert refused.status == 1
    assert all(words in refused.err for words in ("make the data PUBLIC", "ASY in escrow", "[[Answer 0<|end|>]]"))
    assert "is short of" in user.refusal("job", "submit", small_job(tmp_path / "dear", price=1000), "--yes")
    (tmp_path / "dear" / "rows.jsonl").write_text('{"text": "a"}\n{"text"')
    assert "rows.jsonl, line 2" in user.refusal("job", "submit", tmp_path / "dear" / "job.toml", "--yes")
    assert network.chain.rpc.nonce(user.owner.address, "pending") == 0
    assert Ipfs(network.ipfs_address).pins(is_own=False) == pins

    assert user.run("job", "submit", job, typed="y\n").status == 0
    again, quote = user.report("job", "submit", job, "--yes"), user.report("job", "quote", job)
    assert (again["job"], again["is_new"], again["escrow"]) == (1, False, quote["escrow"])
    assert again["data_root"] == user.report("job", "check", job)["data_root"]
    assert wallet(network, user) == FUNDS - Decimal(quote["escrow"])
    assert user.report("job", "submit", job, "--again", "--yes")["job"] == 2
    assert [each["job"] for each in user.report("job", "list")["jobs"]] == [2, 1]
    assert "no job 3" in user.refusal("job", "watch", "3")


@pytest.mark.full
def test_a_submit_that_is_killed_at_each_transaction_pays_once(network, user, tmp_path):
    job = small_job(tmp_path / "job")
    with RpcProxy(network.rpc_url) as proxy:
        for _ in ("announce", "approve", "post"):
            proxy.holds_transactions = True
            arguments = command("job", "submit", job, "--yes", "--rpc-url", proxy.url)
            with supervised(arguments, env=user.environment, stderr=subprocess.DEVNULL) as process:
                wait_until(lambda: proxy.held or process.poll() is not None, timeout_s=600, interval_s=0.02)
                assert proxy.held
                process.send_signal(signal.SIGKILL)
            proxy.release()
    posted = user.report("job", "submit", job, "--yes")
    assert (job_count(network), posted["is_new"], wallet(network, user)) == (
        1,
        False,
        FUNDS - Decimal(posted["escrow"]),
    )


@pytest.mark.full
def test_a_post_that_surfaces_after_the_rerun_has_looked_is_not_doubled(network, user, tmp_path, monkeypatch):
    job = small_job(tmp_path / "job")
    user.report("job", "submit", job, "--yes")
    user.report("job", "cancel", "1", "--yes")
    network.chain.send(user.owner, Call("Token", "approve", (network.chain.deployment.address("Vault"), 2**256 - 1)))
    with RpcProxy(network.rpc_url) as proxy, assay.Client(proxy.url) as client:
        proxy.holds_transactions = True
        with monkeypatch.context() as patch:
            patch.setattr("assay_protocol.blocking_sender.PATIENCE_S", 0.5)
            with pytest.raises(ChainError, match="not confirmed"):
                client.submit(job, again=True)
        network.skip(60)
        proxy.before = lambda request: proxy.release() if request["method"] == "eth_estimateGas" else None
        posted = client.submit(job, again=True)
    assert (posted.job, job_count(network), wallet(network, user)) == (2, 2, FUNDS - posted.escrow)


def test_a_job_that_nobody_takes_says_why_and_is_refunded_at_its_deadline(network, user, client, tmp_path):
    number = client.submit(small_job(tmp_path / "job")).job
    assert "waits for verifiers: it has 0, and needs 1. A seat takes a stake of" in client.status().reason
    crew = Crew(network, tmp_path, number)
    crew.run(verifier := crew.verifier())
    assert "no solver has taken it. It takes a stake of" in check_books(client, network, number).reason
    crew.solver()
    with assay.Client(token_price="1e-9") as poor:
        assert "Gas would cost more than it pays" in poor.status().reason

    network.skip(crew.terms.deadline - crew.state.now + 1)
    assert client.status().phase == "expired"
    crew.run(verifier)
    status = check_books(client, network, number)
    assert (status.phase, status.money.refunded) == ("expired", status.money.funded)
    assert user.run("job", "watch").status == 1
    assert "has no model, with 0 of 6 tasks done. Its deadline passed" in user.run("job", "download").err
    assert client.cancel(number).withdrawn == status.money.funded
    assert (wallet(network, user), client.cancel(number).withdrawn) == (FUNDS, 0)


@pytest.mark.full
def test_a_solver_that_vanishes_is_replaced_or_its_lease_refunded(network, user, client, tmp_path):
    crew = Crew(network, tmp_path, client.submit(small_job(tmp_path / "job")).job)
    verifier, ghost = crew.verifier(), crew.solver(decide=vanishing)
    crew.run(verifier, ghost)
    assert check_books(client, network, 1).phase == "training"
    network.skip(crew.job.latest[0].deadline - crew.state.now + 1)
    assert f"{ghost.address} missed its lease on task 0" in client.status().reason
    assert client.cancel(1).reserved == 0
    assert (check_books(client, network, 1).phase, wallet(network, user)) == ("cancelled", FUNDS)

    quote, crew = client.quote(job := small_job(tmp_path / "job")), Crew(network, tmp_path, client.submit(job).job)
    crew.run(verifier, ghost)
    crew.finish(verifier, crew.solver())
    status = check_books(client, network, 2)
    assert (status.phase, status.money.spent, status.money.reserved) == ("finished", quote.total, 0)
    client.cancel(2)
    assert wallet(network, user) == FUNDS - quote.total
    assert (client.submit(job).job, job_count(network)) == (2, 2)


@pytest.mark.full
def test_a_raise_gets_work_taken_and_pays_each_task_at_the_price_of_its_lease(network, user, client, tmp_path):
    crew = Crew(network, tmp_path, client.submit(small_job(tmp_path / "job")).job)
    verifier, cheap, choosy = crew.verifier(), crew.solver(), crew.solver(policy=Policy(least_rate=3 * TOKEN))
    crew.run(verifier, cheap, until=crew.has_claim(0))
    crew.run(verifier, choosy)
    network.skip(400)
    assert "assay job raise 1 --price" in client.status().reason
    assert "never falls" in user.refusal("job", "raise", "1", "--price", "0.5", "--yes")
    assert "--yes" in user.refusal("job", "raise", "1", "--price", "3")
    raised = [user.report("job", "raise", "1", "--price", "3", "--yes") for _ in range(2)]
    assert raised[0]["money"] == raised[1]["money"]

    crew.finish(verifier, choosy)
    plan, status = fetch_plan(crew.new_store(), crew.job), client.status()
    first = plan.tasks[0].work
    assert (cheap.net, choosy.net) == (first * TOKEN, 3 * (plan.work - first) * TOKEN)
    assert as_amount(verifier.net + cheap.net + choosy.net) == check_books(client, network, 1).money.spent
    assert (status.phase, status.price) == ("finished", 3)
    assert "no work left" in user.refusal("job", "raise", "1", "--price", "4", "--yes")
    with assay.Client(account=cheap.account) as stranger, pytest.raises(assay.InputError, match="this key is"):
        stranger.cancel(1)

    quote = client.quote(small_job(tmp_path / "job"))
    assert (quote.suggested_price, quote.recent_leases) == (3, 6)
    assert any("under that of recent leases" in each for each in quote.warnings)


@pytest.mark.full
def test_a_raise_that_solvers_would_leave_the_job_for_is_refused(network, client, tmp_path):
    crew = Crew(network, tmp_path, client.submit(job := small_job(tmp_path / "job", price=0.01)).job)
    crew.run(verifier := crew.verifier(), crew.solver(flipper(job)), until=lambda: bool(crew.job.convicted))
    with pytest.raises(assay.InputError, match="solvers would leave it"):
        client.raise_price(1, 1)
    client.raise_price(1, 0.1)
    crew.finish(verifier, crew.solver())
    assert crew.job.is_finished


def test_a_verifier_who_cannot_back_a_raised_claim_loses_nothing(network, client, tmp_path):
    crew = Crew(network, tmp_path, client.submit(small_job(tmp_path / "job", lanes=1, rounds=1, price=0.01)).job)
    crew.run(verifier := crew.verifier(stake=200 * TOKEN))
    client.raise_price(1, 10, confirm=(told := []).extend)
    assert "RISK stalling" in told[0]
    crew.finish(verifier, worker := crew.solver(), until=lambda: not crew.job.seats[verifier.address].is_active)
    audit = crew.job.latest[0].claim.audit
    assert (audit.stage is not AuditStage.ATTESTED, audit.attestation, verifier.net) == (True, 0, 0)
    crew.run(verifier, worker)
    assert crew.job.active_seats == 0
    assert "The audit of task 0 waits for a verifier" in client.status().reason


def test_a_quote_warns_when_gas_exceeds_pay_and_suggests_a_price_that_does_not(user, tmp_path):
    job = small_job(tmp_path / "job", price=1e-9)
    quote = user.report("job", "quote", job, "--token-price", "0.01")
    assert "Gas would exceed a task's pay" in quote["warnings"][0]
    assert Decimal(quote["total"]) == 2 * quote["work"] * Decimal("1e-9") < Decimal(quote["escrow"])
    assert (quote["task_audit_chance"], quote["step_audit_chance"], quote["tasks"]) == (1, 1, 6)
    assert Decimal(quote["stake"]) > 32 * Decimal(quote["pay"]) / quote["tasks"]
    job = small_job(tmp_path / "job", price=quote["suggested_price"])
    assert user.report("job", "quote", job, "--token-price", "0.01")["warnings"] == []

    del user.variables["ETH_RPC_URL"], user.variables["ASSAY_DEPLOYMENT"]
    offline = user.run("job", "quote", job)
    assert all(words in offline.out for words in ("Total", "Audit odds", "Stake", "Traffic", "Memory", "times that of"))
    assert "no network is named" in user.refusal("job", "submit", job, "--yes")


@pytest.mark.full
def test_the_quoted_gas_covers_all_that_a_builder_sends(network, user, client, tmp_path):
    first, quote = network.chain.block().number + 1, client.quote(job := small_job(tmp_path / "job"))
    client.cancel(client.submit(job).job)
    blocks = (network.chain.request("eth_getBlockByNumber", hex(n), False) for n in range(first, first + 5))
    assert quote.gas / 2 < sum(int(each["gasUsed"], 16) for each in blocks) <= quote.gas
    assert network.chain.rpc.nonce(user.owner.address, "latest") == 5
