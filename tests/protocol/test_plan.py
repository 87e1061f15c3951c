import random
from dataclasses import replace

import pytest

from assay_engine.errors import MalformedError
from assay_protocol.errors import InvalidPlanError
from assay_protocol.plan import Plan
from assay_protocol.task import Input, Need, Origin, Stage, decode_recipe, encode_recipe
from helpers.small_plans import lanes_and_merges

PLAN = lanes_and_merges(rounds=2)[0].plan()


def test_a_plan_survives_its_encoding():
    assert Plan.decode(PLAN.encode()) == PLAN


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"index": 2}, "own index"),
        ({"inputs": ()}, "1 to 64 inputs"),
        ({"inputs": (Input(Origin.CONSTANT),) * 65}, "1 to 64 inputs"),
        ({"inputs": (Input(Origin.OUTPUT, source=3),)}, "no earlier task"),
        ({"inputs": (Input(Origin.OUTPUT, Need.CARRY, output=2),)}, "no earlier task"),
        ({"outputs": 16}, "1 to 15 outputs"),
        ({"segments": 0}, "1 to 256 segments"),
        ({"segments": 2}, "more segments than steps"),
        ({"recipe": encode_recipe([])}, "1 to 31 stages"),
        ({"recipe": encode_recipe([Stage(bytes(32), 0), Stage(bytes(32), 1)])}, "no steps"),
        ({"exposure": 0}, "less stake"),
        ({"duration_s": 2**31}, "more than a year"),
        ({"inputs": (Input(Origin.COUNTER, Need.OPTIONAL),)}, "counter"),
        ({"inputs": (Input(Origin.CONSTANT, moves=True),)}, "moves an input"),
        ({"quorum": 1}, "quorum"),
    ],
)
def test_a_task_that_could_never_be_leased_is_named(change, reason):
    tasks = [replace(task, **change) if task.index == 3 else task for task in PLAN.tasks]
    with pytest.raises(InvalidPlanError, match=f"task 3 .*{reason}"):
        Plan.decode(Plan(tuple(tasks)).encode())


def test_a_recipe_has_one_encoding():
    with pytest.raises(MalformedError, match="canonical"):
        decode_recipe(PLAN.tasks[0].recipe + bytes(32))


def test_damaged_bytes_are_refused_or_give_another_root():
    generator, refused = random.Random(0), 0
    for _ in range(300):
        data = bytearray(PLAN.encode())
        data[generator.randrange(len(data))] ^= generator.choice([1, 0x20, 0xFF])
        try:
            assert (
                Plan.decode(bytes(data[: generator.choice([len(data), generator.randrange(len(data))])])).root
                != PLAN.root
            )
        except (MalformedError, InvalidPlanError):
            refused += 1
    assert refused > 100


def test_a_plan_has_one_encoding():
    leaf = PLAN.tasks[0].encode()
    word = len(leaf) - 32 * (2 * len(PLAN.tasks[0].inputs) + 1) + 31
    unused_bit = leaf[:word] + bytes([leaf[word] | 0x80]) + leaf[word + 1 :]
    for length, content in [(len(leaf) + 3, leaf + b"abc"), (0xFFFF, leaf), (len(leaf), unused_bit)]:
        with pytest.raises(MalformedError, match="canonical"):
            Plan.decode(length.to_bytes(2) + content)


def test_nothing_is_read_past_the_first_wrong_task():
    with pytest.raises(InvalidPlanError, match="task 0 is not at its own index"):
        Plan.decode(Plan(PLAN.leaves[1:2]).encode() + b"no task")
