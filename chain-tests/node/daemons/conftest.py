"""A network on which nodes run as processes of their own."""

from contextlib import ExitStack

import pytest

from assay.bench.network.jobs import BenchJob
from assay.bench.network.scenarios import Scenario
from assay.bench.network.testbed import Testbed
from assay.devnet.local_network import localnet
from helpers.small_plans import slow_lanes


@pytest.fixture(scope="session")
def work():
    return BenchJob.of(*slow_lanes(), backend="reference")


@pytest.fixture
def play(work, tmp_path):
    """On a chain of its own, which mines each transaction at once and an empty block each second."""
    with ExitStack() as stack:
        testbed = Testbed(stack.enter_context(localnet(tmp_path / "network", block_time_s=1)), tmp_path, stack)
        yield Scenario(testbed, work, stack)
    assert not [each.name for each in tmp_path.glob("*.log") if "Traceback" in each.read_text(errors="replace")]
