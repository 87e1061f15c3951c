import numpy as np
import pytest
import torch
from transformers import TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from assay_engine.backends import open_backend
from assay_engine.compiler.graph import Graph
from assay_engine.compiler.sampling import greedy, sampled, settings_for
from assay_engine.tensor import DType, Spec, specs_of

LOGITS = np.array([1.0, 2.5, -1.0, 0.25, 2.0, -30.0, 0.5, 1.5, -0.5, -np.inf], np.float32)
DRAWS = 3000


@pytest.fixture(scope="module")
def draw():
    state = ((Spec(DType.I32, (DRAWS,)), Spec(DType.I64, ())),)
    graph = Graph(state, (specs_of([LOGITS]), specs_of(settings_for(0, 1, None, 1))))
    ((tokens, done),), ((logits,), settings) = graph.state, graph.inputs
    program = graph.finish([[tokens.update(0, done, sampled(logits, done, *settings).reshape((1,))), done + 1]])
    backend = open_backend("cpu")

    def run(logits=LOGITS, seed=0, temperature=1.0, top_k=None, top_p=1.0):
        inputs = [[logits], settings_for(seed, temperature, top_k, top_p)]
        return backend.run(program, [[each.zeros() for each in state[0]]], inputs, DRAWS)[0][0]

    return run


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p"),
    [(1.0, None, 1.0), (0.5, None, 1.0), (3.0, 4, 1.0), (1.0, None, 0.8), (2.0, 5, 0.7), (1.0, 1000, 1e-9)],
)
def test_tokens_come_with_the_chances_that_stock_gives_them(draw, temperature, top_k, top_p):
    scores = torch.tensor(LOGITS)[None]
    for warper in (TemperatureLogitsWarper(temperature), TopKLogitsWarper(top_k or 10), TopPLogitsWarper(top_p)):
        scores = warper(None, scores)
    chances = scores.softmax(-1)[0].numpy()
    counts = np.bincount(draw(temperature=temperature, top_k=top_k, top_p=top_p), minlength=len(LOGITS))
    assert np.all(np.abs(counts - DRAWS * chances) <= 4 * np.sqrt(DRAWS * chances * (1 - chances)))


def test_a_seed_repeats_and_shares_no_draws_with_its_neighbour(draw):
    flat = np.zeros_like(LOGITS)
    first, second = draw(flat, seed=5), draw(flat, seed=6)
    assert np.array_equal(first, draw(flat, seed=5))
    for a, b in ((first, second), (first[1:], second[:-1]), (first[:-1], second[1:]), (first[1:], first[:-1])):
        assert 0.08 < np.mean(a == b) < 0.12


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_logits_that_are_not_finite_still_give_a_token(draw, value):
    for logits in (np.full_like(LOGITS, value), np.where(LOGITS > 1, np.float32(value), LOGITS)):
        assert set(draw(logits, top_k=3, top_p=0.9)) <= set(range(len(LOGITS)))


def test_the_first_of_two_likeliest_tokens_wins():
    logits = np.array([0, 3, -1, 3], np.float32)
    graph = Graph((), (specs_of([logits]),))
    assert open_backend("reference").run(graph.finish([[greedy(graph.inputs[0][0])]]), [], [[logits]])[0][0] == 1
