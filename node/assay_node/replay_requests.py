"""Worker requests that replay, rebuild, fetch or dispute a claim."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from time import monotonic
from typing import ClassVar

from assay_engine.commitments import state_root, tensor_roots
from assay_engine.merkle import Root
from assay_engine.tensor import Bundles, is_remote
from assay_node.task_runner import ReplayInputs, TaskRunner, encoded_bytes
from assay_node.worker_requests import ClaimRequest, Move, Solve, TaskRequest, WorkerKind
from assay_protocol.checkpoint_saver import saving
from assay_protocol.claims import witness_index, witness_seed
from assay_protocol.computation import Computation, segment_ends
from assay_protocol.contract_records import Attempt
from assay_protocol.errors import UnavailableError
from assay_protocol.hardware import Hardware
from assay_protocol.ipfs import LEAST_BYTES_PER_SECOND, Cid
from assay_protocol.pricing import units_of
from assay_protocol.snapshot import Snapshot
from assay_protocol.store import BUNDLE, STATE
from assay_protocol.task import decode_recipe


@dataclass(frozen=True)
class Replayed:
    wrong_segment: int | None = None
    witnesses: tuple[Root, ...] = ()


@dataclass(frozen=True)
class Replay(ClaimRequest[Replayed]):
    """Replays segments of a claim. If a checkpoint is withheld, it recomputes that from an earlier one."""

    is_urgent: ClassVar[bool] = True

    sample: tuple[tuple[int, bytes | None], ...]
    """Each segment, in order, with the seed of its witness if one is wanted."""

    @staticmethod
    def whole(state: Snapshot, attempt: Attempt) -> "Replay":
        replay_inputs = ReplayInputs.of(state, attempt)
        return Replay(replay_inputs, tuple((segment, None) for segment in range(replay_inputs.segments)))

    @staticmethod
    def audit(state: Snapshot, attempt: Attempt) -> "Replay":
        """Returns what the claim's drawn verifier must replay."""
        audit = attempt.claim.audit
        sample = tuple((segment, witness_seed(audit.seed, audit.verifier, segment)) for segment in audit.segments)
        return Replay(ReplayInputs.of(state, attempt), sample)

    def without_speed_check(self) -> "Replay":
        """Returns the same replay for a node that will attest nothing, and so need not be quick enough to defend it."""
        task_inputs = replace(self.replay_inputs.task_inputs, clock_s=None)
        return replace(self, replay_inputs=replace(self.replay_inputs, task_inputs=task_inputs))

    def execute(self, runner: TaskRunner) -> Replayed:
        def save(state: Bundles) -> None:
            # A dispute starts from this state, which the solver may not serve. A full disk costs a replay.
            with suppress(OSError):
                runner.store.put(STATE, state)

        with saving(save) as start_saving:
            return self._replay(runner, start_saving)

    def _replay(self, runner: TaskRunner, start_saving: Callable[[Bundles], None]) -> Replayed:
        replay_inputs, machine = self.replay_inputs, runner.machine
        computation = runner.load(replay_inputs.task_inputs)
        state: Bundles = []
        reached, witnesses, is_served, slowest_s = 0, list[Root](), True, 0.0
        for sampled, seed in self.sample:
            gap = range(*(computation.segment(each, replay_inputs.segments).start for each in (reached, sampled)))
            if gap and is_served and _is_quicker_to_fetch(computation, gap, runner.capacity.hardware()):
                fetched = runner.checkpoint(replay_inputs, computation, sampled)
                is_served = fetched is not None
                reached, state = (sampled, fetched) if fetched else (reached, state)
            for segment in range(reached, sampled + 1):
                start_saving(state)
                # A state that is on a device is still being saved.
                spend = not is_remote(state)
                steps, started = computation.segment(segment, replay_inputs.segments), monotonic()
                if seed and segment == sampled:
                    step = computation.witness_step(steps)
                    state = machine.advance(computation, state, range(steps.start, step), spend)
                    index = witness_index(seed, len(computation.program_at(step).body))
                    witnesses += tensor_roots(machine.probe(computation, state, step, [index]))
                    steps = range(step, steps.stop)
                state = machine.advance(computation, state, steps, spend)
                if state_root(state) != replay_inputs.result.boundaries[segment + 1]:
                    with suppress(OSError):
                        runner.save_inputs(replay_inputs.task_inputs)
                    return Replayed(wrong_segment=segment)
                if seed and segment == sampled:
                    slowest_s = max(slowest_s, monotonic() - started)
            reached = sampled + 1
        if witnesses:
            # Speed is checked last, or a slow segment would hide a false one after it.
            runner.require_speed(replay_inputs.task_inputs, slowest_s)
            # An attestation is defended from the disk, as nobody else need serve these again.
            runner.save_inputs(replay_inputs.task_inputs)
        return Replayed(witnesses=tuple(witnesses))


