"""A node's questions on a simulated GPU: what is copied out and when, what is declined, and what is given back."""

import errno
import threading
from dataclasses import replace
from itertools import count
from unittest.mock import Mock

import eth_abi
import numpy as np
import pytest

from assay.devnet.cheats.bit_flip import Liar, Lie, flip_bit
from assay.devnet.cheats.false_results import Poisoner, Skipper, later_half
from assay.market import job_terms
from assay.training.plans.local_runner import run_plan
from assay.training.plans.plan_builder import PlanBuilder
from assay_engine import backends
from assay_engine.backends import Choice
from assay_engine.commitments import state_root
from assay_engine.compiler.graph import Graph
from assay_engine.cuda import backend as cuda
from assay_engine.cuda import kernel_cache
from assay_engine.cuda.memory import Memory
from assay_engine.cuda.stepwise import TracedValue
from assay_engine.errors import BackendError
from assay_engine.tensor import DType, Spec
from assay_node import worker_main, worker_requests
from assay_node.replay_requests import IsServed, Rebuild, Replay
from assay_node.speed_monitor import PacedMachine
from assay_node.task_runner import Capacity, ReplayInputs, TaskInputs, TaskRunner, TooSlowError
from assay_node.worker_requests import Open, OpenBackend, Solve, Survey
from assay_protocol.claims import Assignment
from assay_protocol.computation import Computation, ExactMachine, segment_ends
from assay_protocol.dispute_position import _POSITION_ABI, DisputePosition, Phase
from assay_protocol.errors import InvalidPlanError
from assay_protocol.evidence import Commitments
from assay_protocol.plan import SCREEN_KEY
from assay_protocol.store import PROGRAM, STATE, Store
from assay_verifier.screen import LooksHarmful
from helpers.in_process_market import honest
from helpers.simulated_driver import SimulatedDriver
from helpers.simulated_hosts import Peer, Swarm
from helpers.small_plans import lanes_and_merges, long_task, program

SEGMENTS = 4
# A test that waits this long has failed.
PATIENCE_S = 60


@pytest.fixture
def driver():
    return SimulatedDriver()


@pytest.fixture
def gpu(driver, monkeypatch):
    # Otherwise so small a step would be traced in NumPy.
    monkeypatch.setattr(kernel_cache, "_SECONDS_A_LINE", 0)
    return driver.backend(monkeypatch)


@pytest.fixture
def new_bench(tmp_path):
    swarm, names = Swarm(), map(str, count())

    def make(gpu=None):
        store = Store(tmp_path / (name := next(names)), Peer(swarm, name))
        return TaskRunner(store, ExactMachine(gpu) if gpu else honest(), 1 << 40, Capacity(accelerator=lambda: gpu))

    return make


def published(bench, plan_builder):
    plan = plan_builder.plan()
    catalogue, task = job_terms.publish(bench.store, plan_builder, plan), plan.tasks[0]
    task_inputs = TaskInputs(Assignment(task.recipe, (task.inputs[0].root,), 1), catalogue, (catalogue,))
    return Survey(plan.root, len(plan.tasks), catalogue, 10**6), task_inputs


def small_task(steps=2 * SEGMENTS):
    return long_task(steps, SEGMENTS, width=8, chain=1)


def small_computation():
    (recipe,) = small_task().recipes.values()
    return Computation.of(recipe.stages, [[np.arange(8, dtype=np.int32)]], 1)


def claim(bench, plan_builder):
    _, task_inputs = published(bench, plan_builder)
    return ReplayInputs(task_inputs, *Solve(task_inputs, SEGMENTS).answer(bench))


@pytest.fixture
def replay_inputs(new_bench):
    """What the reference interpreter claims."""
    return claim(new_bench(), small_task())


def save_only_after_a_further_run(bench, gpu, monkeypatch):
    """So a caller fails if it waits for the disk, or spends a state that it has yet to save."""
    run, put, ran, ends = gpu.run, bench.store.put, threading.Condition(), [()]

    def running(*arguments):
        results = run(*arguments)
        with ran:
            ends.append(results)
            ran.notify_all()
        return results

    def putting(kind, value):
        with ran:
            assert kind is not STATE or ran.wait_for(lambda: ends[-1] is not value, PATIENCE_S)
        return put(kind, value)

    monkeypatch.setattr(gpu, "run", running)
    monkeypatch.setattr(bench.store, "put", putting)


