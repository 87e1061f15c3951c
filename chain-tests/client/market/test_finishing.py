"""What a builder is told, and gets back, as its job finishes or is held up."""

from decimal import Decimal

import pytest

from assay.chain.balances import tokens_of
from assay.market.prepared_job import PreparedJob
from assay.util.amounts import TOKEN, as_amount
from assay_protocol.chain import Call
from assay_protocol.contract_records import Status
from helpers.client_totals import check_accounts
from helpers.posted_jobs import FUNDS, Crew, check_books, flipper, small_job

DAY = 24 * 3600


@pytest.fixture
def job(tmp_path):
    return small_job(tmp_path / "job", lanes=1, rounds=1)


def wallet(network, user):
    return as_amount(tokens_of(network.chain, user.owner.address))


@pytest.mark.parametrize("command", [("withdraw",), ("job", "cancel", 1, "--yes")], ids=["withdraw", "cancel"])
def test_a_job_that_closed_itself_is_finished_and_its_refund_is_taken(network, user, client, tmp_path, command):
    job = small_job(tmp_path / "job", lanes=1, rounds=1, keep_days=30)
    quote, crew = client.quote(job), Crew(network, tmp_path, client.submit(job).job)
    crew.finish(crew.verifier(), crew.solver(), until=lambda: crew.job.is_finished)
    status = check_books(client, network, 1)
    assert (crew.job.closed, status.phase, status.money.refunded) == (True, "finished", quote.escrow - quote.total)
    assert "`assay withdraw`" in status.reason

    assert Decimal(user.report(*command)["withdrawn"]) == status.money.refunded
    assert (wallet(network, user), client.status().reason) == (FUNDS - quote.total, "Every task has settled")

    # No node keeps the model, so the pay for that comes back at the end.
    network.skip(crew.terms.deadline - crew.state.now + 31 * DAY)
    assert [each.phase for each in client.jobs()] == ["finished"]
    assert "`assay job cancel 1`" in client.status().reason
    done = client.cancel(1)
    assert (done.withdrawn, done.reserved) == (quote.keeping, 0)
    assert check_books(client, network, 1).money.spent == FUNDS - wallet(network, user)


def test_a_late_draw_and_an_audit_with_no_seat_are_explained(network, client, job, tmp_path):
    crew = Crew(network, tmp_path, client.submit(job).job)
    verifier, worker = crew.verifier(), crew.solver()
    crew.run(verifier, worker, until=crew.has_claim(0))
    assert "beacon" not in client.status().reason
    network.skip(900)
    assert "The audit of task 0 waits for a node to draw it from round" in client.status().reason

    crew.run(worker)
    network.skip(crew.terms.audit_time_s + 60)
    assert f"{verifier.address} missed its audit of task 0" in client.status().reason
    crew.run(worker)
    assert "The audit of task 0 waits for a verifier" in client.status().reason
    crew.finish(crew.verifier(), worker)
    assert check_books(client, network, 1).phase == "finished"
    check_accounts(client.network_view.indexer, verifier, worker)


def test_a_pause_after_a_conviction_is_explained(network, client, job, tmp_path, monkeypatch):
    terms = PreparedJob.terms
    monkeypatch.setattr(PreparedJob, "terms", lambda *given: terms(*given)._replace(redo_tasks=2))
    crew = Crew(network, tmp_path, client.submit(job).job)
    verifier, cheat, worker = crew.verifier(), crew.solver(flipper(job)), crew.solver()
    crew.run(verifier, cheat, until=lambda: bool(crew.job.convicted))
    crew.run(worker, until=lambda: crew.job.latest[0].stands)
    assert "After a conviction, nothing settles until" in check_books(client, network, 1).reason
    crew.finish(verifier, worker)
    assert "conviction" not in check_books(client, network, 1).reason
    check_accounts(client.network_view.indexer, verifier, cheat, worker)


def test_the_books_follow_a_drop_and_one_report_disputes_nothing(network, client, job, tmp_path):
    crew = Crew(network, tmp_path, client.submit(job).job)
    seats = [crew.verifier(stake=part * 400_000 * TOKEN) for part in (2, 3, 4)]
    crew.run(*seats)
    crew.run(first := crew.solver(), until=crew.has_claim(0))
    dropped = crew.job.latest[0]

    def report(seat):
        seat.send(Call("Availability", "report", (dropped.id.packed, seat.address)))
        return check_books(client, network, 1)

    status = report(seats[2])
    assert (status.phase != "disputed", "1 of its verifiers cannot fetch" in status.reason) == (True, True)
    assert report(seats[0]).money.spent == as_amount(dropped.amounts.pay)
    assert crew.job.latest[0].status is Status.DROPPED

    crew.finish(*seats, second := crew.solver())
    status = check_books(client, network, 1)
    # Neither the dropped claim nor its rerun pays an audit fee.
    spent = client.quote(job).total - as_amount(dropped.amounts.audit_fee)
    assert (status.phase, status.money.spent) == ("finished", spent)
    check_accounts(client.network_view.indexer, *seats, first, second)


def test_a_cheat_is_not_counted_as_paid_for_its_forfeited_work(network, client, job, tmp_path):
    crew = Crew(network, tmp_path, client.submit(job).job)
    crew.run(verifier := crew.verifier())
    crew.run(cheat := crew.solver(flipper(job)), until=crew.has_claim(1))
    forfeited = crew.job.latest[1].id
    crew.run(verifier, cheat, until=lambda: bool(crew.job.convicted))
    crew.finish(verifier, worker := crew.solver())
    assert crew.state.attempts[forfeited].status is Status.CONVICTED
    assert check_books(client, network, 1).phase == "finished"
    assert client.network_view.indexer.accounting.accounts[cheat.address].solving == 0
    check_accounts(client.network_view.indexer, verifier, cheat, worker)
