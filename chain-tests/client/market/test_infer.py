"""Buying a generation, from nodes that know nothing of inference."""

import json
import subprocess
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest
import requests

import assay
from assay.chain.balances import tokens_of
from assay.devnet.cheats import roles
from assay.devnet.cheats.machines import Liar, Lie, flip_bit
from assay.market import buy_inference, job_terms
from assay.util.amounts import TOKEN
from assay_node import solver
from assay_node.processes import supervised
from assay_protocol.claims import ClaimId, Result
from assay_protocol.contract_records import (
    NOBODY,
    Attempt,
    Audit,
    AuditStage,
    Claim,
    Collateral,
    Edge,
    Job,
    Outcome,
    Status,
)
from assay_protocol.snapshot import Snapshot
from helpers.doc_examples import documented
from helpers.in_process_market import honest
from helpers.posted_jobs import FUNDS, Crew, check_books
from helpers.tiny_jobs import command
from helpers.tiny_writers import stock_tokens, write_writer
from helpers.waiting import wait_until

PROMPT = "The name of a class"
PATIENCE_S = 300


@pytest.fixture
def asked(tmp_path):
    """A request whose text ends at its third token of seven, and that text's tokens by stock `generate`."""
    folder, module, tokenizer = write_writer(tmp_path)
    stock = stock_tokens(module, tokenizer.encode(PROMPT), 3)
    assert len(set(stock)) == 3
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": stock[-1]}))
    return assay.Request(folder, PROMPT, raw=True, max_tokens=7), stock, tokenizer.decode(stock[:-1])


def buy(network, client, tmp_path, request, **options):
    changes = client.infer(request, price=1, verifiers=1, poll_s=0, **options)
    return changes, Crew(network, tmp_path, next(changes).purchase.job)


def taking(*tasks):
    return roles.taking(solver.decide, lambda _, task: task.index in tasks)


def wrong_token(bit):
    """A machine that flips a bit of the first token that each task after the prompt's writes."""

    def lie_in(computation):
        program, _ = computation.stages[-1]
        update = program.body[program.results[0][0].operands[0].index]
        return Lie(1, update.operands[1].index, lambda token: flip_bit(token, 0, bit)) if program.state else None

    return Liar(honest(), lie_in)


def test_a_wrong_token_is_convicted_and_the_buyer_ends_with_the_right_text(network, user, client, tmp_path, asked):
    request, stock, text = asked
    changes, crew = buy(network, client, tmp_path, request)
    verifier, cheat, worker = crew.verifier(), crew.solver(wrong_token(0), taking(1)), crew.solver(decide=taking(0))
    crew.run(verifier, worker)
    first = next(changes)
    assert (first.tokens, first.purchase.assurance) == (stock[:1], "audited")

    crew.finish(worker, cheat, until=crew.has_claim(1))
    false = next(changes)
    assert (false.tokens[:2], false.purchase.assurance) == ([stock[0], stock[1] ^ 1], "claimed")

    crew.run(verifier, cheat)
    told = next(changes)
    assert (told.tokens, told.purchase.convictions) == (stock[:1], 1)
    assert told.withdrawn == false.added != ""
    (dispute,) = crew.state.disputes.values()
    assert (dispute.claim.task, dispute.outcome) == (1, Outcome.DEFENDER_WRONG)

    # The end of the text is not enough to close the job, as nobody has checked it yet.
    heir = crew.solver(decide=taking(1), account=worker.account)
    crew.run(heir)
    unsure = next(changes)
    assert (unsure.text, unsure.stop, unsure.is_final, crew.job.closed) == (text, "end", False, False)

    crew.run(verifier)
    (last,) = changes
    assert (last.tokens, last.text, last.is_final, last.purchase.unaudited_tasks) == (stock, text, True, 0)
    assert crew.job.closed
    assert 2 not in crew.job.latest
    money = check_books(client, network, crew.number).money
    assert tokens_of(network.chain, user.owner.address) == (FUNDS - money.spent - money.reserved) * TOKEN
    crew.finish(verifier, heir)
    assert cheat.net < 0 < worker.net


@pytest.mark.full
def test_solvers_cannot_run_far_past_the_end_however_late_the_audits_are(network, client, tmp_path, monkeypatch):
    folder, module, tokenizer = write_writer(tmp_path, tie_word_embeddings=False)
    stock = stock_tokens(module, tokenizer.encode(PROMPT), 31)
    stock = next(stock[: index + 1] for index in range(15, 31) if stock[index] not in stock[:index])
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": stock[-1]}))
    changes, crew = buy(network, client, tmp_path, assay.Request(folder, PROMPT, raw=True, max_tokens=50))
    verifier, worker = crew.verifier(), crew.solver()
    crew.run(verifier)
    crew.run(worker)
    assert (len(crew.job.latest), next(changes).tokens) == (4, stock[:15])

    monkeypatch.setattr(
        buy_inference, "time", SimpleNamespace(monotonic=time.monotonic, sleep=lambda _: crew.run(worker))
    )
    assert next(each for each in changes if each.stop).tokens == stock
    crew.run(worker, verifier)
    assert list(changes)[-1].is_final
    assert (len(crew.job.latest), crew.terms.tasks, list(crew.job.bindings)) == (5, 6, [1])


