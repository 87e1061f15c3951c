"""Recommends a method and a round length for a model, its lanes' bandwidth and the price of gas."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from assay.config.job_file import MAX_LANE_TASKS, TrainingTable
from assay.training.methods.cost_forecast import ForecastInputs, forecast
from assay.util.errors import InputError

GAS_SHARE = 1 / 4
"""The largest share of a task's pay that may go on gas."""
_TRANSFER_SHARE = 0.1
_LONE_ROUNDS, _LEAST_ROUNDS, _MAX_STEPS = 4, 2, 1 << 20
# Each round costs seconds beside its training. A short job is still cut into a few, so that its progress shows.
_LEAST_ROUND_S, _SHORT_JOB_ROUNDS = 30, 8
_LONGEST_ROUND_S = 6 * 3600
# The simpler first. The second sends a ninth of the bytes.
_CHOICES: tuple[dict[str, Any], ...] = ({"method": "diloco", "bits": 8}, {"method": "sparseloco"})


@dataclass(frozen=True)
class Advice:
    method: str
    rounds: int
    steps: int
    options: dict[str, int]
    """Other keys of `[training]`."""
    reason: str

    def __str__(self) -> str:
        keys = "".join(f", {key} = {value}" for key, value in self.options.items())
        return f'method = "{self.method}", rounds = {self.rounds}, steps = {self.steps}{keys}: {self.reason}'


def check_bandwidth(link_mbit: float | None) -> None:
    if link_mbit is not None and not 0.001 <= link_mbit <= 1e6:
        raise InputError(f"--bandwidth: it must be from 0.001 to 1,000,000 Mbit/s, not {link_mbit:g}. Correct it")


def advise(given: ForecastInputs, lanes: int, total_steps: int, gas_in_work: float = 0) -> Advice:
    """`total_steps` is each lane's. `gas_in_work` is the price of a unit of gas, in units of work."""
    gas_work = forecast(given, TrainingTable(lanes=lanes, rounds=1)).gas / lanes * gas_in_work
    step_s = given.step_work / given.units_per_second
    unhurried = min(_LEAST_ROUND_S / step_s, total_steps / _SHORT_JOB_ROUNDS)
    floors = {
        "shorter rounds would spend over a quarter of their pay on gas": gas_work / GAS_SHARE / given.step_work,
        "shorter rounds would spend too much of their time between tasks": unhurried,
        "a plan has no room for more rounds": total_steps / (MAX_LANE_TASKS // lanes),
    }
    most_steps = min(max(_LONGEST_ROUND_S / step_s, 1), _MAX_STEPS)
    if lanes == 1:
        usual = {"one lane has nothing to merge": total_steps // _LONE_ROUNDS}
        return _advice({"method": "lofi"}, total_steps, usual | floors, most_steps)

    def limits_of(choice: dict[str, Any]) -> dict[str, float]:
        training = TrainingTable(lanes=lanes, rounds=1, **choice)
        found = forecast(given, training)
        # A lane that cannot send one carry before it has made the next falls ever further behind with its verifiers.
        training_s = max(found.time.transfers / _TRANSFER_SHARE, found.serving_s)
        return {
            "these links allow its usual rounds": min(training.steps, total_steps // _LEAST_ROUNDS),
            f"shorter rounds would wait on links of {given.link_mbit:g} Mbit/s": (
                training_s * given.units_per_second / given.step_work
            ),
        } | floors

    # Take the first choice that bandwidth does not limit, or else the one that it limits least.
    unhindered = max(TrainingTable(**_CHOICES[0]).steps, *floors.values())
    choice = min(_CHOICES, key=lambda each: max(unhindered, *limits_of(each).values()))
    if max((limits := limits_of(choice)).values()) * _LEAST_ROUNDS > total_steps:
        choice = {"method": "lofi", "bits": 8}
        limits = {"the job is too short to pay for a second merge, in gas or in transfers": total_steps}
    return _advice(choice, total_steps, limits, most_steps)


def _advice(choice: dict[str, Any], total_steps: int, floors: Mapping[str, float], most_steps: float) -> Advice:
    reason = max(floors, key=floors.__getitem__)
    rounds = max(total_steps // max(math.ceil(floors[reason]), 1), 1)
    if (least_rounds := math.ceil(total_steps / math.floor(most_steps))) > rounds:
        rounds, reason = (
            least_rounds,
            "longer rounds would be better, but over six hours is too much work to lose",
        )
    options = {key: value for key, value in choice.items() if key != "method"}
    return Advice(choice["method"], rounds, -(-total_steps // rounds), options, reason)
