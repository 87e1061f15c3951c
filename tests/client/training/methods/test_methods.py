"""Every method against its published rule, and the shape of the plans that they write."""

import numpy as np
import pytest
import torch
from torch import nn

from assay.config.method_defaults import UNSPLIT
from assay.devnet.cheats.machines import Poisoner
from assay.training.methods.streaming_diloco import fragments_of
from assay.training.plans.local_runner import run_plan
from assay.util.errors import InputError
from assay_engine.backends import open_backend
from assay_protocol.computation import ExactMachine
from assay_protocol.task import Need, Origin
from helpers.published_rules import Run
from helpers.toy_problem import Toy, loss, toy_plan

REFERENCE = ExactMachine(open_backend("reference"))


def flat(bundle):
    return np.concatenate([np.asarray(each).ravel() for each in bundle])


def trained(plan_builder, outcome, absences=None):
    return flat(run_plan(plan_builder, REFERENCE, outcome.model, absences=absences).bundle)


def start():
    return flat([each.detach() for each in Toy().parameters()])


def distance(ours, theirs):
    """As a share of how far they have moved."""
    return np.linalg.norm(ours - theirs) / np.linalg.norm(theirs - start())


def distance_from_published(**options):
    plan_builder, outcome, training = toy_plan(**options)
    expected = getattr(Run(training, outcome.lanes), training.method.replace("-", "_"))()
    return distance(trained(plan_builder, outcome), flat(expected))


def without(plan_builder, labels, readers=lambda label: True):
    """The absences of a run in which these tasks' outputs miss the merges that `readers` picks."""
    gone = {index for index, label in enumerate(plan_builder.labels) if labels(label)}
    return {
        task.index: [at for at, each in enumerate(task.inputs) if each.need is Need.OPTIONAL and each.source in gone]
        for task in plan_builder.tasks
        if readers(plan_builder.labels[task.index])
    }


# A sign or a rounding that falls the other way moves a weight by a whole step, so those rules agree less closely.
@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({"method": "ddp"}, 1e-5),
        ({"method": "ddp", "accumulation": 2, "optimiser": "sgd"}, 1e-3),
        ({"method": "fedavg"}, 1e-5),
        ({"method": "fedavg", "optimiser": "sgd", "learning_rate": 0.3, "weight_decay": 0.01}, 1e-3),
        ({"method": "lofi"}, 1e-5),
        ({"method": "diloco"}, 1e-5),
        ({"method": "diloco", "optimiser": "muon"}, 1e-2),
        ({"method": "diloco", "bits": 8}, 1e-3),
        ({"method": "diloco", "bits": 4}, 3e-3),
        ({"method": "streaming-diloco", "bits": 32, "fragments": 2}, 1e-5),
        ({"method": "streaming-diloco", "bits": 4, "fragments": 4, "mixing": 0.25}, 3e-3),
        ({"method": "async-diloco"}, 1e-5),
        ({"method": "async-diloco", "speeds": [4, 3, 2.5]}, 1e-5),
        ({"method": "sparseloco", "top_k": 128, "optimiser": "adamw"}, 1e-3),
        (
            {
                "method": "sparseloco",
                "top_k": 1024,
                "optimiser": "adamw",
                "outer_learning_rate": 0.8,
                "error_decay": 0.5,
            },
            1e-3,
        ),
    ],
    ids=str,
)
def test_a_method_follows_its_published_rule(options, tolerance):
    assert distance_from_published(**options) < tolerance


@pytest.mark.parametrize("bits", [32, 1])
def test_demo_follows_its_published_rule_but_for_near_ties(bits):
    """A near tie between two frequencies moves a whole tile, and the seed decides how many there are."""
    distances = [distance_from_published(method="demo", rounds=2, bits=bits, seed=seed) for seed in range(3)]
    assert min(distances) < 0.015
    assert max(distances) < 0.1


def test_powersgd_follows_its_published_rule():
    plan_builder, outcome, training = toy_plan(method="powersgd", rank=2)
    pair, wide, deep, table = plan_builder.constants[plan_builder.tasks[0].inputs[-1].root]
    first = {0: pair[0], 1: pair[1], 2: wide[0], 5: deep[0], 6: table[0]}
    expected = Run(training, outcome.lanes).powersgd({index: torch.tensor(each.T) for index, each in first.items()})
    assert distance(trained(plan_builder, outcome), flat(expected)) < 0.01


@pytest.mark.parametrize("late", [{(0, 0)}, {(0, 2), (1, 2), (2, 1), (3, 0)}], ids=str)
def test_late_updates_are_applied_once_and_in_the_order_that_they_came(late):
    plan_builder, outcome, training = toy_plan(method="async-diloco", rounds=4)
    labels = {f"round {round_ + 1}, lane {lane + 1}" for round_, lane in late}
    ours = trained(plan_builder, outcome, without(plan_builder, labels.__contains__, lambda label: "late" not in label))
    assert distance(ours, flat(Run(training, outcome.lanes).async_diloco(late))) < 1e-5
    assert distance(ours, trained(plan_builder, outcome)) > 1e-3


