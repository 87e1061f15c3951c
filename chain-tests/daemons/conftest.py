import pytest

from assay.localnet.fleet import Fleet
from assay.localnet.network import localnet


@pytest.fixture
def fleet(tmp_path):
    """On a chain of its own, which mines each transaction at once and an empty block each second."""
    with localnet(tmp_path / "network", block_time_s=1) as network, Fleet(network, tmp_path) as fleet:
        yield fleet
