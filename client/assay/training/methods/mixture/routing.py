"""Assigns a job's rows to its paths or experts, and its weights to levels."""

from bisect import bisect_right
from typing import NamedTuple

import numpy as np

from assay.config.job_file import MAX_LISTED_ROWS, TrainingTable
from assay.models.mixtures.router import NO_TOKEN, Router, fit_router
from assay.training.methods.parts.sync_intervals import MethodContext, MethodError
from assay.training.objectives.sft import LanguageWorkload
from assay.training.row_order import first_places
from assay_engine.compiler.block_boundaries import blocks_of
from assay_engine.compiler.learner import Learner
from assay_engine.tensor import Array

_SAMPLE_ROWS = 1 << 13


class Routes(NamedTuple):
    router: Router
    places: Array
    """The rows' places in the data, by round, batch and lane."""


def text_of(context: MethodContext) -> LanguageWorkload:
    if not isinstance(context.workload, LanguageWorkload):
        raise MethodError(
            f'"{context.training.method}" routes text by its first tokens. Use a job file, or another method'
        )
    return context.workload


def route(text: LanguageWorkload, training: TrainingTable) -> Routes:
    """Each lane reads its own rows in the order that they have among all, and starts again if they run out."""
    if text.corpus.stride > 1 and text.corpus.is_packed:
        raise MethodError(f'"{training.method}" routes each row by its own first tokens. Set data.packing = false')
    if text.earlier:
        router = text.earlier.mixture.router
    else:
        sample = _prefixes(text, first_places(text.order, _SAMPLE_ROWS, training.seed), training.prefix)
        router = fit_router(sample, training.lanes, text.vocabulary, training.prefix)

    shape = (training.rounds, training.steps * training.accumulation, training.lanes, training.batch_size)
    places = np.zeros(shape, np.int64)
    pool = first_places(text.order, min(max(2 * places.size, _SAMPLE_ROWS), MAX_LISTED_ROWS), training.seed)
    parts = np.split(pool, range(_SAMPLE_ROWS, len(pool), _SAMPLE_ROWS))
    homes = np.concatenate([router.choices(_prefixes(text, each, router.prefix)) for each in parts])
    for lane in training.trained_lanes:
        if not len(own := pool[homes == lane]):
            remedy = "Add data of its kind" if text.earlier else "Raise prefix if rows begin alike, or use fewer lanes"
            raise MethodError(f"no row's first {router.prefix} tokens lead to lane {lane + 1}. {remedy}")
        places[:, :, lane] = np.resize(own, places[:, :, lane].shape)
    return Routes(router, places)


def _prefixes(text: LanguageWorkload, places: Array, prefix: int) -> Array:
    corpus, columns = text.corpus, np.arange(min(prefix, text.length))
    window = places[:, None] * corpus.stride + columns
    is_padding = (corpus.stride > 1) & (corpus.whole.positions[window] != columns)
    return np.where(is_padding, NO_TOKEN, corpus.whole.tokens[window]).astype(np.int64)


def levels_of(learner: Learner, training: TrainingTable) -> tuple[int, ...]:
    """Each weight's level. What comes before the blocks is in the first, and what comes after them in the last."""
    blocks, levels = blocks_of(learner.module), len(training.modules or [1])
    cuts = training.cuts or [-(-len(blocks) * each // levels) for each in range(1, levels)]
    numbers = {id(weight): number for number, block in enumerate(blocks) for weight in block.parameters()}
    homes, outside = [], 0
    for weight in learner.weights.values():
        outside = len(blocks) if id(weight) in numbers else outside
        homes.append(bisect_right(cuts, numbers.get(id(weight), outside)))
    if empty := set(range(levels)).difference(homes):
        fault = f"level {min(empty) + 1} would have no weights, as the model's blocks number {len(blocks)}"
        raise MethodError(f"{fault}. Use fewer levels, or other cuts")
    return tuple(homes)
