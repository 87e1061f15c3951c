"""Keeps the table of mutants and the forge tests in step with the sources. scripts/mutate.py runs the mutants."""

import re
import runpy

import pytest

from helpers.paths import ROOT

MUTANTS = runpy.run_path(str(ROOT / "scripts" / "mutate.py"))["load"]()
FORGE_TESTS = "\n".join(path.read_text() for path in sorted(ROOT.glob("chain-tests/forge/*.t.sol")))


@pytest.mark.parametrize("mutant", MUTANTS, ids=lambda mutant: mutant.rule)
def test_a_mutant_changes_one_place_and_names_a_test_that_exists(mutant):
    assert mutant.source(ROOT) != (ROOT / mutant.file).read_text()
    if mutant.is_for_pytest:
        file, *_, name = mutant.test.partition("[")[0].split("::")
        assert f"def {name}(" in (ROOT / file).read_text()
    else:
        assert FORGE_TESTS.count(f"function {mutant.test}(") == 1


def test_every_custom_error_is_expected_by_a_forge_test():
    errors = [
        f"{path.stem}.{name}.selector"
        for path in ROOT.glob("contracts/**/*.sol")
        for name in re.findall(r"^\s*error (\w+)\(", path.read_text(), re.MULTILINE)
    ]
    assert errors
    assert [error for error in errors if error not in FORGE_TESTS] == []


@pytest.mark.parametrize("promise", range(1, 12))
def test_every_promise_has_a_forge_test(promise):
    assert f"function test_Promise{promise}_" in FORGE_TESTS
