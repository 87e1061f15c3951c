"""What is sampled, replayed and printed of a long job."""

import itertools
import random
from collections import Counter
from types import SimpleNamespace

import pytest

from assay.cli import job_network, reports, terminal
from assay.market.loss_curve import losses_of
from assay.market.manifest import TaskPosition
from assay.market.replay import Replayer
from assay_protocol.claims import Assignment, ClaimId, Result
from assay_protocol.contract_records import Attempt, Claim, Status
from assay_protocol.plan import MAX_TASKS
from assay_protocol.plan_rule import NO_RULE, Computed, Rule


def curve(rule, rounds, done):
    """Of a job with one lane and a merge in each round. Returns its rounds, and how many tasks were looked at."""
    asked = []

    def latest(task):
        asked.append(task)
        return SimpleNamespace(stands=True) if task < 2 * done else None

    terms = SimpleNamespace(rule=rule, tasks=2 * rounds)
    job = SimpleNamespace(terms=terms, latest=SimpleNamespace(get=latest), unbegun=[range(2 * done, MAX_TASKS)])
    spots = Computed(2 * rounds, lambda task: TaskPosition(task // 2, *((None, None) if task % 2 else (0, 0))))
    losses = losses_of(SimpleNamespace(loss=lambda *_: 1.0), job, SimpleNamespace(spots=spots))
    return [each.round for each in losses], len(asked)


@pytest.mark.parametrize("rule", [NO_RULE, Rule(2, 2, 97)])
@pytest.mark.parametrize("done", [0, 1, 7, 100])
def test_a_short_curve_has_every_round(rule, done):
    assert curve(rule, 100, done)[0] == list(range(1, done + 1))


@pytest.mark.parametrize("done", [300, 10**6])
def test_a_long_curve_spans_the_rounds_so_far_and_looks_at_few_tasks(done):
    rounds, asked = curve(Rule(2, 2, 10**6 - 3), 10**6, done)
    assert (rounds[0], rounds[-1]) == (1, done)
    assert 60 <= len(rounds) <= 129
    assert asked < 300


def test_a_long_watch_prints_a_line_for_each_thousandth_of_the_job_and_each_new_phase(monkeypatch):
    def status(done, phase):
        return SimpleNamespace(done=done, tasks=10_000, phase=phase, disputes=[], warnings=[])

    said, changes = [], [status(done, "training" if done % 2 else "waiting") for done in range(35)]
    monkeypatch.setattr(terminal, "progress", lambda: said.append)
    monkeypatch.setattr(reports, "progress_line", lambda status, _: status.done)
    client = SimpleNamespace(symbol="", watch=lambda *_, stay: [*changes, status(35, "disputed")])
    job_network._follow(client, 1, False)
    assert said == [0, 10, 20, 30, 35]


@pytest.fixture
def replayer(monkeypatch):
    """Over a claim of four segments, and one of a single segment with as much work as all of those."""

    def claim(task, segments):
        attempt = Attempt(ClaimId(1, task, 1), "", Assignment(b"", (), 0), (), 0, Status.SETTLED)
        attempt.claim = Claim(0, Result((bytes(32),) * (segments - 1), ()), "")
        return attempt

    monkeypatch.setattr(Replayer, "_segment_work", lambda _, attempt: 4 if attempt.id.task else 1)
    monkeypatch.setattr("random.SystemRandom", itertools.repeat(random.Random(0)).__next__)
    state = SimpleNamespace(jobs={1: SimpleNamespace(lane_of=lambda _: None)})
    return Replayer(state, SimpleNamespace(attempts=[claim(0, 4), claim(1, 1)]), None, print)


def drawn(replayer, sample):
    return [(attempt.id.task, each) for attempt, segments in replayer._draw(sample) for each in segments]


def test_segments_are_drawn_by_their_work_and_never_twice(replayer):
    assert [len(set(drawn(replayer, sample))) for sample in range(7)] == [0, 1, 2, 3, 4, 5, 5]
    firsts = Counter(each for _ in range(4000) for each in drawn(replayer, 1))
    assert [firsts[each] / 4000 for each in sorted(firsts)] == pytest.approx([1 / 8] * 4 + [1 / 2], abs=0.03)
    # The large one is missed twice running with a chance of 1/2 x 3/7.
    assert sum((1, 0) not in drawn(replayer, 2) for _ in range(4000)) / 4000 == pytest.approx(3 / 14, abs=0.03)
