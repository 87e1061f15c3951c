"""A node's questions on a simulated GPU: what is copied out and when, what is declined, and what is given back."""

import errno
import threading
from dataclasses import replace
from itertools import count
from unittest.mock import Mock

import eth_abi
import numpy as np
import pytest

from assay.devnet.cheats.machines import Liar, Lie, Poisoner, Skipper, flip_bit, later_half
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
from assay_node.benchmark import Benchmark
from assay_node.measurements import Measurements
from assay_node.replay_requests import IsServed, Rebuild, Replay
from assay_node.risk_policy import OUTAGE_S
from assay_node.speed_monitor import TimedMachine
from assay_node.task_runner import Capacity, ReplayInputs, TaskInputs, TaskRunner, TooSlowError
from assay_node.worker_requests import CheckJob, Open, OpenBackend, Solve
from assay_protocol.claims import Assignment
from assay_protocol.computation import Computation, ExactMachine, segment_ends
from assay_protocol.dispute_position import _POSITION_ABI, DisputePosition, Phase
from assay_protocol.errors import InvalidPlanError
from assay_protocol.evidence import Commitments
from assay_protocol.store import PROGRAM, STATE, Store
from assay_protocol.task import SCREEN_KEY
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
def new_runner(tmp_path):
    swarm, names = Swarm(), map(str, count())

    def make(gpu=None):
        store = Store(tmp_path / (name := next(names)), Peer(swarm, name))
        return TaskRunner(store, ExactMachine(gpu) if gpu else honest(), 1 << 40, Capacity(accelerator=lambda: gpu))

    return make


def published(runner, plan_builder):
    plan = plan_builder.plan()
    catalogue, task = job_terms.publish(runner.store, plan_builder, plan), plan.tasks[0]
    task_inputs = TaskInputs(Assignment(task.recipe, (task.inputs[0].root,), 1), catalogue, (catalogue,))
    return CheckJob(plan.root, len(plan.tasks), catalogue, 10**6), task_inputs


def small_task(steps=2 * SEGMENTS):
    return long_task(steps, SEGMENTS, width=8, chain=1)


def small_computation():
    (recipe,) = small_task().recipes.values()
    return Computation.of(recipe.stages, [[np.arange(8, dtype=np.int32)]], 1)


def claim(runner, plan_builder):
    _, task_inputs = published(runner, plan_builder)
    return ReplayInputs(task_inputs, *Solve(task_inputs, SEGMENTS).execute(runner))


@pytest.fixture
def replay_inputs(new_runner):
    """What the reference interpreter claims."""
    return claim(new_runner(), small_task())


def save_only_after_a_further_run(runner, gpu, monkeypatch):
    """So a caller fails if it waits for the disk, or spends a state that it has yet to save."""
    run, put, ran, ends = gpu.run, runner.store.put, threading.Condition(), [()]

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
    monkeypatch.setattr(runner.store, "put", putting)


def test_a_solver_saves_each_checkpoint_while_the_next_segment_trains(new_runner, gpu, replay_inputs, monkeypatch):
    runner = new_runner(gpu)
    save_only_after_a_further_run(runner, gpu, monkeypatch)
    assert Solve(replay_inputs.task_inputs, SEGMENTS).execute(runner) == (replay_inputs.result, replay_inputs.catalogue)


def test_a_checkpoint_that_fails_to_save_fails_the_task_and_is_not_noted(new_runner, gpu, replay_inputs, monkeypatch):
    runner, solve = new_runner(gpu), Solve(replay_inputs.task_inputs, SEGMENTS)
    write, checkpoints = runner.store.file_store.write, replay_inputs.result.checkpoints

    def filling(name, parts):
        if name == checkpoints[-1].hex():
            raise OSError(errno.ENOSPC, "No space left on device")
        write(name, parts)

    with monkeypatch.context() as patch:
        patch.setattr(runner.store.file_store, "write", filling)
        with pytest.raises(OSError, match="No space"):
            solve.execute(runner)
    assert runner.store.file_store.noted(solve.note) == list(checkpoints[:-1])
    assert solve.execute(runner)[0] == replay_inputs.result


def test_a_slow_segment_is_not_noted_and_the_one_before_it_is(new_runner, gpu, replay_inputs, monkeypatch):
    runner, solve = new_runner(gpu), Solve(replace(replay_inputs.task_inputs, clock_s=OUTAGE_S + 100), SEGMENTS)
    monkeypatch.setattr(worker_requests, "monotonic", iter([0, 1, 1, 100]).__next__)
    with pytest.raises(TooSlowError):
        solve.execute(runner)
    assert runner.store.file_store.noted(solve.note) == list(replay_inputs.result.checkpoints[:1])


