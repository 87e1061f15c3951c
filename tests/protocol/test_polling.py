from types import SimpleNamespace

import pytest

from assay_protocol import polling


@pytest.mark.parametrize(("timeout_s", "times"), [(0, [0]), (4, [0, 2, 4]), (5, [0, 2, 4, 6])])
def test_the_first_attempt_is_at_once_and_the_last_is_when_time_is_up(monkeypatch, timeout_s, times):
    slept = []
    monkeypatch.setattr(polling, "time", SimpleNamespace(monotonic=lambda: sum(slept), sleep=slept.append))

    assert [(attempt, sum(slept)) for attempt in polling.attempts(timeout_s, 2)] == list(enumerate(times))
