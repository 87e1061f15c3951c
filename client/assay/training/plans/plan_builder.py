"""Collects the tasks that a method writes into a plan, with the programs and constants that they refer to."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

from assay.training.plans import stakes
from assay.training.plans.deadlines import duration_for, segments_for
from assay_engine.commitments import bundle_root, program_root
from assay_engine.merkle import Root
from assay_engine.program import Program
from assay_engine.tensor import Bundle, Spec
from assay_node.risk_policy import OUTAGE_S
from assay_protocol.computation import Stages
from assay_protocol.hardware import Hardware
from assay_protocol.plan import Plan, validate_plan
from assay_protocol.plan_rule import NO_RULE, Computed, Rule, counter_bundle
from assay_protocol.pricing import Demand, demand_of
from assay_protocol.task import COUNTER, NO_DEFAULT, NO_SCREEN, Input, Need, Origin, Stage, Task, encode_recipe

T = TypeVar("T")


class Output(NamedTuple):
    task: int
    number: int

    def required(self, tolerant: bool = False) -> Input:
        return Input(Origin.OUTPUT, Need.REQUIRED, tolerant, self.task, self.number, NO_DEFAULT)

    def optional(self, default: Root, tolerant: bool = False) -> Input:
        return Input(Origin.OUTPUT, Need.OPTIONAL, tolerant, self.task, self.number, default)

    def carried(self, default: Root) -> Input:
        return Input(Origin.OUTPUT, Need.CARRY, False, self.task, self.number, default)


class RepeatedOutputs(Sequence[Output]):
    """Given outputs of leaves, it has those of all their tasks, in the plan's order."""

    def __init__(self, listed: Sequence[Output], rule: Rule) -> None:
        self._listed, self._rule = sorted(listed), rule
        head, stop = (bisect_left(self._listed, (each, 0)) for each in (rule.head, rule.head + rule.period))
        self._own_rule = Rule(head, stop - head, rule.repeats)

    @property
    def counted(self) -> list[tuple[Output, int]]:
        """Each leaf's first output, and the number of its tasks."""
        pairs = ((each, self._rule.tasks_of(each.task)) for each in self._listed)
        return [(Output(tasks[0], each.number), len(tasks)) for each, tasks in pairs]

    def __len__(self) -> int:
        return len(self._listed) + self._own_rule.added

    def __getitem__(self, index: Any) -> Any:
        return Computed(len(self), self._output)[index]

    def _output(self, index: int) -> Output:
        leaf, number = self._listed[self._own_rule.leaf_index(index)]
        tasks = self._rule.tasks_of(leaf)
        return Output(tasks[min(self._own_rule.repeat_of(index), len(tasks) - 1)], number)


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
        self.is_gated = is_gated
        """Whether its job will have a gate."""
        self.redo_tasks = 0
        """How many of the newest tasks may be sent back to be run again after a conviction."""
        self.programs: dict[Root, Program] = {}
        self.constants: dict[Root, Bundle] = {}
        self.recipes: dict[bytes, Recipe] = {}
        self.leaves: list[Task] = []
        self.leaf_places: list[tuple[int, int | None]] = []
        """Each leaf's round, which is any span between two exchanges, and its lane unless it is a merge."""
        self.rule, self.rounds_in_period = NO_RULE, 0
        self.round_name: Callable[[int], str] | None = None
        """If there is one, a task's label starts with the name of its round."""
        self._names: list[str] = []
        self._displaced = Counter[int]()

    @property
    def tasks(self) -> Sequence[Task]:
        """With no rule these are the leaves themselves, whose counters have no root."""
        rule, leaves = self.rule, self.leaves
        return self._of_tasks(leaves, lambda x: leaves[rule.leaf_index(x)].at(rule.repeat_of(x), rule.period))

    @property
    def places(self) -> Sequence[tuple[int, int | None]]:
        def place(index: int) -> tuple[int, int | None]:
            round_, lane = self.leaf_places[self.rule.leaf_index(index)]
            return round_ + self.rule.repeat_of(index) * self.rounds_in_period, lane

        return self._of_tasks(self.leaf_places, place)

    @property
    def labels(self) -> Sequence[str]:
        places, round_name = self.places, self.round_name

        def label(index: int) -> str:
            name = self._names[self.rule.leaf_index(index)]
            return f"{round_name(places[index][0])}, {name}" if round_name else name

        return Computed(len(places), label)

    def _of_tasks(self, listed: Sequence[T], entry: Callable[[int], T]) -> Sequence[T]:
        return Computed(len(listed) + self.rule.added, entry) if self.rule.added else listed

    def counter(self) -> Input:
        """Nodes make the counter's bundles themselves. That of the first repeat is published like a constant."""
        self.constant(counter_bundle(0))
        return COUNTER

    def given(self, index: int, each: Input) -> Bundle:
        """The bundle of one of a task's inputs, unless that is another's output and is present."""
        is_counter = each.origin is Origin.COUNTER
        return counter_bundle(self.rule.repeat_of(index)) if is_counter else self.constants[each.root]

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
        index, work, outputs = len(self.leaves), recipe.demand.work, len(recipe.stages[-1][0].results)
        duration_s = duration_for(recipe.demand, self.hardware)
        parents = [self.leaves[each.source] for each in inputs if each.origin is Origin.OUTPUT]
        if patience_s is None:
            # A merge waits for a late lane, so it is the parents' duration that counts. It risks no tokens by that.
            patience_s = max([duration_s, *(parent.duration_s for parent in parents)]) - OUTAGE_S
        task = Task(
            index=index,
            work=work,
            exposure=work,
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
        self.leaves.append(task)
        self._names.append(label)
        self.leaf_places.append(place)
        return [Output(index, number) for number in range(outputs)]

    def repeat(self, rounds: range, repeats: int, timeless: Mapping[Root, Root]) -> None:
        """Has the tasks of these rounds stand for `1 + repeats` each, once every task is written.

        The rounds that follow must be the same tasks one period later. Two constants count as the same if `timeless`
        maps them to one root.
        """
        numbers = [number for number, _ in self.leaf_places]
        head, stop, end = (
            bisect_left(numbers, each) for each in (rounds.start, rounds.stop, rounds.stop + len(rounds))
        )
        for leaf in self.leaves[head:]:
            inputs = tuple(replace(x, moves=True) if x.origin is Origin.OUTPUT else x for x in leaf.inputs)
            self.leaves[leaf.index] = replace(leaf, inputs=inputs)

        def kind(leaf: Task, repeat: int) -> tuple[Task, int, int | None, str]:
            task, (number, lane) = leaf.at(repeat, stop - head), self.leaf_places[leaf.index]
            inputs = (
                x if x.origin is Origin.OUTPUT else replace(x, root=timeless.get(x.root, x.root)) for x in task.inputs
            )
            kept = tuple(COUNTER if x.origin is Origin.COUNTER else x for x in inputs)
            return replace(task, inputs=kept), number + repeat * len(rounds), lane, self._names[leaf.index]

        if [kind(each, 1) for each in self.leaves[head:stop]] != [kind(each, 0) for each in self.leaves[stop:end]]:
            raise AssertionError(f"the tasks of rounds {rounds.start} to {rounds.stop - 1} do not repeat")
        self.rule, self.rounds_in_period = Rule(head, stop - head, repeats), len(rounds)

    def cover(self, leaf: int, displaced_work: int) -> None:
        """Raises a leaf's stake for other solvers' work that its conviction would displace."""
        self._displaced[leaf] += displaced_work

    @property
    def demands(self) -> list[Demand]:
        return [recipe.demand for recipe in self.recipes.values()]

    def specs_of(self, output: Output) -> tuple[Spec, ...]:
        last_program, _ = self.recipes[self.leaves[self.rule.leaf_index(output.task)].recipe].stages[-1]
        return last_program.result_signature[output.number]

    def plan(self) -> Plan:
        # A merge is cheap and a false one is not, and every bounty must pay for a dispute's gas.
        least = stakes.STAKE_PER_WORK * max((leaf.work for leaf in self.leaves), default=0)
        carried = set() if self.is_gated else {source for leaf in self.leaves for source in leaf.carriers}

        def staked(leaf: Task) -> Task:
            exposure = max(leaf.exposure, least + stakes.STAKE_PER_DISPLACED_WORK * self._displaced[leaf.index])
            return replace(leaf, exposure=exposure, continues=leaf.index in carried)

        plan = Plan(tuple(map(staked, self.leaves)), self.rule)
        validate_plan(plan)
        return plan
