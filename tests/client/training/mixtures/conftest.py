import pytest

from helpers.tiny_mixtures import DIPACO, DMOE, Trained


@pytest.fixture(scope="session")
def paths(tmp_path_factory):
    return Trained(tmp_path_factory.mktemp("paths"), **DIPACO)


@pytest.fixture(scope="session")
def experts(tmp_path_factory):
    return Trained(tmp_path_factory.mktemp("experts"), **DMOE)
