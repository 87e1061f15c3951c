"""The cuda back end's own launcher and memory, against a stand-in for the driver that records every call."""

import gc
import threading
from dataclasses import replace

import numpy as np
import pytest

from assay_engine.cache import MemoryCache
from assay_engine.commitments import state_root
from assay_engine.compiler.graph import Graph
from assay_engine.compiler.reductions import maximum
from assay_engine.cuda import backend as cuda
from assay_engine.cuda import executable, memory, parallel_compile, sha256, tuning
from assay_engine.cuda.dependencies import dependencies
from assay_engine.cuda.driver import Binary
from assay_engine.cuda.host_memory import HostMemory
from assay_engine.cuda.schedule import kernels_of, schedule
from assay_engine.cuda.stepwise import least_bytes
from assay_engine.edge_cases import cases
from assay_engine.errors import BackendError, InvalidProgramError
from assay_engine.first_difference import first_difference
from assay_engine.isa import Op
from assay_engine.reference import ReferenceBackend, interpret
from assay_engine.selftest import failures
from assay_engine.tensor import DType, Spec, signature_of
from helpers.fused_programs import FUSED
from helpers.random_graphs import random_graph
from helpers.random_programs import Sample, random_program
from helpers.simulated_driver import SimulatedDriver

MATRIX_BYTES = 128 * 128 * 4


def stepping(layers=3):
    """One tensor is updated in place, and one is read across, so it cannot be. The first input is never read."""
    generator = np.random.default_rng(0)
    state, inputs = ([[generator.normal(0, 1, (128, 128)).astype("f4") for _ in range(2)]] for _ in range(2))
    graph = Graph(signature_of(state), signature_of(inputs))
    (x, y), (_, rate) = graph.state[0], graph.inputs[0]
    for _ in range(layers):
        y = y.swap(0, 1) * 0.5
    return Sample(graph.finish([[x - rate * 0.25, y]]), state, inputs, steps=3)


def bits(bundles):
    return [[array.tobytes() for array in bundle] for bundle in bundles]


def expected(sample, steps):
    return ReferenceBackend().run(sample.program, sample.state, sample.inputs, steps)


@pytest.fixture
def simulated():
    return SimulatedDriver()


@pytest.fixture
def backend(simulated, monkeypatch):
    return simulated.backend(monkeypatch)