@pytest.mark.full
def test_stages_go_to_different_solvers_and_a_second_request_pays_nothing(network, user, client, tmp_path, asked):
    request, stock, _ = asked
    request = replace(request, stages=2, max_tokens=3)
    given_up, crew = buy(network, client, tmp_path, request)
    given_up.close()
    changes, again = buy(network, client, tmp_path / "again", request, until="settled")
    assert again.number == crew.number

    nodes = crew.verifier(), crew.solver(decide=taking(0, 2, 4)), crew.solver(decide=taking(1, 3, 5))
    crew.run(*nodes)
    audited = next(changes)
    assert (audited.tokens, audited.is_final, crew.job.closed) == (stock, False, False)
    assert "Every task is done" in user.run("job", "watch").out
    crew.finish(*nodes)
    (last,) = changes
    assert (last.purchase.assurance, last.purchase.challengeable_until) == ("settled", None)

    held = tokens_of(network.chain, user.owner.address)
    (repeat,) = client.infer(request, confirm=pytest.fail)
    assert (repeat.tokens, repeat.purchase.job) == (stock, crew.number)
    assert tokens_of(network.chain, user.owner.address) == held


@pytest.mark.full
@pytest.mark.parametrize("fault", ["out of range", "withheld"])
def test_tokens_that_cannot_be_read_are_not_shown(network, client, tmp_path, asked, monkeypatch, fault):
    monkeypatch.setattr(buy_inference, "_QUIET_S", 0)
    request, stock, _ = asked
    changes, crew = buy(network, client, tmp_path, request)
    monkeypatch.setattr(client.network_view.ipfs_session.ipfs, "_patience_s", 0.5)
    verifier, worker = crew.verifier(), crew.solver(decide=taking(0))
    options = (honest(), roles.withholding(taking(1))) if fault == "withheld" else (wrong_token(31), taking(1))
    crew.run(verifier, worker)
    crew.finish(crew.solver(*options), until=crew.has_claim(1))
    _, waiting = next(changes), next(changes)
    assert waiting.tokens == stock[:1]
    assert "task 1 cannot be read" in waiting.purchase.delay

    client.cancel(crew.number)
    with pytest.raises(assay.AssayError, match="has ended, and its claims do not hold the whole text"):
        list(changes)
    assert buy(network, client, tmp_path, request)[1].number == crew.number + 1


@pytest.mark.full
def test_text_that_falls_after_the_job_has_closed_is_bought_anew(network, client, tmp_path, asked):
    request, stock, _ = asked
    request = replace(request, max_tokens=2)
    changes, crew = buy(network, client, tmp_path, request, until="claimed")
    verifier, cheat = crew.verifier(), crew.solver(wrong_token(0))
    crew.run(verifier)
    crew.run(cheat)
    (hasty,) = changes
    assert (hasty.tokens, hasty.purchase.unaudited_tasks) == ([stock[0], stock[1] ^ 1], 2)
    crew.run(verifier, cheat)
    assert crew.job.latest[1].status is Status.CONVICTED

    changes, second = buy(network, client, tmp_path, request)
    second.run(second.verifier(), second.solver())
    assert (second.number, list(changes)[-1].tokens) == (crew.number + 1, stock[:2])


@pytest.fixture
def unaudited(monkeypatch):
    """While it is in force, jobs are posted on terms under which no audit is ever drawn."""
    with monkeypatch.context() as patches:
        terms_for = job_terms.terms_for
        patches.setattr(job_terms, "terms_for", lambda *given: terms_for(*given)._replace(audit_rate=0))
        yield patches


def test_text_that_nobody_vouched_for_is_an_error_and_is_bought_anew(network, client, tmp_path, asked, unaudited):
    request, stock, _ = asked
    request = replace(request, max_tokens=2)
    changes, crew = buy(network, client, tmp_path, request)
    crew.run(crew.verifier(), crew.solver(wrong_token(0)))
    assert crew.job.latest[1].stands
    with pytest.raises(assay.AssayError, match="no verifier has vouched for 2 of the tasks"):
        next(changes)
    assert crew.job.closed

    # Only a buyer who asks for less gets that text.
    (hasty,) = client.infer(request, until="claimed", confirm=pytest.fail)
    assert hasty.tokens == [stock[0], stock[1] ^ 1]
    assert "No verifier has vouched for 2" in hasty.warnings[-1]

    unaudited.undo()
    changes, second = buy(network, client, tmp_path / "second", request)
    second.run(second.verifier(), second.solver())
    last = list(changes)[-1]
    assert (second.number, last.tokens, last.purchase.unaudited_tasks) == (crew.number + 1, stock[:2], 0)


