"""Ranks as real processes, which talk over gloo on loopback."""

import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import numpy as np
import psutil
import pytest

from assay_engine.backends import open_backend
from assay_engine.compiler.graph import Graph
from assay_engine.errors import BackendError, InvalidProgramError
from assay_engine.reference import ReferenceBackend
from assay_engine.selftest import failures
from assay_engine.sharded import processes
from assay_engine.sharded.backend import ShardedBackend
from assay_engine.sharded.strategy import divide
from assay_engine.tensor import DType, Spec
from helpers.random_programs import Sample, random_program

REFERENCE = ReferenceBackend()


def ranks_of(pid=None):
    children = psutil.Process(pid).children()
    return sorted((each for each in children if "assay_engine.rank_main" in each.cmdline()), key=lambda x: x.pid)


@contextmanager
def opened(*arguments, **options):
    """The back end, and a function that lists its processes."""
    others = set(ranks_of())
    backend = ShardedBackend(*arguments, **options)
    try:
        yield backend, lambda: [each for each in ranks_of() if each not in others]
    finally:
        backend.close()


def exchange(steps, width=1000):
    """Each rank needs the other's state in every step."""
    graph = Graph(((Spec(DType.I32, (width,)),) * 2,), ())
    a, b = graph.state[0]
    state = [[np.arange(width, dtype=np.int32), np.ones(width, np.int32)]]
    return Sample(graph.finish([[a + b, b - a * 3]]), state, [], steps)


def run_cut(backend, sample):
    backend.prepare(sample.program, divide)
    return sample.run(backend)


@pytest.fixture(scope="module")
def pair():
    with opened("reference", 2, has_deadlines=True) as found:
        yield found


def test_ranks_give_the_bits_of_the_reference_whether_a_program_is_cut_or_whole(pair):
    backend, _ = pair
    assert failures(backend.run) == []
    for seed in range(25):
        expected = random_program(seed).run(REFERENCE)
        assert run_cut(backend, random_program(seed)) == expected, seed
        assert random_program(seed).run(backend) == expected, seed


def test_ranks_listen_and_dial_only_on_loopback(pair):
    connections = [each for rank in pair[1]() for each in rank.net_connections()]
    assert {address.ip for each in connections for address in (each.laddr, each.raddr) if address} == {"127.0.0.1"}


def test_the_state_goes_to_the_ranks_once_for_all_the_steps_of_a_run(pair, monkeypatch):
    sent, ask = [], processes.RankProcesses.ask

    def counting(self, rank, kind, payload=(), /, **fields):
        sent.extend(len(each) for each in payload if kind == "run")
        ask(self, rank, kind, payload, **fields)

    monkeypatch.setattr(processes.RankProcesses, "ask", counting)
    assert run_cut(pair[0], exchange(50)) == exchange(50).run(REFERENCE)
    assert sent == [4000, 4000]


def test_only_a_state_that_is_spent_is_overwritten(pair):
    sample = exchange(3)
    pair[0].prepare(sample.program, divide)
    kept = pair[0].run(sample.program, sample.state, [], 3)
    assert np.array_equal(sample.state, exchange(3).state)
    spent = pair[0].run(sample.program, sample.state, [], 3, spend=True)
    assert np.array_equal(spent, kept)
    assert spent[0][0] is sample.state[0][0]


def test_arguments_that_do_not_fit_are_refused_and_cost_no_rank(pair):
    backend, ranks = pair
    before = ranks()
    with pytest.raises(InvalidProgramError, match="the state does not have"):
        backend.run(exchange(1).program, exchange(1, width=999).state, [])
    assert ranks() == before


@pytest.mark.parametrize("devices", [0, 17])
def test_the_number_of_devices_is_bounded(devices):
    with pytest.raises(BackendError, match="1 to 16 devices"):
        open_backend("cpu", devices=devices)


