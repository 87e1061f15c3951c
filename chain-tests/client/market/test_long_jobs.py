"""A job of millions of tasks is watched, explored, raised and cancelled as quickly as a short one."""

from assay.explorer.views import Views, Window
from assay_node.risk_policy import Policy
from assay_protocol.plan_rule import Computed
from helpers.posted_jobs import Crew, check_books, small_job

ROUNDS = 10**6


def test_nothing_goes_through_all_the_tasks_of_a_long_plan(network, user, client, tmp_path, monkeypatch):
    job = small_job(tmp_path / "job", lanes=1, rounds=ROUNDS, price=1e-6)
    crew = Crew(network, tmp_path, client.submit(job).job)
    nodes = crew.verifier(), crew.solver(policy=Policy(skips_leases=True))
    crew.run(*nodes, until=crew.has_claim(7))
    walk = Computed.__iter__
    monkeypatch.setattr(Computed, "__iter__", lambda self: walk(self) if len(self) < 1000 else 1 / 0)

    status = check_books(client, network, 1)
    assert (status.phase, status.done, status.tasks) == ("training", 8, 2 * ROUNDS)
    assert [each.round for each in status.losses] == [1, 2, 3, 4]
    assert "8 of 2,000,000 done" in user.run("job", "watch", "--once").out
    last = Views(client.network_view).tasks(1, Window(2 * ROUNDS - 2, 50)).items
    assert [(each.label, each.state) for each in last] == [
        (f"round {ROUNDS}, lane 1", "open"),
        (f"round {ROUNDS}, merge", "open"),
    ]
    asked = []
    client.raise_price(1, "2e-6", confirm=asked.extend)
    assert any("the 1,999,992 tasks that nobody has taken" in each for each in asked)
    assert client.cancel(1, confirm=asked.extend).reserved > 0
    assert any("and so is each lane's next task" in each for each in asked)
    check_books(client, network, 1)
