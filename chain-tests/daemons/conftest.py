from contextlib import ExitStack

import pytest

from assay.bench.network.scenarios import Play
from assay.bench.network.stage import Stage
from assay.bench.network.work import Work
from assay.localnet.network import localnet
from small_plans import slow_lanes


@pytest.fixture(scope="session")
def work():
    return Work.of(*slow_lanes(), backend="reference")


@pytest.fixture
def play(work, tmp_path):
    """On a chain of its own, which mines each transaction at once and an empty block each second."""
    with ExitStack() as stack:
        stage = Stage(stack.enter_context(localnet(tmp_path / "network", block_time_s=1)), tmp_path, stack)
        yield Play(stage, work, stack)
    assert not [each.name for each in tmp_path.glob("*.log") if "Traceback" in each.read_text(errors="replace")]
