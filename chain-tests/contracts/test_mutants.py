"""Keeps the table of mutants and the forge tests in step with the sources. scripts/mutate.py runs the mutants."""

import re
import runpy

import pytest

from helpers.paths import ROOT

MUTANTS = runpy.run_path(str(ROOT / "scripts" / "mutate.py"))["load"]()
FORGE_SOURCES = "\n".join(path.read_text() for path in sorted(ROOT.glob("chain-tests/forge/*.t.sol")))
FORGE_TESTS = re.sub(r"//[^\n]*|/\*.*?\*/", "", FORGE_SOURCES, flags=re.DOTALL)
# Each promise's number, and the rest of its row.
PROMISES = dict(re.findall(r"^\| (\d+) \|(.*)", (ROOT / "docs" / "threats.md").read_text(), re.MULTILINE))


def is_run_by_forge(name):
    """Forge runs an external function of a contract that is not abstract, or that such a contract inherits."""
    contracts = re.findall(r"^(abstract )?contract (\w+)(.*?)^}", FORGE_TESTS, re.MULTILINE | re.DOTALL)
    ((is_abstract, contract, body),) = (each for each in contracts if f"function {name}(" in each[2])
    is_deployed = not is_abstract or re.search(rf"^contract \w+ is [^{{]*\b{contract}\b", FORGE_TESTS, re.MULTILINE)
    return bool(is_deployed and re.search(rf"function {name}\([^)]*\)\s+(external|public)", body))


@pytest.mark.parametrize("mutant", MUTANTS, ids=lambda mutant: mutant.rule)
def test_a_mutant_changes_one_place_and_names_a_test_that_exists(mutant):
    assert mutant.source(ROOT) != (ROOT / mutant.file).read_text()
    if mutant.is_for_pytest:
        file, *_, name = mutant.test.partition("[")[0].split("::")
        assert f"def {name}(" in (ROOT / file).read_text()
    else:
        assert is_run_by_forge(mutant.test)


def test_every_custom_error_is_expected_by_a_forge_test():
    errors = [
        f"{path.stem}.{name}.selector"
        for path in ROOT.glob("contracts/**/*.sol")
        for name in re.findall(r"^\s*error (\w+)\(", path.read_text(), re.MULTILINE)
    ]
    assert errors
    assert [error for error in errors if error not in FORGE_TESTS] == []


def test_the_threat_model_lists_the_promises_that_forge_tests_name():
    assert set(PROMISES) == set(re.findall(r"function test_Promise(\d+)_", FORGE_TESTS))


@pytest.mark.parametrize("promise", PROMISES)
def test_every_promise_cites_forge_tests_that_kill_a_mutant(promise):
    """scripts/mutate.py shows that each such test fails once its mutant has taken a rule out of the contracts."""
    cited = re.findall(r"`(test_[A-Z]\w+)`", PROMISES[promise])
    assert cited, "its row of docs/threats.md cites no forge test"
    for name in cited:
        assert name.startswith(f"test_Promise{promise}_")
        assert is_run_by_forge(name)
        assert any(each.test == name and each.file.startswith("contracts/") for each in MUTANTS), name
