"""docs/contracts.md names just what the shipped ABIs have."""

import json
import re

import pytest

from helpers.paths import ROOT

ABIS = {
    path.name.partition("-")[0]: json.loads(path.read_text())["abi"]
    for path in sorted((ROOT / "client/assay/chain/toolchain/compiled").glob("*.json"))
}
# `Market` passes calls on to this code, and leaves their arguments for it to name.
DELEGATED = [each for name in ("Jobs", "Settlement") for each in ABIS.pop(name) if each["type"] == "function"]
SECTIONS = dict(re.findall(r"^## (\w+)\n(.*?)(?=^## |\Z)", (ROOT / "docs/contracts.md").read_text(), re.M | re.S))


def quoted(text):
    return re.findall(r"`([^`]+)`", text)


def rows(contract):
    tables = re.findall(r"^\| Function .*\n.*\n((?:\|.*\n)+)", SECTIONS[contract], re.M)
    return [line.strip("|").split("|") for table in tables for line in table.splitlines()]


def functions(contract, changes_state):
    named = {each["name"]: each for each in DELEGATED} if contract == "Market" else {}
    listed = (named.get(each["name"], each) for each in ABIS[contract] if each["type"] == "function")
    return [each for each in listed if (each["stateMutability"] not in ("view", "pure")) == changes_state]


def test_each_contract_has_a_section():
    assert "Market" in ABIS
    assert SECTIONS.keys() == ABIS.keys()


def test_the_market_takes_every_call_of_the_code_that_it_runs_with_the_same_types():
    def types(function):
        arguments = [{**each, "name": ""} for each in function["inputs"] + function["outputs"]]
        return function["name"], arguments, function["stateMutability"]

    own = [types(each) for each in ABIS["Market"] if each["type"] == "function"]
    assert DELEGATED
    assert [each["name"] for each in DELEGATED if types(each) not in own] == []


@pytest.mark.parametrize("contract", ABIS)
def test_the_tables_have_each_state_changing_function_once_with_its_arguments(contract):
    shipped = [f"{each['name']}({', '.join(x['name'] for x in each['inputs'])})" for each in functions(contract, True)]
    assert sorted(call for row in rows(contract) for call in quoted(row[0])) == sorted(shipped)


@pytest.mark.parametrize("contract", ABIS)
def test_the_views_and_events_are_the_contracts_own(contract):
    (views,) = re.findall(r"^Views: ([^.]*)", SECTIONS[contract], re.M)
    assert sorted(quoted(views)) == sorted(each["name"] for each in functions(contract, False))
    events = {each["name"] for each in ABIS[contract] if each["type"] == "event"}
    assert {name for row in rows(contract) for name in quoted(row[-1])} == events


def test_each_call_in_the_protocol_page_exists():
    named = set(re.findall(r"`([A-Z]\w+)\.(\w+)`", (ROOT / "docs/protocol.md").read_text()))
    assert ("Market", "lease") in named
    assert named <= {(contract, each["name"]) for contract in ABIS for each in functions(contract, True)}
