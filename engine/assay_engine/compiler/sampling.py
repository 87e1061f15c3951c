"""Chooses the next token from a row of logits."""

from hashlib import sha256

import numpy as np

from assay_engine.compiler.aten.reducing import first_greatest
from assay_engine.compiler.graph import Value
from assay_engine.compiler.maths import ABS_MASK, exp, log
from assay_engine.compiler.random_numbers import Noise
from assay_engine.compiler.reductions import maximum, total
from assay_engine.tensor import Bundle, DType

_EVERY_TOKEN = 1 << 40


def greedy(logits: Value) -> Value:
    """The lowest index wins a tie."""
    return first_greatest(logits, 0).reshape(())


def settings_for(seed: int, temperature: float, top_k: int | None, top_p: float) -> Bundle:
    """They are inputs, so one compiled program serves them all."""
    # Each draw adds its number to the key. Without the hash, a seed would repeat its neighbour's draws.
    key = np.frombuffer(sha256(seed.to_bytes(8, "big")).digest(), "<i4", 2).copy()
    count = min(top_k or _EVERY_TOKEN, _EVERY_TOKEN)
    return [key, np.array(temperature, np.float32), np.array(count, np.int64), np.array(top_p, np.float32)]


def sampled(logits: Value, draw: Value, key: Value, temperature: Value, top_k: Value, top_p: Value) -> Value:
    """Keeps the `top_k` likeliest tokens, then the fewest of those that have `top_p` of their chance, and draws one.

    Tokens that tie with the last one kept are kept too.
    """
    gaps = maximum(logits, [0]) - logits
    scaled, ranks = -gaps / temperature, gaps.bitcast() ^ ABS_MASK
    least = _least_rank(ranks, ranks.like(1), top_k)
    chances = (ranks < least).where(0, (exp(scaled) * 2.0**30).to(DType.I32))
    needed = (total(chances, [0]).to(DType.F32) * top_p).to(DType.I64).at_least(1)
    least = least.at_least(_least_rank(ranks, chances, needed))
    # Gumbel's trick, which needs no running sum.
    noise = log(-log(Noise(key + draw.to(DType.I32)).uniform(logits.shape)))
    return first_greatest(scaled - noise, 0, (ranks < least) ^ 1).reshape(())


def _least_rank(ranks: Value, weights: Value, needed: Value) -> Value:
    """The greatest rank from which up the entries weigh `needed`, or else 0. A search by bits needs no sort."""
    least = ranks.graph.full(0, DType.I32, (1,))
    for bit in reversed(range(31)):
        higher = least | 1 << bit
        least = (total((ranks < higher).where(0, weights), [0]) < needed).where(least, higher)
    return least
