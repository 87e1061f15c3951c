"""How much of their time solvers spend training, on slow links and a chain with real blocks."""

from collections import Counter
from collections.abc import Iterable, Mapping, Set
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from assay.bench.network.jobs import llama, step_seconds
from assay.bench.network.testbed import Testbed
from assay.devnet.local_network import localnet
from assay.market.job_terms import AuditSettings
from assay_engine.validation import signature_bytes

BLOCK_S, MEGABITS, ROUND_TRIP_S, TARGET = 2, 100, 0.1, 0.95

SHAPES = (128, 2), (256, 4)
"""Width and layers: the demo's model, and one of eight times its size."""

# Only the last rounds count, as a limit on unsettled work would show only once a job was well under way.
_EARLY_ROUNDS, _ROUNDS = 8, 11
_TRAINING, _WAITING = "training", "waiting for other lanes and for blocks"
_STORING, _MERGING, _FETCHING = "hashing, storing and publishing", "merging, and wasted runs", "fetching inputs"


@dataclass(frozen=True)
class Utilisation:
    training_share: float
    shares: dict[str, float]
    """Shares of the solvers' time, from the first step of `first_round` until the last lane has been published."""
    task_s: float
    first_round: int
    rounds: int
    update_bytes: int
    """The size of one lane's update in one round."""
    start_s: float
    """From the job's posting to its first step. It is in none of the shares."""
    end_s: float
    """From the last lane's end to the last merge's claim. It is in none of the shares either."""


def utilisation(folder: Path, task_s: float, shape: tuple[int, int]) -> Utilisation:
    steps = max(round(task_s / step_seconds(folder / "trial", *shape)), 1)
    compiled = llama(folder / "job", *shape, screened=True, rounds=_ROUNDS, steps=steps)
    with ExitStack() as stack:
        network = stack.enter_context(localnet(folder / "network"))
        testbed = Testbed(network, folder, stack, MEGABITS * 1e6 / 8, ROUND_TRIP_S)
        solvers = [testbed.join("solve", "--backend", "cpu") for _ in range(2)]
        verifier = testbed.join("verify", "--backend", "cpu")
        # An audit that shared the solvers' cores would stretch their tasks, and so flatter the share.
        verifier.prefix = "nice", "-n", "19"
        testbed.start(verifier, *solvers)
        # From here on, a transaction waits for the next block.
        network.chain.request("evm_setIntervalMining", BLOCK_S)
        rate = compiled.job.payment.rate
        terms = {"rate": rate, "verifier_stake": rate * compiled.plan.peak.exposure}
        market, posted_at = (
            testbed.post(compiled.plan_builder, AuditSettings(verifiers=1), **terms),
            datetime.now().timestamp(),
        )
        testbed.wait(lambda: testbed.state.attempts)
        testbed.wait(lambda: testbed.state.jobs[market.number].is_complete, timeout_s=5 * _ROUNDS * (task_s + 60))
        done_at, claimed = datetime.now().timestamp(), testbed.state.jobs[market.number].latest
        logs = [each.events("answered") for each in solvers]
    places = {each.assignment.hash.hex(): compiled.plan_builder.places[index] for index, each in claimed.items()}
    lanes = {topic for topic, (round_, lane) in places.items() if lane is not None and round_ >= _EARLY_ROUNDS}
    solved = [each for log in logs for each in log if each["question"] == "Solve"]
    tasks = [each for each in solved if each["topic"] in lanes]
    start, end = min(_span(each)[0] for each in tasks), max(_span(each)[1] for each in tasks)
    shares = shares_of(logs, lanes, start, end)
    mean_s = sum(each["computed_s"] for each in tasks) / len(lanes)
    update_bytes = signature_bytes((compiled.lanes.weight_specs,))
    periods = min(_span(each)[0] for each in solved) - posted_at, done_at - end
    return Utilisation(shares[_TRAINING], shares, mean_s, _EARLY_ROUNDS + 1, _ROUNDS, update_bytes, *periods)


def shares_of(logs: list[list[dict[str, Any]]], lanes: Set[str], start: float, end: float) -> dict[str, float]:
    """Divides up the solvers' time by their `answered` events. Only a claimed task's first run counts as training."""
    spent: Counter[str] = Counter()
    unseen = set(lanes)
    for entry in (each for log in logs for each in log):
        began, ended = _span(entry)
        inside = max(min(ended, end) - max(began, start), 0)
        if entry["question"] == "Solve" and entry["topic"] in unseen:
            unseen.remove(entry["topic"])
            spent.update({_TRAINING: entry["computed_s"], _STORING: inside - entry["computed_s"]})
        elif entry["question"] in ("Solve", "Replay", "Prepare"):
            spent.update({_FETCHING if entry["question"] == "Prepare" else _MERGING: inside})
    return _with_the_rest(spent, (_TRAINING, _STORING, _FETCHING, _MERGING), len(logs) * (end - start))


def _with_the_rest(spent: Mapping[str, float], names: Iterable[str], whole_s: float) -> dict[str, float]:
    shares = {name: spent[name] / whole_s for name in names}
    return shares | {_WAITING: 1 - sum(shares.values())}


def _span(entry: Mapping[str, Any]) -> tuple[float, float]:
    ended = datetime.fromisoformat(entry["time"]).timestamp()
    return ended - entry["seconds"], ended