def test_a_solver_saves_each_checkpoint_while_the_next_segment_trains(new_bench, gpu, replay_inputs, monkeypatch):
    bench = new_bench(gpu)
    save_only_after_a_further_run(bench, gpu, monkeypatch)
    assert Solve(replay_inputs.task_inputs, SEGMENTS).answer(bench) == (replay_inputs.result, replay_inputs.catalogue)


def test_a_checkpoint_that_fails_to_save_fails_the_task_and_is_not_noted(new_bench, gpu, replay_inputs, monkeypatch):
    bench, solve = new_bench(gpu), Solve(replay_inputs.task_inputs, SEGMENTS)
    write, checkpoints = bench.store.file_store.write, replay_inputs.result.checkpoints

    def filling(name, parts):
        if name == checkpoints[-1].hex():
            raise OSError(errno.ENOSPC, "No space left on device")
        write(name, parts)

    with monkeypatch.context() as patch:
        patch.setattr(bench.store.file_store, "write", filling)
        with pytest.raises(OSError, match="No space"):
            solve.answer(bench)
    assert bench.store.file_store.noted(solve.note) == list(checkpoints[:-1])
    assert solve.answer(bench)[0] == replay_inputs.result


def test_a_slow_segment_is_not_noted_and_the_one_before_it_is(new_bench, gpu, replay_inputs, monkeypatch):
    bench, solve = new_bench(gpu), Solve(replace(replay_inputs.task_inputs, clock_s=100), SEGMENTS)
    monkeypatch.setattr(worker_requests, "monotonic", iter([0, 1, 1, 100]).__next__)
    with pytest.raises(TooSlowError):
        solve.answer(bench)
    assert bench.store.file_store.noted(solve.note) == list(replay_inputs.result.checkpoints[:1])


@pytest.mark.parametrize("seed", [None, bytes(32)], ids=["plain", "witnessed"])
@pytest.mark.parametrize("steps", [SEGMENTS, 2 * SEGMENTS])
def test_a_replay_saves_each_state_while_it_goes_on(new_bench, gpu, monkeypatch, steps, seed):
    replay_inputs, bench = claim(new_bench(), small_task(steps)), new_bench(gpu)
    replay = Replay(replay_inputs, tuple((each, seed) for each in range(SEGMENTS)))
    save_only_after_a_further_run(bench, gpu, monkeypatch)
    assert replay.answer(bench) == replay.answer(new_bench())
    assert all(bench.store.find(STATE, each) for each in replay_inputs.result.checkpoints)


def test_a_replay_has_saved_the_start_of_a_false_segment_when_it_answers(new_bench, gpu, replay_inputs):
    first, second, _ = replay_inputs.result.checkpoints
    false = replace(replay_inputs, result=replace(replay_inputs.result, checkpoints=(first, second, first)))
    bench = new_bench(gpu)
    assert Replay(false, tuple((each, None) for each in range(SEGMENTS))).answer(bench).wrong_segment == 2
    assert bench.store.find(STATE, second)


def step_opening(replay_inputs):
    """The defender's move for the first step of segment 1."""
    root = bytes(32)
    fields = Phase.STEP, 2, 1, root, [], b"", [root] * 3, root, [], (False, root, root), 0, root, [], 0, b"", 0
    return Open(replay_inputs, 1, (eth_abi.encode([_POSITION_ABI], [fields]),))


def test_a_disputed_step_is_traced_on_the_gpu_and_no_value_is_read(new_bench, gpu, driver, replay_inputs, monkeypatch):
    move = step_opening(replay_inputs)
    monkeypatch.delattr(TracedValue, "result")
    assert move.answer(new_bench(gpu)) == move.answer(new_bench())
    assert driver.calls["cuLaunchKernel"] >= len(small_computation().program_at(2).instructions)


def test_a_player_asks_its_own_gpu_what_a_probe_would_take_to_compile(new_bench, gpu, replay_inputs, monkeypatch):
    step = DisputePosition.decode(step_opening(replay_inputs).positions[0])
    history = [step, replace(step, phase=Phase.CHUNK, start=0)]
    monkeypatch.setattr(gpu, "compile_seconds", asked := Mock(return_value=0))
    assert new_bench(gpu).player(replay_inputs, 1).open(history) == new_bench().player(replay_inputs, 1).open(history)
    (probe,) = asked.call_args.args
    assert len(probe.body) == 1


def test_the_roots_for_a_disputes_evidence_copy_no_state_out(gpu, monkeypatch):
    computation = small_computation()
    ours, theirs = (each.advance(computation, [], range(2)) for each in (ExactMachine(gpu), honest()))
    monkeypatch.delattr(Memory, "read")
    assert Commitments.of([], ours, computation.inputs) == Commitments.of([], theirs, computation.inputs)


