"""Runs the commands of the pages that are not guides, as they are written, but for their placeholders."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

from assay.chain.running_devnet import give_coins
from assay.util.amounts import TOKEN
from assay_protocol.chain import Call
from helpers.command_line import User
from helpers.paths import ROOT
from helpers.posted_jobs import Crew, equity_job, neighbour, small_job

DOCS = ROOT / "docs"


def blocks(page, language="sh"):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def typed(user, line, **given):
    words = [given.get(each, each) for each in shlex.split(line, comments=True)[1:]]
    done = user.run(*words, "--json")
    if "Add --yes" in done.err:
        done = user.run(*words, "--json", "--yes")
    assert done.status == 0, done.err
    return json.loads(done.out)


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_keys(network, user, tmp_path):
    first, _, apart, replacing = (each.splitlines() for each in blocks("keys.md"))
    shared = {name: value for name, value in user.variables.items() if name != "ASSAY_HOME"}
    owner, trainer = (User(tmp_path / name, **shared) for name in ("owner", "trainer"))
    address = typed(owner, first[0])["owner"]
    give_coins(network.chain, address, 10 * TOKEN)
    network.chain.send(network.treasury, Call("Token", "transfer", (address, 20_000 * TOKEN)))
    typed(owner, first[1])

    old = typed(trainer, apart[0], OWNER=address)["worker"]
    for line in apart[1:]:
        typed(owner, line, WORKER=old)
    assert old in typed(owner, replacing[0])["workers"]
    typed(owner, replacing[1], OLD=old)
    new = typed(User(tmp_path / "rebuilt", **shared), replacing[2], OWNER=address)["worker"]
    typed(owner, replacing[3], NEW=new)
    shown = typed(owner, replacing[0])
    assert (shown["free"], new in shown["workers"], old in shown["workers"]) == ("20000", True, False)


def test_backing(network, user, tmp_path):
    offer, accept, withdraw, end = blocks("backing.md")[0].splitlines()
    operator = neighbour(network, user, tmp_path / "operator", 0)
    deal = typed(user, offer, OPERATOR=operator.owner.address)["deal"]
    typed(operator, accept, DEAL=deal)
    assert user.report("backing", "show", deal)["free"] == "5000"
    typed(operator, withdraw)
    assert typed(user, end, DEAL=deal)["phase"] == "ended"


def test_a_bonus(network, user, client, tmp_path):
    create, name, claim, reclaim = blocks("backing.md")[1].splitlines()
    funder = neighbour(network, user, tmp_path / "funder", 100_000)
    typed(funder, create)
    number = client.submit(small_job(tmp_path / "job", lanes=1, rounds=1)).job
    assert typed(funder, name, **{"42": number})["grants"]
    client.cancel(number)
    assert typed(user, claim)["paid"] == "0"
    network.skip(181 * 24 * 3600)
    typed(funder, reclaim)
    assert funder.report("bonus", "show", 1)["free"] == "0"


def test_a_campaign(network, user, tmp_path, monkeypatch):
    start, pledge, launch, collect = blocks("shares.md")[1].splitlines()
    monkeypatch.chdir(equity_job(tmp_path / "job", "founder = 0.2", lanes=1).parent)
    goal, backer = typed(user, start)["goal"], neighbour(network, user, tmp_path / "backer")
    typed(backer, pledge)
    if float(goal) > 500:
        user.report("crowd", "pledge", 1, goal, "--yes")
    crew = Crew(network, tmp_path, typed(backer, launch)["job"])
    crew.finish(crew.verifier(), crew.solver())
    assert float(typed(backer, collect)["shares"]) > 0


def test_a_deployment(network, user):
    Path("deployment.json").unlink()
    shutil.copy(user.keyring.owner_file, "deployer.json")
    typed(user, blocks("networks.md")[1], URL=network.rpc_url)
    assert user.report("stake", "show", "--deployment", "deployment.json")["free"] == "0"