def test_powersgd_trains_a_matrix_whose_first_gradient_is_zero():
    module = Toy([(16, 16), (16, 16)])
    nn.init.zeros_(module.layers[1])

    def objective(module, rows):
        return (module.layers[0] * module.layers[1] - rows.mean()).square().mean()

    plan_builder, outcome, _ = toy_plan(module, objective=objective, method="powersgd", weight_decay=0.0)
    first, *_ = run_plan(plan_builder, REFERENCE, outcome.model).bundle
    assert np.abs(first - module.layers[0].detach().numpy()).mean() > 0.02


@pytest.mark.parametrize("method", UNSPLIT)
def test_a_tree_of_merges_gives_the_model_that_one_merge_does(method):
    one, tree = (toy_plan(method=method, lanes=5, rounds=2, steps=2, fan_in=each)[:2] for each in (None, 3))
    assert 3 * sum("group 2" in label for label in tree[0].labels) == len(tree[0].tasks) - len(one[0].tasks) > 0
    # Compressed means are compressed again. In DeMo that turns a few signs, each of which is a whole step.
    most = {"streaming-diloco": 0.05, "sparseloco": 0.05, "demo": 0.5}.get(method, 1e-4)
    assert distance(trained(*tree), trained(*one)) < most


@pytest.mark.full
@pytest.mark.parametrize("method", UNSPLIT)
def test_a_lane_that_leaves_and_one_that_joins_afresh_do_not_spoil_the_run(method):
    plan_builder, outcome, _ = toy_plan(method=method, lanes=4, rounds=4, steps=2)
    absences = without(plan_builder, lambda label: "lane 1" in label and label.startswith(("round 2", "round 4")))
    newcomer = next(
        n for n, label in enumerate(plan_builder.labels) if label.startswith("round 3") and "lane 1" in label
    )
    clean, troubled = trained(plan_builder, outcome), trained(plan_builder, outcome, absences | {newcomer: [1]})

    def gain(weights):
        module, rows = Toy(), torch.ones(1, 3)
        before = loss(module, rows).item()
        nn.utils.vector_to_parameters(torch.tensor(weights), module.parameters())
        return before - loss(module, rows).item()

    assert not np.array_equal(clean, troubled)
    assert gain(troubled) > 0.7 * gain(clean) > 0


def test_a_streaming_lane_never_waits_for_the_fragment_that_it_has_just_sent():
    plan_builder, outcome, _ = toy_plan(method="streaming-diloco", fragments=2)
    task = plan_builder.tasks[plan_builder.labels.index("round 2, fragment 2, lane 1")]
    parents = {plan_builder.labels[each.source] for each in task.inputs if each.origin is Origin.OUTPUT}
    assert parents == {"round 1, fragment 2, merge", "round 2, fragment 1, lane 1"}
    assert len(np.concatenate(outcome.lanes.trained)) == 3 * 3 * 4


def test_fragments_interleave_layers_and_need_enough_tensors():
    names = ["embed.weight", *(f"model.layers.{n}.{part}" for n in range(4) for part in ("up", "down")), "head.weight"]
    assert fragments_of(names, 2) == [[0, 3, 4, 7, 8], [1, 2, 5, 6, 9]]
    assert fragments_of(names, 5) == [[n, n + 5] for n in range(5)]
    with pytest.raises(InputError, match="11 fragments need as many trained tensors, and there are 10"):
        fragments_of(names, 11)


@pytest.mark.parametrize("absent", [[], [2]], ids=["beside another", "alone"])
def test_a_huge_false_update_is_clipped_even_if_it_comes_alone(absent):
    plan_builder, outcome, _ = toy_plan(method="async-diloco", lanes=2, rounds=1)
    cheat = Poisoner(REFERENCE, -1e6, lambda computation: computation.inputs[2] is schedule)
    schedule = plan_builder.constants[plan_builder.tasks[1].inputs[2].root]
    false = flat(run_plan(plan_builder, cheat, outcome.model, absences={2: absent}).bundle)
    assert 0.9 < distance(false, trained(plan_builder, outcome)) < 3


def test_each_asynchronous_merge_is_a_parent_of_the_next_lanes_so_they_replay_it():
    plan_builder, *_ = toy_plan(method="async-diloco")
    task = plan_builder.tasks[plan_builder.labels.index("round 3, lane 1")]
    parents = {plan_builder.labels[each.source] for each in task.inputs if each.origin is Origin.OUTPUT}
    assert parents == {"round 2, merge", "round 2, late merge", "round 2, lane 1"}
