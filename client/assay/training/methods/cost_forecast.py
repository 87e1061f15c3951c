"""Forecasts a round's bytes, time, gas and stakes on a network. docs/scale.md compares it with measurements."""

import math
from dataclasses import dataclass

from assay.config.job_file import DEFAULT_REPLAYED_SHARE, TrainingTable
from assay.training.methods.parts.dense_codec import BLOCK
from assay.training.methods.parts.merge_layout import MergeLayout, layout_for
from assay.training.methods.parts.ternary_codec import TERNARY_BITS
from assay.training.plans.deadlines import LEAST_WINDOW_S
from assay.training.plans.stakes import STAKE_PER_WORK
from assay_engine.compiler.top_k import MAX_ROW
from assay_protocol.pricing import AUDIT_GAS, INPUT_GAS, ROUND_GAS, SAMPLE_GAS, TASK_GAS

HOME_MBIT = 100.0
CORE_UNITS_PER_SECOND = 400.0

# Rounded up from the smaller measured run: hashing and storing, and for each level of merges, loading, merging and
# waiting for blocks.
_STORING_SHARE, _LEVEL_S = 0.035, 4.0
_LANE_PARENTS = 2
_LEAST_DRAW_PERIOD_S = LEAST_WINDOW_S / 2
_SPARSE = ("demo", "sparseloco")


@dataclass(frozen=True)
class ForecastInputs:
    weights: int
    """The number of trained weights."""
    step_work: float
    """The units of work in one step of one lane."""
    link_mbit: float = HOME_MBIT
    units_per_second: float = CORE_UNITS_PER_SECOND


@dataclass(frozen=True)
class Forecast:
    """The cost of one sync interval: a round, or a step for a method that merges every step."""

    layout: MergeLayout
    update_bytes: float
    received_bytes: float
    """What a lane's solver fetches, if it takes no group and no shard."""
    merger_bytes: float
    """What a solver fetches if it takes one of each too."""
    seat_bytes: float
    """What a verifier fetches, as it screens every update and replays every merge."""
    training_s: float
    transfer_s: float
    seconds: float
    gas: float
    stake: float
    """The collateral of a solver, whatever tasks it takes, in units of work."""

    @property
    def utilisation(self) -> float:
        return self.training_s / self.seconds


def forecast(given: ForecastInputs, training: TrainingTable) -> Forecast:
    """For `ddp`, `demo`, `fedavg`, `diloco` and `sparseloco`. Forwarding is taken to be spread over all solvers."""
    lanes, steps = training.lanes, 1 if training.method in ("ddp", "demo") else training.steps
    update = given.weights * bits_per_weight(training) / 8
    step = given.weights * TERNARY_BITS / 8 if training.method in _SPARSE else update
    layout = layout_for(lanes, update, step)
    fetched = layout.fetched_bytes(update, step)
    # Solvers have no open port, so each output first goes to a verifier: an update, a group's mean and a shard.
    uploaded = (update if lanes > 1 else 0) + (step + step / layout.shards if layout.groups else 0)
    transfer_s = (sum(fetched) + uploaded) * 8 / (given.link_mbit * 1e6)
    work = given.step_work * steps
    training_s = work / given.units_per_second
    seconds = training_s * (1 + _STORING_SHARE) + _LEVEL_S * len(fetched) + transfer_s
    return Forecast(
        layout=layout,
        update_bytes=update,
        received_bytes=fetched[-1],
        merger_bytes=sum(fetched),
        seat_bytes=lanes * update + ((layout.groups + 1) * step if layout.groups else 0),
        training_s=training_s,
        transfer_s=transfer_s,
        seconds=seconds,
        gas=_claims_gas(layout) + ROUND_GAS * min(seconds / _LEAST_DRAW_PERIOD_S, 1),
        stake=STAKE_PER_WORK * work,
    )


def _claims_gas(layout: MergeLayout) -> float:
    """Each task is one `solve`, which reads its parents' claims. Only those that the beacon picks need a draw."""
    parents = layout.lanes * (_LANE_PARENTS + 1) + (layout.groups + 1) * layout.shards + 1
    each = TASK_GAS + DEFAULT_REPLAYED_SHARE * (SAMPLE_GAS + AUDIT_GAS)
    return (layout.lanes + layout.tasks) * each + parents * INPUT_GAS


def bits_per_weight(training: TrainingTable) -> float:
    if training.method in _SPARSE:
        return training.top_k / MAX_ROW * (training.bits + 2 + math.log2(MAX_ROW / training.top_k))
    return training.bits + (32 / BLOCK if training.bits < 32 else 0.0)
