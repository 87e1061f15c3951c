"""Replays the work behind a model, from the chain and IPFS alone. It trusts no solver, verifier or settlement."""

import random
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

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
    warnings: list[str]


class Replayer:
    def __init__(self, state: Snapshot, result: JobResult, runner: TaskRunner, say: Callable[[str], None]) -> None:
        self._state, self._result, self._runner, self._say = state, result, runner, say
        behind = self._lineage(*result.attempts)
        self._claims = [each for each in behind if each.status is not Status.CONVICTED]
        self.convicted = len(behind) - len(self._claims)
        self._claims = [each for each in self._claims if can_replay(state, each)]
        self.segments = {(each.id, at): self._work(each) for each in self._claims for at in range(self._count(each))}
        """The work in each segment."""
        self.replayed: set[tuple[ClaimId, int]] = set()
        self._rebuilt: set[ClaimId] = set()

    def faults(self, sample: int | None) -> Iterator[str]:
        """It replays `sample` segments, drawn by their work, or all of them. It stops at the first that is wrong."""
        if not self._reads_its_data():
            yield "its tasks do not read the data that its description names"
        self._check_memory()
        draw = random.SystemRandom()
        chosen = sorted(self.segments, key=lambda each: draw.expovariate(self.segments[each]))[:sample]
        wanted: dict[ClaimId, list[int]] = {}
        for claim, segment in sorted(chosen):
            wanted.setdefault(claim, []).append(segment)
        for claim, segments in wanted.items():
            if fault := self._check(self._state.attempts[claim], segments):
                yield fault
                return

    def _reads_its_data(self) -> bool:
        manifest, held = self._result.manifest, self._result.job.lanes
        if held:
            return list_root([each.data.root for each in held]) == root_in(manifest.data_root)
        lanes = [each for each in self._claims if manifest.spots[each.id.task].loss is not None]
        return bool(lanes) and all(root_in(manifest.data_root) in each.assignment.inputs for each in lanes)

    def _check(self, attempt: Attempt, segments: list[int]) -> str | None:
        try:
            return self._replay(attempt, segments) if len(segments) < self._count(attempt) else self._rebuild([attempt])
        except UnavailableError:
            self._say("Nobody serves its inputs, so they are computed again")
            replayable = {each.id for each in self._claims}
            return self._rebuild(each for each in self._lineage(attempt) if each.id in replayable)

    def _replay(self, attempt: Attempt, segments: list[int]) -> str | None:
        self._say(f"Replaying {len(segments)} of the {self._count(attempt)} segments of {self._label(attempt)}")
        found = Replay(ReplayInputs.of(self._state, attempt), tuple((each, None) for each in segments)).execute(
            self._runner
        )
        self.replayed |= {(attempt.id, each) for each in segments}
        return None if found.wrong_segment is None else self._fault(attempt, found.wrong_segment)

    def _rebuild(self, attempts: Iterable[Attempt]) -> str | None:
        """Replays each from its inputs alone, and keeps its outputs for those that follow."""
        for attempt in (each for each in attempts if each.id not in self._rebuilt):
            self._say(f"Replaying {self._label(attempt)}")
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
        """Returns these and all that they were computed from, parents first. It stops at a convicted claim."""
        found, waiting = {each.id: each for each in last}, list(last)
        while waiting:
            attempt = waiting.pop()
            for edge in () if attempt.status is Status.CONVICTED else attempt.edges:
                if edge.parent not in found:
                    found[edge.parent] = self._state.attempts[edge.parent]
                    waiting.append(found[edge.parent])
        return [found[each] for each in sorted(found)]

    def _check_memory(self) -> None:
        for recipe, attempt in {each.assignment.recipe: each for each in self._claims}.items():
            stages = self._runner.stages(recipe, self._result.job.catalogue, attempt.claim.catalogue)
            if (needed := demand_of(stages, self._count(attempt)).memory_bytes) > self._runner.memory_bytes:
                raise AssayError(f"a replay needs {show_size(needed)} of memory. Use a larger machine, or --sample 0")

    def _count(self, attempt: Attempt) -> int:
        return len(attempt.claim.result.checkpoints) + 1

    def _work(self, attempt: Attempt) -> float:
        """Counted from its programs, as a builder could price a task at nothing to keep it out of the draw."""
        recipe, count = attempt.assignment.recipe, self._count(attempt)
        stages = self._runner.stages(recipe, self._result.job.catalogue, attempt.claim.catalogue)
        # The market leases such a task, though no node would take it.
        if not all(steps for _, steps in stages) or sum(steps for _, steps in stages) < count:
            raise InvalidPlanError(f"{self._label(attempt)} has a stage or a segment with no steps, and cannot be run")
        return units_of(stages) / count

    def _label(self, attempt: Attempt) -> str:
        return f"task {attempt.id.task} ({self._result.manifest.spots[attempt.id.task].label})"

    def _fault(self, attempt: Attempt, segment: int) -> str:
        return f"segment {segment + 1} of {self._label(attempt)} gives other bits than {attempt.solver} claimed"
