"""Routes a text to a member of a mixture by its first tokens. It uses only integers, so every machine agrees."""

from dataclasses import dataclass

import numpy as np

from assay_engine.tensor import Array

MAX_BUCKETS = 1024
"""A token counts as its number modulo this."""
NO_TOKEN = -1

_ONE = 1 << 24
_ROUNDS, _SWEEPS = 12, 12


@dataclass(frozen=True)
class Router:
    table: Array
    """For each bucket of tokens, what one of them adds to each member's score."""
    prefix: int
    unit: int
    """The usual lead of the best score over the next."""

    def choices(self, prefixes: Array) -> Array:
        """The member for each row. The first wins a tie."""
        best: Array = _totals(self.table, prefixes).argmax(1)
        return best

    def scores(self, tokens: Array) -> Array:
        """For each row, position and member. They follow from no token after that position, or after the prefix."""
        running = self.table[tokens[:, : self.prefix] % len(self.table)].cumsum(1)
        scores: Array = running[:, np.minimum(np.arange(tokens.shape[1]), self.prefix - 1)]
        return scores

    def standings(self, tokens: Array) -> tuple[Array, Array]:
        """Each member's rank by its score, from 0, and how many units it lags behind the best, in f32."""
        scores = self.scores(tokens)
        ranks = np.argsort(np.argsort(-scores, kind="stable"), kind="stable")
        return ranks, ((scores.max(-1, keepdims=True) - scores) / self.unit).astype(np.float32)


def fit_router(prefixes: Array, members: int, vocabulary: int, prefix: int) -> Router:
    """Balanced k-means on the rows' counts of tokens, in which a token weighs the more the rarer it is."""
    buckets, is_token = min(vocabulary, MAX_BUCKETS), prefixes != NO_TOKEN
    lengths, homes = is_token.sum(1, keepdims=True), np.arange(len(prefixes)) % members
    for _ in range(_ROUNDS):
        cells = prefixes % buckets * members + homes[:, None]
        counts = np.bincount(cells[is_token], minlength=buckets * members).reshape(buckets, members)
        table = (counts + 1) * _ONE // (counts.sum(1, keepdims=True) + members)
        table += _balancing(_totals(table, prefixes) // lengths)
        totals = _totals(table, prefixes)
        homes = totals.argmax(1)
    second, best = _two_best(totals)
    return Router(table, prefix, max(int((best - second).sum()) // len(prefixes), 1))


def _totals(table: Array, prefixes: Array) -> Array:
    totals = np.zeros((len(prefixes), table.shape[1]), np.int64)
    for tokens in prefixes.T:
        totals += table[tokens % len(table)] * (tokens != NO_TOKEN)[:, None]
    return totals


def _balancing(scores: Array) -> Array:
    """What to add to each member's score, so that each is the best for about as many rows."""
    offsets, share = np.zeros(scores.shape[1], np.int64), len(scores) // scores.shape[1]
    for _ in range(_SWEEPS):
        own = scores + offsets
        second, best = _two_best(own)
        lacking = np.partition(np.where(own == best, second, best) - own, [share - 1, share], axis=0)
        # Half of the way, as the others move too.
        offsets += (lacking[share - 1] + lacking[share]) // 4
    return offsets


def _two_best(scores: Array) -> tuple[Array, Array]:
    ranked = np.partition(scores, -2, axis=1)
    return ranked[:, -2:-1], ranked[:, -1:]
