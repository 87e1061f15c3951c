"""Where a program is cut, and that no cut changes a bit. Threads play the ranks here."""

import queue
import random
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import pytest

from assay_engine.backends import open_backend
from assay_engine.compiler.graph import Graph
from assay_engine.cuda.backend import CudaBackend
from assay_engine.cuda.driver import Driver
from assay_engine.reference import ReferenceBackend
from assay_engine.sharded import strategy
from assay_engine.sharded.dataflow import Dataflow
from assay_engine.sharded.partition import cut
from assay_engine.sharded.parts import Part
from assay_engine.sharded.stepping import Host, Stepper
from assay_engine.sharded.strategy import RANK_BYTES, divide, divide_in_time, ranks_bytes, sent_bytes
from assay_engine.tensor import DType, Spec
from assay_engine.validation import cost_of, signature_bytes
from helpers.random_programs import random_program
from helpers.simulated_driver import SimulatedDriver
from helpers.tiny_jobs import CONFIG, write_job

REFERENCE = ReferenceBackend()


class Post:
    """As with gloo, an array is read only when it is received."""

    def __init__(self, boxes, rank):
        self.boxes, self.rank, self.sending = boxes, rank, []

    def send(self, array, rank, tag):
        self.sending.append(queue.Queue())
        self.boxes[self.rank, rank, tag].put((array, self.sending[-1]))

    def receive(self, spec, rank, tag):
        array, receipt = self.boxes[rank, self.rank, tag].get(timeout=60)
        copy = array.copy()
        receipt.put(True)
        return copy

    def flush(self):
        while self.sending:
            self.sending.pop().get(timeout=60)


class Threaded:
    def __init__(self, device, divide):
        self.device, self.divide = device, divide

    def run(self, program, state, inputs, steps):
        parts = [Part.decode(each.encode()) for each in self.divide(program)]
        arguments = [array for bundle in (*state, *inputs) for array in bundle]
        sends = [(rank, x) for rank, part in enumerate(parts) for piece in part.pieces for x in piece.sends]
        boxes = {(rank, to, tag): queue.Queue() for rank, (tag, to) in sends}

        def run(rank):
            given = (arguments[each].copy() for each in parts[rank].arguments)
            results = Stepper(self.device(), Post(boxes, rank)).run(parts[rank], lambda _: next(given), steps)
            return zip(parts[rank].results, results, strict=True)

        with ThreadPoolExecutor(len(parts)) as pool:
            found = dict(pair for pairs in pool.map(run, range(len(parts))) for pair in pairs)
        results = (found[each] for each in sorted(found))
        return [[next(results) for _ in bundle] for bundle in program.results]


def scattered(program, ranks, seed):
    flow, generator = Dataflow(program), random.Random(seed)
    homes = [generator.randrange(ranks) for _ in flow.specs]
    for result, old in flow.replaces.items():
        homes[result] = homes[old]
    return cut(flow, homes, ranks)


def check_cuts(device, seeds):
    for seed in seeds:
        sample, ranks = random_program(seed), 2 + seed % 3
        expected = sample.run(REFERENCE)
        for way in (divide, divide_in_time, lambda program, ranks, seed=seed: scattered(program, ranks, seed)):
            assert sample.run(Threaded(device, lambda program, w=way, n=ranks: w(program, n))) == expected, seed


def test_random_programs_keep_their_bits_wherever_they_are_cut():
    check_cuts(lambda: Host(REFERENCE), range(60))


@pytest.mark.full
def test_they_do_so_on_a_back_end_that_overwrites_its_state():
    backend = open_backend("cpu")
    check_cuts(lambda: Host(backend), [seed for seed in range(100, 124) if random_program(seed).steps > 1])


def test_they_do_so_on_gpus_that_keep_their_tensors(monkeypatch):
    SimulatedDriver().install(monkeypatch)
    check_cuts(lambda: CudaBackend(Driver()), [seed for seed in range(12) if random_program(seed).steps > 1])


