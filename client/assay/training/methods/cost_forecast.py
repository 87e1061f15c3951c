"""Forecasts a round's bytes, time, gas and stakes on a network. docs/scale.md compares it with measurements."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from assay.config.job_file import DEFAULT_REPLAYED_SHARE, DEFAULT_VERIFIERS, TrainingTable
from assay.training.methods.parts.dense_codec import BLOCK
from assay.training.methods.parts.merge_layout import MergeLayout, layout_for
from assay.training.methods.parts.ternary_codec import TERNARY_BITS
from assay.training.plans.deadlines import LEAST_WINDOW_S, affordable_segments
from assay.training.plans.stakes import STAKE_PER_WORK
from assay_engine.compiler.top_k import MAX_ROW
from assay_protocol.pricing import AUDIT_GAS, INPUT_GAS, OPERATIONS_PER_UNIT, ROUND_GAS, SAMPLE_GAS, TASK_GAS

HOME_MBIT = 100.0
CORE_UNITS_PER_SECOND = 400.0
LOADED_BYTES_PER_SECOND, STORED_BYTES_PER_SECOND = 500e6, 100e6
"""Measured on a devnet. To store a value is to hash it, write it and add it to IPFS."""

# Rounded from the measured runs: checkpoints, and for each level of merges, starting it and waiting for blocks.
_CHECKPOINTS_SHARE, _LEVEL_S = 0.03, 3.5
# Operations for each weight, rounded up from real plans: to decode, clip and add one input, and to take the step.
_INPUT_OPERATIONS, _STEP_OPERATIONS = 450, 1500
_SCREEN_BATCHES = 0.8
_MOMENTS = {"adamw": 2, "muon": 1, "sgd": 0}
_LANE_PARENTS = 2
_LEAST_DRAW_PERIOD_S = LEAST_WINDOW_S / 2
_SPARSE, _EVERY_STEP = ("demo", "sparseloco"), ("ddp", "demo")


@dataclass(frozen=True)
class ForecastInputs:
    weights: int
    """The number of trained weights."""
    step_work: float
    """The units of work in one step of one lane."""
    link_mbit: float = HOME_MBIT
    units_per_second: float = CORE_UNITS_PER_SECOND


class RoundTime(NamedTuple):
    """The seconds of a round, in parts that follow one another."""

    training: float
    checkpoints: float
    storage: float
    """Loading each task's inputs, and storing what it fetches and makes."""
    merging: float
    """The merges' arithmetic, with their checks and clipping."""
    transfers: float
    blocks: float


@dataclass(frozen=True)
class Forecast:
    """The cost of one sync interval: a round, or a step for a method that merges every step."""

    layout: MergeLayout
    update_bytes: float
    carry_bytes: float
    received_bytes: float
    """What a lane's solver fetches, if it takes no group and no shard."""
    merger_bytes: float
    """What a solver fetches if it takes one of each too."""
    seat_bytes: float
    """What a verifier fetches, which is every output of every claim."""
    seat_s: float
    """What a solver's machine would take to store and screen those, replay each merge, and do one seat's audits."""
    time: RoundTime
    serving_s: float
    """What a lane's link takes to send its carry and its update once. The next round trains meanwhile."""
    gas: float
    stake: float
    """The collateral of a solver, whatever tasks it takes, in units of work."""

    @property
    def seconds(self) -> float:
        return max(sum(self.time), self.serving_s)

    @property
    def utilisation(self) -> float:
        return self.time.training / self.seconds


class _Task(NamedTuple):
    """One level of a round, which has `width` tasks side by side."""

    width: int
    work: float
    input_bytes: float
    fetched_bytes: float
    output_bytes: float

    @property
    def storage_s(self) -> float:
        stored_bytes = self.fetched_bytes + self.output_bytes
        return self.input_bytes / LOADED_BYTES_PER_SECOND + stored_bytes / STORED_BYTES_PER_SECOND


