import random
from dataclasses import replace

import pytest

from assay_engine.merkle import Tree, leaf_hash
from assay_protocol.errors import InvalidPlanError
from assay_protocol.plan import Plan, validate_plan
from assay_protocol.plan_rule import Rule, counter_root
from assay_protocol.task import COUNTER, NO_SCREEN, Input, Need, Origin, Stage, Task, encode_recipe

RECIPE = encode_recipe([Stage(bytes(32), 1)])


def leaf(index, *inputs, outputs=2):
    return Task(
        index, index + 1, 1000 + index, 60 + index, 0, 1, outputs, 0, False, NO_SCREEN, RECIPE, (COUNTER, *inputs)
    )


def read(source, need=Need.REQUIRED, output=0, moves=True):
    return Input(Origin.OUTPUT, need, source=source, output=output, moves=moves)


def random_plan(draw):
    rule = Rule(draw.randrange(8), draw.randint(1, 4), draw.choice([1, 2, 5, 14, 30]))
    leaves = []
    for index in range(rule.head + rule.period + draw.randrange(5)):
        sources = [max(0, index - draw.randint(1, 7)) for _ in range(draw.randrange(4) if index else 0)]
        leaves.append(leaf(index, *(read(each, draw.choice(list(Need)), draw.randrange(2)) for each in sources)))
    return Plan(tuple(leaves), rule)


def unrolled(plan):
    """Written from the format's definition, with none of the rule's own arithmetic."""
    head, period, repeats = plan.rule
    rows = [(each, 0) for each in plan.leaves[:head]]
    rows += [(each, repeat) for repeat in range(repeats + 1) for each in plan.leaves[head : head + period]]
    rows += [(each, repeats) for each in plan.leaves[head + period :]]
    tasks = []
    for each, repeat in rows:
        moved = (replace(x, source=x.source + repeat * period, moves=False) for x in each.inputs[1:])
        tasks.append(replace(each, index=len(tasks), inputs=(replace(COUNTER, root=counter_root(repeat)), *moved)))
    return tasks, [each for each, _ in rows]


def test_every_summary_is_that_of_the_unrolled_plan():
    draw, checked, refusals = random.Random(0), 0, set()
    for _ in range(200):
        plan = random_plan(draw)
        tasks, leaves = unrolled(plan)
        flat = Plan(tuple(replace(each, inputs=(COUNTER, *each.inputs[1:])) for each in tasks))
        try:
            validate_plan(plan)
        except InvalidPlanError as error:
            refusals.add(str(error))
            continue
        checked += 1
        every = range(len(tasks))
        assert list(plan.tasks) == tasks
        assert [plan.leaf_of(x) for x in every] == leaves
        for count in range(len(tasks) + 2):
            assert plan.most_work_in_run(count) == max(sum(x.work for x in tasks[at : at + count]) for at in every)
        assert plan.counted == [(each, leaves.count(each)) for each in plan.leaves]
        assert (plan.work, plan.peak, plan.is_pipeline) == (flat.work, flat.peak, flat.is_pipeline)
        assert [plan.children(x) for x in every] == [[y.index for y in tasks if x in y.parents] for x in every]
        assert list(plan.pipeline_stages) == list(flat.pipeline_stages)
        assert {x: y.index for x, y in plan.successors.items()} == {x: y.index for x, y in flat.successors.items()}
        assert [x in plan.successors for x in every] == [x in flat.successors for x in every]
        assert sorted(plan.results) == [x for x in every if x in plan.results] == sorted(flat.results)
        assert len(plan.results) == len(flat.results)
        assert next(iter(plan.results)) == min(flat.results)
        for found, wanted in [(plan.kept_outputs, flat.kept_outputs), (plan.read_outputs, flat.read_outputs)]:
            assert sorted(found) == [(x, y) for x in every for y in (0, 1) if (x, y) in found] == sorted(wanted)
    assert checked > 150
    assert refusals == {"a plan's pipeline stages differ from one repeat to the next"}


def test_a_plan_of_millions_of_tasks_is_checked_and_proved_from_its_leaves():
    leaves = (leaf(0), leaf(1, read(0, Need.CARRY)), leaf(2, read(1, Need.CARRY)))
    plan = Plan.decode(Plan(leaves).encode()).with_rule(Rule(1, 1, 16_000_000), 16_000_003)
    assert len(plan.sample) < 10
    assert plan.work == 1 + 2 * 16_000_001 + 3
    assert set(plan.results) == {16_000_002}
    assert plan.successors[9_000_000].index == 9_000_001
    assert plan.tasks[-1].parents == [16_000_001]
    assert plan.tasks[-1].inputs[0].root == counter_root(16_000_000)
    assert plan.proof(9_000_000) == Tree([leaf_hash(each.encode()) for each in leaves]).proof(1)


@pytest.mark.parametrize(
    ("leaves", "rule", "reason"),
    [
        ([leaf(0), leaf(1)], Rule(1, 2, 1), "repeat some of its leaves"),
        ([leaf(0), leaf(1)], Rule(1, 1, 0), "repeat some of its leaves"),
        ([leaf(0), leaf(1)], Rule(0, 2, 1 << 23), "at most 16,777,215 tasks"),
        ([leaf(0), leaf(1, read(0, moves=False))], Rule(1, 1, 1), "does not move"),
        ([leaf(0), leaf(1, read(0, output=1), outputs=1)], Rule(1, 1, 9), "task 2 reads an output"),
        (
            [leaf(0), leaf(1, read(0, Need.CARRY)), leaf(2, read(0), read(1)), leaf(3, read(2, Need.CARRY))],
            Rule(2, 2, 50),
            "stages differ",
        ),
    ],
)
def test_a_rule_that_makes_no_plan_is_refused(leaves, rule, reason):
    with pytest.raises(InvalidPlanError, match=reason):
        Plan.decode(Plan(tuple(leaves)).encode()).with_rule(rule, len(leaves) + rule.added)


def test_terms_with_another_number_of_tasks_are_refused():
    with pytest.raises(InvalidPlanError, match="number of tasks"):
        Plan((leaf(0),)).with_rule(Rule(0, 1, 5), 5)