@pytest.mark.parametrize("seed", [None, bytes(32)], ids=["plain", "witnessed"])
@pytest.mark.parametrize("steps", [SEGMENTS, 2 * SEGMENTS])
def test_a_replay_saves_each_state_while_it_goes_on(new_runner, gpu, monkeypatch, steps, seed):
    replay_inputs, runner = claim(new_runner(), small_task(steps)), new_runner(gpu)
    replay = Replay(replay_inputs, tuple((each, seed) for each in range(SEGMENTS)))
    save_only_after_a_further_run(runner, gpu, monkeypatch)
    assert replay.execute(runner) == replay.execute(new_runner())
    assert all(runner.store.find(STATE, each) for each in replay_inputs.result.checkpoints)


def test_a_replay_has_saved_the_start_of_a_false_segment_when_it_answers(new_runner, gpu, replay_inputs):
    first, second, _ = replay_inputs.result.checkpoints
    false = replace(replay_inputs, result=replace(replay_inputs.result, checkpoints=(first, second, first)))
    runner = new_runner(gpu)
    assert Replay(false, tuple((each, None) for each in range(SEGMENTS))).execute(runner).wrong_segment == 2
    assert runner.store.find(STATE, second)


def step_opening(replay_inputs):
    """The defender's move for the first step of segment 1."""
    root = bytes(32)
    fields = Phase.STEP, 2, 1, root, [], b"", [root] * 3, root, [], (False, root, root), 0, root, [], 0, b"", 0
    return Open(replay_inputs, 1, (eth_abi.encode([_POSITION_ABI], [fields]),))


def test_a_disputed_step_is_traced_on_the_gpu_and_no_value_is_read(new_runner, gpu, driver, replay_inputs, monkeypatch):
    move = step_opening(replay_inputs)
    monkeypatch.delattr(TracedValue, "result")
    assert move.execute(new_runner(gpu)) == move.execute(new_runner())
    assert driver.calls["cuLaunchKernel"] >= len(small_computation().program_at(2).instructions)


def test_a_player_asks_its_own_gpu_what_a_probe_would_take_to_compile(new_runner, gpu, replay_inputs, monkeypatch):
    step = DisputePosition.decode(step_opening(replay_inputs).positions[0])
    history = [step, replace(step, phase=Phase.CHUNK, start=0)]
    monkeypatch.setattr(gpu, "compile_seconds", asked := Mock(return_value=0))
    assert new_runner(gpu).player(replay_inputs, 1).open(history) == new_runner().player(replay_inputs, 1).open(history)
    (probe,) = asked.call_args.args
    assert len(probe.body) == 1


def test_the_roots_for_a_disputes_evidence_copy_no_state_out(gpu, monkeypatch):
    computation = small_computation()
    ours, theirs = (each.advance(computation, [], range(2)) for each in (ExactMachine(gpu), honest()))
    monkeypatch.delattr(Memory, "read")
    assert Commitments.of([], ours, computation.inputs) == Commitments.of([], theirs, computation.inputs)


def test_a_trace_says_when_it_starts_and_stops_so_that_a_hung_one_is_noticed():
    computation, pulses = small_computation(), []
    trace = TimedMachine(honest(), pulses.append, Measurements()).trace(computation, [], 0)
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


def test_a_job_that_would_not_fit_the_gpu_is_declined_with_both_sizes(new_runner, gpu):
    small, large = (published(new_runner(), wide_task(width))[0] for width in (10**8, 4 * 10**9))
    assert small.execute(new_runner(gpu)).root == small.plan
    assert large.execute(new_runner()).root == large.plan
    with pytest.raises(InvalidPlanError, match=f"task 0 {TOO_LARGE}"):
        large.execute(new_runner(gpu))


def test_a_job_that_would_compile_for_longer_than_deadlines_allow_is_declined(new_runner, gpu, monkeypatch):
    job_check, _ = published(new_runner(), small_task())
    monkeypatch.setattr(gpu.kernel_cache, "_seconds_a_line", 600)
    with pytest.raises(InvalidPlanError, match=r"task 0 may take [\d,]+ s to compile for a GPU, over 600"):
        job_check.execute(new_runner(gpu))


def test_a_gpu_is_judged_to_the_byte(new_runner, gpu):
    job_check, _ = published(new_runner(), plan_builder := small_task())
    gpu.memory_bytes = max(map(gpu.bytes_needed, plan_builder.programs.values()))
    assert job_check.execute(new_runner(gpu)).root == job_check.plan
    gpu.memory_bytes -= 1
    with pytest.raises(InvalidPlanError, match="GPU memory"):
        job_check.execute(new_runner(gpu))