def forecast(given: ForecastInputs, training: TrainingTable) -> Forecast:
    """For `ddp`, `demo`, `fedavg`, `diloco` and `sparseloco`. No verifier is taken to hold a round up."""
    lanes, steps = training.lanes, 1 if training.method in _EVERY_STEP else training.steps
    weights, update = 4 * given.weights, given.weights * bits_per_weight(training) / 8
    step = given.weights * TERNARY_BITS / 8 if training.method in _SPARSE else update
    carry, state = (weights * each for each in _copies_of_weights(training))
    layout, link = layout_for(lanes, update, step), given.link_mbit * 1e6 / 8
    lane = _Task(lanes, given.step_work * steps, weights + carry, 0, update + carry)
    merges = _merges(layout, given.weights, update, step, state)
    fetched = sum(each.fetched_bytes for each in merges)
    # Solvers have no open port, so each output first goes to a verifier. A group's and a shard's must share the link
    # with their solver's carry.
    uploaded = (update if lanes > 1 else 0) + 2 * sum(each.output_bytes for each in merges[:-1])
    training_s = lane.work / given.units_per_second
    has_checkpoints = affordable_segments(training_s, lane.input_bytes, link) > 1
    time = RoundTime(
        training=training_s,
        checkpoints=training_s * _CHECKPOINTS_SHARE * has_checkpoints,
        storage=sum(each.storage_s for each in (lane, *merges)),
        merging=sum(each.work for each in merges) / given.units_per_second,
        transfers=(fetched + uploaded) / link,
        blocks=_LEVEL_S * len(merges),
    )
    serving_s = lane.output_bytes / link
    return Forecast(
        layout=layout,
        update_bytes=update,
        carry_bytes=carry,
        received_bytes=merges[-1].fetched_bytes,
        merger_bytes=fetched,
        seat_bytes=sum(each.width * each.output_bytes for each in (lane, *merges)),
        seat_s=_seat_seconds(given, training, lane, merges),
        time=time,
        serving_s=serving_s,
        gas=_claims_gas(layout) + ROUND_GAS * min(max(sum(time), serving_s) / _LEAST_DRAW_PERIOD_S, 1),
        stake=STAKE_PER_WORK * lane.work,
    )


def _copies_of_weights(training: TrainingTable) -> tuple[int, int]:
    """How many times the weights' size a lane's carry is, and how many the last merge's state is."""
    if training.method == "demo":
        return 1, 1
    moments = _MOMENTS[training.optimiser]
    if training.method == "ddp":
        return 0, 1 + moments
    return moments + (training.method == "sparseloco"), 1 + (training.method == "diloco")


def _merges(layout: MergeLayout, weights: int, update: float, step: float, state: float) -> list[_Task]:
    fetched = layout.fetched_bytes(update, step)
    each_input, stepping = (weights * each / OPERATIONS_PER_UNIT for each in (_INPUT_OPERATIONS, _STEP_OPERATIONS))
    if not layout.groups:
        return [_Task(1, layout.lanes * each_input + stepping, state + layout.lanes * update, fetched[0], state)]
    members, pieces = math.ceil(layout.lanes / layout.groups), layout.groups / layout.shards
    return [
        _Task(layout.groups, members * each_input, members * update, fetched[0], step),
        _Task(layout.shards, pieces * each_input, pieces * step, fetched[1], step / layout.shards),
        _Task(1, each_input + stepping, state + step, fetched[2], state),
    ]


def _seat_seconds(given: ForecastInputs, training: TrainingTable, lane: _Task, merges: list[_Task]) -> float:
    def run_s(work: float, input_bytes: float) -> float:
        return work / given.units_per_second + input_bytes / LOADED_BYTES_PER_SECOND

    storing_s = sum(each.width * each._replace(fetched_bytes=0).storage_s for each in (lane, *merges))
    merges_s = sum(each.width * run_s(each.work, each.input_bytes) for each in merges)
    audit_s = DEFAULT_REPLAYED_SHARE / DEFAULT_VERIFIERS * run_s(lane.work, lane.input_bytes)
    screen_s = run_s(_SCREEN_BATCHES * given.step_work / training.accumulation, 4 * given.weights)
    return storing_s + merges_s + lane.width * (audit_s + screen_s * (training.method not in _EVERY_STEP))


def _claims_gas(layout: MergeLayout) -> float:
    """Each task is one `solve`, which reads its parents' claims. Only those that the beacon picks need a draw."""
    parents = layout.lanes * (_LANE_PARENTS + 1) + (layout.groups + 1) * layout.shards + 1
    each = TASK_GAS + DEFAULT_REPLAYED_SHARE * (SAMPLE_GAS + AUDIT_GAS)
    return (layout.lanes + layout.tasks) * each + parents * INPUT_GAS


def bits_per_weight(training: TrainingTable) -> float:
    if training.method in _SPARSE:
        return training.top_k / MAX_ROW * (training.bits + 2 + math.log2(MAX_ROW / training.top_k))
    return training.bits + (32 / BLOCK if training.bits < 32 else 0.0)