@pytest.fixture(scope="module")
def step_of(tmp_path_factory):
    pytest.importorskip("eth_abi", reason="job files need the chain's libraries")
    from assay.config.job_file import load_job
    from assay.training.compile_job import compile_job

    @cache
    def compile_step(lora_rank=None, **training):
        config = CONFIG | {"num_hidden_layers": 4, "hidden_size": 64, "intermediate_size": 96}
        model = {"lora_rank": lora_rank} if lora_rank else None
        job = load_job(write_job(tmp_path_factory.mktemp("job"), config, model=model, **training))
        return compile_job(job).lanes.recipe.stages[1][0]

    return compile_step


def state_bytes(program, part):
    """Whatever of the state it is given, is sent or makes."""
    flow, specs = Dataflow(program), part.specs
    tensors = {flow.replaces.get(each, each) for each in specs}.intersection(flow.state)
    return sum(flow.sizes[each] for each in tensors)


VARIANTS = {"accumulation": 2, "recompute": True, "lora_rank": 8, "optimiser": "muon"}


@pytest.mark.parametrize(
    "options", [{}, *(pytest.param({key: x}, marks=pytest.mark.full, id=key) for key, x in VARIANTS.items())]
)
def test_two_ranks_hold_at_most_three_fifths_of_a_training_state_each_and_little_crosses(step_of, options):
    program = step_of(**options)
    parts = divide(program, 2)
    held = [state_bytes(program, part) / signature_bytes(program.state) for part in parts]
    assert max(held) <= 0.6
    assert sum(held) >= 1
    # A few tensors of 32 tokens by 64 floats.
    assert sum(map(sent_bytes, parts)) < 6 * 32 * 64 * 4


@pytest.mark.parametrize("ranks", [2, 3, 4])
def test_a_weight_lives_with_its_moments_and_is_overwritten_in_place(step_of, ranks):
    program = step_of()
    parts, count = divide(program, ranks), len(program.state[0])
    homes = {tensor: rank for rank, part in enumerate(parts) for tensor, _ in part.renewed}
    assert all(homes[each] == homes[each + count] == homes[each + 2 * count] for each in range(count))
    assert max(state_bytes(program, part) for part in parts) <= 1.2 * signature_bytes(program.state) / ranks
    spent = sum(signature_bytes(piece.program.state) for part in parts for piece in part.pieces)
    assert spent > 0.999 * signature_bytes(program.state)
    assert max(len(part.pieces) for part in parts) <= 12


def test_the_memory_of_ranks_is_reckoned_to_hold_the_state_and_the_gradients(step_of):
    program = step_of(batch_size=16)
    assert not divide_in_time(program, 2)[0].is_whole
    least = signature_bytes(program.state) + signature_bytes(program.state[:1])
    assert least < ranks_bytes([program], 2) - 2 * RANK_BYTES < 3 * cost_of(program).peak_bytes


def test_a_program_whose_cut_would_cost_more_than_its_work_is_run_whole_under_a_deadline():
    graph = Graph(((Spec(DType.I32, (100,)),) * 2,), ())
    a, b = graph.state[0]
    program = graph.finish([[a + b, b - a]])
    assert all(part.pieces for part in divide(program, 2))
    first, second = divide_in_time(program, 2)
    assert [piece.program for piece in first.pieces] == [program]
    assert not second.pieces


def test_a_program_whose_piece_would_read_more_tensors_than_a_bundle_holds_is_run_whole(monkeypatch):
    monkeypatch.setattr(strategy, "MAX_BUNDLE_TENSORS", 6)
    for count, is_whole in ((2, False), (6, True)):
        graph = Graph(((Spec(DType.I8, (1000,)),),), ((Spec(DType.I8, (1000,)),) * count,) * 2)
        program = graph.finish([[sum((each for bundle in graph.inputs for each in bundle), graph.state[0][0])]])
        assert divide(program, 2)[0].is_whole == is_whole


def test_a_program_that_would_fall_into_too_many_pieces_is_run_whole():
    def zigzag(turns):
        graph = Graph(((Spec(DType.I32, (100,)),) * 2,), ())
        left, right = graph.state[0]
        for _ in range(turns):
            # One number ties nothing together, so each half stays by its state.
            left, right = left + (right.at(0, 0) + 1), right + (left.at(0, 0) + 1)
        return graph.finish([[left, right]])

    assert all(len(part.pieces) >= 100 for part in divide(zigzag(200), 2))
    assert divide(zigzag(600), 2)[0].is_whole
