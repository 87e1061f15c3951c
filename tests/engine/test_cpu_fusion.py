import ctypes
import mmap
from collections import Counter
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from assay_engine.cache import MemoryCache
from assay_engine.commitments import tensor_root
from assay_engine.cpu import backend as cpu
from assay_engine.cpu import executable
from assay_engine.cpu.schedule import schedule
from assay_engine.cpu.sha256 import ChunkHasher
from assay_engine.cpu.target import TARGETS, host_hash_targets, host_targets
from assay_engine.isa import MAX_RUN, Op
from assay_engine.merkle import fold, leaf_hashes
from assay_engine.reference import ReferenceBackend
from assay_engine.tensor import raw_bytes
from helpers.random_graphs import random_graph
from helpers.random_products import random_products
from helpers.random_programs import random_program

backend = cache(cpu.CpuBackend)


def seeds(quick, full):
    return [*range(quick), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(quick, full))]


def fenced(size_bytes, at_end):
    """Memory with a page on either side that cannot be touched. One of them is right against it."""
    inner = -(-size_bytes // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, inner + 2 * mmap.PAGESIZE), np.uint8)
    for offset in (0, inner + mmap.PAGESIZE):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(pages.ctypes.data + offset), mmap.PAGESIZE, 0) == 0
    start = mmap.PAGESIZE + (inner - size_bytes if at_end else 0)
    return pages[start : start + size_bytes]


def in_fences(sample, monkeypatch, at_end):
    def moved(array):
        copy = fenced(array.nbytes, at_end).view(array.dtype).reshape(array.shape)
        copy[...] = array
        return copy

    for module in (cpu, executable):
        monkeypatch.setattr(module, "aligned", lambda size_bytes: fenced(size_bytes, at_end))
    state, inputs = ([[moved(array) for array in bundle] for bundle in each] for each in (sample.state, sample.inputs))
    return replace(sample, state=state, inputs=inputs)


@pytest.fixture
def small_caches(monkeypatch):
    """Small matrices are then cut into blocks and shared as large ones are."""
    monkeypatch.setattr("assay_engine.scheduler.row_fusion._WHOLE_ROW_BYTES", 4000)
    monkeypatch.setattr("assay_engine.cpu.products._MAX_BLOCK_COLUMNS", 64)
    monkeypatch.setattr("assay_engine.cpu.products._LEAST_BLOCK_ROWS", 16)
    monkeypatch.setattr(executable, "SHARED_WORK", 100)


@pytest.mark.parametrize("seed", seeds(9, 60))
def test_fused_layers_match_the_interpreter_and_stay_in_bounds(seed, monkeypatch, request):
    if seed % 2:
        request.getfixturevalue("small_caches")
    sample = random_graph(seed)
    expected = sample.run(ReferenceBackend())
    for target in host_targets():
        fenced_sample = in_fences(sample, monkeypatch, at_end=seed % 4 < 3)
        assert fenced_sample.run(cpu.CpuBackend(target, threads=1 + seed // 2 % 3)) == expected, target.name


@pytest.mark.parametrize("seed", seeds(10, 100))
def test_random_programs_stay_in_bounds(seed, monkeypatch):
    sample, target = random_program(1000 + seed), host_targets()[seed % len(host_targets())]
    fenced_sample = in_fences(sample, monkeypatch, at_end=seed % 4 < 3)
    assert fenced_sample.run(cpu.CpuBackend(target, threads=2)) == sample.run(ReferenceBackend())


@pytest.mark.parametrize("seed", seeds(10, 100))
def test_random_products_match_the_interpreter(seed):
    sample = random_products(seed)
    assert sample.run(backend(host_targets()[0], 2)) == sample.run(ReferenceBackend())


def test_the_random_layers_reach_every_fusion():
    seen = Counter()
    for plan in (schedule(random_graph(seed).program, TARGETS[0], 2) for seed in range(9)):
        code, members = plan.program.instructions, [index for group in plan.groups for index in group.members]
        seen["recomputed"] += len(members) - len(set(members))
        seen["joined"] += sum(each.op in (Op.SUM, Op.MAX) and each.extent > MAX_RUN for each in code)
        seen.update(("in place", each) for each in plan.in_place)
        for group in (each for each in plan.groups if each.staged):
            seen[code[group.staged[0]].op, any(code[index].op is Op.MAX for index in group.members)] += 1
    wanted = ["recomputed", "joined", ("in place", True), ("in place", False)]
    assert all(seen[each] for each in [*wanted, (Op.DOT, True), (Op.DOT, False), (Op.COPY, True)])


@pytest.mark.parametrize("seed", range(1, 6))
def test_a_state_is_overwritten_only_if_it_is_spent(seed):
    sample, machine = random_graph(seed), backend(host_targets()[0])
    before = [array.tobytes() for array in sample.state[0]]
    (kept,) = machine.run(sample.program, sample.state, sample.inputs, steps=3)
    assert [array.tobytes() for array in sample.state[0]] == before

    (spent,) = machine.run(sample.program, sample.state, sample.inputs, steps=3, spend=True)
    assert [array.tobytes() for array in spent] == [array.tobytes() for array in kept]
    assert [array.tobytes() for array in sample.state[0]] != before


def test_a_cached_program_is_not_compiled_again(monkeypatch):
    sample, file_store, target = random_graph(1), MemoryCache(), host_targets()[0]
    for threads in (1, 2):
        cpu.CpuBackend(target, threads, file_store).prepare(sample.program)
    assert len(file_store) == 2

    monkeypatch.setattr(cpu, "schedule", pytest.fail)
    second = cpu.CpuBackend(target, 2, file_store)
    second.prepare(sample.program)
    assert sample.run(second) == sample.run(ReferenceBackend())


@pytest.mark.parametrize("target", host_hash_targets(), ids=lambda target: target.name)
def test_the_quick_hash_is_hashlibs_and_stays_in_bounds(target):
    hasher, generator = ChunkHasher(target), np.random.default_rng(0)
    for size_bytes in [
        1,
        1023,
        *(1024 * chunks + odd for chunks in (1, 2, 3, 15, 16, 17, 33, 67, 1000) for odd in (0, 5)),
    ]:
        data = fenced(size_bytes, at_end=True).view(np.int8)
        data[:] = generator.integers(-128, 128, size_bytes)
        assert hasher.top(raw_bytes(data)) == fold(leaf_hashes(raw_bytes(data)))


def test_a_root_does_not_depend_on_how_it_is_hashed(monkeypatch):
    array = np.arange(100_001, dtype=np.float32)
    quick = tensor_root(array)
    monkeypatch.setattr("assay_engine.commitments._MIN_COMPILED_BYTES", 1 << 60)
    assert tensor_root(array) == quick
