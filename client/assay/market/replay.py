"""Replays the work behind a model, from the chain and IPFS alone. It trusts no solver, verifier or settlement."""

import heapq
import random
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from assay.market.claim_states import fall_of
from assay.market.download import JobResult
from assay.market.manifest import root_in
from assay.util.units import show_size
from assay_engine.commitments import list_root, state_root
from assay_engine.errors import AssayError
from assay_node.replay_requests import Replay
from assay_node.task_runner import ReplayInputs, TaskRunner
from assay_protocol.claims import ClaimId
from assay_protocol.computation import segment_ends
from assay_protocol.contract_records import Attempt, Status
from assay_protocol.errors import InvalidPlanError, UnavailableError
from assay_protocol.lane_access import can_replay
from assay_protocol.pricing import demand_of, units_of
from assay_protocol.snapshot import Snapshot
from assay_protocol.store import BUNDLE

_ANNOUNCED_REPLAYS, _ANNOUNCE_EVERY_S = 50, 600.0


@dataclass(frozen=True)
class Verification:
    job: int
    verified: bool
    """Whether nothing that was checked is wrong."""
    faults: list[str]
    model_root: str | None
    """The chain has only each shard's root, so for a sharded model this is known only from a folder that passed."""
    data_root: str
    is_settled: bool
    checked_folder: bool
    checked_job_file: bool
    segments: int
    replayed_segments: int
    replayed_share: float
    """The share of the work behind the model that was replayed."""
    convicted_inputs: int
    """The number of false updates that later work had started from, and that healing left in the model."""
    forfeited_inputs: int
    """The same, of updates that fell with no dispute. Nobody has shown them to be false, and they are not replayed."""
    warnings: list[str]