@dataclass(frozen=True)
class Rebuild(TaskRequest[bool]):
    """Puts a task's true outputs on this machine's disk. They are not published, as nobody has paid for them."""

    def execute(self, runner: TaskRunner) -> bool:
        stages = runner.stages(self.task_inputs.assignment.recipe, self.task_inputs.programs, self.task_inputs.fallback)
        runner.require_fit("it", runner.capacity.demand_of(stages, 1))
        runner.require_gpu_fit("it", [program for program, _ in stages])
        for bundle in next(segment_ends(runner.machine, runner.load(self.task_inputs), 1)):
            runner.store.put(BUNDLE, bundle)
        return True


def _is_quicker_to_fetch(computation: Computation, gap: range, hardware: Hardware) -> bool:
    """Assumes that the solver serves the checkpoint as slowly as it may, or else it could make an auditor late."""
    replay_s = hardware.compute_s(units_of(list(computation.runs(gap))))
    return encoded_bytes(computation.program_at(gap.stop).state) / LEAST_BYTES_PER_SECOND <= replay_s


@dataclass(frozen=True)
class Restore(ClaimRequest[bool]):
    """Serves one of this node's own claims again, from the disk if it can, or else by doing the work once more."""

    is_urgent: ClassVar[bool] = True

    occasion: int

    def execute(self, runner: TaskRunner) -> bool:
        # The stake is on it already, however slowly it runs now.
        task_inputs = replace(self.replay_inputs.task_inputs, clock_s=None)
        return Solve(task_inputs, self.replay_inputs.segments).execute(runner)[0] == self.replay_inputs.result


@dataclass(frozen=True)
class Mirror(TaskRequest[bool]):
    """Fetches and serves a result for a solver that only dials out, so that others like it can have that too."""

    worker_kind: ClassVar[WorkerKind] = WorkerKind.MIRRORS

    outputs: tuple[Root, ...]
    catalogue: Cid
    wanted: tuple[int, ...]
    """The numbers of the outputs to fetch."""

    def execute(self, runner: TaskRunner) -> bool:
        assignment, store = self.task_inputs.assignment, runner.store
        stages = runner.stages(assignment.recipe, self.task_inputs.programs, self.catalogue)
        store.hold(self.catalogue)
        values = enumerate(zip(self.outputs, stages[-1][0].result_signature, strict=False))
        for root, specs in (value for number, value in values if number in self.wanted):
            if not store.file_store.touch(root.hex()):
                runner.require_room(encoded_bytes((specs,)))
                store.fetch(BUNDLE, root, self.catalogue, encoded_bytes((specs,)))
        return True


class Pick(Move[int]):
    """Computes the challenger's next move in a bisection."""

    def execute(self, runner: TaskRunner) -> int:
        return runner.player(self.replay_inputs, self.segment).pick(self.history)


@dataclass(frozen=True)
class IsServed(ClaimRequest[bool]):
    """Whether a claim's own catalogue yields its outputs, and all that it takes to replay it."""

    worker_kind: ClassVar[WorkerKind] = WorkerKind.AVAILABILITY

    occasion: tuple[int, ...]
    """Tells apart the times of asking, as the reply can change. A rerun can have the very same replay inputs."""

    def execute(self, runner: TaskRunner) -> bool:
        try:
            return self._fetch(runner)
        except UnavailableError:
            runner.store.check_connection()
            return False

    def _fetch(self, runner: TaskRunner) -> bool:
        task_inputs, catalogue = self.replay_inputs.task_inputs, self.replay_inputs.catalogue
        assignment = task_inputs.assignment
        stages = decode_recipe(assignment.recipe)
        programs = [runner.served_program(stage.program, catalogue) for stage in stages]
        # A solver that keeps to one stage has not checked that the others fit. Fetching takes none of a GPU.
        runner.require_fit("it", runner.capacity.demand_of([(each, 1) for each in programs], 1))
        roots = (*self.replay_inputs.result.outputs, *task_inputs.served(assignment.inputs))
        signature = (*programs[-1].result_signature, *task_inputs.served(programs[0].inputs[:-1]))
        pairs = zip(roots, signature, strict=True)
        is_served = len(roots) == len(signature) and all(runner.is_served(*each, catalogue) for each in pairs)
        with suppress(OSError):
            runner.store.hold(catalogue)
        return is_served
