"""A job that pays in shares, from its quote to its holders' revenue."""

import json
from decimal import Decimal
from fractions import Fraction

import pytest

import assay
from assay.chain.balances import tokens_of
from assay.chain.transactor import Transactor
from assay.devnet.cheats import roles
from assay.market import job_terms
from assay.market.shares.royalty import Royalty
from assay.util.amounts import TOKEN, as_amount
from assay_node import solver
from assay_node.profitability import NO_VALUE
from assay_node.risk_policy import Policy
from assay_protocol.chain import Call
from helpers.posted_jobs import FUNDS, Crew, check_books, equity_job, exploring, flipper, work_of
from helpers.small_plans import long_task

KEEN = Policy(share_values={None: TOKEN})


def noting(declined):
    def decide(view):
        yield from solver.decide(view)
        declined.update(view.declined)

    return decide


def test_a_job_paid_wholly_in_shares_escrows_only_fees_and_needs_solvers_who_opt_in(network, user, client, tmp_path):
    job = equity_job(tmp_path / "job", "equity = 1\nfounder = 0.2")
    quote = client.quote(job)
    assert (quote.pay, quote.total, quote.escrow) == (0, quote.audit_fees, 2 * quote.audit_fees)
    assert (quote.shares.solvers_part, quote.audit_fees) == (0.8, quote.work)
    crew, declined = Crew(network, tmp_path, client.submit(job).job), {}
    verifier, wary = crew.verifier(), crew.solver(decide=noting(declined))
    crew.run(verifier, wary)
    assert (crew.job.active_seats, crew.job.latest, declined) == (1, {}, {crew.number: NO_VALUE})
    assert "--share-value" in client.status().reason

    cheat, keen = crew.solver(flipper(job), policy=KEEN), crew.solver(policy=KEEN)
    crew.run(verifier, cheat)
    assert crew.job.convicted == {cheat.address}
    check_books(client, network, crew.number)
    crew.finish(verifier, keen, wary)
    assert check_books(client, network, crew.number).phase == "finished"
    assert cheat.net < keen.net == wary.net == 0 < verifier.net
    earned = {each.holder: each.claimable for each in client.shares.show(crew.number).earners}
    assert earned == {user.owner.address: Decimal(quote.work) / 5, keen.address: Decimal(quote.work) * 4 / 5}
    assert client.shares.holdings(cheat.address) == []