def test_a_step_is_one_graph_whose_launches_fit_the_compiled_kernels(monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    simulated, sample = SimulatedDriver(compiles=True), stepping()
    assert sample.run(simulated.backend(monkeypatch)) == sample.run(ReferenceBackend())
    calls = simulated.calls
    assert (calls["cuGraphInstantiateWithFlags"], calls["cuGraphLaunch"], calls["cuLaunchKernel"]) == (1, 3, 0)


@pytest.mark.full
def test_the_launches_of_the_self_test_fit_the_compiled_kernels(monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    assert failures(SimulatedDriver(compiles=True).backend(monkeypatch).run) == []


def test_a_state_stays_on_the_gpu_and_no_unread_input_goes_there(backend, simulated):
    sample = stepping()
    state = backend.run(sample.program, sample.state, sample.inputs)
    for steps in (2, 3):
        state = backend.run(sample.program, state, sample.inputs, spend=True)
        assert state_root(state) == state_root(expected(sample, steps))
    assert simulated.copied_bytes == {"HtoD": 3 * MATRIX_BYTES, "DtoD": 4 * 32, "DtoH": 4 * 32}
    assert (simulated.calls["cuMemAlloc_v2"], simulated.calls["cuEventCreate"]) == (2, 2)
    assert bits(state) == bits(expected(sample, 3))


def test_only_what_is_read_across_is_not_updated_in_place():
    assert [state[2] for _, state in schedule(stepping(layers=1).program).copies] == [1]


def test_an_input_that_has_changed_is_uploaded_again(backend):
    sample = stepping()
    sample.run(backend)
    sample.inputs[0][1] += 1
    assert sample.run(backend) == sample.run(ReferenceBackend())


@pytest.mark.parametrize("has_room", [True, False])
def test_a_state_that_is_not_spent_outlives_later_runs(backend, simulated, has_room):
    sample = stepping()
    first = backend.run(sample.program, sample.state, sample.inputs)
    if not has_room:
        simulated.memory_bytes = simulated.used_bytes
    second = backend.run(sample.program, first, sample.inputs)
    assert simulated.copied_bytes["DtoH"] == (0 if has_room else 2 * MATRIX_BYTES)
    again = backend.run(sample.program, first, sample.inputs, steps=2)
    for steps, state in enumerate((first, second, again), start=1):
        assert (state_root(state), bits(state)) == (state_root(expected(sample, steps)), bits(expected(sample, steps)))
    assert not first[0][0].flags.writeable


def test_a_spent_state_that_is_also_an_input_is_still_read(backend):
    sample = stepping()
    state, after = backend.run(sample.program, sample.state, sample.inputs), expected(sample, 1)
    results = backend.run(sample.program, state, state, steps=2, spend=True)
    assert bits(results) == bits(ReferenceBackend().run(sample.program, after, after, steps=2))


def test_a_checkpoint_is_copied_out_while_the_next_segment_runs(backend, simulated, monkeypatch):
    monkeypatch.setattr(memory, "_COPIED_BYTES", 4096)
    sample, copied = stepping(), []
    first, launch = backend.run(sample.program, sample.state, sample.inputs), simulated._cuGraphLaunch

    def launch_once_it_is_copied(*arguments):
        (reader := threading.Thread(target=lambda: copied.append(bits(first)))).start()
        launch(*arguments)
        reader.join()

    monkeypatch.setattr(simulated, "_cuGraphLaunch", launch_once_it_is_copied)
    second = backend.run(sample.program, first, sample.inputs)
    assert [*copied, bits(second)] == [bits(expected(sample, steps)) for steps in (1, 2)]


def test_releasing_frees_the_memory_and_keeps_the_results(backend, simulated):
    sample, idle_bytes = stepping(), simulated.used_bytes
    state = backend.run(sample.program, sample.state, sample.inputs)
    backend.release()
    assert simulated.used_bytes == idle_bytes
    assert state_root(backend.run(sample.program, state, sample.inputs)) == state_root(expected(sample, 2))


def test_a_program_that_is_dropped_leaves_nothing_loaded(backend, simulated):
    stepping().run(backend)
    backend.release()
    gc.collect()
    backend.driver.collect()
    assert simulated.calls["cuModuleUnload"] == simulated.calls["cuModuleLoadData"] > 0
    assert simulated.calls["cuGraphExecDestroy"] == 1


def test_a_program_that_can_never_fit_is_refused_before_it_is_compiled(monkeypatch):
    simulated, sample = SimulatedDriver(), stepping()
    backend = simulated.backend(monkeypatch)
    backend.driver.total_bytes = 3 * MATRIX_BYTES
    with pytest.raises(BackendError, match=r"the program needs .* GB, and Simulated GPU has"):
        backend.prepare(sample.program)
    assert simulated.compiled == []


def test_a_gpu_that_others_have_filled_still_gives_the_bits(backend, simulated, caplog):
    sample = stepping()
    simulated.memory_bytes = simulated.used_bytes + least_bytes(sample.program)
    assert sample.run(backend) == sample.run(ReferenceBackend())
    assert "one instruction at a time" in caplog.text
    assert simulated.calls["cuGraphLaunch"] == 0


@pytest.mark.parametrize("is_tight", [False, True], ids=["roomy", "tight"])
@pytest.mark.parametrize("seed", range(6))
def test_a_traced_step_has_the_interpreters_roots(backend, simulated, monkeypatch, seed, is_tight):
    monkeypatch.setattr(cuda, "interpreting_seconds", lambda _: 1e9)
    x = random_program(seed)
    if is_tight:
        simulated.memory_bytes = simulated.used_bytes + least_bytes(x.program)
    arguments = x.program, x.state, x.inputs
    assert [each.root for each in backend.trace(*arguments)] == [each.root for each in interpret(*arguments)]
    assert simulated.calls["cuLaunchKernel"] >= len(x.program.instructions)


def test_a_step_that_numpy_would_finish_first_is_not_compiled_for_its_trace(backend, simulated):
    x = stepping()
    assert len(list(backend.trace(x.program, x.state, x.inputs))) == len(x.program.instructions)
    assert simulated.compiled == []


def test_a_large_tensor_is_hashed_in_slabs(backend, monkeypatch):
    monkeypatch.setattr(sha256, "SLAB_CHUNKS", 16)
    monkeypatch.setattr(sha256, "_MAX_TOPS", 3)
    sample = stepping()
    assert state_root(backend.run(sample.program, sample.state, sample.inputs)) == state_root(expected(sample, 1))


def test_the_self_test_finds_wrong_hashes(backend, monkeypatch):
    monkeypatch.setattr("helpers.simulated_driver.leaf_hash", lambda data: bytes(32))
    assert failures(backend.run) == ["hashing"]


def test_kernels_wait_for_just_those_whose_memory_they_touch():
    a, b, c = (0, 10), (10, 20), (20, 30)
    accesses = [([], [a]), ([a], [b]), ([a], [c]), ([b], [(5, 8)]), ([c], []), ([], [(0, 25)])]
    assert dependencies(accesses) == [[], [0], [0], [1, 2], [2], [1, 2, 3, 4]]


def test_the_stand_in_shows_a_missing_dependency(backend, monkeypatch):
    monkeypatch.setattr(executable, "dependencies", lambda accesses: [[] for _ in accesses])
    sample = random_graph(1)
    assert sample.run(backend) != sample.run(ReferenceBackend())


def test_preparing_loads_each_kernel_once_and_a_second_process_compiles_none(simulated, monkeypatch):
    cache, sample = MemoryCache(), stepping(layers=9)
    first, kernels = simulated.backend(monkeypatch, cache), kernels_of(schedule(sample.program).calls)
    assert first.compile_seconds(sample.program) > 0
    first.prepare(sample.program)
    assert simulated.calls["cuModuleLoadData"] == len(simulated.compiled) == len(kernels) <= 4
    sample.run(first)
    assert simulated.calls["cuModuleLoadData"] == len(kernels)

    second = (again := SimulatedDriver()).backend(monkeypatch, cache)
    assert second.compile_seconds(sample.program) == 0
    assert sample.run(second) == sample.run(ReferenceBackend())
    assert again.compiled == []


def test_the_time_for_compiling_is_what_was_measured(simulated, monkeypatch):
    cache, program, clock = MemoryCache(), random_graph(1).program, iter([0.0, 120.0])
    backend = simulated.backend(monkeypatch, cache)
    monkeypatch.setattr("assay_engine.cuda.kernel_cache.monotonic", lambda: next(clock))
    backend.prepare(program)
    pace_only = MemoryCache({key: value for key, value in cache.items() if len(value) < 32})
    assert SimulatedDriver().backend(monkeypatch, pace_only).compile_seconds(program) == pytest.approx(120)


def test_the_quickest_tile_size_is_chosen_and_remembered(simulated, monkeypatch):
    monkeypatch.setattr(tuning, "LEAST_BYTES", 0)
    # The fewer blocks a launch has, the sooner it ends.
    simulated.seconds_of = lambda blocks: blocks
    cache, sample = MemoryCache(), stepping()
    first = simulated.backend(monkeypatch, cache)
    assert first.compile_seconds(sample.program, is_prepared=True) > 2 * first.compile_seconds(sample.program)
    chosen = first.executable(sample.program, may_time=True).schedule
    assert sum(x.call.blocks for x in chosen.stages) < sum(x.call.blocks for x in schedule(sample.program).stages)

    second = SimulatedDriver().backend(monkeypatch, cache)
    assert kernels_of(second.executable(sample.program, may_time=True).schedule.calls) == kernels_of(chosen.calls)
    assert second.tuner.timings == {}
    assert sample.run(second) == sample.run(ReferenceBackend())


def test_tile_sizes_that_disagree_are_refused(monkeypatch):
    monkeypatch.setattr(tuning, "LEAST_BYTES", 0)

    def miscompile(kernel):
        return replace(kernel, source=kernel.source.replace(" - v", " + v")) if "(0, 32)" in kernel.source else kernel

    with pytest.raises(BackendError, match="different bits"):
        SimulatedDriver(edit=miscompile).backend(monkeypatch).prepare(stepping().program)


def test_kernels_compile_in_other_processes_and_one_that_fails_fails_alone():
    good = kernels_of(schedule(stepping().program).calls)
    bad = replace(good[0], source=good[0].source.replace("tl.store", "tl.nothing"))
    binaries = parallel_compile.compile_all([*good, bad], 80)
    assert all(isinstance(binaries[each], Binary) and binaries[each].cubin.startswith(b"\x7fELF") for each in good)
    assert "nothing" in binaries[bad]


def test_a_kernel_that_needs_too_much_shared_memory_gives_way_to_a_smaller_tile(monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    inputs = [[np.random.default_rng(0).integers(-(1 << 60), 1 << 60, (64, 512))]]
    graph = Graph((), signature_of(inputs))
    turned = graph.inputs[0][0].reshape((512, 64)).swap(0, 1).copy()
    sample = Sample(graph.finish([[turned - maximum(turned, [1])]]), [], inputs, 1)
    simulated = SimulatedDriver(architecture=86, compiles=True)
    backend = simulated.backend(monkeypatch)
    backend.driver.shared_bytes = 16 << 10
    assert sample.run(backend) == sample.run(ReferenceBackend())
    assert len(simulated.compiled) > simulated.calls["cuModuleLoadData"]


def test_an_invalid_program_is_never_compiled(backend, simulated):
    case = next(cases(Op.SQRT))
    with pytest.raises(InvalidProgramError, match="reads past the end"):
        backend.prepare(replace(case, instruction=replace(case.instruction, shape=(1000,))).program)
    assert simulated.compiled == []


def test_a_mismatch_is_traced_to_its_first_instruction(monkeypatch):
    def miscompile(kernel):
        return replace(kernel, source=kernel.source.replace("tl.max(", "1 + tl.max("))

    x, trusted = FUSED["joined_runs-fast"](), ReferenceBackend()
    arguments = trusted, x.program, x.state, x.inputs
    assert first_difference(SimulatedDriver().backend(monkeypatch), *arguments) is None
    found = first_difference(SimulatedDriver(edit=miscompile).backend(monkeypatch), *arguments)
    assert found.instruction.op is Op.MAX
    assert f"step 0 first differs at instruction {found.index}" in str(found)


def test_the_hosts_memory_is_used_again_only_when_no_view_of_it_is_left():
    host, spec = HostMemory(), Spec(DType.F32, (256, 256))
    view = host.empty(spec)[3:].T
    first, second = view.base.ctypes.data, host.empty(spec)
    assert second.ctypes.data != first
    del view
    assert host.empty(spec).ctypes.data == first