@pytest.mark.full
def test_the_command_fails_and_prints_no_text_that_nobody_vouched_for(
    network, user, client, tmp_path, asked, unaudited
):
    request, _, _ = asked
    changes, crew = buy(network, client, tmp_path, request)
    changes.close()
    crew.run(crew.verifier(), crew.solver(decide=taking(0)))
    done = user.run("infer", request.model, PROMPT, "--raw", "--max-tokens", 7, "--verifiers", 1, "--yes")
    assert (done.status, done.out, crew.job.closed) == (1, "", True)
    assert "no verifier has vouched for 1 of the tasks" in done.err


def served(network, user, client, tmp_path, arguments, decide=solver.decide):
    """Runs the command while a crew does its job. Returns the crew, and what the command wrote."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with supervised(command(*arguments, "--yes"), env=user.environment, **pipes) as process:
        wait_until(lambda: client.jobs() or process.poll() is not None, PATIENCE_S, interval_s=0.2)
        jobs = client.jobs()
        assert jobs, process.stderr.read()
        crew = Crew(network, tmp_path, jobs[0].job)
        crew.run(crew.verifier(), crew.solver(decide=decide))
        out, err = (each.decode() for each in process.communicate(timeout=PATIENCE_S))
    assert process.returncode == 0, err
    return crew, out, err


@pytest.mark.full
@documented("infer")
def test_the_manuals_commands_give_the_models_text(command, network, user, client, tmp_path, monkeypatch):
    """A tiny model stands in for each, a hub's too."""
    monkeypatch.chdir(tmp_path)
    folder, module, tokenizer = write_writer(tmp_path)
    _, name, prompt, *options = command
    arguments = "infer", name if name == folder.name else folder, prompt, *options, "--max-tokens", 4
    if "--local" in options:
        report = user.report(*arguments)
        assert not client.jobs()
    else:
        report = json.loads(served(network, user, client, tmp_path, (*arguments, "--verifiers", 1, "--json"))[1])
        assert (report["purchase"]["job"], report["purchase"]["unaudited_tasks"]) == (1, 0)
        assert report["tokens"] == user.report(*arguments, "--local")["tokens"]
    asked = tokenizer.apply_chat_template(
        [{"role": "user", "content": prompt}], add_generation_prompt=True, tokenize=False
    )
    likeliest = stock_tokens(module, tokenizer.encode(asked, add_special_tokens=False), 4)
    assert (report["tokens"] == likeliest) == ("--temperature" not in options)
    assert report["text"] == tokenizer.decode(report["tokens"])


@pytest.mark.full
def test_the_command_buys_text_and_the_other_commands_show_its_job(network, user, client, tmp_path, asked):
    request, _, text = asked
    arguments = "infer", request.model, PROMPT, "--raw", "--max-tokens", 7, "--verifiers", 1
    assert "Add --yes" in user.refusal(*arguments)
    assert user.run(*arguments, "--token-price", "1e-9", typed="n\n").status == 1
    assert "PUBLIC" in user.history[-1].err
    assert "gas would cost some nodes more than they earn" in user.history[-1].err
    assert not client.jobs()

    crew, out, err = served(network, user, client, tmp_path, arguments, taking(0, 1))
    assert out.removesuffix("\n") == text.removesuffix("\n"), err
    assert f"Job {crew.number} is closed" in err

    assert [(each["job"], each["done"]) for each in user.report("job", "list")["jobs"]] == [(crew.number, 2)]
    assert user.report("job", "watch", "--once")["phase"] == "cancelled"
    assert "does not say what it makes" in user.run("job", "download", "--out", tmp_path / "out").err
    with supervised(command("explorer", "--port", "0"), env=user.environment, stdout=subprocess.PIPE) as explorer:
        url = explorer.stdout.readline().decode().strip()
        for path in ("/jobs/1", "/jobs/1/tasks/1", "/api/jobs/1", "/"):
            assert requests.get(url + path, timeout=PATIENCE_S).status_code == 200


@pytest.mark.parametrize(("rerun", "follows"), [(b"same", True), (b"other", False), (None, False)])
def test_text_that_was_built_on_a_dropped_claim_counts_only_if_the_rerun_agrees_and_is_not_yet_sure(rerun, follows):
    def attempt(task, output, status=Status.CLAIMED, edges=()):
        made = Attempt(ClaimId(1, task, 1), NOBODY, None, edges, 0, status)
        made.claim = Claim(0, Result((), (output,)), "", Audit(AuditStage.CLOSED, attestation=1))
        return made

    dropped, job = attempt(0, b"same", Status.DROPPED), Job(1, NOBODY, None, 0, "")
    child = attempt(1, b"text", edges=[Edge(dropped.id, optional=False, tolerant=False)])
    indexer = SimpleNamespace(state=Snapshot(None, {1: job}, {dropped.id: dropped}))
    assert buy_inference._follows(indexer.state, {0: attempt(0, rerun)} if rerun else {}, child) == follows
    assert buy_inference._assurance_of(indexer, child) == "claimed"
    dropped.status = Status.CONVICTED
    assert buy_inference._assurance_of(indexer, child) == "claimed"
    dropped.status = Status.RELEASED
    assert buy_inference._assurance_of(indexer, child) == "audited"
    job.collaterals[NOBODY] = Collateral(is_convicted=True)
    assert buy_inference._assurance_of(indexer, child) == "claimed"
