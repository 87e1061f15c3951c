import subprocess
import sys
import time
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import count

import psutil
import pytest

from assay.devnet.cheats.roles import NOWHERE
from assay.market import job_terms
from assay_node import worker_pool
from assay_node.job_fetch import FetchJob
from assay_node.solver import WORKER
from assay_node.task_runner import ReplayInputs, TaskInputs, TaskRunner
from assay_node.worker_main import WorkerSettings
from assay_node.worker_pool import SubprocessPool
from assay_node.worker_requests import CheckJob, Open, Prepare, Solve
from assay_protocol.claims import Assignment, Result
from assay_protocol.errors import UnavailableError
from assay_protocol.ipfs import Ipfs
from assay_protocol.store import Store
from helpers.in_process_market import honest
from helpers.small_plans import long_task


@pytest.fixture
def workers(network, tmp_path):
    settings = WorkerSettings(
        folder=tmp_path / "worker", cache=tmp_path / "cache", ipfs_address=network.ipfs_address, memory_bytes=1 << 30
    )
    pool = SubprocessPool(WORKER, settings, abandon_s=0.5)
    yield pool
    pool.close()


@pytest.fixture
def store(network, tmp_path):
    return Store(tmp_path / "builder", Ipfs(network.ipfs_address))


def published(store, **shape):
    plan_builder = long_task(**shape)
    plan = plan_builder.plan()
    catalogue, (task,) = job_terms.publish(store, plan_builder, plan), plan.tasks
    return plan, TaskInputs(Assignment(task.recipe, (task.inputs[0].root,), 1), catalogue, (catalogue,))


def ask(workers, request, until=lambda: False):
    for _ in range(1200):
        if (answer := workers.get(request)) is not None or until():
            return answer
        workers.dispatch()
        workers.wait(0.1)
    raise AssertionError("no answer came")


def worker_processes(workers):
    """By their ids, as a process that has just been started may show no command line yet."""
    return [psutil.Process(each._process.pid) for each in workers._all_workers() if each._process]


def test_a_worker_process_answers_as_this_one_would(workers, store):
    plan, task_inputs = published(store)
    assert ask(workers, CheckJob(plan.root, 1, task_inputs.programs, 86_400)) == plan
    assert ask(workers, Solve(task_inputs, 3)) == Solve(task_inputs, 3).execute(TaskRunner(store, honest(), 1 << 30))


def test_a_killed_worker_is_replaced_and_its_question_asked_again(workers, store):
    request = Solve(published(store)[1], 3)
    workers.get(request)
    workers.dispatch()
    (process,) = worker_processes(workers)
    process.kill()

    assert ask(workers, request, until=lambda: workers.has_failed(request)) is None
    result, _ = ask(workers, request)
    assert len(result.checkpoints) == 2


def test_an_endless_task_does_not_hold_up_a_move(workers, store, caplog):
    _, task_inputs = published(store, steps=10**9)
    move = Open(
        ReplayInputs(replace(task_inputs, assignment=replace(task_inputs.assignment, recipe=b"")), Result((), ()), ""),
        0,
        (),
    )
    ask(workers, move, until=lambda: workers.get(Solve(task_inputs, 1)) or workers.has_failed(move))
    assert len(worker_processes(workers)) == 2
    assert "not a list of stages" in caplog.text


def test_a_task_that_nobody_wants_any_more_gives_way(workers, store):
    workers.get(Solve(published(store, steps=10**9)[1], 1))
    workers.dispatch()
    result, _ = ask(workers, Solve(published(store)[1], 3))
    assert len(result.outputs) == 1


def test_a_job_that_cannot_be_fetched_does_not_hold_up_a_task(workers, store):
    job_check = CheckJob(bytes(32), 1, "bafkreigh2akiscaildcqabsyg3dfr6chu3fgpregiymsck7e7aqa4s52zy", 3600)
    workers.get(job_check)
    ask(workers, Solve(published(store)[1], 3))
    assert not workers.has_failed(job_check)


def unserved(jobs):
    return [FetchJob(number.to_bytes(32), 1, NOWHERE, None, True) for number in range(jobs)]


def test_a_job_is_fetched_while_200_others_are_still_waited_for(network, tmp_path, store):
    plan, task_inputs = published(store)
    settings = WorkerSettings(
        folder=tmp_path, cache=tmp_path, ipfs_address=network.ipfs_address, memory_bytes=1 << 30, ipfs_patience_s=600
    )
    junk, good = unserved(200), FetchJob(plan.root, 1, task_inputs.programs, None, True)
    with closing(SubprocessPool(WORKER, settings)) as pool:
        for each in junk:
            pool.get(each)
        outline = ask(pool, good)
        assert (outline.work, outline.first, pool.fetching) == (plan.work, plan.tasks[0], set(junk))


def test_fetches_take_turns_in_the_order_that_they_fell_due_and_fail_with_their_worker(workers, monkeypatch):
    monkeypatch.setattr(worker_pool, "MAX_FETCHES", 2)
    jobs = unserved(6)

    def dispatch(requests):
        for each in requests:
            workers.get(each)
        workers.dispatch()

    dispatch(jobs[:4])
    assert workers.fetching == set(jobs[:2])
    (process,) = worker_processes(workers)
    process.kill()
    workers.wait(60)
    assert [workers.has_failed(each) for each in jobs[:3]] == [True, True, False]
    dispatch([*jobs[4:], *jobs[:4]])
    assert workers.fetching == set(jobs[2:4])


def test_a_file_that_trickles_in_is_given_up_whatever_size_it_promises(network, monkeypatch):
    ipfs = Ipfs(network.ipfs_address, patience_s=20)
    cid = ipfs.add(bytes(1 << 20))
    assert ipfs.pull(cid, 1 << 28) == 1 << 20
    monkeypatch.setattr("assay_protocol.ipfs.monotonic", partial(next, count(step=25)))
    with pytest.raises(UnavailableError, match="is served at under"):
        ipfs.pull(cid, 1 << 28)


def test_a_child_dies_with_its_parent_even_if_that_is_killed():
    script = "from assay_node.processes import spawn; print(spawn(['sleep', '600']).pid, flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        child = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
        # The child holds the other end of this pipe.
        assert parent.stdout.read() == b""
    assert child.pid != parent.pid


def test_a_pressing_question_does_not_wait_behind_one_that_is_still_wanted(workers, store):
    endless, pressing = Solve(published(store, steps=10**9)[1], 1), Solve(published(store)[1], 3)
    workers.get(endless)
    workers.dispatch()
    (first,) = worker_processes(workers)
    assert ask(workers, pressing, until=lambda: workers.get(endless))
    assert first.is_running()


def test_a_question_fails_at_its_limit_even_if_nothing_waits(workers, store, monkeypatch):
    monkeypatch.setattr(Solve, "limit_s", 0.5)
    endless = Solve(published(store, steps=10**9)[1], 1)
    assert ask(workers, endless, until=lambda: workers.has_failed(endless)) is None


def test_a_flood_of_wakes_does_not_bury_an_answer(workers, store):
    _, task_inputs = published(store, steps=3, width=4, chain=1)

    def flood():
        for _ in range(50):
            workers.wake()
        time.sleep(0.05)

    assert ask(workers, Prepare(task_inputs, 3), until=flood)


def test_slow_decisions_do_not_kill_a_worker_whose_question_they_asked(workers, store):
    request = Prepare(published(store, steps=3, width=4, chain=1)[1], 3)
    for pause_s in (0, 0.6):
        workers.get(request)
        time.sleep(pause_s)
        workers.dispatch()
    assert [each.killed_for for each in workers._all_workers() if each.request] == [None]