class Replayer:
    def __init__(self, state: Snapshot, result: JobResult, runner: TaskRunner, say: Callable[[str], None]) -> None:
        self._state, self._result, self._runner, self._say = state, result, runner, say
        behind = self._lineage(*result.attempts)
        fallen = [each for each in behind if each.status is Status.CONVICTED]
        self.convicted = sum(fall_of(state, each) == "convicted" for each in fallen)
        self.forfeited = len(fallen) - self.convicted
        self._claims = [x for x in behind if x.status is not Status.CONVICTED and can_replay(state, x)]
        self._works: dict[tuple[bytes, int], float] = {}
        self.segments = sum(map(self._count, self._claims))
        self._work = sum(self._count(each) * self._segment_work(each) for each in self._claims)
        self.replayed: set[tuple[ClaimId, int]] = set()
        self._rebuilt: set[ClaimId] = set()
        self._replays, self._said_at = 0, 0.0

    @property
    def replayed_share(self) -> float:
        if len(self.replayed) == self.segments:
            return 1.0
        return sum(self._segment_work(self._state.attempts[claim]) for claim, _ in self.replayed) / self._work

    def faults(self, sample: int | None) -> Iterator[str]:
        """It replays `sample` segments, drawn by their work, or all of them. It stops at the first that is wrong."""
        if not self._reads_its_data():
            yield "its tasks do not read the data that its description names"
        self._check_memory()
        whole = ((each, list(range(self._count(each)))) for each in self._claims)
        for attempt, segments in whole if sample is None else self._draw(sample):
            if fault := self._check(attempt, segments):
                yield fault
                return

    def _draw(self, sample: int) -> list[tuple[Attempt, list[int]]]:
        """Takes the segments that arrive first, each at the rate of its work. Only a claim's next arrival is drawn."""
        draw, counts = random.SystemRandom(), Counter[int]()

        def wait(place: int) -> float:
            claim = self._claims[place]
            return draw.expovariate((self._count(claim) - counts[place]) * self._segment_work(claim))

        arrivals = heapq.nsmallest(sample, ((wait(place), place) for place in range(len(self._claims))))
        for _ in range(min(sample, self.segments)):
            arrival, place = heapq.heappop(arrivals)
            counts[place] += 1
            if counts[place] < self._count(self._claims[place]):
                heapq.heappush(arrivals, (arrival + wait(place), place))
        chosen = ((self._claims[place], count) for place, count in sorted(counts.items()))
        return [(claim, sorted(draw.sample(range(self._count(claim)), count))) for claim, count in chosen]

    def _announce(self, subject: str) -> None:
        self._replays += 1
        if self._replays <= _ANNOUNCED_REPLAYS:
            self._say(f"Replaying {subject}")
        elif time.monotonic() > self._said_at + _ANNOUNCE_EVERY_S:
            self._said_at = time.monotonic()
            self._say(f"Replaying {subject}, after {self._replays - 1:,} other tasks")

    def _reads_its_data(self) -> bool:
        manifest, held = self._result.manifest, self._result.job.lanes
        if held:
            return list_root([each.data.root for each in held]) == root_in(manifest.data_root)
        spots = manifest.spots
        lanes = [each for each in self._claims if spots[each.id.task].loss is not None]
        return bool(lanes) and all(root_in(manifest.data_root) in each.assignment.inputs for each in lanes)

    def _check(self, attempt: Attempt, segments: list[int]) -> str | None:
        try:
            return self._replay(attempt, segments) if len(segments) < self._count(attempt) else self._rebuild([attempt])
        except UnavailableError:
            if self._replays <= _ANNOUNCED_REPLAYS:
                self._say("Nobody serves its inputs, so they are computed again")
            replayable = {each.id for each in self._claims}
            return self._rebuild(each for each in self._lineage(attempt) if each.id in replayable)

    def _replay(self, attempt: Attempt, segments: list[int]) -> str | None:
        self._announce(f"{len(segments)} of the {self._count(attempt)} segments of {self._label(attempt)}")
        found = Replay(ReplayInputs.of(self._state, attempt), tuple((each, None) for each in segments)).execute(
            self._runner
        )
        self.replayed |= {(attempt.id, each) for each in segments}
        return None if found.wrong_segment is None else self._fault(attempt, found.wrong_segment)

    def _rebuild(self, attempts: Iterable[Attempt]) -> str | None:
        """Replays each from its inputs alone, and keeps its outputs for those that follow."""
        for attempt in (each for each in attempts if each.id not in self._rebuilt):
            self._announce(self._label(attempt))
            runner, replay_inputs = self._runner, ReplayInputs.of(self._state, attempt)
            for segment, state in enumerate(
                segment_ends(runner.machine, runner.load(replay_inputs.task_inputs), replay_inputs.segments)
            ):
                self.replayed.add((attempt.id, segment))
                if state_root(state) != replay_inputs.result.boundaries[segment + 1]:
                    return self._fault(attempt, segment)
            for bundle in state:
                runner.store.put(BUNDLE, bundle)
            self._rebuilt.add(attempt.id)
        return None

    def _lineage(self, *last: Attempt) -> list[Attempt]:
        """Returns these and all that they were computed from, parents first. A claim's last appeal stands in for it,
        and it stops at a convicted one."""
        found, waiting = {each.id: each for each in last}, list(last)
        while waiting:
            attempt = waiting.pop()
            for edge in () if attempt.status is Status.CONVICTED else attempt.edges:
                if edge.parent not in found:
                    found[edge.parent] = self._state.last_appeal(edge.parent)
                    waiting.append(found[edge.parent])
        return [found[each] for each in sorted(found)]

    def _check_memory(self) -> None:
        for recipe, attempt in {each.assignment.recipe: each for each in self._claims}.items():
            stages = self._runner.stages(recipe, self._result.job.catalogue, attempt.claim.catalogue)
            if (needed := demand_of(stages, self._count(attempt)).memory_bytes) > self._runner.memory_bytes:
                raise AssayError(f"a replay needs {show_size(needed)} of memory. Use a larger machine, or --sample 0")

    def _count(self, attempt: Attempt) -> int:
        return len(attempt.claim.result.checkpoints) + 1

    def _segment_work(self, attempt: Attempt) -> float:
        """Counted from its programs, as a builder could price a task at nothing to keep it out of the draw."""
        recipe, count = attempt.assignment.recipe, self._count(attempt)
        if (recipe, count) in self._works:
            return self._works[recipe, count]
        stages = self._runner.stages(recipe, self._result.job.catalogue, attempt.claim.catalogue)
        # The market leases such a task, though no node would take it.
        if not all(steps for _, steps in stages) or sum(steps for _, steps in stages) < count:
            raise InvalidPlanError(f"{self._label(attempt)} has a stage or a segment with no steps, and cannot be run")
        return self._works.setdefault((recipe, count), units_of(stages) / count)

    def _label(self, attempt: Attempt) -> str:
        return f"task {attempt.id.task} ({self._result.manifest.spots[attempt.id.task].label})"

    def _fault(self, attempt: Attempt, segment: int) -> str:
        return f"segment {segment + 1} of {self._label(attempt)} gives other bits than {attempt.solver} claimed"
