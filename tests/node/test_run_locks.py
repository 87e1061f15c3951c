"""A node's folder and a devnet's are each run by one process at a time."""

import fcntl

import pytest

from assay.chain.devnet_dir import DevnetDir
from assay.util.errors import InputError
from assay_node.service.data_dir import DataDir, OccupiedError


@pytest.fixture(params=["node", "devnet"])
def kind(request, tmp_path):
    """How to take its lock and to look at it, the error for a second taker, and the lock's file."""
    if request.param == "node":
        return DataDir(tmp_path).occupied, lambda: DataDir(tmp_path).is_occupied, OccupiedError, tmp_path / "lock"
    return DevnetDir(tmp_path).claimed, lambda: DevnetDir(tmp_path).is_running, InputError, tmp_path / ".running.lock"


def test_a_second_is_turned_away_until_the_first_has_gone(kind, monkeypatch):
    take, is_held, error, _ = kind
    monkeypatch.setattr("time.sleep", lambda _: None)
    with take():
        with pytest.raises(error, match="is running"), take():
            pass
        assert is_held()
    assert not is_held()


def test_a_glance_is_not_taken_for_a_holder_and_turns_nobody_away(kind, monkeypatch):
    take, is_held, _, path = kind
    with path.open("a+") as glance:
        fcntl.flock(glance, fcntl.LOCK_SH)
        assert not is_held()
        monkeypatch.setattr("time.sleep", lambda _: glance.close())
        with take():
            assert glance.closed


def test_a_glance_makes_no_file_and_a_holder_writes_nothing(kind, tmp_path):
    take, is_held, _, path = kind
    assert not is_held()
    assert not list(tmp_path.iterdir())
    with take():
        assert (path.stat().st_size, path.stat().st_mode & 0o777) == (0, 0o600)