def test_a_trace_says_when_it_starts_and_stops_so_that_a_hung_one_is_noticed():
    computation, pulses = small_computation(), []
    trace = PacedMachine(honest(), pulses.append).trace(computation, [], 0)
    next(trace)
    assert [each.is_computing for each in pulses] == [True]
    list(trace)
    assert [each.is_computing for each in pulses] == [True, False]


@pytest.mark.parametrize(
    "cheat",
    [
        lambda machine: Skipper(machine, later_half),
        lambda machine: Poisoner(machine, -4),
        lambda machine: Liar(machine, lambda _: Lie(3, 0, lambda result: flip_bit(result, 0, 0))),
    ],
)
def test_a_cheat_gives_the_same_states_on_a_gpu(gpu, cheat):
    ends = (
        segment_ends(cheat(each), small_computation(), SEGMENTS, keep=True) for each in (ExactMachine(gpu), honest())
    )
    ours, theirs = ([state_root(state) for state in each] for each in ends)
    assert ours == theirs


def test_a_local_run_gives_the_same_model_on_a_gpu(gpu):
    plan_builder, model = lanes_and_merges()
    assert run_plan(plan_builder, ExactMachine(gpu), model).root == run_plan(plan_builder, honest(), model).root


def wide_task(width, tasks=1):
    """Its one output has `width` elements of four bytes. Nothing large exists unless it is run."""
    plan_builder, specs = PlanBuilder(), (Spec(DType.I32, (1,)),)
    recipe = plan_builder.recipe([(program(lambda data, _: [[data[0].expand((width,)) + 1]], [specs]), 1)])
    for number in range(tasks):
        plan_builder.task(str(number), recipe, [plan_builder.constant([np.array([number], np.int32)])])
    return plan_builder


TOO_LARGE = r"needs \d+\.\d GB of GPU memory, and Simulated GPU has 15\.0 GB for programs"


def test_a_job_that_would_not_fit_the_gpu_is_declined_with_both_sizes(new_bench, gpu):
    small, large = (published(new_bench(), wide_task(width))[0] for width in (10**8, 4 * 10**9))
    assert small.answer(new_bench(gpu)).root == small.plan
    assert large.answer(new_bench()).root == large.plan
    with pytest.raises(InvalidPlanError, match=f"task 0 {TOO_LARGE}"):
        large.answer(new_bench(gpu))


def test_a_job_that_would_compile_for_longer_than_deadlines_allow_is_declined(new_bench, gpu, monkeypatch):
    survey, _ = published(new_bench(), small_task())
    monkeypatch.setattr(gpu.library, "_seconds_a_line", 600)
    with pytest.raises(InvalidPlanError, match=r"task 0 may take [\d,]+ s to compile for a GPU, over 600"):
        survey.answer(new_bench(gpu))


def test_a_gpu_is_judged_to_the_byte(new_bench, gpu):
    survey, _ = published(new_bench(), plan_builder := small_task())
    gpu.memory_bytes = max(map(gpu.bytes_needed, plan_builder.programs.values()))
    assert survey.answer(new_bench(gpu)).root == survey.plan
    gpu.memory_bytes -= 1
    with pytest.raises(InvalidPlanError, match="GPU memory"):
        survey.answer(new_bench(gpu))


def test_a_rebuild_and_a_screen_must_fit_the_gpu_and_a_fetch_need_not(new_bench, gpu, replay_inputs):
    specs, key = (Spec(DType.I32, (8,)),), (SCREEN_KEY,)
    graph = Graph((), (specs, (Spec(DType.I8, (1,)),), specs, key))
    bench = new_bench(gpu)
    screen = LooksHarmful(
        replay_inputs, bench.store.put(PROGRAM, graph.finish([[graph.inputs[1][0].at(0, 0) + 1]])), bytes(32), 9
    )
    assert screen.answer(bench) is True
    gpu.memory_bytes = 1
    for request in (screen, Rebuild(replay_inputs.task_inputs)):
        with pytest.raises(InvalidPlanError, match="GPU memory"):
            request.answer(bench)
    assert IsServed(replay_inputs, ()).answer(bench)


@pytest.fixture
def scheduled(monkeypatch):
    found, schedule = [], cuda.schedule
    monkeypatch.setattr(cuda, "schedule", lambda program: found.append(program) or schedule(program))
    return found