def test_each_rank_takes_a_gpu_of_its_own(monkeypatch):
    import torch

    from assay_engine.eager import backend as eager
    from assay_engine.rank_main import take_gpu

    taken = []
    monkeypatch.setattr(eager, "gpu", lambda: torch.device("cuda"))
    monkeypatch.setattr(torch.accelerator, "device_count", lambda: 2)
    monkeypatch.setattr(torch.accelerator, "set_device_index", taken.append)
    take_gpu(1, 2)
    with pytest.raises(BackendError, match="3 devices were asked for, and torch finds 2"):
        take_gpu(0, 3)
    assert taken == [1]


@pytest.mark.full
@pytest.mark.parametrize(("name", "ranks"), [("cpu", 2), ("torch", 3)])
def test_other_back_ends_give_those_bits_too(name, ranks, tmp_path):
    pytest.importorskip("nacl", reason="the cache on disk needs the protocol's libraries")
    from assay_protocol.disk_cache import DiskCache

    with opened(name, ranks, cache=DiskCache(tmp_path)) as (backend, _):
        for seed in range(200, 220):
            assert run_cut(backend, random_program(seed)) == random_program(seed).run(REFERENCE), seed
    assert any(tmp_path.iterdir()) == (name == "cpu")


def signalled(backend, rank, number):
    """Runs without end, and signals a rank in mid-run."""
    sample = exchange(10**12)
    backend.prepare(sample.program, divide)
    threading.Timer(0.3, rank.send_signal, [number]).start()
    sample.run(backend)


@pytest.mark.full
def test_a_rank_that_dies_or_freezes_is_named_and_the_next_run_starts_anew(monkeypatch):
    with opened("reference", 2) as (backend, ranks):
        with pytest.raises(BackendError, match="rank 2 of 2 was killed"):
            signalled(backend, ranks()[1], signal.SIGKILL)
        assert ranks() == []

        assert run_cut(backend, exchange(5)) == exchange(5).run(REFERENCE)
        monkeypatch.setattr(processes, "PATIENCE_S", 2)
        with pytest.raises(BackendError, match="rank 1 of 2 has not answered for 2 s"):
            signalled(backend, ranks()[0], signal.SIGSTOP)
        assert ranks() == []


@pytest.mark.full
def test_ranks_that_are_alive_and_stuck_are_given_up_and_ranks_that_are_busy_are_not(monkeypatch):
    with opened("reference", 2) as (backend, ranks):
        monkeypatch.setattr(processes, "PATIENCE_S", 1)
        steps, seconds = 500, 0
        while seconds < 1.5:
            started, steps = time.monotonic(), 2 * steps
            run_cut(backend, exchange(steps))
            seconds = time.monotonic() - started

        def never_sending(program, count):
            parts = divide(program, count)
            for piece in parts[0].pieces:
                piece.sends.clear()
            return parts

        sample = exchange(2)
        backend.prepare(sample.program, never_sending)
        with pytest.raises(BackendError, match="no progress"):
            sample.run(backend)
        assert ranks() == []


@pytest.mark.full
def test_a_back_end_that_a_rank_cannot_open_gives_its_cause(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    before = ranks_of()
    with pytest.raises(BackendError, match=r"rank \d of 2 failed: the cuda back end cannot run here"):
        open_backend("cuda", devices=2)
    assert ranks_of() == before


@pytest.mark.full
def test_ranks_outlive_the_thread_that_opened_them_and_end_with_a_parent_that_is_killed():
    script = """
import sys
from concurrent.futures import ThreadPoolExecutor
from assay_engine.backends import open_backend
from assay_engine.selftest import failures
with ThreadPoolExecutor(1) as pool:
    backend = pool.submit(open_backend, "reference", devices=2).result()
print(failures(backend.run), "torch" in sys.modules, flush=True)
input()
"""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as parent:
        assert parent.stdout.readline() == b"[] False\n"
        frozen, _ = ranks_of(parent.pid)
        frozen.suspend()
        parent.kill()
        # Each rank holds the other end of this pipe.
        parent.communicate(timeout=30)
