"""Watching, while the chain cannot be read."""

import time
from types import SimpleNamespace

import pytest

from assay.market import timeouts
from assay_protocol.errors import ChainError
from helpers.posted_jobs import FUNDS, equity_job, small_job


@pytest.fixture
def failing(client, monkeypatch):
    """Each of the next reads fails, after the seconds given for it."""
    delays, passed, sync = [], [], client.network_view.sync

    def read():
        if delays:
            passed.append(delays.pop(0))
            raise ChainError("no reply")
        sync()

    monkeypatch.setattr(client.network_view, "sync", read)
    monkeypatch.setattr(timeouts, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + sum(passed)))
    return delays


def test_a_job_is_watched_through_each_outage_of_under_ten_minutes(client, failing, tmp_path):
    client.submit(small_job(tmp_path / "job", lanes=1, rounds=1))
    failing.append(0)
    with pytest.raises(ChainError):
        next(client.watch())

    next(watch := client.watch(poll_s=0))
    for _ in range(2):
        failing.extend([250, 250])
        assert next(watch).reason == "The chain cannot be read just now: no reply"
        assert "cannot be read" not in next(watch).reason
    failing.append(601)
    with pytest.raises(ChainError):
        next(watch)


def test_a_campaign_is_watched_through_an_outage_of_under_ten_minutes(client, failing, tmp_path):
    client.crowd.start(equity_job(tmp_path / "job", "", lanes=1))
    watch = client.crowd.watch(1, poll_s=0)
    assert next(watch).phase == "raising"
    client.crowd.pledge(1, FUNDS)
    failing.extend([250, 250])
    assert (next(watch).phase, failing) == ("ready", [])
    failing.append(601)
    with pytest.raises(ChainError):
        next(watch)