def test_a_survey_schedules_a_program_once_however_many_tasks_run_it(new_bench, gpu, scheduled):
    published(new_bench(), wide_task(8, tasks=5))[0].answer(new_bench(gpu))
    assert len(scheduled) == 1


def test_a_survey_schedules_nothing_of_a_job_that_a_cheaper_check_declines(new_bench, gpu, scheduled):
    survey, _ = published(new_bench(), small_task())
    with pytest.raises(InvalidPlanError, match="might not be defended"):
        replace(survey, clock_s=1).answer(new_bench(gpu))
    assert not scheduled


def test_a_survey_schedules_nothing_if_that_could_use_up_its_time(new_bench, gpu, scheduled, monkeypatch):
    survey, _ = published(new_bench(), plan_builder := small_task())
    longest = max(len(each.instructions) for each in plan_builder.programs.values())
    # Enough for any one program, and not for all.
    monkeypatch.setattr(worker_requests, "_SCHEDULING_S", Survey.limit_s / 2 / (longest + 0.5))
    with pytest.raises(InvalidPlanError, match="too many to schedule"):
        survey.answer(new_bench(gpu))
    assert not scheduled
    assert survey.answer(new_bench()).root == survey.plan


@pytest.fixture
def work(driver, new_bench, tmp_path, monkeypatch):
    """Runs a worker's loop here. Gives each line but the pulses, with the GPU's memory in use as it was sent."""
    driver.install(monkeypatch)
    monkeypatch.setattr(kernel_cache, "_SECONDS_A_LINE", 0)
    # The self-test would take minutes in the simulator.
    monkeypatch.setattr(backends, "failures", lambda _: [])
    monkeypatch.setattr(worker_main, "Ipfs", lambda *_: new_bench().store._blobs)
    folders = {"folder": tmp_path / "worker", "cache": tmp_path / "cache"}
    settings = worker_main.WorkerSettings(**folders, ipfs_address="", memory_bytes=1 << 40, backend="cuda")

    def run(*asked, sent):
        def send(line):
            if not line.startswith(worker_main.PULSE):
                sent.append((line, driver.used_bytes))

        worker_main.answer_all(map(worker_main.encode_request, asked), send, settings, worker_main.SOLVER_REQUESTS)

    return run


def test_a_worker_gives_the_gpus_memory_back_before_each_reply(work, driver, new_bench, replay_inputs):
    solve, move = Solve(replay_inputs.task_inputs, SEGMENTS), step_opening(replay_inputs)
    too_slow = Solve(replace(replay_inputs.task_inputs, clock_s=0), 2)
    work(OpenBackend(), solve, too_slow, move, sent=(sent := []))
    (choice, _), (_, idle_bytes), *replies = sent
    assert worker_main.decode_choice(choice) == Choice("cuda", "Simulated GPU")
    assert [used_bytes for _, used_bytes in replies] == [idle_bytes] * 3
    solved, failure, opening = (line for line, _ in replies)
    assert worker_main.decode_reply(solve, solved)[0] == replay_inputs.result
    assert b"too slowly" in failure
    assert worker_main.decode_reply(move, opening) == move.answer(new_bench())
    # Only a trace launches kernels one by one.
    assert driver.calls["cuLaunchKernel"]


def test_a_worker_declines_what_would_not_fit_its_gpu(work, new_bench):
    _, task_inputs = published(new_bench(), wide_task(4 * 10**9))
    work(rebuild := Rebuild(task_inputs), sent=(sent := []))
    with pytest.raises(worker_main.NoAnswerError, match=TOO_LARGE):
        worker_main.decode_reply(rebuild, sent[-1][0])


def test_a_worker_that_only_fetches_opens_no_back_end(work, driver, replay_inputs):
    work(request := IsServed(replay_inputs, ()), sent=(sent := []))
    assert [worker_main.decode_reply(request, line) for line, _ in sent] == [True]
    assert not driver.calls


def test_a_worker_whose_gpu_has_failed_sends_its_answer_and_ends(work, replay_inputs, monkeypatch):
    def fail(_):
        raise BackendError("the GPU has fallen off the bus")

    monkeypatch.setattr(cuda.CudaBackend, "release", fail)
    solve, sent = Solve(replay_inputs.task_inputs, SEGMENTS), []
    with pytest.raises(BackendError, match="fallen off"):
        work(solve, solve, sent=sent)
    (_, (reply, _)) = sent
    assert worker_main.decode_reply(solve, reply)[0] == replay_inputs.result
