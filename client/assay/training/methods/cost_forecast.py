"""Forecasts a round's bytes, time, gas and stakes on a network. docs/scale.md compares it with measurements."""

import math
from dataclasses import dataclass

from assay.config.job_file import DEFAULT_REPLAYED_SHARE, TrainingTable
from assay.config.method_defaults import MAX_FAN_IN
from assay.training.methods.parts.dense_codec import BLOCK
from assay.training.plans.stakes import STAKE_PER_WORK
from assay_engine.compiler.top_k import MAX_ROW
from assay_protocol.pricing import AUDIT_GAS, INPUT_GAS, TASK_GAS

HOME_MBIT = 100.0
CORE_UNITS_PER_SECOND = 400.0

# Rounded up from the smaller measured run: hashing and storing, and then loading, merging and waiting for blocks.
_STORING_SHARE, _FIXED_S = 0.035, 4.0
_LANE_INPUTS, _MERGE_INPUTS = 5, 3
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

    update_bytes: float
    received_bytes: float
    """What one solver must fetch, in sequence, before it can continue."""
    training_s: float
    transfer_s: float
    seconds: float
    gas: float
    lane_stake: float
    merge_stake: float
    """Both in units of work."""

    @property
    def utilisation(self) -> float:
        return self.training_s / self.seconds


def forecast(given: ForecastInputs, training: TrainingTable) -> Forecast:
    """For `ddp`, `demo`, `fedavg`, `diloco` and `sparseloco`. Forwarding is taken to be spread over all solvers."""
    lanes, steps = training.lanes, 1 if training.method in ("ddp", "demo") else training.steps
    update, groups = given.weights * bits_per_weight(training) / 8, math.ceil(lanes / MAX_FAN_IN)
    # In a tree, a solver replays the root from the groups' sums. They are dense, with counts if updates are sparse.
    sums = groups * given.weights * (8 if training.method in _SPARSE else 4) if groups > 1 else 0
    received = (math.ceil(lanes / groups) - 1) * update + sums
    # An update also passes through a verifier, as solvers have no open port.
    transfer_s = (received + update if lanes > 1 else received) * 8 / (given.link_mbit * 1e6)
    work, merges = given.step_work * steps, groups + 1 if groups > 1 else 1
    training_s = work / given.units_per_second
    inputs = lanes * (_LANE_INPUTS + 1) + merges * _MERGE_INPUTS
    return Forecast(
        update_bytes=update,
        received_bytes=received,
        training_s=training_s,
        transfer_s=transfer_s,
        seconds=training_s * (1 + _STORING_SHARE) + _FIXED_S + transfer_s,
        gas=(lanes + merges) * (TASK_GAS + DEFAULT_REPLAYED_SHARE * AUDIT_GAS) + inputs * INPUT_GAS,
        lane_stake=STAKE_PER_WORK * work,
        merge_stake=STAKE_PER_WORK * work,
    )


def bits_per_weight(training: TrainingTable) -> float:
    if training.method in _SPARSE:
        return training.top_k / MAX_ROW * (training.bits + 2 + math.log2(MAX_ROW / training.top_k))
    return training.bits + (32 / BLOCK if training.bits < 32 else 0.0)