def test_nodes_wait_until_shares_are_opened_and_a_second_submit_opens_them(network, client, tmp_path, monkeypatch):
    job = equity_job(tmp_path / "job", "equity = 0.25\nroyalty = 0.1")
    with monkeypatch.context() as cut:
        cut.setattr("assay.market.submit._steps_after_post", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            client.submit(job)
    crew = Crew(network, tmp_path, 1)
    nodes = crew.verifier(), crew.solver(policy=KEEN)
    crew.run(*nodes)
    assert (crew.job.seats, crew.job.latest) == ({}, {})
    assert "shares have not been opened" in client.status().reason

    asked = []
    assert not client.submit(job, confirm=asked.extend).is_new
    assert "a royalty of 10%" in asked[0]
    assert not client.submit(job, confirm=pytest.fail).is_new

    with pytest.raises(assay.InputError, match="would dilute"):
        client.raise_price(1, 2)
    work = client.quote(job).work
    assert client.raise_price(1, confirm=pytest.fail).money.funded == 2 * work * (1 + Decimal("0.75"))
    crew.finish(*nodes)
    assert nodes[1].net == work * TOKEN * 3 // 4
    assert check_books(client, network, 1).money.spent == work * (1 + Decimal("0.75"))


@pytest.mark.full
def test_each_holder_withdraws_its_part_of_royalties_before_and_after_a_transfer(
    network, user, client, tmp_path, monkeypatch
):
    job, out = equity_job(tmp_path / "job", "equity = 0.5\nroyalty = 0.2\nfounder = 0.1"), tmp_path / "out"
    crew = Crew(network, tmp_path, client.submit(job).job)
    verifier, worker = crew.verifier(), crew.solver(policy=KEEN)
    crew.finish(verifier, worker)
    client.download(crew.number, out)
    address, supply = crew.job.shares.address, work_of(crew, worker)
    assert address in (out / "README.md").read_text()
    assert "without paying" in (out / "README.md").read_text()
    assert worker.net == supply * TOKEN // 2

    def buy(prompt, confirm=lambda _: None):
        request = assay.Request(out, prompt, raw=True, max_tokens=2)
        changes = client.infer(request, price=7, verifiers=1, poll_s=0, confirm=confirm)
        if not (first := next(changes)).is_final:
            inference = Crew(network, tmp_path / prompt, first.purchase.job)
            inference.run(inference.verifier(), inference.solver())
        return [first, *changes][-1].purchase

    with assay.Client(account=network.account(0)) as pauper, pytest.raises(assay.InputError) as short:
        next(pauper.infer(assay.Request(out, "Question", raw=True, max_tokens=2), price=7, verifiers=1))
    asked = []
    first = buy("Question", asked.extend)
    pay = sum(each.amounts.price for each in crew.state.jobs[first.job].latest.values())
    assert first.royalty == as_amount(pay // 5) > 0
    assert any(f"a royalty of 20% of the text's price, {first.royalty} ASY at most" in each for each in asked)
    assert f"needs {(first.money.funded + first.royalty).normalize():f}" in str(short.value)
    held = tokens_of(network.chain, user.owner.address)
    assert buy("Question", pytest.fail).royalty == first.royalty
    assert tokens_of(network.chain, user.owner.address) == held

    friend = network.account(0)
    with assay.Client(account=worker.account) as as_worker:
        assert as_worker.shares.transfer(crew.number, friend.address, Decimal(supply) * Decimal("0.15")).part == 0.3

    # This purchase is cut short after its job has closed. Taking it up again asks first, and pays.
    with monkeypatch.context() as cut:
        cut.setattr(Royalty, "pay", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            buy("Answer")
    asked.clear()
    second = buy("Answer", asked.extend)
    assert "royalty" in asked[0]
    assert client.shares.show(crew.number).revenue == first.royalty + second.royalty

    for account, before, after in ((user.owner, "0.55", "0.55"), (worker.account, "0.45", "0.3"), (friend, 0, "0.15")):
        due = (Fraction(before) * Fraction(first.royalty) + Fraction(after) * Fraction(second.royalty)) * TOKEN
        held = tokens_of(network.chain, account.address)
        with assay.Client(account=account) as holder:
            assert holder.shares.withdraw(crew.number).withdrawn == as_amount(int(due))
        assert tokens_of(network.chain, account.address) - held == due > 0
    assert tokens_of(network.chain, address) == 0


def test_the_commands_claim_move_pay_and_withdraw_and_refuse_what_would_be_lost(network, user, client, tmp_path):
    crew = Crew(network, tmp_path, client.submit(equity_job(tmp_path / "job", "equity = 0.5", lanes=1)).job)
    assert user.run("shares", "list").out == "No shares\n"
    # Nobody takes the merge, so the job stays open.
    worker = crew.solver(decide=roles.once(solver.decide), policy=KEEN)
    me, friend = user.owner.address, network.account(0).address
    crew.finish(crew.verifier(), worker, until=lambda: work_of(crew, worker) > 0)
    half = Decimal(work_of(crew, worker)) / 2

    assert "Add --yes" in user.refusal("shares", "pay", 1, 8)
    assert user.report("shares", "pay", 1, 8, "--yes")["revenue"] == "8"
    (mine,) = user.report("shares", "list")["holdings"]
    assert (mine["held"], Decimal(mine["claimable"]), mine["revenue"], mine["is_final"]) == ("0", half, "4", False)
    assert "once the job has finished" in user.refusal("shares", "withdraw", 1, "--yes")
    assert Decimal(user.report("shares", "claim", 1, "--yes")["held"]) == half

    for arguments, cause in [
        (("transfer", 1, friend, half + 1), "Send fewer"),
        (("transfer", 1, friend, 0), "cannot be zero"),
        (("transfer", 1, friend, "1,5"), "not an amount"),
        (("transfer", 1, "friend", 1), "not an address"),
        (("transfer", 1, crew.job.shares.address, half), "Name an account"),
        (("withdraw", 1, "--to", network.chain.deployment.address("Vault")), "Name an account"),
        (("pay", 1, FUNDS), "is short of"),
        (("claim", 2), "no job 2"),
    ]:
        assert cause in user.refusal("shares", *arguments, "--yes")
    assert user.report("shares", "transfer", 1, friend, half, "--yes")["part"] == 0
    assert user.report("shares", "list", friend)["holdings"][0]["revenue"] == "0"

    # No holder waits for the builder to close the job.
    network.skip(crew.terms.deadline - crew.state.now + 1)
    with assay.Client(account=worker.account) as as_worker:
        assert as_worker.shares.withdraw(1).withdrawn == 4
    assert user.report("shares", "withdraw", 1, "--to", friend, "--yes") == {
        "job": 1,
        "withdrawn": "4",
        "to": friend,
        "warnings": [],
    }
    assert user.report("shares", "withdraw", 1, "--yes") == {"job": 1, "withdrawn": "0", "to": me, "warnings": []}
    shown = user.run("shares", "show", 1).out
    assert "8 ASY, with 8 ASY withdrawn" in shown
    assert worker.address in shown


def test_a_solver_opens_shares_that_their_builder_never_did(network, client, tmp_path, monkeypatch):
    monkeypatch.setattr("assay.market.submit._steps_after_post", lambda *_: [])
    crew = Crew(network, tmp_path, client.submit(equity_job(tmp_path / "job", "equity = 0.5", lanes=1)).job)
    with pytest.raises(assay.InputError, match="no shares yet"):
        client.shares.claim(1)
    monkeypatch.setattr(Policy, "objection", lambda *_: None)
    monkeypatch.setattr("assay_node.task_selection.unit_worth", lambda *_: Fraction(TOKEN))
    worker = crew.solver()
    crew.finish(crew.verifier(), worker)
    with assay.Client(account=worker.account) as as_worker:
        assert as_worker.shares.claim(1).held == Decimal(work_of(crew, worker)) / 2 > 0


@pytest.mark.parametrize(
    ("change", "is_due", "warns"),
    [
        ({}, True, False),
        ({"chain_id": 1}, False, True),
        ({"job": 2}, False, False),
        ({"job": [1]}, False, False),
        ({"royalty": 0}, True, False),
    ],
)
def test_a_folder_only_names_the_job_whose_royalty_is_due(network, client, tmp_path, change, is_due, warns):
    account, deployment, said = network.account(0), network.chain.deployment, []
    plan_builder = long_task(6, 2, 4, 1)
    terms = job_terms.terms_for(network.chain, plan_builder, plan_builder.plan(), 1, job_terms.FULL_REPLAY)
    network.chain.send(account, Call("Market", "post", (terms, 0, b"")))
    network.chain.send(account, Call("Models", "open", (1, 250, 0)))
    record = {"job": 1, "chain_id": deployment.chain_id, "market": deployment.address("Market"), "royalty": 0.9}
    (tmp_path / "assay.json").write_text(json.dumps(record | change))
    transactor = Transactor(network.chain, client.network_view.indexer, account, pytest.fail, said.append)
    royalty = Royalty.on(tmp_path, transactor)
    assert (royalty and royalty.of(1000), bool(said)) == (25 if is_due else None, warns)
    (tmp_path / "assay.json").write_text("[" * 10_000)
    with pytest.raises(assay.InputError, match="fetch the model again"):
        Royalty.on(tmp_path, transactor)
    assert Royalty.on("hub/name", transactor) is None


@pytest.mark.full
def test_the_explorer_shows_a_jobs_shares_and_who_earned_them(network, user, client, tmp_path):
    crew = Crew(network, tmp_path, client.submit(equity_job(tmp_path / "job", "equity = 0.5\nroyalty = 0.05")).job)
    worker = crew.solver(policy=KEEN)
    crew.finish(crew.verifier(), worker)
    client.shares.pay(1, 10)
    with exploring(user) as get:
        job, model = get("/api/jobs/1").json(), get("/api/jobs/1/shares").json()
        assert 'href="/jobs/1/shares"' in get("/jobs/1").text
        page = get("/jobs/1/shares").text
        assert get("/jobs/2/shares").status_code == 404
    assert job["shares"] == {"equity": 0.5, "royalty": 0.05, "founder": 0, "address": crew.job.shares.address}
    owed = [(each["holder"], each["revenue"]) for each in model["earners"]]
    assert owed == [(user.owner.address, "5"), (worker.address, "5")]
    assert "a royalty of 5%" in page
    assert page.count("50.00%") == 2
