"""What calls cost in gas, and the size of each contract."""

import re
import tomllib
from fractions import Fraction
from types import SimpleNamespace

import pytest

from assay.bench.gas import report
from assay.bench.gas.referee import referee_gas
from assay.bench.gas.report import INPUT_LIMIT, LANE_ROUND_LIMIT, REFEREE_LIMIT
from assay.bench.gas.tasks import FEW_INPUTS, posting_gas, seat_gas, task_gas
from assay.chain.toolchain.artifacts import SETTINGS
from assay_node.profitability import bounty_pays
from assay_protocol.contract_records import BASIS_POINTS
from assay_protocol.pricing import AUDIT_GAS, DEFENCE_GAS, DISPUTE_GAS, INPUT_GAS, ROUND_GAS, SEAT_GAS, solver_gas
from helpers.command_line import User
from helpers.doc_examples import documented
from helpers.paths import ROOT


def test_prices_allow_for_the_gas_of_every_call(network):
    gas = task_gas(network)
    assert INPUT_GAS / 2 < gas.further_input <= INPUT_GAS
    assert gas.first.total + gas.beacon_round <= solver_gas(FEW_INPUTS, 0)
    assert gas.audited.total - gas.audited.audit + gas.beacon_round <= solver_gas(FEW_INPUTS, BASIS_POINTS)
    assert gas.audited.audit <= AUDIT_GAS
    assert ROUND_GAS / 2 < gas.beacon_round <= ROUND_GAS
    assert SEAT_GAS / 2 < seat_gas(network) + gas.report <= SEAT_GAS


def test_a_bounty_must_cover_all_that_a_defender_may_spend_of_the_challengers_coin():
    job = SimpleNamespace(terms=SimpleNamespace(rate=8))
    plans = (SimpleNamespace(peak=SimpleNamespace(exposure=DISPUTE_GAS + DEFENCE_GAS - each)) for each in (1, 0))
    assert [bounty_pays(job, each, Fraction(1)) for each in plans] == [False, True]


def test_posting_costs_the_same_at_any_size(network):
    small, large = posting_gas(network, (10, 100_000)).values()
    # The count itself has two more bytes that are not zero.
    assert large - small == 2 * 12


def test_the_referees_worst_case_is_within_its_gas(network):
    assert REFEREE_LIMIT / 2 < max(referee_gas(network.chain).values()) < REFEREE_LIMIT


@pytest.mark.full
@documented("bench gas")
def test_the_command_sets_each_figure_beside_its_limit(command, tmp_path, monkeypatch):
    monkeypatch.setattr(report, "ROUNDS", 4)
    done = User(tmp_path).run(*command, "--no-dispute")
    assert done.status == 0, done.err
    rows = re.findall(r"\| +(\d+) +\| +(\d+)( missed)? +\|$", done.out.replace(",", ""), re.MULTILINE)
    assert {int(limit) for _, limit, _ in rows} == {LANE_ROUND_LIMIT, INPUT_LIMIT, REFEREE_LIMIT}
    assert all(bool(missed) == (int(gas) > int(limit)) for gas, limit, missed in rows)
    # A lane's round and a further input, as docs/measurements.md says.
    assert [bool(missed) for *_, missed in rows] == [True, True, False]


def test_each_contract_fits_the_size_limit(network):
    sizes = {
        name: len(network.chain.web3.eth.get_code(c.address)) for name, c in network.chain.deployment.contracts.items()
    }
    print(sizes)
    assert all(0 < size <= 24 * 1024 for size in sizes.values())


def test_forge_tests_the_same_code_that_is_deployed():
    forge = tomllib.loads((ROOT / "foundry.toml").read_text())["profile"]["default"]
    optimizer = {"enabled": forge["optimizer"], "runs": forge["optimizer_runs"]}
    assert {"evmVersion": forge["evm_version"], "viaIR": forge["via_ir"], "optimizer": optimizer} == SETTINGS