def test_a_rebuild_and_a_screen_must_fit_the_gpu_and_a_fetch_need_not(new_runner, gpu, replay_inputs):
    specs, key = (Spec(DType.I32, (8,)),), (SCREEN_KEY,)
    graph = Graph((), (specs, (Spec(DType.I8, (1,)),), specs, key))
    runner = new_runner(gpu)
    screen = LooksHarmful(
        replay_inputs, runner.store.put(PROGRAM, graph.finish([[graph.inputs[1][0].at(0, 0) + 1]])), bytes(32), 9
    )
    assert screen.execute(runner) is True
    gpu.memory_bytes = 1
    for request in (screen, Rebuild(replay_inputs.task_inputs)):
        with pytest.raises(InvalidPlanError, match="GPU memory"):
            request.execute(runner)
    assert IsServed(replay_inputs, ()).execute(runner)


@pytest.fixture
def scheduled(monkeypatch):
    found, schedule = [], cuda.schedule
    monkeypatch.setattr(cuda, "schedule", lambda program: found.append(program) or schedule(program))
    return found


def test_a_survey_schedules_a_program_once_however_many_tasks_run_it(new_runner, gpu, scheduled):
    published(new_runner(), wide_task(8, tasks=5))[0].execute(new_runner(gpu))
    assert len(scheduled) == 1


def test_a_survey_schedules_nothing_of_a_job_that_a_cheaper_check_declines(new_runner, gpu, scheduled):
    job_check, _ = published(new_runner(), small_task())
    with pytest.raises(InvalidPlanError, match="might not be defended"):
        replace(job_check, clock_s=1).execute(new_runner(gpu))
    assert not scheduled


def test_a_survey_schedules_nothing_if_that_could_use_up_its_time(new_runner, gpu, scheduled, monkeypatch):
    job_check, _ = published(new_runner(), plan_builder := small_task())
    longest = max(len(each.instructions) for each in plan_builder.programs.values())
    # Enough for any one program, and not for all.
    monkeypatch.setattr(worker_requests, "_SCHEDULING_S", CheckJob.limit_s / 2 / (longest + 0.5))
    with pytest.raises(InvalidPlanError, match="too many to schedule"):
        job_check.execute(new_runner(gpu))
    assert not scheduled
    assert job_check.execute(new_runner()).root == job_check.plan


@pytest.fixture
def work(driver, new_runner, tmp_path, monkeypatch):
    """Runs a worker's loop here. Gives each line but the pulses, with the GPU's memory in use as it was sent."""
    driver.install(monkeypatch)
    monkeypatch.setattr(kernel_cache, "_SECONDS_A_LINE", 0)
    # The self-test and the benchmark would take minutes in the simulator.
    monkeypatch.setattr(backends, "failures", lambda _: [])
    monkeypatch.setattr(worker_main, "run_benchmark", lambda *_: Benchmark(1000, 1))
    monkeypatch.setattr(worker_main, "TimedIpfs", lambda *_: new_runner().store._blobs)
    folders = {"folder": tmp_path / "worker", "cache": tmp_path / "cache"}
    settings = worker_main.WorkerSettings(**folders, ipfs_address="", memory_bytes=1 << 40, backend="cuda")

    def run(*asked, sent):
        def send(line):
            if not line.startswith(worker_main.COMPUTE_EVENT):
                sent.append((line, driver.used_bytes))

        worker_main.handle_requests(map(worker_main.encode_request, asked), send, settings, worker_main.SOLVER_REQUESTS)

    return run


def test_a_worker_gives_the_gpus_memory_back_before_each_reply(work, driver, new_runner, replay_inputs):
    solve, move = Solve(replay_inputs.task_inputs, SEGMENTS), step_opening(replay_inputs)
    too_slow = Solve(replace(replay_inputs.task_inputs, clock_s=0), 2)
    work(OpenBackend(), solve, too_slow, move, sent=(sent := []))
    (choice, _), (_, idle_bytes), *replies = sent
    assert worker_main.decode_choice(choice) == Choice("cuda", "Simulated GPU")
    assert [used_bytes for _, used_bytes in replies] == [idle_bytes] * 3
    solved, failure, opening = (line for line, _ in replies)
    assert worker_main.decode_reply(solve, solved)[0] == replay_inputs.result
    assert b"too slowly" in failure
    assert worker_main.decode_reply(move, opening) == move.execute(new_runner())
    # Only a trace launches kernels one by one.
    assert driver.calls["cuLaunchKernel"]


def test_a_worker_declines_what_would_not_fit_its_gpu(work, new_runner):
    _, task_inputs = published(new_runner(), wide_task(4 * 10**9))
    work(rebuild := Rebuild(task_inputs), sent=(sent := []))
    with pytest.raises(worker_main.RequestFailedError, match=TOO_LARGE):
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
