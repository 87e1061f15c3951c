"""The two off switches: a job's guardian, and an operator's refusal list."""

from dataclasses import replace

from assay.chain.balances import tokens_of
from assay.operator.refusal_file import RefusalFile
from assay.util.amounts import TOKEN, as_amount
from assay_node import solver
from assay_protocol.chain import Call
from assay_protocol.contract_records import Status
from assay_verifier import verifier
from helpers.posted_jobs import FUNDS, Crew, check_books, flipper, neighbour, small_job


def test_a_halt_in_mid_round_with_a_dispute_open_ends_with_every_balance_right(network, user, client, tmp_path):
    guardian, job = neighbour(network, user, tmp_path / "guardian", 0), small_job(tmp_path / "job", lanes=3)
    job.write_text(f'{job.read_text()}[halting]\nguardian = "{guardian.owner.address}"\n')
    asked = []
    crew = Crew(network, tmp_path, client.submit(job, confirm=asked.extend).job)
    assert any(guardian.owner.address in each for each in asked)
    auditor, cheat, worker = crew.verifier(), crew.solver(flipper(job)), crew.solver()
    crew.run(auditor, cheat, until=lambda: bool(crew.job.latest))
    crew.run(auditor, worker, until=lambda: len(crew.job.latest) == 2)
    crew.run(auditor, cheat, until=lambda: bool(crew.state.open_disputes()))
    honest = [each for each in crew.job.latest.values() if each.solver == worker.address]
    assert [each.status for each in honest] == [Status.LEASED]
    leases = len(crew.state.attempts)

    assert "Give the guardian's --keystore" in user.refusal("job", "halt", 1, "--yes")
    status = guardian.report("job", "halt", 1, "--yes")
    assert (status["phase"], status["halted_by"]) == ("disputed", guardian.owner.address)
    crew.finish(auditor, cheat, worker)
    client.cancel(1)

    status, (paid,) = check_books(client, network, 1), [crew.state.attempts[each.id] for each in honest]
    assert (status.phase, len(crew.state.attempts), crew.job.convicted) == ("halted", leases, {cheat.address})
    assert (paid.status, worker.net) == (Status.SETTLED, paid.amounts.pay)
    assert status.money.reserved == status.money.left == 0
    spent = FUNDS * TOKEN - tokens_of(network.chain, user.owner.address)
    assert cheat.net < 0 < auditor.net
    assert spent == worker.net + auditor.net + cheat.net + network.chain.read(Call("Vault", "burned"))
    assert as_amount(spent) <= status.money.spent
    assert tokens_of(network.chain, guardian.owner.address) == 0
    assert [each["job"] for each in guardian.report("job", "list", "--guardian", guardian.owner.address)["jobs"]] == [1]


def test_a_job_with_no_guardian_cannot_be_halted(user, client, tmp_path):
    client.submit(small_job(tmp_path / "job", lanes=1, rounds=1))
    assert "names no guardian" in user.refusal("job", "halt", 1, "--yes")


def refusing(decide, listed):
    return lambda view: decide(replace(view, conditions=replace(view.conditions, refusal_list=listed())))


def test_nodes_refuse_listed_jobs_and_builders_and_finish_what_they_began(network, user, client, tmp_path):
    job, path = small_job(tmp_path / "job", lanes=1), tmp_path / "refused.txt"
    path.write_text("job 1  # unwanted\n")
    listed, crew = RefusalFile(path), Crew(network, tmp_path, client.submit(job).job)
    nodes = crew.verifier(decide=refusing(verifier.decide, listed)), crew.solver(decide=refusing(solver.decide, listed))
    other = Crew(network, tmp_path, client.submit(job, again=True).job)
    crew.run(*nodes, until=lambda: bool(other.job.latest))
    assert (crew.job.seats, crew.job.latest, list(other.job.latest)) == ({}, {}, [0])

    path.write_text(f"builder {user.owner.address}\n")
    crew.finish(*nodes)
    assert [each.status for each in crew.state.attempts.values()] == [Status.SETTLED]
    assert nodes[1].net > 0
