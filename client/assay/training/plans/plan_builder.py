"""Collects the tasks that a method writes into a plan, with the programs and constants that they refer to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from assay.training.plans.deadlines import duration_for, segments_for
from assay_engine.commitments import bundle_root, program_root
from assay_engine.merkle import Root
from assay_engine.program import Program
from assay_engine.tensor import Bundle, Spec
from assay_node.risk_policy import OUTAGE_S
from assay_protocol.computation import Stages
from assay_protocol.hardware import Hardware
from assay_protocol.plan import (
    NO_DEFAULT,
    NO_SCREEN,
    Input,
    Need,
    Origin,
    Plan,
    Stage,
    Task,
    encode_recipe,
    validate_plan,
)
from assay_protocol.pricing import Demand, demand_of

# Half of a slashed stake is burned. With a tenth of all work replayed, and a third of the verifiers in league with
# the cheat, that must still be more than the work saved: 32 / 2 x 1/10 x 2/3 > 1.
STAKE_PER_WORK = 32
# A quarter of a slashed stake funds reruns, so this much covers the work that a claim can void, and its audits.
STAKE_PER_VOIDABLE_WORK = 5
# Anyone may call for a redo, so this much pays for each rerun even if it is audited in full, which doubles its cost.
STAKE_PER_REDONE_WORK = 8


class Output(NamedTuple):
    task: int
    number: int

    def required(self, tolerant: bool = False) -> Input:
        return Input(Origin.OUTPUT, Need.REQUIRED, tolerant, self.task, self.number, NO_DEFAULT)

    def optional(self, default: Root, tolerant: bool = False) -> Input:
        return Input(Origin.OUTPUT, Need.OPTIONAL, tolerant, self.task, self.number, default)

    def carried(self, default: Root) -> Input:
        return Input(Origin.OUTPUT, Need.CARRY, False, self.task, self.number, default)


@dataclass(frozen=True)
class Recipe:
    stages: Stages
    encoded: bytes
    segments: int
    demand: Demand


class PlanBuilder:
    def __init__(self, is_gated: bool = False, hardware: Hardware | None = None) -> None:
        self.hardware = hardware or Hardware()
        """The least that its job asks of a node. Deadlines and segments follow it."""
        self.is_gated, self.redoes = is_gated, False
        """Whether its job will have a gate, and whether its stakes pay for all work to be redone after a conviction."""
        self.programs: dict[Root, Program] = {}
        self.constants: dict[Root, Bundle] = {}
        self.recipes: dict[bytes, Recipe] = {}
        self.tasks: list[Task] = []
        self.labels: list[str] = []
        self.places: list[tuple[int, int | None]] = []
        """Each task's round, which is any span between two exchanges, and its lane unless it is a merge."""

    def constant(self, bundle: Bundle) -> Input:
        root = bundle_root(bundle)
        self.constants.setdefault(root, bundle)
        return Input(Origin.CONSTANT, root=root)

    def zeros(self, specs: Sequence[Spec]) -> Input:
        return self.constant([spec.zeros() for spec in specs])

    def program(self, program: Program) -> Root:
        root = program_root(program)
        self.programs[root] = program
        return root

    def recipe(self, stages: Stages, segments: int | None = None) -> Recipe:
        encoded = encode_recipe([Stage(self.program(program), steps) for program, steps in stages])
        segments = segments or segments_for(stages, self.hardware)
        self.recipes[encoded] = Recipe(stages, encoded, segments, demand_of(stages, segments))
        return self.recipes[encoded]

    def task(
        self,
        label: str,
        recipe: Recipe,
        inputs: Sequence[Input],
        *,
        place: tuple[int, int | None] = (0, None),
        quorum: int = 0,
        patience_s: int | None = None,
        screen: Root = NO_SCREEN,
    ) -> list[Output]:
        index, work, outputs = len(self.tasks), recipe.demand.work, len(recipe.stages[-1][0].results)
        duration_s = duration_for(recipe.demand, self.hardware)
        parents = [self.tasks[each.source] for each in inputs if each.origin is Origin.OUTPUT]
        if patience_s is None:
            # A merge waits for a late lane, so it is the parents' duration that counts. It risks no tokens by that.
            patience_s = max([duration_s, *(parent.duration_s for parent in parents)]) - OUTAGE_S
        task = Task(
            index=index,
            work=work,
            exposure=STAKE_PER_WORK * work,
            duration_s=duration_s,
            patience_s=patience_s,
            segments=recipe.segments,
            outputs=outputs,
            quorum=quorum,
            continues=False,
            screen=screen,
            recipe=recipe.encoded,
            inputs=tuple(inputs),
        )
        self.tasks.append(task)
        self.labels.append(label)
        self.places.append(place)
        return [Output(index, number) for number in range(outputs)]

    def cover(self, index: int, voidable_work: int) -> None:
        """Raises a task's stake for more work that its conviction would void."""
        task = self.tasks[index]
        per_work = STAKE_PER_REDONE_WORK if self.redoes else STAKE_PER_VOIDABLE_WORK
        self.tasks[index] = replace(task, exposure=task.exposure + per_work * voidable_work)

    @property
    def demands(self) -> list[Demand]:
        return [recipe.demand for recipe in self.recipes.values()]

    def specs_of(self, output: Output) -> tuple[Spec, ...]:
        last_program, _ = self.recipes[self.tasks[output.task].recipe].stages[-1]
        return last_program.result_signature[output.number]

    def plan(self) -> Plan:
        tasks = self.tasks
        # A merge is cheap and a false one is not, and every bounty must pay for a dispute's gas.
        least = STAKE_PER_WORK * max(task.work for task in self.tasks) if tasks else 0
        carried = set() if self.is_gated else {source for task in tasks for source in task.carriers}
        plan = Plan(tuple(replace(x, exposure=max(x.exposure, least), continues=x.index in carried) for x in tasks))
        validate_plan(plan)
        return plan
